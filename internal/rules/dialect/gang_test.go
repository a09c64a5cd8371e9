package dialect

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

func TestAPeersGangIsHonouredOrItsOwnerIsTold(t *testing.T) {
	const name, size = "gang.scheduling.koordinator.sh/name", "gang.scheduling.koordinator.sh/min-available"
	type marks = map[string]string
	for title, test := range map[string]struct {
		peer                string
		labels, notes       marks
		label, quorum, told string
	}{
		"no gang":                  {peer: "koordinator"},
		"a name and a size":        {peer: "koordinator", notes: marks{name: "a", size: "4"}, label: "a", quorum: "4"},
		"our label and their size": {peer: "koordinator", labels: marks{podgroup.PodGroupLabel: "b"}, notes: marks{size: "4"}, label: "b", quorum: "4"},
		"a size of zero":           {peer: "koordinator", notes: marks{name: "a", size: "0"}, label: "a", quorum: "1"},
		"a name that is no label":  {peer: "koordinator", notes: marks{name: strings.Repeat("x", 64), size: "2"}, label: "gang-", quorum: "2"},
		"no size":                  {peer: "koordinator", notes: marks{name: "a"}, label: "a", told: `waits for PodGroup "a" of scheduling.sigs.k8s.io`},
		"a malformed size":         {peer: "koordinator", notes: marks{name: "a", size: "-4"}, told: `not "-4"`},
		"a bundle": {
			peer: "koordinator", notes: marks{name: "a", size: "2", "gang.scheduling.koordinator.sh/groups": `["ns/a","ns/b"]`},
			label: "a", quorum: "2", told: "does not bundle",
		},
		"another peer's": {peer: "volcano", notes: marks{name: "a", size: "4"}, told: "add koordinator to"},
	} {
		dialects, _ := Parse([]string{test.peer})
		pod := markedPod(test.labels, test.notes, corev1.ResourceCPU)
		for range 2 { // a webhook can be called again
			told, err := dialects.TranslateGang(pod)
			if err != nil {
				told = append(told, err.Error())
			}
			label, quorum := pod.Labels[podgroup.PodGroupLabel], pod.Annotations[reclaimed.AnnotationQuorum]
			if !strings.HasPrefix(label, test.label) || (label == "") != (test.label == "") || len(validation.IsValidLabelValue(label)) > 0 || quorum != test.quorum ||
				!strings.Contains(strings.Join(told, ";"), test.told) || (len(told) == 0) != (test.told == "") {
				t.Errorf("%s: gang %q needs %q, and its owner is told %q", title, label, quorum, told)
			}
		}
	}
}

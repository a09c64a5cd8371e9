package dialect

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func markedPod(labels, annotations map[string]string, requested corev1.ResourceName) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: annotations},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{requested: resource.MustParse("2k")}},
		}}},
	}
}

func TestAPodBelongsToThePeerThatMarkedIt(t *testing.T) {
	const batchCPU, oldKatalystCPU = "kubernetes.io/batch-cpu", "katalyst.kubewharf.io/reclaimed_millicpu"
	koordinator := func(level string) map[string]string { return map[string]string{"koordinator.sh/qosClass": level} }
	for name, test := range map[string]struct {
		peers string
		pod   *corev1.Pod
		want  bool
	}{
		"its level":                        {"Koordinator", markedPod(koordinator("BE"), nil, corev1.ResourceCPU), true},
		"its resources alone":              {"volcano", markedPod(nil, nil, batchCPU), true},
		"its resources' former names":      {"katalyst", markedPod(nil, nil, oldKatalystCPU), true},
		"another of its levels":            {"koordinator", markedPod(koordinator("LS"), nil, batchCPU), false},
		"a label where it reads none":      {"volcano", markedPod(map[string]string{"volcano.sh/qos-level": "BE"}, nil, corev1.ResourceCPU), false},
		"a peer that may still be running": {"volcano, katalyst", markedPod(koordinator("BE"), nil, batchCPU), false},
	} {
		dialects, err := Parse(strings.Split(test.peers, ","))
		if got := dialects.Reclaiming(test.pod) != nil; err != nil || got != test.want {
			t.Errorf("%s: got %t, %v", name, got, err)
		}
	}
	if _, err := Parse([]string{"crane"}); err == nil || !strings.Contains(err.Error(), `"crane"`) {
		t.Errorf("an unknown peer gave %v", err)
	}
}

func TestWhatATranslationLosesIsSaid(t *testing.T) {
	pod := markedPod(map[string]string{"koordinator.sh/priority-class": "koord-mid", "koordinator.sh/eviction-enabled": "false"}, nil, "kubernetes.io/batch-cpu")
	pod.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("1")
	pod.Spec.PriorityClassName, pod.Spec.PreemptionPolicy = "patient", new(corev1.PreemptNever)
	warnings, err := allDialects().Reclaiming(pod).Translate(pod)
	for _, want := range []string{
		"eviction-enabled has no effect", "batch-cpu replaces its native request", `"patient" is replaced by "gleaner-reclaimed-high-nonpreempting"`,
	} {
		if err != nil || !strings.Contains(strings.Join(warnings, "\n"), want) {
			t.Errorf("got %v and %q, want %q", err, warnings, want)
		}
	}
}

func TestKatalystTolerance(t *testing.T) {
	rate := func(value string) string { return `{"cpuset_pool":"a","suppression_tolerance_rate":` + value + `}` }
	for enhancement, want := range map[string]string{
		"": "", "{}": "", rate(`"Inf"`): "",
		rate(`"1.2"`): "1.2", rate(`"1e3"`): "1000", rate(`"0x1p1"`): "2",
		rate(`"0"`): "1, warned", rate(`"-3"`): "1, warned",
		rate(`"abc"`): "error", rate(`""`): "error", rate(`" 1.2"`): "error", rate(`"NaN"`): "error", rate(`1.2`): "error", "{": "error",
	} {
		pod := markedPod(nil, map[string]string{katalystCPUEnhancement: enhancement}, corev1.ResourceCPU)
		warnings, err := translateKatalystTolerance(pod)
		got := pod.Annotations[v1alpha1.AnnotationSuppressionTolerance]
		if len(warnings) > 0 {
			got += ", warned"
		}
		if err != nil && strings.Contains(err.Error(), "does not parse") {
			got += "error"
		}
		if got != want {
			t.Errorf("%s gave %q (%v), want %q", enhancement, got, err, want)
		}
	}
}

func FuzzKatalystTolerance(f *testing.F) {
	f.Add(`{"suppression_tolerance_rate":"1.2"}`)
	f.Fuzz(func(t *testing.T, enhancement string) {
		pod := markedPod(nil, map[string]string{katalystCPUEnhancement: enhancement}, v1alpha1.ResourceMilliCPU)
		_, _ = translateKatalystTolerance(pod)
		if _, err := reclaimed.Tolerance(pod); err != nil {
			t.Errorf("%q became a tolerance that Gleaner refuses: %v", enhancement, err)
		}
	})
}

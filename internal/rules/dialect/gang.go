package dialect

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// VolcanoMinMember is the annotation that makes a gang of a workload's pods. Volcano reads it on the workload.
const VolcanoMinMember = "scheduling.volcano.sh/group-min-member"

// Gang is a gang as one of its members declares it, in a peer's way.
type Gang struct {
	Name string
	// Kind is that of the peer's PodGroup, which has the gang's size unless the pod states it.
	Kind schema.GroupVersionKind

	peer, size string
}

// GangOf returns the pod's gang in whichever peer's way it is declared, or nil.
func GangOf(pod *corev1.Pod) *Gang {
	const coscheduling, koordinator, godel = "pod-group.scheduling.sigs.k8s.io", "gang.scheduling.koordinator.sh", "godel.bytedance.com/pod-group-name"
	labels, notes := pod.Labels, pod.Annotations
	kind := func(group, version string) schema.GroupVersionKind {
		return schema.GroupVersionKind{Group: group, Version: version, Kind: "PodGroup"}
	}
	ways := []Gang{{
		peer: "koordinator", Kind: kind("scheduling.sigs.k8s.io", "v1alpha1"),
		Name: cmp.Or(labels[coscheduling], labels[coscheduling+"/name"], notes[koordinator+"/name"]),
		size: cmp.Or(labels[coscheduling+"/min-available"], notes[koordinator+"/min-available"]),
	}, {
		peer: "volcano", Kind: kind("scheduling.volcano.sh", "v1beta1"),
		Name: cmp.Or(notes["scheduling.k8s.io/group-name"], notes["scheduling.volcano.sh/group-name"]),
		size: notes[VolcanoMinMember],
	}, {
		// Katalyst leaves gangs to its sister project, Gödel.
		peer: "katalyst", Kind: kind("scheduling.godel.kubewharf.io", "v1alpha1"), Name: cmp.Or(notes[godel], labels[godel]),
	}}
	for _, gang := range ways {
		if gang.size != "" {
			gang.Name = cmp.Or(gang.Name, labels[podgroup.PodGroupLabel])
			if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
				gang.Name = cmp.Or(gang.Name, "podgroup-"+string(owner.UID))
			}
		}
		if gang.Name != "" {
			return &gang
		}
	}
	return nil
}

// StatedSize returns the minMember that the pod itself states, or 0.
func (g *Gang) StatedSize() (int32, error) {
	size, err := strconv.ParseUint(cmp.Or(g.size, "0"), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("the size of gang %q must be a whole number of pods, not %q", g.Name, g.size)
	}
	if g.size != "" {
		size = max(size, 1)
	}
	return int32(size), nil
}

// Has reports whether the peer is among these.
func (ds Dialects) Has(peer string) bool {
	return slices.ContainsFunc(ds, func(d Dialect) bool { return d.name == peer })
}

// TranslateGang makes a member of a peer's gang a member of one of Gleaner's. The controller keeps its quorum from then on.
func (ds Dialects) TranslateGang(pod *corev1.Pod) (warnings []string, err error) {
	gang, label := GangOf(pod), pod.Labels[podgroup.PodGroupLabel]
	switch {
	case gang == nil || label != "" && !ds.Has(gang.peer):
		return nil, nil
	case !ds.Has(gang.peer):
		return []string{fmt.Sprintf("gang %q is ignored: add %s to the controller's --compat, or use label %s", gang.Name, gang.peer, podgroup.PodGroupLabel)}, nil
	}
	size, err := gang.StatedSize()
	if err != nil {
		return nil, err
	}
	if label = cmp.Or(label, gang.Name); len(validation.IsValidLabelValue(label)) > 0 {
		label = fmt.Sprintf("gang-%.16x", sha256.Sum256([]byte(label)))
	}
	metav1.SetMetaDataLabel(&pod.ObjectMeta, podgroup.PodGroupLabel, label)
	if size > 0 {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, reclaimed.AnnotationQuorum, fmt.Sprint(size))
	} else {
		warnings = []string{fmt.Sprintf("the pod waits for PodGroup %q of %s, of which Gleaner reads only minMember", gang.Name, gang.Kind.Group)}
	}
	if pod.Annotations["gang.scheduling.koordinator.sh/groups"] != "" {
		warnings = append(warnings, "Gleaner does not bundle gangs: each one in gang.scheduling.koordinator.sh/groups is bound all or none by itself")
	}
	return warnings, nil
}

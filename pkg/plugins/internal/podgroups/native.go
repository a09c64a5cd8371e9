package podgroups

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/kubernetes/pkg/features"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
)

// Native is one of Kubernetes' own PodGroups. It is a type of its own, since that tells informers apart.
type Native struct{ Group }

// DeepCopyObject implements runtime.Object.
func (n *Native) DeepCopyObject() runtime.Object { return new(*n) }

// LeftToUpstream reports whether kube-scheduler's own cycle for groups places the pod.
func LeftToUpstream(pod *corev1.Pod) bool {
	return pod.Spec.SchedulingGroup != nil && utilfeature.DefaultFeatureGate.Enabled(features.GenericWorkload)
}

func decodeNative(object *stored.Object) *Native {
	var spec schedulingv1beta1.PodGroupSpec
	group := Group{PodGroup: podgroup.PodGroup{ObjectMeta: object.ObjectMeta}, Unreadable: reclaimed.DecodeJSON(object.Spec, &spec)}
	if gang := spec.SchedulingPolicy.Gang; gang != nil {
		group.Spec.MinMember = gang.MinCount
	}
	if spec.SchedulingConstraints != nil || spec.ParentCompositePodGroupName != nil || len(spec.ResourceClaims) > 0 {
		group.Unreadable = errors.New("its schedulingConstraints, resourceClaims or parent are honoured only with this scheduler's feature gate GenericWorkload")
	}
	return &Native{group}
}

package watches

import (
	"cmp"
	"errors"
	"time"

	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
)

// Group is a PodGroup of scheduler-plugins.
type Group struct{ placement.Group }

// Native is a PodGroup of Kubernetes. The factory tells informers apart by their types.
type Native struct{ placement.Group }

// DeepCopyObject implements runtime.Object.
func (g *Group) DeepCopyObject() runtime.Object { return new(*g) }

// DeepCopyObject implements runtime.Object.
func (n *Native) DeepCopyObject() runtime.Object { return new(*n) }

// Groups watches both kinds. The cluster need serve neither.
type Groups struct{ Groups, Natives cache.SharedIndexInformer }

// OpenGroups returns the scheduler's informers.
func OpenGroups(handle fwk.Handle) (Groups, error) {
	groups, groupsErr := stored.Source(handle.KubeConfig(), stored.PodGroupKind(), "podgroups")
	natives, nativesErr := stored.Source(handle.KubeConfig(), schedulingv1beta1.SchemeGroupVersion.WithKind("PodGroup"), "podgroups")
	if err := cmp.Or(groupsErr, nativesErr); err != nil {
		return Groups{}, err
	}
	return Groups{
		Groups: handle.SharedInformerFactory().InformerFor(&Group{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
			return stored.Informer(stored.Optional(groups, "podgroups.scheduling.x-k8s.io"), decodeGroup)
		}),
		Natives: handle.SharedInformerFactory().InformerFor(&Native{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
			return stored.Informer(stored.Optional(natives, "podgroups.scheduling.k8s.io"), decodeNative)
		}),
	}, nil
}

// Get returns the group with this namespace/name, or nil. That of scheduler-plugins goes first.
func (g Groups) Get(key string) *placement.Group {
	if object, found, _ := g.Groups.GetStore().GetByKey(key); found { // an informer's store never fails
		return &object.(*Group).Group
	}
	if object, found, _ := g.Natives.GetStore().GetByKey(key); found {
		return &object.(*Native).Group
	}
	return nil
}

func decodeGroup(object *stored.Object) *Group {
	group := &Group{}
	decoded, err := stored.PodGroup(object)
	if err == nil {
		group.PodGroup = *decoded
	}
	group.ObjectMeta, group.Unreadable = object.ObjectMeta, err
	return group
}

func decodeNative(object *stored.Object) *Native {
	var spec schedulingv1beta1.PodGroupSpec
	native := &Native{}
	native.ObjectMeta, native.Unreadable = object.ObjectMeta, reclaimed.DecodeJSON(object.Spec, &spec)
	if gang := spec.SchedulingPolicy.Gang; gang != nil {
		native.Spec.MinMember = gang.MinCount
	}
	native.Indivisible = spec.DisruptionMode != nil && spec.DisruptionMode.All != nil
	if spec.SchedulingConstraints != nil || spec.ParentCompositePodGroupName != nil || len(spec.ResourceClaims) > 0 {
		native.Unreadable = errors.New("its schedulingConstraints, resourceClaims or parent are honoured only with this scheduler's feature gate GenericWorkload")
	}
	return native
}

// Package podgroups watches PodGroups, of scheduler-plugins and of Kubernetes, and their members. The cluster need serve neither.
package podgroups

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
)

// Group is a PodGroup, as far as it could be read.
type Group struct {
	podgroup.PodGroup
	Unreadable error
}

// DeepCopyObject implements runtime.Object.
func (g *Group) DeepCopyObject() runtime.Object { return &Group{*g.DeepCopy(), g.Unreadable} }

func decode(object *stored.Object) *Group {
	group := &Group{PodGroup: podgroup.PodGroup{ObjectMeta: object.ObjectMeta}}
	group.Unreadable = cmp.Or(reclaimed.DecodeJSON(object.Spec, &group.Spec), reclaimed.DecodeJSON(object.Status, &group.Status))
	return group
}

// Directory finds groups and their members by namespace/name.
type Directory struct {
	Informer, Natives cache.SharedIndexInformer
	members           profile.PodIndex
}

// Open returns the directory.
func Open(handle fwk.Handle) (*Directory, error) {
	source, err := stored.Source(handle.KubeConfig(), podgroup.SchemeGroupVersion.WithKind("PodGroup"), "podgroups")
	if err != nil {
		return nil, err
	}
	native, err := stored.Source(handle.KubeConfig(), schedulingv1beta1.SchemeGroupVersion.WithKind("PodGroup"), "podgroups")
	if err != nil {
		return nil, err
	}
	members, err := profile.IndexPods(handle, podgroup.PodGroupLabel, Key)
	return &Directory{
		Informer: profile.CustomInformer(handle, stored.Optional(source, "podgroups.scheduling.x-k8s.io"), decode),
		Natives:  profile.CustomInformer(handle, stored.Optional(native, "podgroups.scheduling.k8s.io"), decodeNative),
		members:  members,
	}, err
}

// Key returns the namespace/name of the pod's group, or "".
func Key(pod *corev1.Pod) string {
	if name := reclaimed.GangName(pod); name != "" && !LeftToUpstream(pod) {
		return pod.Namespace + "/" + name
	}
	return ""
}

// Get returns the PodGroup, or else the one that its members imply, or nil.
func (d *Directory) Get(key string) *Group {
	object, _, _ := d.Informer.GetStore().GetByKey(key) // an informer's store never fails
	if group, stored := object.(*Group); stored {
		return group
	}
	object, _, _ = d.Natives.GetStore().GetByKey(key)
	if native, stored := object.(*Native); stored {
		return &native.Group
	}
	implied := reclaimed.ImpliedGroup(d.Members(key))
	if implied == nil {
		return nil
	}
	implied.Namespace, implied.Name, _ = strings.Cut(key, "/")
	return &Group{PodGroup: *implied}
}

// Members returns the group's pods that have not finished and are not being deleted.
func (d *Directory) Members(key string) (bound, unbound []*corev1.Pod) {
	return reclaimed.LiveMembers(d.members.Get(key))
}

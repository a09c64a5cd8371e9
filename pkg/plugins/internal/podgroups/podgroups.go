// Package podgroups watches PodGroups, of scheduler-plugins and of Kubernetes, and their members. The cluster need serve neither.
package podgroups

import (
	"cmp"
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
)

const crdPollInterval = 3 * time.Second

// Group is a PodGroup, as far as it could be read.
type Group struct {
	podgroup.PodGroup
	Unreadable error
}

// DeepCopyObject implements runtime.Object.
func (g *Group) DeepCopyObject() runtime.Object { return &Group{*g.DeepCopy(), g.Unreadable} }

func decode(stored *profile.Custom) *Group {
	group := &Group{PodGroup: podgroup.PodGroup{ObjectMeta: stored.ObjectMeta}}
	group.Unreadable = cmp.Or(reclaimed.DecodeJSON(stored.Spec, &group.Spec), reclaimed.DecodeJSON(stored.Status, &group.Status))
	return group
}

// Directory finds groups and their members by namespace/name.
type Directory struct {
	Informer, Natives cache.SharedIndexInformer
	members           profile.PodIndex
}

// Open returns the directory.
func Open(handle fwk.Handle) (*Directory, error) {
	source, err := profile.CustomSource(handle, podgroup.SchemeGroupVersion.WithKind("PodGroup"), "podgroups")
	if err != nil {
		return nil, err
	}
	native, err := profile.CustomSource(handle, schedulingv1beta1.SchemeGroupVersion.WithKind("PodGroup"), "podgroups")
	if err != nil {
		return nil, err
	}
	members, err := profile.IndexPods(handle, podgroup.PodGroupLabel, Key)
	return &Directory{
		Informer: profile.CustomInformer(handle, optional(source, "podgroups.scheduling.x-k8s.io", apierrors.IsNotFound), decode),
		// A role that was written for an earlier release does not allow these.
		Natives: profile.CustomInformer(handle, optional(native, "podgroups.scheduling.k8s.io", func(err error) bool {
			return apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
		}), decodeNative),
		members: members,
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

// optional reads a resource that is absent as one without objects.
func optional(source *cache.ListWatch, name string, absent func(error) bool) cache.ListerWatcher {
	return listFirst{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			groups, err := source.ListWithContext(ctx, options)
			if absent(err) {
				klog.FromContext(ctx).Info("These PodGroups are not read until the API server serves them", "resource", name, "answer", err.Error())
				return &metav1.List{}, nil
			}
			return groups, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (events watch.Interface, err error) {
			err = wait.PollUntilContextCancel(ctx, crdPollInterval, true, func(ctx context.Context) (bool, error) {
				var err error
				if events, err = source.WatchWithContext(ctx, options); absent(err) {
					return false, nil
				}
				return true, err
			})
			return events, err
		},
	}}
}

// listFirst makes an informer begin with a list, which returns at once without the CRD.
type listFirst struct{ *cache.ListWatch }

func (listFirst) IsWatchListSemanticsUnSupported() bool { return true }

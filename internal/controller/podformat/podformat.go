// Package podformat tells admission whether a scheduler of an earlier release may be running. That would take a pod which
// requests nothing for an ordinary one, and put it on any node.
package podformat

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/internal/version"
)

// annotationKnowsFormat is on the chart's scheduler pods. It shows an earlier one that stands by, as the Lease cannot.
const annotationKnowsFormat = "gleaner.dev/pod-format"

// Schedulers follows the scheduler's pods and its Lease.
type Schedulers struct {
	pods, lease cache.SharedInformer
	handled     cache.InformerSynced
	// earlierLeader is about the Lease's last holder.
	earlierLeader atomic.Bool
}

// Watch has every replica follow the schedulers in Gleaner's namespace.
func Watch(mgr manager.Manager, namespace string) (*Schedulers, error) {
	api, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	pods := cache.NewFilteredListWatchFromClient(api.CoreV1().RESTClient(), "pods", namespace, func(options *metav1.ListOptions) {
		options.LabelSelector = labels.Set(installed.Labels("scheduler")).String()
	})
	lease := cache.NewListWatchFromClient(api.CoordinationV1().RESTClient(), "leases", namespace, fields.OneTermEqualSelector(metav1.ObjectNameField, installed.SchedulerLease))
	s := &Schedulers{pods: cache.NewSharedInformer(pods, &corev1.Pod{}, 0), lease: cache.NewSharedInformer(lease, &coordinationv1.Lease{}, 0)}
	handler, err := stored.OnChange(s.lease, s.leaseChanged)
	if err != nil {
		return nil, err
	}
	s.handled = handler.HasSynced
	return s, mgr.Add(watched.Everywhere(s.run))
}

func (s *Schedulers) leaseChanged(before, after *coordinationv1.Lease, _ bool) {
	if after == nil {
		s.earlierLeader.Store(false)
		return
	}
	// A Lease that was given up says nothing new, and may have been anyone's.
	if holder := ptr.Deref(after.Spec.HolderIdentity, ""); holder != "" || before == nil {
		s.earlierLeader.Store(!strings.HasSuffix(holder, version.LeaderSuffix))
	}
}

// Earlier reports whether such a scheduler may be running.
func (s *Schedulers) Earlier() bool {
	return !s.HasSynced() || s.earlierLeader.Load() || slices.ContainsFunc(s.pods.GetStore().List(), func(object any) bool {
		pod := object.(*corev1.Pod)
		return !reclaimed.Finished(pod) && !metav1.HasAnnotation(pod.ObjectMeta, annotationKnowsFormat)
	})
}

// HasSynced reports whether the first lists are in.
func (s *Schedulers) HasSynced() bool { return s.pods.HasSynced() && s.handled() }

func (s *Schedulers) run(ctx context.Context) error {
	go s.pods.RunWithContext(ctx)
	s.lease.RunWithContext(ctx)
	return nil
}

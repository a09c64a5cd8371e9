// Package watches has the scheduler's informers for what kube-scheduler does not watch itself.
// All profiles share them, and the scheduler is not Ready until they have listed their objects.
package watches

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const reportResource = "nodeheadrooms"

// Report is what is kept of a NodeHeadroom, most of which only people read.
type Report struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	Report     placement.Report
	UpdateTime time.Time
	Tracked    bool // the API server records the time of each write
}

// DeepCopyObject implements runtime.Object.
func (r *Report) DeepCopyObject() runtime.Object { return new(*r) }

// Reports returns a new informer of them.
func Reports(config *rest.Config) (cache.SharedIndexInformer, error) {
	source, err := stored.Source(config, stored.ReportKind(), reportResource)
	if err != nil {
		return nil, err
	}
	informer := stored.Informer(source, decodeReport)
	return informer, informer.SetWatchErrorHandlerWithContext(nameMissingCRD)
}

func decodeReport(object *stored.Object) *Report {
	kept := &Report{ObjectMeta: metav1.ObjectMeta{Name: object.Name, ResourceVersion: object.ResourceVersion, CreationTimestamp: object.CreationTimestamp}}
	headroom, err := stored.Report(object)
	if err != nil {
		klog.ErrorS(err, "A node is closed until its NodeHeadroom can be read", "node", object.Name)
		kept.Report.Unreadable = true
		return kept
	}
	kept.Report, kept.UpdateTime, kept.Tracked = placement.ReportOf(headroom), headroom.Status.UpdateTime.Time, len(headroom.ManagedFields) > 0
	return kept
}

// Dated is temporary.
func Dated(before, after *Report, initial bool, now time.Time) (placement.Report, bool) {
	if before != nil && before.Report == after.Report && before.UpdateTime.Equal(after.UpdateTime) {
		return placement.Report{}, false
	}
	report := after.Report
	switch {
	case report.Time.IsZero():
	case initial && !report.Time.After(now):
	case initial && !after.Tracked && after.CreationTimestamp.Time.Before(now):
		report.Time = after.CreationTimestamp.Time
	default:
		report.Time = now
	}
	return report, true
}

func nameMissingCRD(ctx context.Context, reflector *cache.Reflector, err error) {
	if !apierrors.IsNotFound(err) {
		cache.DefaultWatchErrorHandler(ctx, reflector, err)
		return
	}
	klog.FromContext(ctx).Error(err, "Not ready: a CustomResourceDefinition is missing; apply manifests/crds/",
		"crd", reportResource+"."+v1alpha1.GroupName)
}

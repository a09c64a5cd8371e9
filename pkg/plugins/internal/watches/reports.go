// Package watches has the scheduler's informers for what kube-scheduler does not watch itself.
// All profiles share them, and the scheduler is not Ready until they have listed their objects.
package watches

import (
	"context"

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
	placement.WatchedReport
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
	kept := &Report{ObjectMeta: metav1.ObjectMeta{Name: object.Name, ResourceVersion: object.ResourceVersion, UID: object.UID}}
	headroom, err := stored.Report(object)
	if err != nil {
		klog.ErrorS(err, "A node is closed until its NodeHeadroom can be read", "node", object.Name)
		kept.Report.Unreadable = true
		return kept
	}
	kept.WatchedReport = placement.WatchedReportOf(headroom)
	return kept
}

func nameMissingCRD(ctx context.Context, reflector *cache.Reflector, err error) {
	if !apierrors.IsNotFound(err) {
		cache.DefaultWatchErrorHandler(ctx, reflector, err)
		return
	}
	klog.FromContext(ctx).Error(err, "Not ready: a CustomResourceDefinition is missing; apply manifests/crds/",
		"crd", reportResource+"."+v1alpha1.GroupName)
}

// Package reports watches the nodes' NodeHeadrooms.
package reports

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
)

const reportResource = "nodeheadrooms"

// Informer watches NodeHeadrooms, and keeps a Digest of each.
func Informer(handle fwk.Handle) (cache.SharedIndexInformer, error) {
	source, err := stored.Source(handle.KubeConfig(), v1alpha1.GroupVersion.WithKind("NodeHeadroom"), reportResource)
	if err != nil {
		return nil, err
	}
	informer := profile.CustomInformer(handle, source, keepDigest)
	return informer, informer.SetWatchErrorHandlerWithContext(nameMissingCRD)
}

// Digest is what the informer keeps of a NodeHeadroom, most of which only people read.
type Digest struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	Report     placement.Report
	UpdateTime time.Time
	Tracked    bool // the API server records the time of each write
}

// DeepCopyObject implements runtime.Object.
func (d *Digest) DeepCopyObject() runtime.Object { return new(*d) }

// DigestOf reads a NodeHeadroom.
func DigestOf(headroom *v1alpha1.NodeHeadroom) *Digest {
	return &Digest{
		ObjectMeta: metav1.ObjectMeta{Name: headroom.Name, ResourceVersion: headroom.ResourceVersion, CreationTimestamp: headroom.CreationTimestamp},
		Report:     placement.ReportOf(headroom),
		UpdateTime: headroom.Status.UpdateTime.Time,
		Tracked:    len(headroom.ManagedFields) > 0,
	}
}

func keepDigest(object *stored.Object) *Digest {
	headroom := &v1alpha1.NodeHeadroom{ObjectMeta: object.ObjectMeta}
	err := reclaimed.DecodeJSON(object.Status, &headroom.Status)
	digest := DigestOf(headroom)
	if err != nil {
		klog.ErrorS(err, "A node is closed until its NodeHeadroom can be read", "node", object.Name)
		digest.Report = placement.Report{Unreadable: true}
	}
	return digest
}

func nameMissingCRD(ctx context.Context, reflector *cache.Reflector, err error) {
	if !apierrors.IsNotFound(err) {
		cache.DefaultWatchErrorHandler(ctx, reflector, err)
		return
	}
	klog.FromContext(ctx).Error(err, "Not ready: a CustomResourceDefinition is missing; apply manifests/crds/",
		"crd", reportResource+"."+v1alpha1.GroupName)
}

package controller

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/internal/stored/live"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// providerName is the controllerName of the CapacityProviders that are ours to fill.
const providerName = "gleaner.dev/offer"

func capacityProviderKind() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: "kueue.x-k8s.io", Version: "v1alpha1", Kind: "CapacityProvider"}
}

// capacityProvider is what Gleaner reads and writes of Kueue's.
type capacityProvider struct {
	Spec struct {
		ControllerName      string           `json:"controllerName"`
		OrchestratedFlavors []flavorCapacity `json:"orchestratedFlavors"`
	}
	Status providerStatus
}

type providerStatus struct {
	Capacity   *providedCapacity  `json:"capacity"`
	Conditions []metav1.Condition `json:"conditions"`
}

type providedCapacity struct {
	Flavors []flavorCapacity `json:"flavors"`
}

type flavorCapacity struct {
	Name      string              `json:"name"`
	Resources corev1.ResourceList `json:"resources"`
}

// provideCapacity publishes the cluster's offer to Kueue, which divides it among its queues.
func provideCapacity(mgr manager.Manager, reports *nodeReports) error {
	providers, err := watched.Watch(mgr, watched.OnLeader, capacityProviderKind(), "capacityproviders", stored.Undecoded)
	if err != nil {
		return err
	}
	var quota placement.Quota
	update := func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		object, err := providers.Get(ctx, request.NamespacedName)
		if object == nil {
			return reconcile.Result{}, err
		}
		var provider capacityProvider
		if reclaimed.DecodeJSON(object.Spec, &provider.Spec) != nil || provider.Spec.ControllerName != providerName {
			return reconcile.Result{}, nil
		}
		if reclaimed.DecodeJSON(object.Status, &provider.Status) != nil {
			provider.Status = providerStatus{} // it is about to be replaced
		}
		offered, err := reports.Offer(ctx, time.Now())
		if err != nil {
			return reconcile.Result{}, err
		}
		quota = quota.Follow(offered, time.Now())
		status := provider.statusFor(quota.Published, object.Generation)
		if !equality.Semantic.DeepEqual(status, provider.Status) {
			patch, err := json.Marshal(map[string]providerStatus{"status": status})
			if err == nil {
				err = mgr.GetClient().Status().Patch(ctx, live.Ref(capacityProviderKind(), request.NamespacedName), client.RawPatch(types.MergePatchType, patch))
			}
			if err != nil {
				return retryIfStale(err)
			}
		}
		return reconcile.Result{RequeueAfter: accountEvery}, nil
	}
	return builder.ControllerManagedBy(mgr).Named("capacity-provider").WatchesRawSource(providers.Changes()).Complete(reconcile.Func(update))
}

func (p *capacityProvider) statusFor(offered reclaimed.Resources, generation int64) providerStatus {
	status := providerStatus{Conditions: append([]metav1.Condition(nil), p.Status.Conditions...)}
	condition := metav1.Condition{
		Type: "CapacitySynchronized", Status: metav1.ConditionFalse, ObservedGeneration: generation,
		Reason: "Misconfigured", Message: "Gleaner has one offer for the whole cluster, so name exactly one flavor",
	}
	if flavors := p.Spec.OrchestratedFlavors; len(flavors) == 1 {
		// Kueue charges a Job by its template, which may use either spelling.
		resources := offered.List()
		resources[v1alpha1.ResourceMilliCPU], resources[v1alpha1.ResourceMemory] = *resource.NewQuantity(offered.CPU, resource.DecimalSI), resources[corev1.ResourceMemory]
		status.Capacity = &providedCapacity{Flavors: []flavorCapacity{{Name: flavors[0].Name, Resources: resources}}}
		condition.Status, condition.Reason, condition.Message = metav1.ConditionTrue, "Synchronized", "The capacity follows what the nodes offer"
	}
	meta.SetStatusCondition(&status.Conditions, condition)
	return status
}

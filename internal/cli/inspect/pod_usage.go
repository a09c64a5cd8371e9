package inspect

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/rules/sizing"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// PodUsage is one reclaimed pod's figures.
type PodUsage struct {
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	Status    string  `json:"status"`
	Node      string  `json:"node,omitempty"`
	Requested Amount  `json:"requested"`
	Lent      Amount  `json:"lent"`
	AdoptedBy string  `json:"adoptedBy,omitempty"`
	Used      *Amount `json:"used,omitempty"`
	// SuppressionRate is the node's. It is text, as it can be ∞.
	SuppressionRate string `json:"suppressionRate,omitempty"`
	// Tolerance is the pod's own, or its node's cap if that is lower.
	Tolerance string `json:"tolerance,omitempty"`
	Priority  int32  `json:"priority"`
	Gang      string `json:"gang,omitempty"`
}

// Amount is reclaimed.Resources, with the units in its names.
type Amount struct {
	MilliCPU    int64 `json:"millicpu"`
	MemoryBytes int64 `json:"memoryBytes"`
}

// ReadPodUsage returns the matching reclaimed pods of one namespace or, if that is "", of all.
func ReadPodUsage(ctx context.Context, c client.Reader, now time.Time, namespace string, selector labels.Selector) ([]PodUsage, error) {
	// A node's rate counts only reclaimed pods, and most of a cluster's pods are not.
	s, err := readAsAllowed(ctx, c, now, "", client.HasLabels{v1alpha1.LabelReclaimed})
	if err != nil {
		return nil, err
	}
	pods, err := ReclaimedPods(ctx, c, "", client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: selector})
	if err != nil {
		return nil, err
	}
	used, usages := readMetrics(ctx, c, namespace), []PodUsage{}
	for i := range pods {
		if pods[i].Labels[v1alpha1.LabelReclaimed] == "" && !s.podsHidden {
			s.addPod(&pods[i]) // it requests lent resources by name, and no webhook has seen it
		}
	}
	for i := range pods {
		usages = append(usages, s.podUsage(&pods[i], used[client.ObjectKeyFromObject(&pods[i])]))
	}
	return usages, nil
}

func (s *Snapshot) podUsage(pod *corev1.Pod, used *Amount) PodUsage {
	tenant := placement.TenantOf(pod)
	requested := tenant.Lent
	if _, sized := sizing.SourceOf(pod); sized {
		requested, _ = reclaimed.Requested(pod)
	}
	usage := PodUsage{
		Namespace: pod.Namespace, Name: pod.Name, Status: string(pod.Status.Phase), Node: pod.Spec.NodeName,
		Requested: Amount{requested.CPU, requested.Memory}, Lent: Amount{tenant.Lent.CPU, tenant.Lent.Memory}, AdoptedBy: pod.Labels[v1alpha1.LabelAdoptedBy],
		Used: used, Priority: tenant.Priority, Gang: reclaimed.GangName(pod),
	}
	if pod.DeletionTimestamp != nil {
		usage.Status = "Terminating"
	}
	if node := s.Node(pod.Spec.NodeName); node != nil && node.HasReport() {
		usage.SuppressionRate, tenant.Tolerance = RateText(node.Rate()), min(tenant.Tolerance, node.Report.MaxRate)
	}
	if tenant.Tolerance != reclaimed.AnyRate {
		usage.Tolerance = RateText(float64(tenant.Tolerance))
	}
	return usage
}

// readMetrics returns nothing where the cluster has no metrics API, which Gleaner does not need.
func readMetrics(ctx context.Context, c client.Reader, namespace string) map[client.ObjectKey]*Amount {
	list := &unstructured.UnstructuredList{}
	list.SetAPIVersion("metrics.k8s.io/v1beta1")
	list.SetKind("PodMetricsList")
	if c.List(ctx, list, client.InNamespace(namespace)) != nil {
		return nil
	}
	used := map[client.ObjectKey]*Amount{}
	for _, item := range list.Items {
		var metrics struct {
			Containers []struct {
				Usage corev1.ResourceList `json:"usage"`
			} `json:"containers"`
		}
		if runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &metrics) != nil {
			continue
		}
		var sum reclaimed.Resources
		for _, container := range metrics.Containers {
			sum = sum.Add(reclaimed.FromList(container.Usage))
		}
		used[client.ObjectKeyFromObject(&item)] = &Amount{sum.CPU, sum.Memory}
	}
	return used
}

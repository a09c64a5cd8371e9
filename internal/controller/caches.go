package controller

import (
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"gleaner.dev/gleaner/internal/controller/deadlines"
	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/rules/boost"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// podCaches hold the pods that jobs follow, besides the gangs' members in the manager's own cache.
type podCaches struct {
	reclaimed cache.Cache
	boosted   cache.Cache
	unbound   cache.Cache // the online pods that wait for a node
}

func newPodCaches(mgr manager.Manager) (podCaches, error) {
	waiting := fields.ParseSelectorOrDie("spec.nodeName=,status.phase=Pending")
	lent, lentErr := podCache(mgr, v1alpha1.LabelReclaimed, nil, trimReclaimed)
	boosted, boostedErr := podCache(mgr, boost.Label+"=true", nil, cache.TransformStripManagedFields())
	unbound, unboundErr := podCache(mgr, "!"+v1alpha1.LabelReclaimed, waiting, cache.TransformStripManagedFields())
	return podCaches{reclaimed: lent, boosted: boosted, unbound: unbound}, errors.Join(lentErr, boostedErr, unboundErr)
}

// podCache stays empty until a job reads it, which on most replicas none does.
func podCache(mgr manager.Manager, byLabel string, byField fields.Selector, trim toolscache.TransformFunc) (cache.Cache, error) {
	selector, err := labels.Parse(byLabel)
	if err != nil {
		return nil, err
	}
	pods, err := cache.New(mgr.GetConfig(), cache.Options{
		HTTPClient:           mgr.GetHTTPClient(),
		Scheme:               mgr.GetScheme(),
		Mapper:               mgr.GetRESTMapper(),
		DefaultLabelSelector: selector,
		DefaultFieldSelector: byField,
		DefaultTransform:     trim,
	})
	if err != nil {
		return nil, err
	}
	return pods, mgr.Add(watched.Everywhere(pods.Start))
}

// trimReclaimed keeps what deadlines, accounts and rests read, since a backlog is large.
func trimReclaimed(object any) (any, error) {
	pod, isPod := object.(*corev1.Pod)
	if !isPod {
		return object, nil
	}
	requests := reclaimed.Requests(pod)
	maps.DeleteFunc(pod.Annotations, func(key, _ string) bool { return !deadlines.Reads(key) })
	rule, adopted := pod.Labels[v1alpha1.LabelAdoptedBy]
	if pod.Labels, pod.ManagedFields = nil, nil; adopted {
		pod.Labels = map[string]string{v1alpha1.LabelAdoptedBy: rule}
	}
	whole := pod.Spec
	pod.Spec = corev1.PodSpec{NodeName: pod.Spec.NodeName, SchedulingGates: pod.Spec.SchedulingGates, Containers: []corev1.Container{{
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			v1alpha1.ResourceMilliCPU: *resource.NewQuantity(requests.CPU, resource.DecimalSI), v1alpha1.ResourceMemory: reclaimed.MemoryQuantity(requests.Memory),
		}},
	}}}
	if whole.NodeName == "" || reclaimed.Tied(&corev1.Pod{Spec: whole}) {
		pod.Spec.TopologySpreadConstraints = whole.TopologySpreadConstraints
		pod.Spec.Priority, pod.Spec.NodeSelector, pod.Spec.Affinity, pod.Spec.Tolerations = whole.Priority, whole.NodeSelector, whole.Affinity, whole.Tolerations
	}
	pod.Status = corev1.PodStatus{
		Phase: pod.Status.Phase, NominatedNodeName: pod.Status.NominatedNodeName,
		Conditions: slices.Clone(slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type != corev1.DisruptionTarget })),
	}
	return pod, nil
}

// trimNode keeps what the policy, boosts, shares and rests are judged by. A whole Node is tens of kilobytes.
func trimNode(object any) (any, error) {
	node, isNode := object.(*corev1.Node)
	if !isNode {
		return object, nil
	}
	maps.DeleteFunc(node.Annotations, func(key, _ string) bool { return key != reclaimed.AnnotationDoNotDisrupt })
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion, DeletionTimestamp: node.DeletionTimestamp,
			Labels: node.Labels, Annotations: node.Annotations,
		},
		Spec:   corev1.NodeSpec{Unschedulable: node.Spec.Unschedulable, Taints: node.Spec.Taints},
		Status: corev1.NodeStatus{Capacity: node.Status.Capacity, Allocatable: node.Status.Allocatable},
	}, nil
}

package sandbox

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Resources returns a list of cpu and memory. An empty string leaves that resource out.
func Resources(cpu, memory string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for name, amount := range map[corev1.ResourceName]string{corev1.ResourceCPU: cpu, corev1.ResourceMemory: memory} {
		if amount != "" {
			list[name] = resource.MustParse(amount)
		}
	}
	return list
}

// Node returns a Ready node with room for 110 pods, all of whose capacity is allocatable.
func Node(name, cpu, memory string) *corev1.Node {
	capacity := Resources(cpu, memory)
	capacity[corev1.ResourcePods] = resource.MustParse("110")
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux"}},
		Status: corev1.NodeStatus{
			Capacity:    capacity,
			Allocatable: capacity.DeepCopy(),
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

// Pod returns an online pod for the default scheduler, with one container, "main", that has these requests.
func Pod(namespace, name, cpu, memory string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name:      "main",
			Image:     "registry.k8s.io/pause:3.10",
			Resources: corev1.ResourceRequirements{Requests: Resources(cpu, memory)},
		}}},
	}
}

// ReclaimedPod returns what admission makes of a Pod that opts in, for use where no controller runs.
func ReclaimedPod(namespace, name, cpu, memory string) *corev1.Pod {
	pod := Pod(namespace, name, cpu, memory)
	pod.Labels = map[string]string{v1alpha1.LabelReclaimed: "true"}
	pod.Spec.SchedulerName, pod.Spec.PriorityClassName = v1alpha1.SchedulerName, v1alpha1.PriorityClassReclaimed
	container := &pod.Spec.Containers[0]
	original := reclaimed.Original{}
	original.Record(container)
	original.WriteTo(pod)

	reclaimed.WriteLent(pod, reclaimed.FromList(container.Resources.Requests))
	container.Resources = corev1.ResourceRequirements{Requests: Resources("0", "0"), Limits: Resources("0", "0")}
	return pod
}

// ByName has a ReclaimedPod request its lent resources by name.
func ByName(pod *corev1.Pod) *corev1.Pod {
	amounts, resources := reclaimed.Requests(pod), &pod.Spec.Containers[0].Resources
	delete(pod.Annotations, v1alpha1.AnnotationLent)
	if amounts.CPU > 0 {
		resources.Requests[v1alpha1.ResourceMilliCPU] = *resource.NewQuantity(amounts.CPU, resource.DecimalSI)
	}
	if amounts.Memory > 0 {
		resources.Requests[v1alpha1.ResourceMemory] = reclaimed.MemoryQuantity(amounts.Memory)
	}
	resources.Limits = resources.Requests.DeepCopy()
	return pod
}

// CreatePod creates a pod. Where admission refuses it for naming its node, as it does a reclaimed one, it binds the pod there instead.
func (c *Cluster) CreatePod(ctx context.Context, pod *corev1.Pod) error {
	err := c.Client.Create(ctx, pod)
	if err == nil || !strings.Contains(err.Error(), "must not have a nodeName") {
		return err
	}
	// The selector keeps a scheduler that is quicker from choosing another node.
	node := pod.Spec.NodeName
	pod.Spec.NodeName, pod.Spec.NodeSelector = "", map[string]string{corev1.LabelHostname: node}
	if err := c.Client.Create(ctx, pod); err != nil {
		return err
	}
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Kind: "Node", Name: node}}
	if err := c.Clientset.CoreV1().Pods(pod.Namespace).Bind(ctx, binding, metav1.CreateOptions{}); err != nil && !apierrors.IsConflict(err) {
		return err
	}
	return c.Client.Get(ctx, client.ObjectKeyFromObject(pod), pod)
}

// ContainerID returns the ID that the stand-in kubelets give a container of a pod that has been created.
func ContainerID(pod *corev1.Pod, container string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(string(pod.UID)+container)))
}

// Offer returns a fresh report from a node that is lending, with a CPU budget equal to its offer.
func Offer(cpu, memory string) v1alpha1.NodeHeadroomStatus {
	now, offered := metav1.Now(), Resources(cpu, memory)
	return v1alpha1.NodeHeadroomStatus{
		UpdateTime:     now,
		Offered:        offered,
		CPUBudget:      offered.Cpu(),
		OnlineRequests: Resources("0", "0"),
		PodFormat:      v1alpha1.PodFormat,
		Conditions: []metav1.Condition{{
			Type: v1alpha1.ConditionLending, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonLending, LastTransitionTime: now,
		}},
	}
}

// AddNamespace creates a namespace that takes pods at once.
func (c *Cluster) AddNamespace(ctx context.Context, namespace *corev1.Namespace) error {
	if err := c.Client.Create(ctx, namespace); err != nil {
		return err
	}
	return c.addDefaultAccount(ctx, namespace.Name)
}

// AddNode creates a node, and lifts the not-ready taint that admission puts on every new one.
func (c *Cluster) AddNode(ctx context.Context, node *corev1.Node) error {
	if err := c.Client.Create(ctx, node); err != nil {
		return err
	}
	tainted := node.DeepCopy()
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeNotReady })
	return c.Client.Patch(ctx, node, client.MergeFrom(tainted))
}

// Report writes a node's NodeHeadroom as its agent would, creating it if need be.
func (c *Cluster) Report(ctx context.Context, node string, status v1alpha1.NodeHeadroomStatus) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		report := &v1alpha1.NodeHeadroom{ObjectMeta: metav1.ObjectMeta{Name: node}}
		err := c.Client.Get(ctx, client.ObjectKeyFromObject(report), report)
		if err != nil && client.IgnoreNotFound(err) == nil {
			err = c.Client.Create(ctx, report)
		}
		if err != nil {
			return err
		}
		report.Status = status
		return c.Client.Status().Update(ctx, report)
	})
}

// FinishPod marks a pod Succeeded.
func (c *Cluster) FinishPod(ctx context.Context, pod *corev1.Pod) error {
	return c.Client.Status().Patch(ctx, pod, client.RawPatch(types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`)))
}

// ReasonWaiting is the reason in a waiting reclaimed pod's PodScheduled condition. Online pods, and the pods of
// earlier releases, are Unschedulable instead.
const ReasonWaiting = "WaitingForHeadroom"

// Scheduled returns the pod's PodScheduled condition, which is empty until a scheduler has dealt with the pod.
func Scheduled(pod *corev1.Pod) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled {
			return condition
		}
	}
	return corev1.PodCondition{}
}

// WhyWaiting returns the scheduler's message about a pod that it has found no node for, or else "".
func WhyWaiting(pod *corev1.Pod) string {
	condition := Scheduled(pod)
	if condition.Reason != ReasonWaiting && condition.Reason != corev1.PodReasonUnschedulable {
		return ""
	}
	return condition.Message
}

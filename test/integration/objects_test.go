package integration

import (
	"context"
	"fmt"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// cleanupSafe is a context that still works in t.Cleanup, which runs after t.Context has ended.
func cleanupSafe(t *testing.T) context.Context { return context.WithoutCancel(t.Context()) }

func (c cluster) create(t *testing.T, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		if pod, isPod := object.(*corev1.Pod); isPod {
			must(t, c.CreatePod(cleanupSafe(t), pod))
		} else {
			must(t, c.Client.Create(cleanupSafe(t), object))
		}
	}
}

// get replaces the object with its present state.
func (c cluster) get(t *testing.T, object client.Object) {
	t.Helper()
	key, kind := client.ObjectKeyFromObject(object), object.GetObjectKind().GroupVersionKind()
	reflect.ValueOf(object).Elem().SetZero() // decoding would keep fields that have since been removed
	object.GetObjectKind().SetGroupVersionKind(kind)
	must(t, c.Client.Get(cleanupSafe(t), key, object))
}

// update refreshes the object, calls edit and writes it back.
func (c cluster) update(t *testing.T, object client.Object, edit func()) {
	t.Helper()
	must(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		c.get(t, object)
		edit()
		return c.Client.Update(cleanupSafe(t), object)
	}))
}

// remove deletes objects with no grace period.
func (c cluster) remove(t *testing.T, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		must(t, client.IgnoreNotFound(c.Client.Delete(cleanupSafe(t), object, client.GracePeriodSeconds(0))))
	}
}

func (c cluster) editPolicy(t *testing.T, edit func(*v1alpha1.ReclaimPolicySpec)) {
	t.Helper()
	policy := &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PolicyName}}
	c.update(t, policy, func() { edit(&policy.Spec) })
}

func (c cluster) addNode(t *testing.T, name, cpu, memory string) *corev1.Node {
	t.Helper()
	return c.addNodeObject(t, sandbox.Node(name, cpu, memory))
}

func (c cluster) addNodeObject(t *testing.T, node *corev1.Node) *corev1.Node {
	t.Helper()
	must(t, c.AddNode(t.Context(), node))
	return node
}

func (c cluster) report(t *testing.T, node string, status v1alpha1.NodeHeadroomStatus) {
	t.Helper()
	must(t, c.Report(t.Context(), node, status))
}

// lendingNode adds a large node that offers this much.
func (c cluster) lendingNode(t *testing.T, name, cpu, memory string) *corev1.Node {
	t.Helper()
	node := c.addNode(t, name, "64", "256Gi")
	c.report(t, name, sandbox.Offer(cpu, memory))
	return node
}

func (c cluster) pods(t *testing.T, namespace string) []corev1.Pod {
	t.Helper()
	var pods corev1.PodList
	must(t, c.Client.List(cleanupSafe(t), &pods, client.InNamespace(namespace)))
	return pods.Items
}

// waitBound waits until the pod has a node, and returns its name.
func (c cluster) waitBound(t *testing.T, pod *corev1.Pod) string {
	t.Helper()
	eventually(t, func() error {
		if c.get(t, pod); pod.Spec.NodeName == "" {
			return fmt.Errorf("pod %s is not bound: %q", pod.Name, sandbox.WhyWaiting(pod))
		}
		return nil
	})
	return pod.Spec.NodeName
}

// waitUnschedulable waits until the scheduler has refused the pod, and returns its message. Binding fails the test.
func (c cluster) waitUnschedulable(t *testing.T, pod *corev1.Pod) string {
	t.Helper()
	eventually(t, func() error {
		if c.get(t, pod); pod.Spec.NodeName != "" {
			t.Fatalf("pod %s was bound to %s", pod.Name, pod.Spec.NodeName)
		}
		if sandbox.WhyWaiting(pod) == "" {
			return fmt.Errorf("the scheduler has not refused pod %s", pod.Name)
		}
		return nil
	})
	return sandbox.WhyWaiting(pod)
}

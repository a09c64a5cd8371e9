// Package integration tests Gleaner's binaries against a real API server, each under its shipped ServiceAccount.
//
// A cluster costs a few seconds of CPU. Most tests start one with newCluster, and run subtests on it
// one after another, each of which begins with fresh.
package integration

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// cluster is a sandbox whose helpers fail the test on an error.
type cluster struct{ *sandbox.Cluster }

// newCluster starts a cluster with the shipped manifests and no components, for the rest of the test.
func newCluster(t *testing.T) cluster {
	t.Helper()
	return newClusterWith(t, sandbox.Options{})
}

func newClusterWith(t *testing.T, options sandbox.Options) cluster {
	t.Helper()
	c, err := sandbox.Start(t.Context(), options)
	must(t, err)
	t.Cleanup(func() {
		for _, process := range c.Processes() {
			if t.Failed() && process.Running() {
				showLog(t, process)
			}
		}
		must(t, c.Close())
	})
	return cluster{c}
}

// namespace creates a namespace with a name of its own.
func (c cluster) namespace(t *testing.T) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	must(t, c.AddNamespace(t.Context(), namespace))
	return namespace.Name
}

// fresh returns a new namespace. When the test ends it removes every pod outside Gleaner's own namespace,
// every Node and every NodeHeadroom, and restores the shipped policy.
func (c cluster) fresh(t *testing.T) string {
	t.Helper()
	t.Cleanup(func() {
		ctx := context.WithoutCancel(t.Context())
		var pods corev1.PodList
		must(t, c.Client.List(ctx, &pods))
		emptied := map[string]bool{sandbox.Namespace: true}
		for _, pod := range pods.Items {
			if !emptied[pod.Namespace] {
				emptied[pod.Namespace] = true
				must(t, c.Client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(pod.Namespace), client.GracePeriodSeconds(0)))
			}
		}
		must(t, c.Client.DeleteAllOf(ctx, &v1alpha1.NodeHeadroom{}))
		must(t, c.Client.DeleteAllOf(ctx, &corev1.Node{}))
		must(t, c.restorePolicy(ctx))
	})
	return c.namespace(t)
}

func (c cluster) restorePolicy(ctx context.Context) error {
	objects, err := sandbox.Shipped(func(object *unstructured.Unstructured) bool { return object.GetKind() == "ReclaimPolicy" })
	if err != nil || len(objects) != 1 {
		return errors.Join(errors.New("install.yaml must hold one ReclaimPolicy"), err)
	}
	var shipped, current v1alpha1.ReclaimPolicy
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(objects[0].Object, &shipped); err != nil {
		return err
	}
	return sandbox.Poll(ctx, func() error {
		if c.Client.Get(ctx, client.ObjectKeyFromObject(&shipped), &current) != nil {
			return c.Client.Create(ctx, shipped.DeepCopy())
		}
		current.Spec = shipped.Spec
		return c.Client.Update(ctx, &current)
	})
}

// scheduler runs the scheduler as shipped until the test ends.
func (c cluster) scheduler(t *testing.T) *sandbox.Process {
	t.Helper()
	return c.schedulerWith(t, sandbox.SchedulerOptions{})
}

func (c cluster) schedulerWith(t *testing.T, options sandbox.SchedulerOptions) *sandbox.Process {
	t.Helper()
	process, err := c.StartScheduler(t.Context(), options)
	return killAtEnd(t, process, err)
}

// controller runs the controller until the test ends. Its webhooks stay installed after that.
func (c cluster) controller(t *testing.T, args ...string) *sandbox.Process {
	t.Helper()
	process, err := c.StartController(t.Context(), args...)
	return killAtEnd(t, process, err)
}

// agent runs a node's agent until the test ends. It does not wait for readiness.
func (c cluster) agent(t *testing.T, node, cgroupRoot string, args ...string) *sandbox.Process {
	t.Helper()
	process, err := c.StartAgent(t.Context(), node, cgroupRoot, args...)
	return killAtEnd(t, process, err)
}

// kubelets starts bound pods and finishes deletions until the test ends.
func (c cluster) kubelets(t *testing.T) { c.RunKubelets(t.Context()) }

func killAtEnd(t *testing.T, process *sandbox.Process, startErr error) *sandbox.Process {
	t.Helper()
	if process != nil {
		t.Cleanup(func() {
			process.Kill()
			if t.Failed() {
				showLog(t, process)
			}
		})
	}
	must(t, startErr)
	return process
}

func showLog(t *testing.T, process *sandbox.Process) {
	t.Logf("the log of %s ends:\n%s", process.Name, process.LogTail())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits until check returns nil.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	must(t, sandbox.Poll(t.Context(), check))
}

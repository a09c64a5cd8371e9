// Package inprocess runs the real kube-scheduler inside a test, where the race detector can see the plugins.
// The API server is client-go's fake: the integration tests have the real one.
package inprocess

import (
	"context"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Cluster is a scheduler with what it watches. Call Build, and then Run if it is to place pods.
type Cluster struct {
	*scheduler.Scheduler
	Client   *fake.Clientset
	Factory  informers.SharedInformerFactory
	Snapshot *cache.Snapshot
	t        *testing.T
	ctx      context.Context
}

// New returns an empty cluster.
func New(t *testing.T) *Cluster {
	client := fake.NewSimpleClientset()
	var atomic sync.Mutex // the fake's patches read and then write
	client.PrependReactor("*", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		atomic.Lock()
		defer atomic.Unlock()
		if action.GetSubresource() != "binding" {
			return clienttesting.ObjectReaction(client.Tracker())(action)
		}
		binding := action.(clienttesting.CreateAction).GetObject().(*corev1.Binding)
		pod, err := client.Tracker().Get(action.GetResource(), binding.Namespace, binding.Name)
		if err != nil {
			return true, nil, err
		}
		pod.(*corev1.Pod).Spec.NodeName = binding.Target.Name
		return true, binding, client.Tracker().Update(action.GetResource(), pod, binding.Namespace)
	})
	return &Cluster{
		Client: client, Factory: scheduler.NewInformerFactory(client, 0, nil), Snapshot: cache.NewEmptySnapshot(),
		t: t, ctx: klog.NewContext(t.Context(), klog.Logger{}),
	}
}

// Build makes the scheduler from a KubeSchedulerConfiguration.
func (c *Cluster) Build(configuration string, plugins frameworkruntime.Registry) error {
	decoded, _, err := scheme.Codecs.UniversalDecoder().Decode([]byte(configuration), nil, nil)
	if err != nil {
		return err
	}
	c.Scheduler, err = scheduler.New(c.ctx, c.Client, c.Factory, nil,
		func(string) events.EventRecorderLogger { return &events.FakeRecorder{} },
		scheduler.WithKubeConfig(&rest.Config{Host: "unused.invalid"}),
		scheduler.WithProfiles(decoded.(*config.KubeSchedulerConfiguration).Profiles...),
		scheduler.WithNodeInfoSnapshot(c.Snapshot),
		scheduler.WithFrameworkOutOfTreeRegistry(plugins))
	return err
}

// Run schedules until the test ends.
func (c *Cluster) Run() {
	c.Factory.Start(c.ctx.Done())
	c.Factory.WaitForCacheSync(c.ctx.Done())
	c.Must(c.WaitForHandlersSync(c.ctx))
	var running sync.WaitGroup
	running.Go(func() { c.Scheduler.Run(c.ctx) })
	c.t.Cleanup(running.Wait)
}

// Add creates pods and nodes. It may be called from any goroutine.
func (c *Cluster) Add(objects ...runtime.Object) {
	for _, object := range objects {
		if err := c.Client.Tracker().Add(object); err != nil {
			c.t.Error(err)
		}
	}
}

// Remove deletes a pod.
func (c *Cluster) Remove(name string) {
	c.Must(c.Client.CoreV1().Pods(metav1.NamespaceDefault).Delete(c.ctx, name, metav1.DeleteOptions{}))
}

// Pods returns the pods by name.
func (c *Cluster) Pods() map[string]*corev1.Pod {
	list, err := c.Client.CoreV1().Pods(metav1.NamespaceDefault).List(c.ctx, metav1.ListOptions{})
	c.Must(err)
	pods := map[string]*corev1.Pod{}
	for _, pod := range list.Items {
		pods[pod.Name] = &pod
	}
	return pods
}

// Await waits until the condition holds.
func (c *Cluster) Await(what string, condition func() bool) {
	c.t.Helper()
	if wait.PollUntilContextTimeout(c.ctx, 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return condition(), nil }) != nil {
		for name, pod := range c.Pods() {
			c.t.Logf("%s is on %q: %v", name, pod.Spec.NodeName, pod.Status.Conditions)
		}
		c.t.Fatalf("gave up waiting until %s", what)
	}
}

// Must fails the test on an error.
func (c *Cluster) Must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// Node returns a node with pod slots and nothing else.
func Node(name string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("110")}},
	}
}

// Pod returns a pod for Gleaner's profile, which requests nothing.
func Pod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name, UID: types.UID(name), Labels: map[string]string{}},
		Spec: corev1.PodSpec{
			SchedulerName: v1alpha1.SchedulerName, Priority: new(int32(0)),
			Containers: []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{}}}},
		},
	}
}

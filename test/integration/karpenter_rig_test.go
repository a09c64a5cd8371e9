package integration

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// A node takes two services.
const (
	instanceTypes = `[{"name": "m-8x", "architecture": "amd64", "operatingSystems": ["linux"], "resources": {"cpu": "8", "memory": "32Gi", "pods": "%d"},
		"offerings": [{"Price": 1, "Requirements": [
			{"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
			{"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["a"]}]}]}]`
	serviceCPU = "3"

	nodePool = `
apiVersion: karpenter.kwok.sh/v1alpha1
kind: KWOKNodeClass
metadata: {name: default}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  disruption: {%s}
  template:
    metadata: {labels: {image: %s}}
    spec:
      nodeClassRef: {group: karpenter.kwok.sh, kind: KWOKNodeClass, name: default}
      requirements: [{key: kubernetes.io/os, operator: In, values: [linux]}, {key: example.com/wanted, operator: Exists}]
`
	karpenterPatience = 15 * time.Minute
)

// cloud is what both clusters of a comparison have in common.
type cloud struct {
	disruption string // the NodePool's
	slots      int
	// The backlog is so many pods of this size, each of which runs for podLife.
	backlog int32
	podCPU  string
	podLife time.Duration
}

// karpenterRig is a cluster whose nodes Karpenter makes. Each has the real agent, on a tree of files in which nothing is used.
type karpenterRig struct {
	cluster
	cloud

	t        *testing.T
	ns       string
	lends    bool // false for the control
	nodes    corelisters.NodeLister
	podCache corelisters.PodLister
	services *appsv1.ReplicaSet

	mu        sync.Mutex
	nodeTime  time.Duration // that all nodes have existed
	nodesMade int
}

func newKarpenterRig(t *testing.T, setting cloud, lends bool) *karpenterRig {
	c := newCluster(t)
	r := &karpenterRig{cluster: c, cloud: setting, t: t, ns: c.namespace(t), lends: lends}
	module := os.Getenv("GLEANER_KARPENTER_MODULE")
	for _, folder := range []string{"pkg/apis/crds", "kwok/apis/crds"} {
		crds, _ := filepath.Glob(filepath.Join(module, folder, "*.yaml"))
		for _, crd := range crds {
			must(t, c.ApplyFile(t.Context(), crd))
		}
	}
	r.setImage("first")
	c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Settings.DryRun = nil })
	c.controller(t)
	c.scheduler(t)
	c.ownerControllers(t)
	c.kubelets(t)
	r.startKarpenter()

	factory := informers.NewSharedInformerFactory(c.Clientset, 0)
	r.nodes, r.podCache = factory.Core().V1().Nodes().Lister(), factory.Core().V1().Pods().Lister()
	factory.Start(t.Context().Done())
	var background sync.WaitGroup
	background.Go(r.runNodes)
	background.Go(r.endPods)
	t.Cleanup(background.Wait)

	r.services = r.replicaSet("service", 0, sandbox.Pod("", "", serviceCPU, "4Gi"), throughGleaner)
	if lends {
		r.replicaSet("batch", r.backlog, optedInPod("", "", r.podCPU, "64Mi"))
	}
	return r
}

func (r *karpenterRig) startKarpenter() {
	file := filepath.Join(r.Dir, "instance-types.json")
	must(r.t, os.WriteFile(file, fmt.Appendf(nil, instanceTypes, r.slots), 0o600))
	port := func() string {
		address, err := sandbox.FreeAddress()
		must(r.t, err)
		_, port, _ := net.SplitHostPort(address)
		return port
	}
	health := port()
	process := r.NewProcess("karpenter", os.Getenv("GLEANER_KARPENTER"),
		"--disable-leader-election", "--instance-types-file-path="+file, "--metrics-port="+port(), "--health-probe-port="+health)
	process.Env, process.ReadyURL = []string{"KUBECONFIG=" + r.Kubeconfig}, "http://127.0.0.1:"+health+"/readyz"
	killAtEnd(r.t, process, process.Start(r.t.Context()))
}

// setImage writes the NodePool. A new image makes every node drift.
func (r *karpenterRig) setImage(image string) {
	must(r.t, r.Apply(r.t.Context(), fmt.Appendf(nil, nodePool, r.disruption, image)))
}

func (r *karpenterRig) replicaSet(name string, replicas int32, pod *corev1.Pod, edits ...podEdit) *appsv1.ReplicaSet {
	selector := map[string]string{"app": name}
	pod.Labels = maps.Clone(selector)
	for _, edit := range edits {
		edit(pod)
	}
	set := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.ns, Name: name},
		Spec: appsv1.ReplicaSetSpec{
			Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: selector},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
		},
	}
	r.create(r.t, set)
	return set
}

// runNodes does for each node what its kubelet, the DaemonSet controller and the garbage collector would.
func (r *karpenterRig) runNodes() {
	agents, last := map[string]*sandbox.Process{}, time.Now()
	wait.UntilWithContext(r.t.Context(), func(ctx context.Context) {
		nodes := r.allNodes()
		for _, node := range nodes {
			if _, known := agents[node.Name]; known || r.makeReady(ctx, node.DeepCopy()) != nil {
				continue
			}
			if agents[node.Name] = nil; r.lends {
				files := cgrouptest.New(r.t, cgrouptest.Systemd())
				agents[node.Name], _ = r.StartAgent(ctx, node.Name, files.Root, "--proc-root="+files.Proc) // the node may have gone already
			}
		}
		for name, agent := range agents {
			if _, err := r.nodes.Get(name); err != nil && agent != nil {
				agent.Kill()
				agents[name] = nil
				_ = r.Client.Delete(ctx, &v1alpha1.NodeHeadroom{ObjectMeta: metav1.ObjectMeta{Name: name}}) // it may have none
			}
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		now := time.Now()
		r.nodeTime, r.nodesMade, last = r.nodeTime+time.Duration(len(nodes))*now.Sub(last), len(agents), now
	}, 50*time.Millisecond)
	for _, agent := range agents {
		if agent != nil {
			agent.Kill()
		}
	}
}

func (r *karpenterRig) makeReady(ctx context.Context, node *corev1.Node) error {
	node.Status.Capacity = sandbox.Resources("8", "32Gi")
	node.Status.Capacity[corev1.ResourcePods] = *node.Status.Allocatable.Pods()
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}
	if err := r.Client.Status().Update(ctx, node); err != nil {
		return err
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeNotReady })
	return r.Client.Update(ctx, node)
}

func (r *karpenterRig) endPods() {
	wait.UntilWithContext(r.t.Context(), func(ctx context.Context) {
		for _, pod := range r.running("batch") {
			if time.Since(pod.Status.StartTime.Time) > r.podLife {
				_ = r.Client.Delete(ctx, pod.DeepCopy()) // it may have been evicted
			}
		}
	}, time.Second)
}

func (r *karpenterRig) allNodes() []*corev1.Node {
	nodes, _ := r.nodes.List(labels.Everything()) // a cache never fails
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

func (r *karpenterRig) podsOf(app string) []*corev1.Pod {
	pods, _ := r.podCache.List(labels.SelectorFromSet(labels.Set{"app": app})) // a cache never fails
	return pods
}

func (r *karpenterRig) running(app string) []*corev1.Pod {
	return slices.DeleteFunc(r.podsOf(app), func(pod *corev1.Pod) bool {
		return pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil
	})
}

func (r *karpenterRig) totals() (nodeTime time.Duration, nodesMade int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.nodeTime, r.nodesMade
}

// await returns how long it took until the condition held.
func (r *karpenterRig) await(what string, condition func() bool) time.Duration {
	r.t.Helper()
	start := time.Now()
	if wait.PollUntilContextTimeout(r.t.Context(), 20*time.Millisecond, karpenterPatience, true, func(context.Context) (bool, error) { return condition(), nil }) != nil {
		r.t.Fatalf("gave up waiting until %s:\n%s", what, r.gleaner(r.t, "top").stdout)
	}
	took := time.Since(start)
	r.t.Logf("%s (%s)", what, took.Round(100*time.Millisecond))
	return took
}

// scale sets the number of services. Those that go leave as many nodes empty as they can if emptying, and else as few.
func (r *karpenterRig) scale(count int32, emptying bool) {
	place := map[string]int{}
	for i, node := range r.allNodes() {
		place[node.Name] = i
	}
	seen := map[string]int{}
	for _, pod := range r.running("service") {
		cost := place[pod.Spec.NodeName]
		if seen[pod.Spec.NodeName]++; !emptying {
			cost -= 100 * seen[pod.Spec.NodeName]
		}
		patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, corev1.PodDeletionCost, strconv.Itoa(cost))
		must(r.t, client.IgnoreNotFound(r.Client.Patch(r.t.Context(), pod.DeepCopy(), client.RawPatch(types.MergePatchType, patch))))
	}
	r.update(r.t, r.services, func() { r.services.Spec.Replicas = &count })
}

// awaitServices waits until they all run on so many nodes, and batch beside them on each.
func (r *karpenterRig) awaitServices(services, nodes int) {
	r.t.Helper()
	r.await(fmt.Sprint(services, " services run"), func() bool { return len(r.running("service")) == services && len(r.allNodes()) == nodes })
	if !r.lends {
		return
	}
	r.await("batch runs on every node, and more waits", func() bool {
		running := r.running("batch")
		return len(running) < len(r.podsOf("batch")) && !slices.ContainsFunc(r.allNodes(), func(node *corev1.Node) bool {
			return !slices.ContainsFunc(running, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node.Name })
		})
	})
}

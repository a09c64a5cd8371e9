package main

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

const (
	namespace   = "default"
	offerCPU    = 96_000
	offerMemory = 768 << 30
	writers     = 32
)

// bench is a cluster of nodes that all offer the same, both in a NodeHeadroom and as extended resources.
type bench struct {
	*sandbox.Cluster
	*options
	size  int
	teams []string // the namespaces that take turns to send pods

	bound         chan struct{} // one for each binding
	statusUpdates atomic.Int64  // of pods that stay unbound
	serial        int           // keeps the names of pods apart
	byName        bool          // new pods request lent resources, which is the only way in which stock can count them
}

func newBench(ctx context.Context, cluster *sandbox.Cluster, o *options, size int) (*bench, error) {
	b := &bench{Cluster: cluster, options: o, size: size, teams: []string{namespace}, bound: make(chan struct{}, o.pods+o.backlog+floodPods+3*teamPods)}
	if err := inParallel(ctx, size, b.addNode); err != nil {
		return nil, err
	}
	factory := informers.NewSharedInformerFactory(b.Clientset, 0)
	_, err := factory.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		// The API server closes a watch that falls behind, and a pod is then first seen after a scheduler has dealt with it.
		AddFunc: func(added any) {
			if pod := added.(*corev1.Pod); len(pod.Status.Conditions) > 0 {
				b.count(&corev1.Pod{}, pod)
			}
		},
		UpdateFunc: func(before, after any) { b.count(before.(*corev1.Pod), after.(*corev1.Pod)) },
	})
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return b, err
}

func (b *bench) count(before, after *corev1.Pod) {
	switch {
	case before.ResourceVersion == after.ResourceVersion: // listed again
	case after.Spec.NodeName == "":
		b.statusUpdates.Add(1)
	case before.Spec.NodeName == "":
		b.bound <- struct{}{}
	}
}

func nodeName(i int) string { return fmt.Sprint("node-", i) }

func (b *bench) addNode(ctx context.Context, i int) error {
	node := sandbox.Node(nodeName(i), "128", "1Ti")
	node.Labels[corev1.LabelTopologyZone] = fmt.Sprint("zone-", i%3)
	node.Status.Capacity[v1alpha1.ResourceMilliCPU] = *resource.NewQuantity(offerCPU, resource.DecimalSI)
	node.Status.Capacity[v1alpha1.ResourceMemory] = reclaimed.MemoryQuantity(offerMemory)
	node.Status.Allocatable = node.Status.Capacity
	if err := b.Client.Create(ctx, node); err != nil {
		return err
	}
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}
	if err := b.Client.Create(ctx, &v1alpha1.NodeHeadroom{ObjectMeta: metav1.ObjectMeta{Name: node.Name, OwnerReferences: []metav1.OwnerReference{owner}}}); err != nil {
		return err
	}
	return b.report(ctx, i, offerCPU)
}

// report writes a report as large as a real agent's.
func (b *bench) report(ctx context.Context, node int, cpu int64, options ...client.SubResourcePatchOption) error {
	status := sampleReport()
	status.UpdateTime = metav1.Now()
	status.Offered = reclaimed.Resources{CPU: cpu, Memory: offerMemory}.List()
	status.CPUBudget = status.Offered.Cpu()
	patch, err := json.Marshal(v1alpha1.NodeHeadroom{Status: status})
	if err != nil {
		return err
	}
	return b.Client.Status().Patch(ctx, &v1alpha1.NodeHeadroom{ObjectMeta: metav1.ObjectMeta{Name: nodeName(node)}}, client.RawPatch(types.MergePatchType, patch), options...)
}

func (b *bench) pod(job string, size reclaimed.Resources) *corev1.Pod {
	b.serial++
	list := size.List()
	pod := sandbox.ReclaimedPod(b.teams[b.serial%len(b.teams)], fmt.Sprint(job, "-", b.serial), list.Cpu().String(), list.Memory().String())
	if b.byName {
		sandbox.ByName(pod)
	}
	pod.Labels["job"], pod.Spec.TerminationGracePeriodSeconds = job, new(int64(0))
	return pod
}

func (b *bench) create(ctx context.Context, pods ...*corev1.Pod) error {
	return inParallel(ctx, len(pods), func(ctx context.Context, i int) error { return b.Client.Create(ctx, pods[i]) })
}

func (b *bench) remove(ctx context.Context, job string) error {
	return inParallel(ctx, len(b.teams), func(ctx context.Context, i int) error {
		return b.Client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(b.teams[i]), client.MatchingLabels{"job": job})
	})
}

func (b *bench) awaitBindings(ctx context.Context, count int) error {
	stalled := time.NewTimer(sandbox.Patience)
	defer stalled.Stop()
	for done := range count {
		select {
		case <-b.bound:
			stalled.Reset(sandbox.Patience)
		case <-stalled.C:
			return fmt.Errorf("only %d of %d pods were bound", done, count)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func inParallel(ctx context.Context, count int, do func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for i := range count {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

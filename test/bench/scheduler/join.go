package main

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	waitingAtJoin = 2000
	// retryEvery stands in for upstream's five minutes, so that the periodic retry comes within the run.
	retryEvery = 30 * time.Second
)

// join adds a node beside a backlog, and times a pod that has room elsewhere. The backlog would fit one node but for
// its taint, for which upstream would retry every pod whenever a node joins.
func (b *bench) join(ctx context.Context) error {
	oversized := reclaimed.Resources{CPU: offerCPU * 5 / 4, Memory: 1 << 30}
	tainted := &corev1.Node{}
	if err := b.Client.Get(ctx, client.ObjectKey{Name: nodeName(0)}, tainted); err != nil {
		return err
	}
	tainted.Spec.Taints = []corev1.Taint{{Key: "reserved", Effect: corev1.TaintEffectNoSchedule}}
	if err := errors.Join(b.Client.Update(ctx, tainted), b.report(ctx, 0, oversized.CPU)); err != nil {
		return err
	}
	c, err := b.start(ctx, gleaner, "--pod-max-in-unschedulable-pods-duration="+retryEvery.String())
	if err != nil {
		return err
	}
	defer c.Kill()
	if err := b.buildBacklog(ctx, c, "join", b.alike(oversized, waitingAtJoin)); err != nil {
		return err
	}
	failuresBefore, err := c.failures(ctx)
	updatesBefore := b.statusUpdates.Load()
	if err := errors.Join(err, b.addNode(ctx, b.size)); err != nil {
		return err
	}
	start := time.Now()
	if err := errors.Join(b.create(ctx, b.pod("backlog", identicalShapes(1)[0])), b.awaitBindings(ctx, 1)); err != nil {
		return err
	}
	b.print("join", gleaner, "a pod with room is bound after %s", time.Since(start).Round(time.Millisecond))
	time.Sleep(2*retryEvery + 10*time.Second)
	c.settle()
	failures, err := c.failures(ctx)
	b.print("join", gleaner, "%.0f retries and %d status updates of %d Pending pods", failures-failuresBefore, b.statusUpdates.Load()-updatesBefore, waitingAtJoin)
	return err
}

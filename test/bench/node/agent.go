//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/test/sandbox"
)

const (
	fullNode = 250
	// costSpan takes in several measurements of every online pod.
	costSpan = 30 * time.Second
)

func benchAgent(ctx context.Context, r *rig, o options) error {
	if err := r.setCeiling(ctx, 0); err != nil {
		return err
	}
	if o.arms == "network" {
		return r.networkCost(ctx)
	}
	if err := r.reactionTime(ctx, o.rounds); err != nil {
		return err
	}
	for _, mix := range []struct {
		reclaimed int
		pooled    bool
	}{{50, true}, {50, false}, {fullNode, true}, {fullNode, false}} {
		if err := r.agentCost(ctx, mix.reclaimed, mix.pooled); err != nil {
			return err
		}
	}
	return r.networkCost(ctx)
}

// reactionTime is from a service starting to use a whole core, to the pool's quota having given up 90% of one.
func (r *rig) reactionTime(ctx context.Context, rounds int) error {
	service, batch := sandbox.Pod(namespace, "service", "1", ""), sandbox.ReclaimedPod(namespace, "batch", "1", "")
	serviceGroup, serviceErr := r.addPod(ctx, service)
	batchGroup, batchErr := r.addPooledPod(ctx, batch)
	if err := errors.Join(serviceErr, batchErr, r.burn(ctx, batchGroup, r.cores)); err != nil {
		return err
	}
	await := func(met func(quota float64) bool) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		for {
			if quota, err := r.cgroups.Quota(string(r.tree.Pool())); err != nil || met(quota) {
				return err
			}
			if err := sleep(ctx, 2*time.Millisecond); err != nil {
				return fmt.Errorf("waiting for the pool's quota: %w", err)
			}
		}
	}
	ceiling := 0.9 * float64(r.cores)
	var delays []float64
	for range rounds {
		// The pause starts each round at another point of the agent's tick.
		if err := errors.Join(await(func(q float64) bool { return q > ceiling-0.05 && q <= ceiling }), sleep(ctx, rand.N(time.Second))); err != nil {
			return err
		}
		start := time.Now()
		if err := errors.Join(r.burn(ctx, serviceGroup, 1), await(func(q float64) bool { return q <= ceiling-0.9 })); err != nil {
			return err
		}
		delays = append(delays, time.Since(start).Seconds()*1000)
		if err := errors.Join(r.cgroups.Remove(serviceGroup), r.cgroups.Add(serviceGroup, 1000)); err != nil {
			return err
		}
	}
	fmt.Printf("Quota follows a rise in online use: median %.0f ms, at most %.0f ms, in %d rounds\n", quantile(delays, 0.5), quantile(delays, 1), rounds)
	return errors.Join(r.removePod(ctx, service), r.removePod(ctx, batch))
}

// agentCost fills the node with idle pods. A fifth of the online ones are Guaranteed.
func (r *rig) agentCost(ctx context.Context, reclaimed int, pooled bool) error {
	var pods []*corev1.Pod
	for i := range fullNode {
		pod, add := sandbox.Pod(namespace, fmt.Sprint("pod-", i), "1m", "1Mi"), r.addPod
		switch resources := &pod.Spec.Containers[0].Resources; {
		case i < reclaimed:
			pod = sandbox.ReclaimedPod(namespace, pod.Name, "1m", "64Mi")
			if pooled {
				add = r.addPooledPod
			}
		case i%5 == 0:
			resources.Limits = resources.Requests
		}
		if _, err := add(ctx, pod); err != nil {
			return err
		}
		pods = append(pods, pod)
	}
	mode := map[bool]string{true: "Pool:", false: "InPlace:"}[pooled]
	errs := []error{r.printCost(ctx, fmt.Sprintf("%d pods, %3d of them reclaimed, %-8s", fullNode, reclaimed, mode))}
	for _, pod := range pods {
		errs = append(errs, r.removePod(ctx, pod))
	}
	return errors.Join(errs...)
}

func (r *rig) printCost(ctx context.Context, label string) error {
	process, err := procfs.NewProc(r.agent.PID())
	if err := errors.Join(err, sleep(ctx, 5*time.Second)); err != nil {
		return err
	}
	before, beforeErr := process.Stat()
	sleepErr := sleep(ctx, costSpan)
	after, afterErr := process.Stat()
	status, statusErr := process.NewStatus()
	if err := errors.Join(beforeErr, sleepErr, afterErr, statusErr); err != nil {
		return err
	}
	fmt.Printf("%s %.2f%% of a core, %d MiB resident (%d MiB of it heap and stacks)\n",
		label, 100*(after.CPUTime()-before.CPUTime())/costSpan.Seconds(), status.VmRSS>>20, status.RssAnon>>20)
	return nil
}

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/test/sandbox"
)

const (
	idleSpan = 20 * time.Second
	// An API server that falls further behind than this spends the machine on its queue, until requests time out.
	maxReportsInFlight = 256
	// Bursts are repeated to even out garbage collection, which this much CPU time does by itself.
	enoughCPU = 30 * time.Second
)

// withBacklog repeats the identical bursts while pods that no node has room for are Pending, and every node reports
// once a minute with a slightly different offer. Then it makes room for those pods, one at a time.
func (b *bench) withBacklog(ctx context.Context) error {
	c, err := b.start(ctx, gleaner)
	if err != nil {
		return err
	}
	defer c.Kill()
	oversized := reclaimed.Resources{CPU: offerCPU * 5 / 4, Memory: 1 << 30}
	loaded, err := b.againstControl(ctx, c, "backlog", b.alike(oversized, b.backlog))
	if err != nil {
		return err
	}
	err = b.whileReporting(ctx, "wake", func() error {
		latencies, err := b.sample(ctx, func(node int) error { return b.report(ctx, node, offerCPU+oversized.CPU) })
		if err == nil {
			b.print("wake", gleaner, "%s", latencies)
		}
		return err
	})
	c.Kill()
	if err != nil || !slices.Contains(b.schedulers, stockTuned) {
		return err
	}
	// Stock would bind a pod that requests nothing.
	b.byName = true
	if err := b.remove(ctx, "backlog"); err != nil {
		return err
	}
	if err := b.create(ctx, b.alike(oversized, b.backlog-b.samples)...); err != nil {
		return err
	}
	return b.tunedWithBacklog(ctx, loaded)
}

// againstControl measures the identical bursts before these pods are Pending and while they are, and returns the latter.
func (b *bench) againstControl(ctx context.Context, c *contender, part string, backlog []*corev1.Pod) (loaded *bursts, err error) {
	// The API server shares the machine, and reports keep it busy. The control has them as dry runs, which no watch sees.
	var control *bursts
	if err := b.whileReporting(ctx, "control", func() (err error) {
		control, err = b.repeat(ctx, c, part+"-control")
		return err
	}, client.DryRunAll); err != nil {
		return nil, err
	}
	b.print("control", gleaner, "%s", control)

	if err := b.buildBacklog(ctx, c, part, backlog); err != nil {
		return nil, err
	}
	failuresBefore, err := c.failures(ctx)
	if err != nil {
		return nil, err
	}
	updatesBefore, start := b.statusUpdates.Load(), time.Now()
	if err := b.whileReporting(ctx, part, func() (err error) {
		idle := c.cpu()
		time.Sleep(idleSpan)
		b.print(part, gleaner, "%.1f%% of a core for the reports alone", 100*float64(c.cpu()-idle)/float64(idleSpan))
		loaded, err = b.repeat(ctx, c, part)
		return err
	}); err != nil {
		return nil, err
	}
	failuresAfter, err := c.failures(ctx)
	if err != nil {
		return nil, err
	}
	b.print(part, gleaner, "%s", loaded)
	b.printRatio(part, "the control", loaded, control)
	b.print(part, gleaner, "%.0f retries and %d status updates of %d Pending pods in %.0f s",
		failuresAfter-failuresBefore, b.statusUpdates.Load()-updatesBefore, len(backlog), time.Since(start).Seconds())
	return loaded, nil
}

// tunedWithBacklog hands the backlog to tuned kube-scheduler. Its offers stand still, which is its best case, while the
// reports keep the API server as busy as before.
func (b *bench) tunedWithBacklog(ctx context.Context, ours *bursts) error {
	// Gleaner's bursts end before its first periodic retry. Stock's would stop the bindings for minutes.
	c, err := b.start(ctx, stockTuned, "--pod-max-in-unschedulable-pods-duration=24h")
	if err != nil {
		return err
	}
	defer c.Kill()
	// Its first pass over the backlog is not part of a burst, just as Gleaner's was not.
	if err := awaitRefusals(ctx, float64(b.backlog-b.samples), func() (float64, error) { return c.failures(ctx) }); err != nil {
		return err
	}
	c.settle()
	return b.whileReporting(ctx, "backlog", func() error {
		theirs, err := b.repeat(ctx, c, "backlog-"+stockTuned)
		if err == nil {
			b.print("backlog", stockTuned, "%s", theirs)
			b.printRatio("backlog", stockTuned, ours, theirs)
		}
		return err
	})
}

// repeat gives one scheduler its bursts. The pods stay, since the nodes have room for many.
func (b *bench) repeat(ctx context.Context, c *contender, name string) (*bursts, error) {
	results, before := &bursts{}, c.cpu()
	for round := 0; round < b.rounds && c.cpu()-before < enoughCPU; round++ {
		if err := b.burst(ctx, c, name, identicalShapes(b.pods), results); err != nil {
			return nil, err
		}
	}
	return results, nil
}

func (b *bench) alike(size reclaimed.Resources, count int) []*corev1.Pod {
	pods := make([]*corev1.Pod, count)
	for i := range pods {
		pods[i] = b.pod("backlog", size)
	}
	return pods
}

func (b *bench) buildBacklog(ctx context.Context, c *contender, part string, pods []*corev1.Pod) error {
	before, profiled, cpu := b.statusUpdates.Load(), b.profile(c, part+"-refusal"), c.cpu()
	if err := b.create(ctx, pods...); err != nil {
		return err
	}
	if err := awaitRefusals(ctx, float64(len(pods)), func() (float64, error) { return float64(b.statusUpdates.Load() - before), nil }); err != nil {
		return err
	}
	c.settle()
	b.print(part, gleaner, "%.2f ms CPU to refuse a pod", milliseconds(c.cpu()-cpu)/float64(len(pods)))
	return profiled()
}

// awaitRefusals waits for as long as the count keeps rising towards want.
func awaitRefusals(ctx context.Context, want float64, count func() (float64, error)) error {
	for seen := 0.0; seen < want; {
		time.Sleep(time.Second) // counting may cost the scheduler CPU time
		if err := sandbox.Poll(ctx, func() error {
			now, err := count()
			if err != nil || now == seen {
				return errors.Join(err, fmt.Errorf("%.0f pods of the backlog were never refused", want-seen))
			}
			seen = now
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// whileReporting reports for the nodes in turn, at the rate of one report a node and minute, until measure returns.
// It leaves out the first nodes, whose offers the wake samples raise.
func (b *bench) whileReporting(ctx context.Context, part string, measure func() error, options ...client.SubResourcePatchOption) error {
	measured := make(chan error, 1)
	go func() { measured <- measure() }()
	var writes errgroup.Group
	writes.SetLimit(maxReportsInFlight)
	start, interval := time.Now(), time.Minute/time.Duration(b.size)
	for sent := 0; ; sent++ {
		select {
		case err := <-measured:
			b.print(part, "reports", "%.1f a second, of %.1f wanted", float64(sent)/time.Since(start).Seconds(), 1/interval.Seconds())
			return errors.Join(err, writes.Wait())
		case <-time.After(time.Until(start.Add(time.Duration(sent) * interval))):
		}
		node, offer := b.samples+sent%(b.size-b.samples), offerCPU*(98+rand.Int64N(5))/100
		writes.Go(func() error { return b.report(ctx, node, offer, options...) })
	}
}

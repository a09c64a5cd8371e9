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
)

// withBacklog repeats the identical bursts while pods that no node has room for are Pending, and every node reports
// once a minute with a slightly different offer. Then it makes room for those pods, one at a time.
func (b *bench) withBacklog(ctx context.Context) error {
	c, err := b.start(ctx, gleaner)
	if err != nil {
		return err
	}
	defer c.Kill()
	// The API server shares the machine, and reports keep it busy. The control has them as dry runs, which no watch sees.
	var control, loaded *bursts
	if err := b.whileReporting(ctx, "control", func() (err error) {
		control, err = b.repeat(ctx, c, "control")
		return err
	}, client.DryRunAll); err != nil {
		return err
	}
	b.print("control", gleaner, "%s", control)

	oversized := reclaimed.Resources{CPU: offerCPU * 5 / 4, Memory: 1 << 30}
	if err := b.buildBacklog(ctx, c, oversized, b.backlog); err != nil {
		return err
	}
	failuresBefore, err := c.failures(ctx)
	if err != nil {
		return err
	}
	updatesBefore, start := b.statusUpdates.Load(), time.Now()
	if err := b.whileReporting(ctx, "backlog", func() (err error) {
		idle := c.cpu()
		time.Sleep(idleSpan)
		b.print("backlog", gleaner, "%.1f%% of a core for the reports alone", 100*float64(c.cpu()-idle)/float64(idleSpan))
		loaded, err = b.repeat(ctx, c, "backlog")
		return err
	}); err != nil {
		return err
	}
	failuresAfter, err := c.failures(ctx)
	if err != nil {
		return err
	}
	b.print("backlog", gleaner, "%s", loaded)
	b.printRatio("backlog", "the control", loaded, control)
	b.print("backlog", gleaner, "%.0f retries and %d status updates of %d Pending pods in %.0f s",
		failuresAfter-failuresBefore, b.statusUpdates.Load()-updatesBefore, b.backlog, time.Since(start).Seconds())

	err = b.whileReporting(ctx, "wake", func() error {
		latencies, err := b.sample(ctx, func(node int) error { return b.report(ctx, node, offerCPU+oversized.CPU) })
		if err == nil {
			b.print("wake", gleaner, "%s", latencies)
		}
		return err
	})
	if c.Kill(); err != nil || !slices.Contains(b.schedulers, stock) {
		return err
	}
	return b.stockWithBacklog(ctx, loaded)
}

// stockWithBacklog hands the backlog to stock kube-scheduler. Its offers stand still, which is its best case, while the
// reports keep the API server as busy as before.
func (b *bench) stockWithBacklog(ctx context.Context, ours *bursts) error {
	// Gleaner's bursts end before its first periodic retry. Stock's would stop the bindings for minutes.
	c, err := b.start(ctx, stock, "--pod-max-in-unschedulable-pods-duration=24h")
	if err != nil {
		return err
	}
	defer c.Kill()
	return b.whileReporting(ctx, "backlog", func() error {
		theirs, err := b.repeat(ctx, c, "backlog-"+stock)
		if err == nil {
			b.print("backlog", stock, "%s", theirs)
			b.printRatio("backlog", stock, ours, theirs)
		}
		return err
	})
}

// repeat gives one scheduler all its bursts. The pods stay, since the nodes have room for many.
func (b *bench) repeat(ctx context.Context, c *contender, name string) (*bursts, error) {
	results := &bursts{}
	for range b.rounds {
		if err := b.burst(ctx, c, name, identicalShapes(b.pods), results); err != nil {
			return nil, err
		}
	}
	return results, nil
}

func (b *bench) buildBacklog(ctx context.Context, c *contender, size reclaimed.Resources, count int) error {
	pods := make([]*corev1.Pod, count)
	for i := range pods {
		pods[i] = b.pod("backlog", size)
	}
	want, profiled, cpu := b.statusUpdates.Load()+int64(count), b.profile(c, "refusal"), c.cpu()
	if err := b.create(ctx, pods...); err != nil {
		return err
	}
	for seen := b.statusUpdates.Load(); seen < want; seen = b.statusUpdates.Load() {
		if err := sandbox.Poll(ctx, func() error {
			if b.statusUpdates.Load() == seen {
				return fmt.Errorf("%d pods of the backlog were never tried", want-seen)
			}
			return nil
		}); err != nil {
			return err
		}
	}
	c.settle()
	b.print("backlog", gleaner, "%.2f ms CPU to refuse a pod", milliseconds(c.cpu()-cpu)/float64(count))
	return profiled()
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

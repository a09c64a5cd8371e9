package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// bursts holds one scheduler's figures, a round each.
type bursts struct{ rate, cpuPerPod, memory, batched []float64 }

// cpu is the mean, since a burst can end before the garbage collection that it is the cause of.
func (r *bursts) cpu() (mean float64) {
	for _, one := range r.cpuPerPod {
		mean += one / float64(len(r.cpuPerPod))
	}
	return mean
}

func (r *bursts) peak() float64 { return slices.Max(r.memory) }

func (r *bursts) String() string {
	cpu := r.cpu()
	return fmt.Sprintf("%4.0f pods/s  %.2f ms CPU a pod (%.2f to %.2f)  %4.0f pods a CPU-second  %3.0f MiB  %3.0f%% batched",
		percentile(r.rate, 50), cpu, slices.Min(r.cpuPerPod), slices.Max(r.cpuPerPod), 1000/cpu, r.peak(), percentile(r.batched, 50))
}

func percentile(values []float64, percent float64) float64 {
	return slices.Sorted(slices.Values(values))[int(math.Ceil(percent/100*float64(len(values))))-1]
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func (b *bench) print(part, scheduler, format string, args ...any) {
	fmt.Printf("%5d nodes  %-10s  %-14s  %s\n", b.size, part, scheduler, fmt.Sprintf(format, args...))
}

func (b *bench) printRatio(part, other string, ours, theirs *bursts) {
	b.print(part, "ratio", "%.2f× the pods a CPU-second of %s, in %.2f× its memory", theirs.cpu()/ours.cpu(), other, ours.peak()/theirs.peak())
}

func (b *bench) identical(ctx context.Context) error {
	return b.compare(ctx, "identical", identicalShapes(b.pods))
}

func (b *bench) mixed(ctx context.Context) error {
	shapes, err := mixedShapes(b.openb, b.pods)
	if err == nil {
		err = b.compare(ctx, "mixed", shapes)
	}
	return err
}

// compare gives the same burst to each scheduler in turn, each time in a new process on an empty cluster.
func (b *bench) compare(ctx context.Context, part string, shapes []reclaimed.Resources) error {
	results := map[string]*bursts{}
	for _, name := range b.schedulers {
		results[name] = &bursts{}
	}
	for range b.rounds {
		for _, name := range b.schedulers {
			c, err := b.start(ctx, name)
			if err != nil {
				return err
			}
			err = b.burst(ctx, c, part+"-"+name, shapes, results[name])
			c.Kill()
			if err := errors.Join(err, b.remove(ctx, "burst")); err != nil {
				return err
			}
		}
	}
	for _, name := range b.schedulers {
		b.print(part, name, "%s", results[name])
	}
	for _, name := range []string{stock, stockTuned} {
		if ours, theirs := results[gleaner], results[name]; ours != nil && theirs != nil {
			b.printRatio(part, name, ours, theirs)
		}
	}
	return nil
}

// burst creates the pods as fast as the API server takes them, and measures until the last is bound.
func (b *bench) burst(ctx context.Context, c *contender, name string, shapes []reclaimed.Resources, into *bursts) error {
	pods := make([]*corev1.Pod, len(shapes))
	for i, shape := range shapes {
		pods[i] = b.pod("burst", shape)
	}
	hints := func() (float64, error) { return c.counter(ctx, "scheduler_batch_attempts_total", `result="hint_used"`) }
	hintsBefore, err := hints()
	if err != nil {
		return err
	}
	profiled, cpu, start := b.profile(c, name), c.cpu(), time.Now()
	if err := b.create(ctx, pods...); err != nil {
		return err
	}
	if err := b.awaitBindings(ctx, len(pods)); err != nil {
		return err
	}
	count := float64(len(pods))
	into.rate = append(into.rate, count/time.Since(start).Seconds())
	c.settle()
	into.cpuPerPod = append(into.cpuPerPod, milliseconds(c.cpu()-cpu)/count)
	into.memory = append(into.memory, c.peakMemory())
	hintsAfter, err := hints()
	into.batched = append(into.batched, 100*(hintsAfter-hintsBefore)/count)
	return errors.Join(err, profiled())
}

// preemption fills every node with two pods, and times preemptors, one at a time, from creation to binding.
func (b *bench) preemption(ctx context.Context) error {
	half := reclaimed.Resources{CPU: offerCPU / 2, Memory: offerMemory / 4}
	resident := func(node string) *corev1.Pod {
		pod := b.pod("resident", half)
		pod.Spec.NodeName = node
		return sandbox.ByName(pod) // every contender must count it
	}
	var vacancies []*corev1.Pod
	for i := range 2 * b.size {
		vacancies = append(vacancies, resident(nodeName(i/2)))
	}
	for _, name := range b.schedulers {
		if err := b.create(ctx, vacancies...); err != nil {
			return err
		}
		preemptors, err := b.timePreemptors(ctx, name, half)
		if err != nil {
			return err
		}
		vacancies = nil
		for _, pod := range preemptors {
			if err := b.Client.Get(ctx, client.ObjectKeyFromObject(pod), pod); err != nil {
				return err
			}
			vacancies = append(vacancies, resident(pod.Spec.NodeName))
		}
		if err := b.remove(ctx, "preemptor"); err != nil {
			return err
		}
	}
	return b.remove(ctx, "resident")
}

func (b *bench) timePreemptors(ctx context.Context, name string, size reclaimed.Resources) (preemptors []*corev1.Pod, err error) {
	c, err := b.start(ctx, name)
	if err != nil {
		return nil, err
	}
	defer c.Kill()
	profiled, cpu := b.profile(c, "preemption-"+name), c.cpu()
	latencies, err := b.sample(ctx, func(int) error {
		pod := b.pod("preemptor", size)
		pod.Spec.PriorityClassName = v1alpha1.PriorityClassReclaimedHigh
		preemptors = append(preemptors, pod)
		return b.create(ctx, pod)
	})
	if err != nil {
		return nil, err
	}
	b.print("preemption", name, "%s  %.1f ms CPU each  %3.0f MiB", latencies, milliseconds(c.cpu()-cpu)/float64(b.samples), c.peakMemory())
	return preemptors, profiled()
}

// sample times each cause until the binding that it leads to.
func (b *bench) sample(ctx context.Context, cause func(i int) error) (string, error) {
	var latencies, writes []float64
	for i := range b.samples {
		start := time.Now()
		if err := cause(i); err != nil {
			return "", err
		}
		writes = append(writes, milliseconds(time.Since(start)))
		if err := b.awaitBindings(ctx, 1); err != nil {
			return "", err
		}
		latencies = append(latencies, milliseconds(time.Since(start)))
	}
	return fmt.Sprintf("p50 %.0f ms  p99 %.0f ms (the first write alone: %.0f and %.0f ms)",
		percentile(latencies, 50), percentile(latencies, 99), percentile(writes, 50), percentile(writes, 99)), nil
}

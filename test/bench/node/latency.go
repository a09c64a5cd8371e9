//go:build linux

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// arm is one way to run batch work beside the service.
type arm struct {
	key, label string
	bursty     bool // the service is
	alone      *arm // the same service with no batch work; nil for that arm itself
	reclaimed  bool
	pooled     bool
	ceiling    v1alpha1.Percent // the policy's cpuSuppressPercent; 0 is the default
	fixedQuota float64          // a quota on the BestEffort cgroup that holds the node at this share

	// One for each round.
	p99, ratio, harvest, underCeiling []float64
}

func arms() []*arm {
	steady, bursty := &arm{key: "alone", label: "Service alone"}, &arm{key: "burstyAlone", label: "Bursty, alone", bursty: true}
	return []*arm{
		steady,
		{key: "bestEffort", label: "Stock BestEffort", alone: steady},
		{key: "quota65", label: "65% quota", alone: steady, fixedQuota: 0.65},
		{key: "inPlace", label: "InPlace", alone: steady, reclaimed: true},
		{key: "gleaner", label: "Pool", alone: steady, reclaimed: true, pooled: true},
		{key: "gleaner100", label: "Pool, 100%", alone: steady, reclaimed: true, pooled: true, ceiling: 100},
		bursty,
		{key: "burstyBestEffort", label: "Bursty, BestEffort", alone: bursty, bursty: true},
		{key: "burstyInPlace", label: "Bursty, InPlace", alone: bursty, bursty: true, reclaimed: true},
		{key: "burstyGleaner", label: "Bursty, Pool", alone: bursty, bursty: true, reclaimed: true, pooled: true},
	}
}

func benchLatency(ctx context.Context, r *rig, o options) error {
	wanted, err := regexp.Compile(o.arms)
	if err != nil {
		return err
	}
	known := arms()
	all := slices.DeleteFunc(slices.Clone(known), func(a *arm) bool {
		return !slices.ContainsFunc(known, func(other *arm) bool { return wanted.MatchString(other.key) && (other == a || other.alone == a) })
	})
	service, err := r.addPod(ctx, sandbox.Pod(namespace, "service", fmt.Sprint(r.cores), ""))
	if err != nil {
		return err
	}
	for round := range o.rounds {
		fmt.Fprintf(os.Stderr, "round %d of %d\n", round+1, o.rounds)
		// Every arm of a round meets the same arrivals, and a different one goes first.
		for i := range all {
			if err := r.runArm(ctx, all[(i+round)%len(all)], service, round, o.duration); err != nil {
				return err
			}
		}
		for _, a := range all {
			a.ratio = append(a.ratio, a.p99[round]/cmp.Or(a.alone, a).p99[round])
		}
	}
	return report(all, o.out)
}

func (r *rig) runArm(ctx context.Context, a *arm, service string, round int, duration time.Duration) (err error) {
	if err := r.setCeiling(ctx, a.ceiling); err != nil {
		return err
	}
	batch := ""
	if a.alone != nil {
		var pod *corev1.Pod
		if pod, batch, err = r.addBatch(ctx, a); err != nil {
			return err
		}
		defer func() {
			err = errors.Join(err, r.removePod(ctx, pod), r.cgroups.Remove(string(r.tree.Pool())), r.limitBestEffort(0))
		}()
	}
	return r.measure(ctx, a, service, batch, round, duration)
}

func (r *rig) addBatch(ctx context.Context, a *arm) (pod *corev1.Pod, group string, err error) {
	pod, add := sandbox.Pod(namespace, "batch", "", ""), r.addPod
	if a.reclaimed {
		pod = sandbox.ReclaimedPod(namespace, "batch", "1", "")
	}
	if a.pooled {
		add = r.addPooledPod
	}
	if group, err = add(ctx, pod); err != nil {
		return nil, "", err
	}
	if a.fixedQuota > 0 {
		serviceShare := (arrivalsPerSecond * workPerRequest).Seconds()
		err = r.limitBestEffort((a.fixedQuota - serviceShare) * float64(r.cores))
	}
	return pod, group, errors.Join(err, r.burn(ctx, group, 2*r.cores))
}

// limitBestEffort lifts the quota when given 0.
func (r *rig) limitBestEffort(cores float64) error {
	file, quota := "cpu.max", "max"
	if r.cgroups.Version == 1 {
		file, quota = "cpu.cfs_quota_us", "-1"
	}
	if cores > 0 {
		quota = fmt.Sprintf("%.0f", cores*100_000)
	}
	return r.cgroups.Write("/kubepods/besteffort", file, quota)
}

// measure adds a round to an arm: the service's p99 in milliseconds, and batch work's share of the CPU that the service left.
func (r *rig) measure(ctx context.Context, a *arm, service, batch string, round int, duration time.Duration) error {
	finish, err := r.startSelf(ctx, service, fmt.Sprint("-seed=", round), fmt.Sprint("-duration=", duration), fmt.Sprint("-bursty=", a.bursty), serviceCommand)
	if err != nil {
		return err
	}
	errs := []error{sleep(ctx, warmUp)}

	// A node would not host its own API server. The agent has heard all that it needs by now.
	errs = append(errs, syscall.Kill(r.cluster.APIServer.PID(), syscall.SIGSTOP))
	used := func(group string) float64 {
		if group == "" {
			return 0
		}
		total, err := r.cgroups.CPUTime(group)
		errs = append(errs, err)
		return total.Seconds()
	}
	start, serviceBefore, batchBefore := time.Now(), used(service), used(batch)
	errs = append(errs, sleep(ctx, duration))
	whole, served, harvested := time.Since(start).Seconds()*float64(r.cores), used(service)-serviceBefore, used(batch)-batchBefore
	ceiling := float64(cmp.Or(a.ceiling, *policy.Defaults().Thresholds.CPUSuppressPercent)) / 100
	a.harvest, a.underCeiling = append(a.harvest, harvested/(whole-served)), append(a.underCeiling, harvested/(ceiling*whole-served))

	output, err := finish()
	var latencies []float64
	if err := errors.Join(append(errs, err, syscall.Kill(r.cluster.APIServer.PID(), syscall.SIGCONT), json.Unmarshal(output, &latencies))...); err != nil {
		return err
	}
	a.p99 = append(a.p99, quantile(latencies, 0.99))
	return nil
}

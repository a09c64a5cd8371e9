//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"

	"gleaner.dev/gleaner/test/sandbox"
)

// The ways to run a neighbour.
const (
	alone      = "alone"
	burstable  = "burstable"
	bestEffort = "bestEffort"
	gleaner    = "gleaner"
)

// trial is one neighbour in one way, in one round.
type trial struct{ P99, Throughput float64 }

// stage is what all trials share: the service's cgroup and namespace, and the size of its request.
type stage struct {
	*rig
	options

	service, serviceNamespace string
}

func benchNeighbours(ctx context.Context, r *rig, o options) error {
	wanted, err := regexp.Compile(o.arms)
	if err != nil {
		return err
	}
	far, err := r.link.ServeFar()
	if err != nil {
		return err
	}
	defer far.Close()
	s := &stage{rig: r, options: o}
	s.steps = stepsPerRequest()
	var podErr, namespaceErr error
	s.service, podErr = r.addPod(ctx, sandbox.Pod(namespace, "service", fmt.Sprint(r.cores), ""))
	s.serviceNamespace, namespaceErr = r.link.AddPod()
	if err := errors.Join(podErr, namespaceErr, r.setCeiling(ctx, 0)); err != nil {
		return err
	}

	chosen := slices.DeleteFunc(neighbours(), func(n neighbour) bool { return !wanted.MatchString(n.key) })
	ways, trials := []string{alone, burstable, bestEffort, gleaner}, map[string]map[string][]trial{}
	for _, n := range chosen {
		trials[n.key] = map[string][]trial{}
		for round := range o.rounds {
			// Every way meets the same arrivals, and a different one goes first.
			for i := range ways {
				way := ways[(i+round)%len(ways)]
				result, err := s.try(ctx, &n, way, round)
				if err != nil {
					return fmt.Errorf("%s, %s: %w", n.key, way, err)
				}
				fmt.Fprintf(os.Stderr, "%s, %s: %+v\n", n.key, way, result)
				trials[n.key][way] = append(trials[n.key][way], result)
			}
		}
	}
	var keys []string
	for _, n := range chosen {
		keys = append(keys, n.key)
	}
	// The neighbours that need a disk of their own, or all of a node's memory, have been run in the guest.
	if inGuest, err := os.ReadFile(filepath.Join(o.out, "neighbours-guest.json")); err == nil {
		if err := json.Unmarshal(inGuest, &trials); err != nil {
			return err
		}
		keys = append(keys, slices.DeleteFunc([]string{"diskRead", "diskWrite", "cache", "innocent"}, func(key string) bool { return trials[key] == nil })...)
	}
	return reportNeighbours(keys, trials, o.out)
}

func (s *stage) try(ctx context.Context, n *neighbour, way string, round int) (result trial, err error) {
	duration := fmt.Sprint("-duration=", s.duration)
	finishNeighbour := func() ([]byte, error) { return []byte("0"), nil }
	if way != alone {
		var remove func() error
		group, podNamespace := "", ""
		if group, podNamespace, remove, err = s.addNeighbour(ctx, n, way); err != nil {
			return result, err
		}
		defer func() { err = errors.Join(err, remove()) }()
		if finishNeighbour, err = s.startSelf(ctx, group, duration, "-namespace="+podNamespace, neighbourCommand, n.key); err != nil {
			return result, err
		}
	}
	request := fmt.Sprint("-steps=", s.steps)
	if n.network {
		request = "-namespace=" + s.serviceNamespace
	}
	finishService, err := s.startSelf(ctx, s.service, duration, request, fmt.Sprint("-seed=", round), serviceCommand)
	if err != nil {
		return result, err
	}

	// A node would not host its own API server. The agent has heard all that it needs by now.
	err = errors.Join(sleep(ctx, warmUp/2), syscall.Kill(s.cluster.APIServer.PID(), syscall.SIGSTOP))
	served, serviceErr := finishService()
	done, neighbourErr := finishNeighbour()
	var latencies []float64
	err = errors.Join(err, serviceErr, neighbourErr, syscall.Kill(s.cluster.APIServer.PID(), syscall.SIGCONT),
		json.Unmarshal(served, &latencies), json.Unmarshal(done, &result.Throughput))
	if err == nil {
		result.P99 = quantile(latencies, 0.99)
	}
	return result, err
}

// addNeighbour makes a new pod each time, so that no limit is left from the last.
func (s *stage) addNeighbour(ctx context.Context, n *neighbour, way string) (group, podNamespace string, remove func() error, err error) {
	pod, add := sandbox.Pod(namespace, "batch", "", ""), s.addPod
	switch way {
	case burstable:
		pod = sandbox.Pod(namespace, "batch", "1", "")
	case gleaner:
		pod, add = sandbox.ReclaimedPod(namespace, "batch", "1", ""), s.addPooledPod
	}
	if group, err = add(ctx, pod); err == nil && n.network {
		var holder int
		if podNamespace, err = s.link.AddPod(); err == nil {
			holder, err = s.hold(ctx, podNamespace)
			err = errors.Join(err, s.cgroups.Enter(group, holder))
		}
	}
	return group, podNamespace, func() error { return errors.Join(s.removePod(ctx, pod), s.cgroups.Remove(string(s.tree.Pool()))) }, err
}

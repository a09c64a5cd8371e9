//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"gleaner.dev/gleaner/test/sandbox"
)

// The ways to run a neighbour.
const (
	alone      = "alone"
	burstable  = "burstable"
	bestEffort = "bestEffort"
	gleaner    = "gleaner"
)

// networkWarmUp is all the time that the agent has to find a link's bandwidth.
const networkWarmUp = 3 * time.Second

// trial is one neighbour in one way, in one round.
type trial struct {
	P99, Throughput float64
	// Unsent is the share of the service's echoes that were left out, because it was still waiting for an earlier one.
	Unsent float64
}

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
	for _, serve := range []func() (net.Listener, error){r.link.ServeFar, r.link.ServeRemote} {
		listener, err := serve()
		if err != nil {
			return err
		}
		defer listener.Close()
	}
	s := &stage{rig: r, options: o}
	if err := s.addService(ctx); err != nil {
		return err
	}

	var keys []string
	trials := map[string]map[string][]trial{}
	for _, n := range neighbours() {
		if !wanted.MatchString(n.key) {
			continue
		}
		keys = append(keys, n.key)
		if trials[n.key], err = s.tryAllWays(ctx, &n); err != nil {
			return err
		}
	}
	// The neighbours that need a disk of their own, or all of a node's memory, have been run in the guest.
	if inGuest, err := os.ReadFile(filepath.Join(o.out, "neighbours-guest.json")); err == nil {
		if err := json.Unmarshal(inGuest, &trials); err != nil {
			return err
		}
		guestKeys := []string{"diskRead", "diskWrite", "cache", "innocent", "diskPhases", "diskAsync"}
		keys = append(keys, slices.DeleteFunc(guestKeys, func(key string) bool { return trials[key] == nil })...)
	}
	return reportNeighbours(keys, trials, o.out)
}

func (s *stage) addService(ctx context.Context) (err error) {
	s.steps = stepsPerRequest()
	if s.service, err = s.addPod(ctx, sandbox.Pod(namespace, "service", fmt.Sprint(s.cores), "")); err != nil {
		return err
	}
	if s.serviceNamespace, err = s.addSandbox(ctx, s.service); err != nil {
		return err
	}
	return s.setCeiling(ctx, 0)
}

func (s *stage) tryAllWays(ctx context.Context, n *neighbour) (trials map[string][]trial, err error) {
	ways, rounds := []string{alone, burstable, bestEffort, gleaner}, s.rounds
	if n.network() {
		// A request for CPU changes nothing on the network.
		ways, rounds = []string{alone, bestEffort, gleaner}, s.networkRounds
	}
	if n.policed {
		var restore func() error
		if restore, err = s.link.Police(); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, restore()) }()
	}
	trials = map[string][]trial{}
	for round := range rounds {
		// Every way meets the same arrivals, and a different one goes first.
		for i := range ways {
			way := ways[(i+round)%len(ways)]
			result, err := s.try(ctx, n, way, round)
			if err != nil {
				return nil, fmt.Errorf("%s, %s: %w", n.key, way, err)
			}
			fmt.Fprintf(os.Stderr, "%s, %s: %+v\n", n.key, way, result)
			trials[way] = append(trials[way], result)
		}
	}
	return trials, nil
}

// plan returns the options of one trial's service and neighbour. Without Gleaner nothing is learned, so a short run tells as much as a long one.
func (s *stage) plan(n *neighbour, way string, round int) options {
	o := options{warmUp: s.warmUp, duration: s.duration, seed: uint64(round), steps: s.steps}
	if !n.network() {
		return o
	}
	o.namespace, o.warmUp = s.serviceNamespace, networkWarmUp
	switch {
	case way == alone:
		o.warmUp, o.duration = time.Second, 4*time.Second
	case way == gleaner:
		o.duration = n.onNetwork
	case n.linkSlows:
		o.duration = 6 * time.Second
	default:
		o.duration = 3 * time.Second
	}
	return o
}

func (s *stage) try(ctx context.Context, n *neighbour, way string, round int) (result trial, err error) {
	if way == gleaner {
		if err := s.replaceAgent(ctx); err != nil {
			return result, err
		}
	}
	o := s.plan(n, way, round)
	warmUp, duration := fmt.Sprint("-warm-up=", o.warmUp), fmt.Sprint("-duration=", o.duration)
	finishNeighbour := func() ([]byte, error) { return []byte("0"), nil }
	if way != alone {
		var remove func() error
		group, podNamespace := "", ""
		if group, podNamespace, remove, err = s.addNeighbour(ctx, n, way); err != nil {
			return result, err
		}
		defer func() { err = errors.Join(err, remove()) }()
		if finishNeighbour, err = s.startSelf(ctx, group, warmUp, duration, "-namespace="+podNamespace, neighbourCommand, n.key); err != nil {
			return result, err
		}
	}
	finishService, err := s.startSelf(ctx, s.service, warmUp, duration, "-namespace="+o.namespace, fmt.Sprint("-steps=", o.steps), fmt.Sprint("-seed=", o.seed), serviceCommand)
	if err != nil {
		return result, err
	}

	// A node would not host its own API server. The agent has heard all that it needs by now.
	err = errors.Join(sleep(ctx, o.warmUp/2), syscall.Kill(s.cluster.APIServer.PID(), syscall.SIGSTOP))
	if n.linkSlows && way != alone {
		err = errors.Join(err, sleep(ctx, o.warmUp/2), s.slowTheLink(ctx, o.duration))
	}
	served, serviceErr := finishService()
	done, neighbourErr := finishNeighbour()
	var latencies []float64
	err = errors.Join(err, serviceErr, neighbourErr, syscall.Kill(s.cluster.APIServer.PID(), syscall.SIGCONT),
		json.Unmarshal(served, &latencies), json.Unmarshal(done, &result.Throughput))
	if err == nil {
		result.P99 = quantile(latencies, 0.99)
		result.Unsent = 1 - float64(len(latencies))/float64(measuredArrivals(&o))
	}
	return result, err
}

// slowTheLink leaves it a third of its rate for the middle third of a measurement that begins now.
func (s *stage) slowTheLink(ctx context.Context, measurement time.Duration) error {
	start := time.Now()
	return errors.Join(
		sleep(ctx, measurement/3), s.link.Carry(sandbox.LinkMegabits/3),
		sleep(ctx, 2*measurement/3-time.Since(start)), s.link.Carry(sandbox.LinkMegabits),
	)
}

// addSandbox gives a pod a network namespace, and a process that holds it.
func (r *rig) addSandbox(ctx context.Context, group string) (podNamespace string, err error) {
	if podNamespace, err = r.link.AddPod(); err != nil {
		return "", err
	}
	holder, err := r.hold(ctx, podNamespace)
	if err != nil {
		return "", err
	}
	return podNamespace, r.cgroups.Enter(group, holder)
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
	if group, err = add(ctx, pod); err == nil && n.network() {
		podNamespace, err = s.addSandbox(ctx, group)
	}
	return group, podNamespace, func() error { return errors.Join(s.removePod(ctx, pod), s.cgroups.Remove(string(s.tree.Pool()))) }, err
}

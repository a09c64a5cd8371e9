package demo

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// progressLines is how many rows the story of a simulation has.
const progressLines = 12

// simulation moves simulated nodes and a batch queue through a trace. Its clock stands still
// while the real scheduler works, so a slow machine takes longer and gets much the same results.
type simulation struct {
	cluster *sandbox.Cluster
	usage   *usage
	nodes   []*node
	queue   *queue
	results *results
	now     time.Time
	pods    []corev1.Pod // the reclaimed ones, as last listed
}

func newSimulation(ctx context.Context, cluster *sandbox.Cluster, usage *usage, seed uint64) (*simulation, error) {
	s := &simulation{cluster: cluster, usage: usage, results: &results{lent: map[string]int64{}}}
	smallest := usage.nodes[0].Capacity
	for i, traced := range usage.nodes {
		n, err := addNode(ctx, cluster, i, traced.Capacity)
		if err != nil {
			return nil, fmt.Errorf("adding a simulated node: %w", err)
		}
		s.nodes = append(s.nodes, n)
		smallest = trace.Resources{CPU: min(smallest.CPU, traced.Capacity.CPU), Memory: min(smallest.Memory, traced.Capacity.Memory)}
	}
	s.queue = &queue{
		cluster: cluster, random: rand.New(rand.NewPCG(seed, 1)), jobs: map[string]*job{}, lastUrgent: usage.from, results: s.results,
		unit: reclaimed.Resources{CPU: max(smallest.CPU/16, 1), Memory: max(smallest.Memory/32, 1)},
	}
	return s, nil
}

func (s *simulation) run(ctx context.Context, out console) error {
	out.say("\n1. Simulated nodes: %s, and more batch work than fits\n", s.usage)
	out.note(s.usage.Notes)
	sieve := trace.Sieve{Nodes: s.usage.Nodes}
	defer func() { out.note(sieve.Notes()) }()
	printProgressHeader(out)
	every := s.usage.to.Sub(s.usage.from) / progressLines
	nextLine := s.usage.from.Add(every)
	for step, err := range s.usage.Steps {
		if err := errors.Join(err, ctx.Err()); err != nil || step.Time.After(s.usage.to) {
			return err
		}
		sieve.Clean(step)
		for i, n := range s.nodes {
			n.observe(step.Time, step.Pods[i])
		}
		if step.Time.Before(s.usage.from) || step.Time.Sub(s.now) < turn {
			continue
		}
		if err := s.advance(ctx, step.Time); err != nil {
			return err
		}
		moment := s.measure()
		s.results.add(moment, s.pods)
		if !s.now.Before(nextLine) {
			nextLine = nextLine.Add(every)
			printProgress(out, s.now.Sub(s.usage.from), moment, len(s.queue.jobs)-s.queue.waiting(""), s.queue.waiting(""))
		}
	}
	return nil
}

// advance plays one turn: pods work and finish, agents decide and report, and the scheduler fills what room there is.
func (s *simulation) advance(ctx context.Context, now time.Time) error {
	for _, n := range s.nodes {
		for _, pod := range s.podsOn(n) {
			if err := s.queue.work(ctx, pod, n.quotas[keyOf(pod)], now.Sub(s.now)); err != nil {
				return err
			}
			if s.queue.jobs[keyOf(pod)] == nil {
				pod.Status.Phase = corev1.PodSucceeded
				n.journal.Ended(now, pod)
			}
		}
	}
	s.now = now
	s.pods = slices.DeleteFunc(s.pods, func(pod corev1.Pod) bool { return s.queue.jobs[keyOf(&pod)] == nil })
	if err := errors.Join(s.runAgents(ctx), s.queue.refill(ctx, now)); err != nil {
		return err
	}
	if err := s.awaitScheduler(ctx); err != nil {
		return fmt.Errorf("waiting for the scheduler: %w", err)
	}
	s.queue.review(now, s.pods)
	for _, n := range s.nodes {
		var lent reclaimed.Resources
		for _, pod := range s.podsOn(n) {
			lent = lent.Add(reclaimed.Requests(pod))
		}
		// The scheduler may act on a report just as a lower one replaces it, so only the best can be held against it.
		if !lent.Within(n.bestOffer) {
			return fmt.Errorf("pods on %s request %v, and it never offered more than %v", n.object.Name, lent, n.bestOffer)
		}
	}
	return nil
}

func (s *simulation) list(ctx context.Context) error {
	pods, err := s.cluster.Clientset.CoreV1().Pods("").List(ctx, metav1.ListOptions{LabelSelector: v1alpha1.LabelReclaimed})
	if err == nil {
		s.pods = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return reclaimed.Finished(&pod) })
	}
	return err
}

func (s *simulation) podsOn(n *node) (pods []*corev1.Pod) {
	for i := range s.pods {
		if s.pods[i].Spec.NodeName == n.object.Name {
			pods = append(pods, &s.pods[i])
		}
	}
	return pods
}

func (s *simulation) runAgents(ctx context.Context) error {
	var policy v1alpha1.ReclaimPolicy
	// With no policy, the empty one gives the defaults, which lend nothing.
	if err := s.cluster.Client.Get(ctx, client.ObjectKey{Name: v1alpha1.PolicyName}, &policy); client.IgnoreNotFound(err) != nil {
		return err
	}
	var agents sync.WaitGroup
	evicted, errs := make([][]reclaimed.Pod, len(s.nodes)), make([]error, len(s.nodes))
	for i, n := range s.nodes {
		agents.Go(func() {
			if errs[i] = n.mirror(ctx); errs[i] == nil {
				evicted[i], errs[i] = n.decide(ctx, s.now, &policy, s.podsOn(n))
			}
		})
	}
	agents.Wait()
	for _, pod := range slices.Concat(evicted...) {
		s.results.evicted++
		delete(s.queue.jobs, pod.Name)
	}
	return errors.Join(errs...)
}

func (s *simulation) measure() (m moment) {
	for _, n := range s.nodes {
		requested, online := n.online()
		m = m.plus(moment{capacity: n.model.Capacity, requested: requested, online: online, batch: n.batch, offered: reclaimed.FromList(n.report.Status.Offered)})
	}
	return m
}

// windDown removes the waiting pods and every other running one, which leaves room for the user's own.
func (s *simulation) windDown(ctx context.Context) error {
	for i := range s.pods {
		if pod := &s.pods[i]; pod.Spec.NodeName == "" || i%2 == 0 {
			if err := s.cluster.Client.Delete(ctx, pod, client.GracePeriodSeconds(0)); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}

// idle keeps the agents at work in real time, on the last usage, until the context ends. It calls ready after its first round.
func (s *simulation) idle(ctx context.Context, ready func()) {
	const pace = time.Second
	for ready = sync.OnceFunc(ready); ; {
		// The user may delete anything by now, and that is no reason to take the cluster away.
		for _, n := range s.nodes {
			if current := (&corev1.Node{}); s.cluster.Client.Get(ctx, client.ObjectKeyFromObject(n.object), current) == nil {
				n.object = current
			}
		}
		before := s.pods
		_ = s.list(ctx)
		steps := []time.Duration{pace}
		if !slices.EqualFunc(before, s.pods, func(a, b corev1.Pod) bool { return a.UID == b.UID && a.Spec.NodeName == b.Spec.NodeName }) {
			// Or the reports would show the use of pods that have gone, until the next heartbeat.
			steps = append(steps, turn)
		}
		for _, step := range steps {
			s.now = s.now.Add(step)
			_ = s.runAgents(ctx)
		}
		ready()
		select {
		case <-ctx.Done():
			return
		case <-time.After(pace):
		}
	}
}

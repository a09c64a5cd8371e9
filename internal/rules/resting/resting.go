// Package resting decides which of Karpenter's nodes take no new reclaimed pods, so that lending never keeps a node alive.
// Karpenter sees those pods although they request nothing: one keeps a node from being empty, and each that starts or ends
// restarts its node's consolidateAfter. It does no I/O and reads no clock.
package resting

import (
	"maps"
	"slices"
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	// slack is what Karpenter takes beyond consolidateAfter, with time to spare: it looks every 10 seconds, and checks for 15 more.
	slack = 90 * time.Second
	// Each reclaimed pod that ends draws a try out. After this, or a window if that is longer, the rest are evicted.
	longestDrain = 30 * time.Minute
	// evictionTime is how long they then take to go.
	evictionTime = time.Minute
	// Pauses double up to this, or to 24 times the try.
	longestPause = 4 * time.Hour
)

// Rules are what a NodePool lets Karpenter do now.
type Rules struct {
	ConsolidateAfter                                    time.Duration
	RemovesEmpty, RemovesUnderutilized, ReplacesDrifted bool
}

// Node is one node of a pool, which has a report.
type Node struct {
	Name string
	// Services counts the online pods that would have to move, and Requests sums theirs.
	Services int
	Requests reclaimed.Resources
	// Allocatable is the node's. Free is what all online pods' requests leave of that.
	Allocatable, Free reclaimed.Resources
	// FreeSlots is how many pods it could take beside its online ones.
	FreeSlots     int
	ReclaimedPods int
	// Tied means that one of those may fit on no other node.
	Tied bool
	// Pinned means that the node, or a service on it, asks not to be disrupted.
	Pinned             bool
	Drifted, Disrupted bool
}

// Rest is what one node is to do.
type Rest struct {
	Why string
	// Vacate means that its reclaimed pods must go too.
	Vacate bool
}

// Pool remembers how the tries to free a pool's nodes have gone. The zero one has made none.
type Pool struct {
	try *try
	// pause follows a try in which nothing went, and is over at notBefore or when more than spare nodes could go.
	pause     time.Duration
	notBefore time.Time
	spare     int
	failures  map[string]int // by node, how often it was to go and stayed
}

// try is a time in which some nodes rest together.
type try struct {
	plan
	since, lastExit time.Time
	reclaimedPods   map[string]int // on each node of the plan
}

// Next returns the nodes that are to rest now, by name.
func (p *Pool) Next(now time.Time, rules Rules, nodes []Node) map[string]Rest {
	rests := map[string]Rest{}
	var staying []Node
	for _, n := range nodes {
		if why := whyLeaving(&n, rules); why != "" {
			rests[n.Name] = Rest{Why: why, Vacate: true}
		} else {
			staying = append(staying, n)
		}
	}
	if !rules.RemovesUnderutilized {
		*p = Pool{}
		return rests
	}
	window := rules.ConsolidateAfter + slack
	p.follow(now, window, staying)
	if p.try != nil {
		maps.Copy(rests, p.try.rests(!now.Before(p.try.drained(window))))
	}
	return rests
}

// whyLeaving is empty for a node that Karpenter has no plain reason to remove.
func whyLeaving(n *Node, rules Rules) string {
	switch {
	case n.Disrupted:
		return "Karpenter is removing the node"
	case n.Pinned:
		return ""
	case n.Drifted && rules.ReplacesDrifted:
		return "the node has drifted, and Karpenter will replace it"
	case n.Services == 0 && rules.RemovesEmpty:
		return "the node has no services, so Karpenter may remove it"
	default:
		return ""
	}
}

// follow begins, continues or ends a try.
func (p *Pool) follow(now time.Time, window time.Duration, staying []Node) {
	present := make(map[string]int, len(staying))
	for _, n := range staying {
		present[n.Name] = n.ReclaimedPods
	}
	maps.DeleteFunc(p.failures, func(name string, _ int) bool {
		_, stays := present[name]
		return !stays
	})
	if p.try != nil && p.try.observe(now, present) {
		*p = Pool{failures: p.failures} // a node has gone, so the next may follow at once
	}
	next := choose(staying, p.failures)
	switch {
	case p.try != nil && (len(next.going) == 0 || !now.Before(p.try.end(window))):
		p.giveUp(now)
		return
	case p.try != nil:
	case len(next.going) == 0 || now.Before(p.notBefore) && next.spare <= p.spare:
		return
	default:
		p.try = &try{since: now, lastExit: now}
	}
	// Services come and go meanwhile, so the nodes are chosen afresh. The try's time runs on.
	p.try.plan, p.try.reclaimedPods = next, map[string]int{}
	for _, n := range slices.Concat(next.going, next.taking) {
		p.try.reclaimedPods[n.Name] = n.ReclaimedPods
	}
}

// observe notes reclaimed pods that have ended, and reports whether one of the try's nodes has gone.
func (t *try) observe(now time.Time, present map[string]int) (succeeded bool) {
	for name, before := range t.reclaimedPods {
		pods, stays := present[name]
		succeeded = succeeded || !stays
		if pods < before {
			t.lastExit = now
		}
	}
	return succeeded
}

func (t *try) drained(window time.Duration) time.Time { return t.since.Add(max(longestDrain, window)) }

func (t *try) end(window time.Duration) time.Time {
	return slices.MinFunc([]time.Time{t.lastExit.Add(window), t.drained(window).Add(evictionTime + window)}, time.Time.Compare)
}

// giveUp pauses for so long that nodes which Karpenter cannot remove still lend for nine tenths of a day.
func (p *Pool) giveUp(now time.Time) {
	length := now.Sub(p.try.since)
	first := time.Duration(float64(length) * min(max(length.Minutes()/2.5, 1), 24))
	p.pause = max(min(2*p.pause, max(longestPause, 24*length)), first)
	p.notBefore, p.spare = now.Add(p.pause), max(p.spare, p.try.spare)
	if p.failures == nil {
		p.failures = map[string]int{}
	}
	for _, n := range p.try.going {
		p.failures[n.Name]++
	}
	p.try = nil
}

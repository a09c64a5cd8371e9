package resting

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

func usual() Rules {
	return Rules{ConsolidateAfter: time.Minute, RemovesEmpty: true, RemovesUnderutilized: true, ReplacesDrifted: true}
}

// nodesWith returns nodes a, b, c and so on of 8 cores, with so many services of 3 cores.
func nodesWith(services ...int) (nodes []Node) {
	size := reclaimed.Resources{CPU: 8000, Memory: 32 << 30}
	for i, count := range services {
		requests := reclaimed.Resources{CPU: 3000 * int64(count), Memory: int64(count) << 30}
		nodes = append(nodes, Node{
			Name: string(rune('a' + i)), Services: count, Requests: requests, Allocatable: size, Free: size.Sub(requests), FreeSlots: 30 - count, ReclaimedPods: 5,
		})
	}
	return nodes
}

// summary names the nodes that rest, in capitals if they are vacated.
func summary(rests map[string]Rest) string {
	var names []string
	for name, rest := range rests {
		if rest.Vacate {
			name = strings.ToUpper(name)
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return strings.Join(names, "")
}

func TestWhichNodesRest(t *testing.T) {
	for name, c := range map[string]struct {
		services []int
		edit     func([]Node, *Rules)
		want     string
	}{
		"none of a full pool":                                  {services: []int{2, 2, 2}},
		"one without services is vacated":                      {services: []int{2, 0}, want: "B"},
		"unless consolidation is off":                          {services: []int{2, 0}, edit: func(_ []Node, r *Rules) { *r = Rules{} }},
		"or it is pinned":                                      {services: []int{0}, edit: func(n []Node, _ *Rules) { n[0].Pinned = true }},
		"one that has drifted":                                 {services: []int{2, 2}, edit: func(n []Node, _ *Rules) { n[0].Drifted = true }, want: "A"},
		"unless a budget forbids its replacement":              {services: []int{2, 2}, edit: func(n []Node, r *Rules) { n[0].Drifted, r.ReplacesDrifted = true, false }},
		"one that is being removed":                            {services: []int{2}, edit: func(n []Node, r *Rules) { n[0].Disrupted, *r = true, Rules{} }, want: "A"},
		"the emptiest, and those that would take its services": {services: []int{2, 1, 2, 1, 2}, want: "bd"},
		"but not under WhenEmpty":                              {services: []int{1, 1}, edit: func(_ []Node, r *Rules) { r.RemovesUnderutilized = false }},
		"a half-empty one, for which a smaller would do":       {services: []int{2, 1}, want: "b"},
		"its pods go if they would find no slots":              {services: []int{1, 1}, edit: func(n []Node, _ *Rules) { n[0].ReclaimedPods, n[1].ReclaimedPods = 19, 19 }, want: "Ab"},
		"or no other node":                                     {services: []int{1, 1}, edit: func(n []Node, _ *Rules) { n[0].Tied, n[1].Tied = true, true }, want: "Ab"},
	} {
		nodes, rules := nodesWith(c.services...), usual()
		if c.edit != nil {
			c.edit(nodes, &rules)
		}
		if got := summary(new(Pool).Next(time.Unix(1e9, 0), rules, nodes)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestATryThatFailsComesTwiceAsLateAndOneThatSucceedsAtOnce(t *testing.T) {
	var pool Pool
	start, nodes := time.Unix(1e9, 0), nodesWith(1, 1, 2)
	now, resting, changes := start, false, ""
	for ; now.Sub(start) < 20*time.Minute; now = now.Add(time.Second) {
		if rests := len(pool.Next(now, usual(), nodes)) > 0; rests != resting {
			resting, changes = rests, fmt.Sprint(changes, " ", now.Sub(start))
		}
	}
	if want := " 0s 2m30s 5m0s 7m30s 12m30s 15m0s"; changes != want {
		t.Errorf("rests began and ended at%s, want%s", changes, want)
	}
	if nodes = nodesWith(1, 1, 1, 1); summary(pool.Next(now, usual(), nodes)) != "abcd" {
		t.Fatal("more nodes could go, and the pause went on")
	}
	now, nodes[0].Disrupted = now.Add(2*time.Minute), true
	pool.Next(now, usual(), nodes)
	if got := summary(pool.Next(now.Add(2*time.Minute), usual(), nodes)); got != "Abcd" {
		t.Errorf("after a node went, %q rest", got)
	}
}

func TestPodsThatKeepEndingCannotKeepANode(t *testing.T) {
	var pool Pool
	start, nodes := time.Unix(1e9, 0), nodesWith(1, 1)
	for minute := range 31 {
		nodes[1].ReclaimedPods = 100 - minute
		want := "ab"
		if minute == 30 {
			want = "AB"
		}
		nodes[1].FreeSlots = 110
		if got := summary(pool.Next(start.Add(time.Duration(minute)*time.Minute), usual(), nodes)); got != want {
			t.Fatalf("after %d minutes %q rest, want %q", minute, got, want)
		}
	}
}

func TestAHalfEmptyNodeThatStaysLendsForNineTenthsOfADay(t *testing.T) {
	const step, day = 3 * time.Second, 24 * time.Hour
	for _, after := range []time.Duration{0, time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour} {
		for _, life := range []time.Duration{20 * time.Second, 10 * time.Minute, time.Hour} {
			var pool Pool
			var lending time.Duration
			random, rules, nodes, start := rand.New(rand.NewPCG(1, 1)), usual(), nodesWith(1), time.Unix(1e9, 0)
			rules.ConsolidateAfter = after
			var ends []time.Time
			for now := start; now.Sub(start) < day; now = now.Add(step) {
				ends = slices.DeleteFunc(ends, now.After)
				nodes[0].ReclaimedPods = len(ends)
				// The first try finds the node full.
				rest, rests := pool.Next(now, rules, nodes)["a"]
				if rest.Vacate {
					ends = nil
				}
				if rests && !now.Equal(start) {
					continue
				}
				for lending += step; len(ends) < 20; {
					ends = append(ends, now.Add(life/2+time.Duration(random.Int64N(int64(life)))))
				}
			}
			share := float64(lending) / float64(day)
			t.Logf("consolidateAfter %s, pods of %s: %.1f%%", after, life, 100*share)
			if share < 0.9 {
				t.Error("that is too little")
			}
		}
	}
}

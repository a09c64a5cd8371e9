package decide

import (
	"slices"
	"strings"
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/report"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// A pod that is evicted for memory gets at most memoryGrace, and then exitWait to give its memory back.
const memoryGrace, exitWait = 10 * time.Second, 10 * time.Second

// crowdedNode holds three reclaimed pods of 4% each, a the least important, beside online use of the given share.
func crowdedNode(t *testing.T, settings string, online int64) *testNode {
	n := newTestNode(t, settings)
	n.add("a", 1, 1000, 4*percent)
	n.add("b", 2, 1000, 4*percent)
	n.add("c", 3, 1000, 4*percent)
	n.OnlinePodsUse.Memory = online * percent
	return n
}

func TestMemoryEviction(t *testing.T) {
	for name, c := range map[string]struct {
		online int64
		adjust func(*testNode)
		want   string
	}{
		"nothing up to the mark":   {online: 78},
		"down to the lower mark":   {online: 79, want: "ab"},
		"cache is no cause":        {online: 79, adjust: func(n *testNode) { n.pod("c").ActiveCache = 2 * percent }},
		"a terminating pod counts": {online: 79, adjust: func(n *testNode) { n.pod("c").Terminating = true }, want: "a"},
		"a large victim spares smaller ones": {
			online: 75, adjust: func(n *testNode) { n.pod("b").Use.Memory = 8 * percent }, want: "b",
		},
		"among equals, the most above its request": {
			online: 79, want: "ca",
			adjust: func(n *testNode) {
				n.pod("b").Priority, n.pod("c").Priority, n.pod("c").Requests.Memory = 1, 1, percent
			},
		},
		"a pod above its request goes first, whatever its priority": {
			online: 79, want: "ca", adjust: func(n *testNode) { n.pod("c").Requests.Memory = percent },
		},
		"among equals, a gang is broken last": {
			online: 79, want: "bc",
			adjust: func(n *testNode) { n.pod("b").Priority, n.pod("c").Priority, n.pod("a").Gang = 1, 1, "gang" },
		},
		"a pod within its request does not go in place of one above": {
			online: 75, want: "ab",
			adjust: func(n *testNode) {
				n.pod("a").Requests.Memory, n.pod("b").Priority = 0, 1
				n.pod("b").Requests.Memory, n.pod("b").Use.Memory = 8*percent, 8*percent
			},
		},
		"nor of a gang's member that is": {
			online: 79, want: "ca",
			adjust: func(n *testNode) {
				n.pod("b").Priority, n.pod("c").Priority, n.pod("c").Gang, n.pod("c").Requests.Memory = 1, 1, "gang", 0
			},
		},
		"a pod that holds nothing is spared": {
			online: 83, adjust: func(n *testNode) { n.pod("a").Use.Memory = 0 }, want: "bc",
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := crowdedNode(t, "{}", c.online)
			if c.adjust != nil {
				c.adjust(n)
			}
			n.expectEvictions(10*time.Second, c.want)
		})
	}
}

func TestAnEvictionSaysWhyAndCapsGrace(t *testing.T) {
	eviction := crowdedNode(t, "{}", 79).step(time.Second).Evictions[0]
	if eviction.Reason != v1alpha1.EventEvictedForMemory || eviction.Grace != memoryGrace || !strings.Contains(eviction.Message, "93184Mi") {
		t.Errorf("got %+v", eviction)
	}
}

func TestMemoryDefencesActInOrder(t *testing.T) {
	n := crowdedNode(t, "{}", 0)
	n.pod("a").ActiveCache = percent
	var got []string
	for online := int64(70); online < 88 && len(got) < 4; online++ {
		n.OnlinePodsUse.Memory = online * percent
		d := n.step(time.Minute)
		if len(got) == 0 && d.ReclaimCache > 0 && d.Outlook.Memory.Offer < 12*percent {
			got = append(got, "cache")
		}
		for _, stage := range []struct {
			name string
			acts bool
		}{{"not lending", !d.Outlook.Lending()}, {"evict", len(d.Evictions) > 0}, {"kill", len(d.Kills) > 0}} {
			if stage.acts && !slices.Contains(got, stage.name) {
				got = append(got, stage.name)
			}
		}
	}
	if want := "cache, not lending, evict, kill"; strings.Join(got, ", ") != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestARefusalMovesOnAndBacksOff(t *testing.T) {
	n := crowdedNode(t, "{}", 79)
	n.expectEvictions(time.Second, "ab")
	n.pod("b").Terminating = true
	n.Victims.Refused(n.now, "a")
	n.expectEvictions(time.Second, "c")
	n.Victims.Refused(n.now, "c")
	n.expectEvictions(3*time.Second, "")
	n.expectEvictions(time.Second, "a")
	n.Victims.Refused(n.now, "a")
	n.expectEvictions(time.Second, "c")
	n.Victims.Refused(n.now, "c")
	n.expectEvictions(8*time.Second, "")
	if len(n.decision.Kills) > 0 {
		t.Error("a refusal alone led to a kill")
	}
}

func TestATerminatingPodCountsOnlyUntilItIsOverdue(t *testing.T) {
	n := crowdedNode(t, "{}", 79)
	n.pod("a").Terminating, n.pod("a").Grace = true, 10*time.Second
	n.expectEvictions(time.Second, "b")
	n.pod("b").Terminating = true
	n.expectEvictions(9*time.Second+exitWait, "")
	n.expectEvictions(time.Second, "c")
}

func TestVictimsThatUseAllTheirGraceCostNoFurtherPods(t *testing.T) {
	n := newTestNode(t, "thresholds: {memoryEvictPercent: 87, memoryEvictLowerPercent: 85}")
	for _, name := range "abcdef" {
		n.add(string(name), 0, 100, 2*percent)
	}
	n.OnlinePodsUse.Memory = 76 * percent
	n.expectEvictions(time.Second, "ab")
	for _, name := range []string{"a", "b"} {
		n.pod(name).Terminating, n.pod(name).Grace = true, memoryGrace
	}
	n.expectEvictions(memoryGrace+3*time.Second, "")
	n.Reclaimed = n.Reclaimed[2:]
	n.expectEvictions(time.Minute, "")
}

func TestAKilledPodThatIsSlowToFreeItsMemoryCostsNoFurtherPods(t *testing.T) {
	n := newTestNode(t, "{}")
	n.add("a", 0, 1000, 20*percent)
	n.add("b", 1, 1000, 4*percent)
	n.OnlinePodsUse.Memory = 76 * percent
	killed := namesOf(n.step(time.Second).Kills)
	for range 30 {
		n.pod("a").Use.Memory -= percent / 20
		killed += namesOf(n.step(100 * time.Millisecond).Kills)
	}
	if killed != "a" {
		t.Errorf("killed %q", killed)
	}
}

func TestEvictionsAreRateLimited(t *testing.T) {
	n := newTestNode(t, "{}")
	for _, name := range "abcdefgh" {
		n.add(string(name), 0, 100, percent)
	}
	n.OnlinePodsUse.Memory = 85 * percent
	n.expectEvictions(time.Second, "abcde")
	n.expectEvictions(time.Second, "f")
}

func TestANodeDoesNotLendUntilItHasRecovered(t *testing.T) {
	n := crowdedNode(t, "thresholds: {memoryEvictPercent: 65}", 58)
	n.expectEvictions(time.Second, "abc")
	n.Reclaimed, n.OnlinePodsUse.Memory = nil, 62*percent
	n.expectEvictions(5*time.Minute, "")
	n.expectReason(v1alpha1.ReasonMemoryPressure)
	n.OnlinePodsUse.Memory = 50 * percent
	n.expectEvictions(40*time.Second, "")
	n.expectReason(v1alpha1.ReasonLending)
	if memory := n.decision.Outlook.Memory; memory.Offer > 10*percent {
		t.Errorf("the offer would fill the node past the lower mark: %+v", memory)
	}
}

func TestLocalKill(t *testing.T) {
	n := crowdedNode(t, "{}", 60)
	n.step(time.Second)
	n.pod("c").Terminating, n.OnlinePodsUse.Memory = true, 86*percent
	if got := namesOf(n.step(100 * time.Millisecond).Kills); got != "ca" {
		t.Fatalf("killed %q, want the terminating pod, then the least important", got)
	}
	if got := namesOf(n.step(100 * time.Millisecond).Kills); got != "" {
		t.Fatalf("killed %q before the first kills could work", got)
	}
	// Their memory has stayed, as tmpfs does.
	if got := namesOf(n.step(time.Second).Kills); got != "b" {
		t.Fatalf("killed %q, want the next pod", got)
	}
}

// squeezedNode has a budget of 2 cores for the requests of 13 cores.
func squeezedNode(t *testing.T, settings string) *testNode {
	n := newTestNode(t, settings)
	n.add("a", 10, 2000, 0)
	n.add("b", 100, 4000, 0)
	n.add("c", 5, 2000, 0)
	n.add("d", 5, 2000, 0)
	n.add("e", 5, 3000, 0)
	n.OnlinePodsUse.CPU = 7000
	return n
}

func TestSuppressionEviction(t *testing.T) {
	for name, c := range map[string]struct {
		settings string
		adjust   func(*testNode)
		want     string
	}{
		"the fewest, from the end of the order": {settings: "{}", want: "e"},
		"under a lower cap":                     {settings: `thresholds: {maxSuppressionToleranceRate: "2"}`, want: "ecda"},
		"in the policy's order":                 {settings: "victimOrder: [CPURequest]", want: "b"},
		"a large victim spares smaller ones":    {settings: "victimOrder: [Name]", want: "b"},
		"with a budget of zero":                 {settings: "thresholds: {cpuSuppressPercent: 70}", want: "ecdab"},
		"only the pod whose own tolerance is passed": {
			settings: `thresholds: {maxSuppressionToleranceRate: "10"}`, adjust: func(n *testNode) { n.pod("a").Tolerance = 1.5 }, want: "a",
		},
		"nor for a starter's waiting": {
			settings: "{}", adjust: func(n *testNode) {
				n.Boosts, n.Stalls.CPU, n.Stalls.ReclaimedCPU = []lending.Boost{{Whole: 7000, Use: 7000}}, 7000, 1000
			},
		},
		"never for a boost alone": {
			settings: "{}", adjust: func(n *testNode) { n.Boosts = []lending.Boost{{Whole: 8000, Use: 7000}} },
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := squeezedNode(t, c.settings)
			if c.adjust != nil {
				c.adjust(n)
			}
			n.expectEvictions(5*time.Minute, "")
			n.expectEvictions(10*time.Second, c.want)
		})
	}
}

func TestReliefRestartsTheToleranceTimer(t *testing.T) {
	n := squeezedNode(t, "{}")
	n.expectEvictions(4*time.Minute, "")
	n.OnlinePodsUse.CPU = 0
	n.expectEvictions(10*time.Second, "")
	n.OnlinePodsUse.CPU = 7000
	n.expectEvictions(5*time.Minute, "")
	n.expectEvictions(20*time.Second, "e")
	n.expectReason(v1alpha1.ReasonRecovering)
	n.Victims.Refused(n.now, "e")
	n.expectEvictions(time.Second, "cd")
}

func TestNoSwitchStopsAnEvictionOrAKill(t *testing.T) {
	const floors = "minReclaimedResourceForAllocate: {cpu: 1, memory: 1Gi}\nminReclaimedResourceForReport: {cpu: 1, memory: 1Gi}\n"
	for reason, c := range map[string]struct {
		settings                  string
		paused, missing, draining bool
	}{
		v1alpha1.ReasonDisabled: {settings: "enableReclaim: false"},
		v1alpha1.ReasonNoPolicy: {missing: true},
		v1alpha1.ReasonDryRun:   {settings: "dryRun: true"},
		v1alpha1.ReasonPaused:   {paused: true},
		v1alpha1.ReasonDraining: {draining: true},
	} {
		t.Run(reason, func(t *testing.T) {
			n := crowdedNode(t, floors+c.settings, 10)
			n.policy.Paused, n.policy.Missing, n.policy.Draining = c.paused, c.missing, c.draining
			n.expectEvictions(10*time.Minute, "") // no switch drains a node
			n.expectReason(reason)
			status := report.NewReporter(1).Next(n.now, &n.decision.Outlook)
			if reclaimed.FromList(status.Offered) != (reclaimed.Resources{}) || status.CPU.Offer.MilliValue() != 9900 || n.decision.CPUBudget != 9000 {
				t.Errorf("offered %v of %v, with a budget of %d", status.Offered, status.CPU.Offer, n.decision.CPUBudget)
			}

			n.OnlinePodsUse.Memory = 86 * percent
			d := n.step(time.Second)
			if namesOf(d.Evictions) != "abc" || namesOf(d.Kills) != "ab" {
				t.Errorf("evicted %+v and killed %+v", d.Evictions, d.Kills)
			}
			n.expectEvictions(10*time.Second, "")
		})
	}
}

func TestAKilledPodThatGrowsAgainIsKilledAgain(t *testing.T) {
	n := newTestNode(t, "{}")
	n.add("a", 0, 1000, 20*percent)
	n.OnlinePodsUse.Memory = 78 * percent
	for i, held := range []int64{20, 0, 20} {
		n.pod("a").Use.Memory = held * percent
		if killed := len(n.step(2*time.Second).Kills) > 0; killed != (held > 0) {
			t.Fatalf("step %d: killed is %v", i, killed)
		}
	}
}

// Its Job would count it as a failure if it waited for the rate limit.
func TestEveryKilledPodIsEvictedAtOnce(t *testing.T) {
	n := newTestNode(t, "{}")
	for _, name := range "abcdefgh" {
		n.add(string(name), 0, 100, percent)
	}
	n.OnlinePodsUse.Memory = 91 * percent
	n.expectEvictions(time.Second, "abcdefgh")
	n.OnlinePodsUse.Memory = 0
	n.expectEvictions(5*time.Second, "")
}

func TestThePoolsLimitLiesPastTheKillMark(t *testing.T) {
	n := crowdedNode(t, "{}", 60)
	n.pod("a").Use.Memory = n.step(time.Second).MemoryLimit - 8*percent - percent/2
	if n.step(time.Hour); len(n.decision.Kills) == 0 {
		t.Error("the kernel would have picked the victim")
	}
}

func TestOnlyAPodsOwnGrowthCountsAgainstIt(t *testing.T) {
	for name, c := range map[string]struct {
		online, held, written int64
		outgrown              bool
	}{
		"services grew":                        {online: 85, held: 6},
		"services grew more than the pod":      {online: 80, held: 11},
		"the pod grew more than services":      {online: 55, held: 36, outgrown: true},
		"but within what it requests":          {online: 55, held: 36, written: 40},
		"and so fast that it had to be killed": {online: 50, held: 49, outgrown: true},
	} {
		n := newTestNode(t, `{}`)
		n.add("a", 0, 100, 6*percent)
		n.OnlinePodsUse.Memory, n.pod("a").Written.Memory = 50*percent, c.written*percent
		n.step(time.Second)
		n.OnlinePodsUse.Memory, n.pod("a").Use.Memory = c.online*percent, c.held*percent
		if d := n.step(time.Minute); len(d.Evictions) != 1 || d.Evictions[0].Outgrown != c.outgrown || d.Evictions[0].Killed != (len(d.Kills) > 0) {
			t.Errorf("%s: the evictions are %+v, and the kills %+v", name, d.Evictions, d.Kills)
		}
	}
}

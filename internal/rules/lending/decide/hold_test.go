package decide

import (
	"errors"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestAHoldLeavesATenthAndChangesNoOffer(t *testing.T) {
	n := newTestNode(t, `{networkBandwidth: 1G, protect: {network: false}, cpuHeadroom: {oversell: {maxRate: "1.2"}}, thresholds: {cpuSuppressPercent: 50}}`)
	n.add("a", 0, 4000, percent)
	pod := n.pod("a")
	pod.Tolerance, pod.Use.CPU, pod.Traffic, n.Uplink.Traffic = 1, 1000, lending.Traffic{2e8}, lending.Traffic{2e8}
	n.Disks.Reclaimed = map[types.UID]lending.Disks{lending.ThePool: {"8:0": {100 << 20}}}
	run := func(during time.Duration) {
		t.Helper()
		for range during / time.Second {
			n.Uplink.At = n.now.Add(time.Second)
			n.expectEvictions(time.Second, "")
		}
	}
	run(20 * time.Minute)
	before := *n.decision.Outlook.CPU

	n.policy.HeldUntil = n.now.Add(10 * time.Minute)
	run(time.Second)
	pod.Throttled, n.Disks.Reclaimed = true, map[types.UID]lending.Disks{lending.ThePool: {"8:0": {10 << 20}}}
	run(9 * time.Minute)
	d := &n.decision
	if d.CPUBudget != 500 || d.Network.Limits["a"][0] != 85e6 || d.DiskLimits[lending.ThePool]["8:0"][0] != 10<<20 || d.Outlook.Protections.CPU.Reason != v1alpha1.ReasonHeld {
		t.Errorf("in a hold: %+v", d)
	}
	if got := *d.Outlook.CPU; got != before || got.Offer != 6600 {
		t.Errorf("the terms went from %+v to %+v", before, got)
	}
	run(time.Minute)
	if d.CPUBudget != 5000 || len(d.Network.Limits) > 0 || len(d.DiskLimits) > 0 {
		t.Errorf("after its time: %+v", d)
	}
}

func TestAHoldEndsOnTimeUnderAPause(t *testing.T) {
	n := newTestNode(t, `{}`)
	n.policy.HeldUntil, n.policy.Paused = n.now.Add(time.Minute), true
	during := n.step(time.Second).CPUBudget
	if after := n.step(time.Minute).CPUBudget; during != 900 || after != 9000 {
		t.Errorf("the budget was %d during the hold, and %d after it", during, after)
	}
}

func TestAHoldThatIsNotInForceSaysWhy(t *testing.T) {
	soon := newTestNode(t, `{}`).now.Add(time.Minute)
	for _, c := range []struct {
		policy lending.Policy
		want   string
	}{
		{lending.Policy{HeldUntil: soon.Add(lending.LongestHold)}, "InvalidHold"},
		{lending.Policy{BadHold: errors.New("not a time")}, "InvalidHold"},
	} {
		n := newTestNode(t, `{}`)
		c.policy.Settings = n.policy.Settings
		n.policy = c.policy
		if d := n.step(time.Second); d.CPUBudget != 9000 || d.Outlook.Protections.CPU.Reason != c.want {
			t.Errorf("want %s: %+v", c.want, d)
		}
	}
}

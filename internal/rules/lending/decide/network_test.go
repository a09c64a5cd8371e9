package decide

import (
	"errors"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/smooth"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const megabit = 1_000_000

// sender is a reclaimed pod that would send so many Mbit/s, over the uplink or to a pod on its node.
type sender struct {
	wants int64
	local bool
}

// send runs a link of 100 Mbit/s, and returns what each pod gets in the end and the most that the link was asked to carry.
func (n *testNode) send(during time.Duration, online int64, senders map[string]sender) (got map[string]int64, asked int64) {
	const interval = 200 * time.Millisecond
	for range during / interval {
		got, asked = map[string]int64{}, online*megabit
		for name, s := range senders {
			if got[name] = s.wants * megabit; n.decision.Network.Limits[types.UID(name)][0] > 0 {
				got[name] = min(got[name], n.decision.Network.Limits[types.UID(name)][0])
			}
			if !s.local {
				asked += got[name]
			}
		}
		n.Uplink = lending.Uplink{Speed: 100 * megabit, Traffic: lending.Traffic{min(asked, 100*megabit)}, At: n.now.Add(interval)}
		for name, s := range senders {
			if !s.local && asked > 100*megabit {
				got[name] = got[name] * 100 * megabit / asked
			}
			n.pod(name).Traffic[0] = got[name]
		}
		n.step(interval)
	}
	return got, asked
}

func TestReclaimedPodsShareWhatOnlineTrafficLeaves(t *testing.T) {
	for name, c := range map[string]struct {
		online  int64
		senders map[string]sender
		want    map[string]int64
	}{
		"one takes it all":                    {10, map[string]sender{"a": {wants: 1000}}, map[string]int64{"a": 75}},
		"two share by their requests":         {25, map[string]sender{"a": {wants: 1000}, "b": {wants: 1000}}, map[string]int64{"a": 20, "b": 40}},
		"one gets what another leaves":        {5, map[string]sender{"a": {wants: 1000}, "b": {wants: 10}}, map[string]int64{"a": 70, "b": 10}},
		"each keeps a floor":                  {95, map[string]sender{"a": {wants: 1000}}, map[string]int64{"a": 1}},
		"traffic within the node is free":     {60, map[string]sender{"a": {wants: 300, local: true}}, map[string]int64{"a": 300}},
		"and lets no other overfill the link": {10, map[string]sender{"a": {wants: 1000}, "b": {wants: 100, local: true}}, map[string]int64{"b": 100}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newTestNode(t, "{}")
			n.add("a", 0, 1000, percent)
			n.add("b", 0, 2000, percent)
			got, asked := n.send(30*time.Second, c.online, c.senders)
			for pod, want := range c.want {
				if want *= megabit; got[pod] < want*9/10 || got[pod] > want*11/10 {
					t.Errorf("%s gets %d, want %d", pod, got[pod], want)
				}
			}
			if asked > max(86, c.online+1)*megabit {
				t.Errorf("the link is asked for %d", asked)
			}
		})
	}
}

func TestShapingFollowsOnlineTrafficAndEndsOnACalmLink(t *testing.T) {
	n := newTestNode(t, "{}")
	n.add("a", 0, 1000, percent)
	flood := map[string]sender{"a": {wants: 1000}}
	for _, online := range []int64{0, 50} {
		if _, asked := n.send(2*time.Second, online, flood); asked > 90*megabit {
			t.Errorf("2 s after online traffic became %d Mbit/s, the link is asked for %d", online, asked)
		}
	}
	if got := n.decision.Outlook.Protections.Network; got.State != v1alpha1.ProtectionLimiting || len(got.HeldPods) != 1 || got.Message == "" {
		t.Errorf("got %+v", got)
	}
	n.send(2*smooth.LimitingFor, 10, map[string]sender{"a": {wants: 10}})
	if got := n.decision.Outlook.Protections.Network; got.State != v1alpha1.ProtectionReady || len(n.decision.Network.Limits) > 0 {
		t.Errorf("on a calm link it is %+v, with the limits %v", got, n.decision.Network.Limits)
	}
}

func TestTheNetworksProtectionSaysWhyItDoesNothing(t *testing.T) {
	for _, c := range []struct {
		want, settings string
		uplink         lending.Uplink
		shaped         bool
	}{
		{"Off Disabled", "protect: {network: false}", lending.Uplink{Speed: 100 * megabit}, false},
		{"Unavailable NotMeasured", "networkBandwidth: 100M", lending.Uplink{Error: errors.New("no route")}, false},
		{"Unavailable NotMeasured", "{}", lending.Uplink{Speed: 10_000 * megabit, DelayError: errors.New("no tcp_diag")}, false},
		{"Unavailable NotEnforcing", "networkBandwidth: 100M", lending.Uplink{LimitError: errors.New("no ifb")}, true},
		{"Ready ", "networkBandwidth: 1G", lending.Uplink{Speed: 100 * megabit, DelayError: errors.New("no tcp_diag")}, false},
		{"Ready ", "{}", lending.Uplink{}, false},
	} {
		n := newTestNode(t, c.settings)
		n.add("a", 0, 1000, percent)
		n.Uplink, n.pod("a").Traffic = c.uplink, lending.Traffic{100 * megabit}
		n.Uplink.Traffic, n.Uplink.At = lending.Traffic{100 * megabit}, n.now
		d := n.step(time.Second)
		if got := d.Outlook.Protections.Network; got.State+" "+got.Reason != c.want || (len(d.Network.Limits) > 0) != c.shaped || !d.Outlook.Lending() {
			t.Errorf("got %+v with the limits %v, want %s", got, d.Network.Limits, c.want)
		}
	}
}

func TestLimitsStayWhileTheUplinkCannotBeMeasured(t *testing.T) {
	n := newTestNode(t, "{}")
	n.add("a", 0, 1000, percent)
	n.send(5*time.Second, 10, map[string]sender{"a": {wants: 1000}})
	before := n.decision.Network.Limits["a"]
	n.Uplink = lending.Uplink{Error: errors.New("no such device")}
	if got := n.step(time.Hour).Network.Limits["a"]; got != before || got[0] == 0 {
		t.Errorf("the limit went from %v to %v", before, got)
	}
}

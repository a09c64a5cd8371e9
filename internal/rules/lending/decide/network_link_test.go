package decide

import (
	"math/rand/v2"
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/cuts"
)

const linkTick = 100 * time.Millisecond

// simulatedLink has one reclaimed pod and a service on it. Rates are in Mbit/s.
type simulatedLink struct {
	*testNode

	way     int
	carries float64
	// polices makes it drop what a queue would hold.
	polices bool
	// The pod sends all that it may of wants. It slows to what the link carries, unless it ignoresLoss.
	wants       float64
	ignoresLoss bool
	// overshoot is how much more than fits it sends even so.
	overshoot float64
	// pastLimit is how much more than its limit it is sent.
	pastLimit float64
	// online is the services' traffic. With onlineFills they take all that the pod leaves.
	online      float64
	onlineFills bool
	// noise is what delays each of the services' connections besides the link.
	noise func() []time.Duration

	random  *rand.Rand
	backlog float64 // in Mbit
	stalled int     // for so many more ticks a lost request waits to be sent again
	ticks   int
	span    [2]float64 // the uplink's traffic and the pod's, since pods were last read
}

func newSimulatedLink(t *testing.T, settings string) *simulatedLink {
	l := &simulatedLink{testNode: newTestNode(t, settings), carries: 100, wants: 1e5, overshoot: 1.03, online: 1, random: rand.New(rand.NewPCG(1, 2))}
	l.add("a", 0, 1000, percent)
	l.Uplink.Speed = 10_000 * megabit
	l.noise = func() []time.Duration {
		return []time.Duration{l.upTo(80 * time.Microsecond), l.upTo(80 * time.Microsecond)}
	}
	return l
}

func (l *simulatedLink) upTo(most time.Duration) time.Duration {
	return time.Duration(l.random.Int64N(int64(most)))
}

// linkRun is the share of a run in which the link delayed the service, and the pod's share of what online traffic left of the link.
type linkRun struct{ harmed, harvest float64 }

func (l *simulatedLink) run(during time.Duration) (result linkRun) {
	var got, left float64
	for range during / linkTick {
		delivered, harmed := l.tick()
		got += delivered
		left += min(l.carries-l.online, l.wants)
		result.harmed += harmed / float64(during/linkTick)
	}
	result.harvest = got / left
	return result
}

// tick follows the queue in steps of a millisecond, and then lets the lender decide.
func (l *simulatedLink) tick() (delivered, harmed float64) {
	const steps, burst = 100, 0.5
	allowed, online := l.wants, l.online
	if limit := l.decision.Network.Limits["a"][l.way]; limit > 0 {
		allowed = min(allowed, (1+l.pastLimit)*float64(limit)/megabit)
	}
	if l.onlineFills {
		online = max(l.carries-allowed, l.carries/2)
	}
	room := burst + l.carries*0.05
	if l.polices {
		room = burst + l.carries*1e-6
	}
	var sent float64
	for range steps {
		rate := allowed
		if !l.ignoresLoss {
			// TCP keeps the queue full.
			rate = min(rate, l.overshoot*l.carries-online+(room-l.backlog)*1000)
		}
		l.backlog = min(max(l.backlog+(rate+online-l.carries)/1000, 0), room)
		if l.onlineFills {
			l.backlog = room
		}
		sent += rate / steps
		delivered += min(rate, l.carries-online) / steps
		if l.backlog > burst {
			harmed += 1.0 / steps
		}
	}
	delay := time.Duration(max(l.backlog-burst, 0) / l.carries * float64(time.Second))
	l.stalled--
	if l.polices && harmed > 0.2 && l.random.Float64() < 0.8 {
		l.stalled = 2
	}
	if l.stalled > 0 {
		delay = 100 * time.Millisecond
	}
	if l.way == 0 && !l.ignoresLoss && l.ticks%2 == 1 {
		l.Uplink.Lost = max(1-delivered/max(sent, 1e-9), 0)
	}
	l.report(sent, online, delay)
	return delivered, harmed
}

func (l *simulatedLink) report(sent, online float64, delay time.Duration) {
	withAcks := func(rate float64) (traffic lending.Traffic) {
		traffic[l.way], traffic[1-l.way] = int64(rate*megabit), int64(rate*megabit/40)
		return traffic
	}
	at := l.now.Add(linkTick)
	l.Uplink.Latest = lending.UplinkMoment{At: at, Traffic: withAcks(sent + online)}
	for _, noise := range l.noise() {
		l.Uplink.Latest.Delays = append(l.Uplink.Latest.Delays, delay+noise)
	}
	l.span[0] += (sent + online) / 2
	l.span[1] += sent / 2
	l.ticks++
	if l.ticks%2 == 0 {
		l.Uplink.At, l.Uplink.Traffic, l.pod("a").Traffic = at, withAcks(l.span[0]), withAcks(l.span[1])
		l.span = [2]float64{}
	}
	l.now = at
	l.decision = l.Decide(at, &l.Sample, &l.policy)
}

// reportBothWays is for a test that works out the traffic of both directions itself.
func (l *simulatedLink) reportBothWays(uplink, pod lending.Traffic, delay time.Duration) {
	l.now = l.now.Add(linkTick)
	l.Uplink.Latest = lending.UplinkMoment{At: l.now, Traffic: uplink, Delays: []time.Duration{delay}}
	l.Uplink.At, l.Uplink.Traffic, l.pod("a").Traffic = l.now, uplink, pod
	l.decision = l.Decide(l.now, &l.Sample, &l.policy)
}

func (l *simulatedLink) expect(during time.Duration, mostHarmed, leastHarvest float64) {
	l.t.Helper()
	got := l.run(during)
	l.t.Logf("%+v, with the findings %v", got, l.Cuts.Findings().Uplink)
	if got.harmed > mostHarmed || got.harvest < leastHarvest {
		l.t.Errorf("the service was harmed %.2f%% of the time and the harvest was %.0f%%, want at most %.2f%% and at least %.0f%%",
			100*got.harmed, 100*got.harvest, 100*mostHarmed, 100*leastHarvest)
	}
}

// restart replaces the lender by one that has only these findings. The pod's limits stay meanwhile.
func (l *simulatedLink) restart(findings cuts.Findings) {
	l.Lender = NewLender()
	l.Cuts.Recall(findings)
}

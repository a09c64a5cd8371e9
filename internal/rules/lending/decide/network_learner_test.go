package decide

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/cuts"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestAFullLinkIsLearnedWithinThreeSeconds(t *testing.T) {
	for name, c := range map[string]struct {
		settings string
		change   func(*simulatedLink)
	}{
		"an upload":                       {"{}", func(*simulatedLink) {}},
		"a download":                      {"{}", func(l *simulatedLink) { l.way = 1 }},
		"a link that polices":             {"{}", func(l *simulatedLink) { l.polices = true }},
		"and a sender that overshoots it": {"{}", func(l *simulatedLink) { l.polices, l.overshoot = true, 1.55 }},
		"one that claims no speed":        {"{}", func(l *simulatedLink) { l.Uplink.Speed = 0 }},
		"one slower than stated":          {"networkBandwidth: 1G", func(*simulatedLink) {}},
		"one slower than labelled":        {"{}", func(l *simulatedLink) { l.Uplink.Labelled = 750 * megabit }},
		"a fast one":                      {"{}", func(l *simulatedLink) { l.carries, l.Uplink.Speed = 12_500, 0 }},
		"one half full already":           {"{}", func(l *simulatedLink) { l.online = 30 }},
	} {
		t.Run(name, func(t *testing.T) {
			l := newSimulatedLink(t, c.settings)
			c.change(l)
			l.run(3 * time.Second)
			l.expect(time.Minute, 0.005, 0.75)
			l.expect(20*time.Minute, 0.001, 0.75)
			if found := l.Cuts.Findings().Uplink.Bandwidth; found[1-l.way] != 0 {
				t.Errorf("acknowledgements were taken for a full link: %v", found)
			}
			if got := l.decision.Outlook.Protections.Network; got.State != v1alpha1.ProtectionLimiting || !strings.Contains(got.Message, "found to carry") {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestASenderThatIgnoresLossIsBroughtUnderTheLink(t *testing.T) {
	for _, wants := range []float64{150, 350, 2000} {
		l := newSimulatedLink(t, "{}")
		l.wants, l.ignoresLoss = wants, true
		l.run(10 * time.Second)
		l.expect(5*time.Minute, 0.005, 0.7)
	}
}

func TestADownloadThatOvershootsItsLimitGetsALowerOne(t *testing.T) {
	l := newSimulatedLink(t, "{}")
	l.way = 1 // what it receives
	l.run(3 * time.Second)
	l.ignoresLoss, l.pastLimit = true, 0.2
	l.run(time.Second)
	l.expect(10*time.Second, 0, 0.7)
}

func TestALinkThatSlowsAndRecoversIsFollowed(t *testing.T) {
	for _, settings := range []string{"{}", "networkBandwidth: 100M"} {
		for _, slowFor := range []time.Duration{15 * time.Second, time.Minute, 15 * time.Minute} {
			l := newSimulatedLink(t, settings)
			l.run(18 * time.Second)
			l.carries = 33
			l.run(500 * time.Millisecond)
			l.expect(slowFor, 0.01, 0.75)
			l.carries = 100
			l.run(min(slowFor/2, 6*time.Minute))
			l.expect(time.Minute, 0.005, 0.8)
		}
	}
}

func TestALinkThatSlowsALittleIsFollowed(t *testing.T) {
	l := newSimulatedLink(t, "{}")
	l.run(time.Minute)
	l.carries = 82
	l.run(3 * time.Second)
	l.expect(time.Minute, 0.005, 0.75)
}

func TestABottleneckOfBatchsOwnStartsNoCut(t *testing.T) {
	l := newSimulatedLink(t, "{}")
	l.wants = 20
	l.expect(10*time.Minute, 0, 0.999)
	if len(l.decision.Network.Limits) > 0 || l.Cuts.Findings().Uplink != (cuts.UplinkFindings{}) {
		t.Errorf("it has the limits %v and the findings %v", l.decision.Network.Limits, l.Cuts.Findings())
	}
}

// internet has some connections that are clean, and more that are delayed at random.
func (l *simulatedLink) internet() (delays []time.Duration) {
	for range 4 {
		delays = append(delays, l.upTo(200*time.Microsecond), l.upTo(5*time.Millisecond), l.upTo(40*time.Millisecond))
	}
	return delays
}

// erratic is a connection that seldom sends. Some of its answers wait 40 ms, as delayed acknowledgements do.
func (l *simulatedLink) erratic() []time.Duration {
	delays := []time.Duration{20 * time.Microsecond, 2 * time.Millisecond, 40 * time.Millisecond}
	return delays[l.random.IntN(3):][:1]
}

func TestNoiseThatIsNotBatchsCostsItLittle(t *testing.T) {
	spells := func(on, off int) func(l *simulatedLink) []time.Duration {
		return func(l *simulatedLink) []time.Duration {
			if l.ticks%(on+off) < off {
				return []time.Duration{0}
			}
			return []time.Duration{20 * time.Millisecond}
		}
	}
	for name, noise := range map[string]func(*simulatedLink) []time.Duration{
		"a steady delay":      spells(1, 0),
		"blips":               spells(2, 15),
		"spells of a second":  spells(10, 30),
		"spells of 3 seconds": spells(30, 100),
		"spells of a minute":  spells(600, 600),
		"the internet":        (*simulatedLink).internet,
		"erratic answers":     (*simulatedLink).erratic,
	} {
		t.Run(name, func(t *testing.T) {
			l := newSimulatedLink(t, "{}")
			l.wants, l.noise = 50, func() []time.Duration { return noise(l) }
			l.expect(30*time.Minute, 0, 0.9)
		})
	}
}

func TestATrialThatFailsIsNotReported(t *testing.T) {
	l := newSimulatedLink(t, "{}")
	l.wants, l.noise = 50, func() []time.Duration { return []time.Duration{20 * time.Millisecond} }
	if got := l.run(10 * time.Second); got.harvest > 0.99 || l.decision.Outlook.Protections.Network.State != "Ready" {
		t.Errorf("the harvest is %.2f, under %+v", got.harvest, l.decision.Outlook.Protections.Network)
	}
}

func TestAFullLinkIsToldFromTheInternetsNoise(t *testing.T) {
	l := newSimulatedLink(t, "{}")
	l.wants, l.noise = 0, l.internet
	l.run(time.Minute)
	l.wants = 1e5
	l.run(3 * time.Second)
	l.expect(10*time.Minute, 0.005, 0.75)
}

func TestACutIsKeptIfServicesUseWhatItFrees(t *testing.T) {
	l := newSimulatedLink(t, "{}")
	l.onlineFills = true
	l.run(10 * time.Second)
	if got := l.run(10 * time.Minute); got.harvest > 0.05 {
		t.Errorf("beside a service that fills the link, the harvest is %.2f", got.harvest)
	}
	l.onlineFills = false
	l.run(5 * time.Second)
	l.expect(time.Minute, 0.005, 0.75)
}

func TestWhatWasFoundOutlastsARestartAndIsTested(t *testing.T) {
	l := newSimulatedLink(t, "{}")
	l.run(10 * time.Second)
	found := l.Cuts.Findings()
	for range 6000 {
		if l.tick(); l.Cuts.Findings().Uplink != found.Uplink {
			t.Fatalf("on a steady link the findings went from %v to %v", found, l.Cuts.Findings())
		}
	}
	l.restart(found)
	l.expect(time.Minute, 0.005, 0.8)

	for _, stored := range []int64{-1, 1, 5 * megabit, 900 * megabit, 1 << 62} {
		l.restart(cuts.Findings{Uplink: cuts.UplinkFindings{Bandwidth: lending.Traffic{stored}}})
		l.run(8 * time.Second)
		l.expect(time.Minute, 0.005, 0.7)
	}
}

func TestAStatedBandwidthWinsAndThenALabel(t *testing.T) {
	for settings, want := range map[string]int64{"networkBandwidth: 80M": 67, "{}": 33} {
		l := newSimulatedLink(t, settings)
		l.Uplink.Labelled = lending.LabelledBandwidth(map[string]string{"karpenter.k8s.aws/instance-network-bandwidth": "40"})
		l.run(time.Second)
		l.expect(time.Minute, 0, 0)
		if got := l.decision.Network.Limits["a"][0] / megabit; got < want-1 || got > want {
			t.Errorf("with %s the limit is %d Mbit/s, want %d", settings, got, want)
		}
	}
	for _, bad := range []string{"", "fast", "-5", "99999999999999"} {
		if got := lending.LabelledBandwidth(map[string]string{"karpenter.k8s.aws/instance-network-bandwidth": bad}); got != 0 {
			t.Errorf("%q is taken for %d", bad, got)
		}
	}
}

func TestALinkThatNoServiceIsHeardOnIsNotCalledReady(t *testing.T) {
	l := newSimulatedLink(t, "{}")
	heard := l.noise
	l.noise = func() []time.Duration { return nil }
	l.run(2 * time.Minute)
	if got := l.decision.Outlook.Protections.Network; got.Reason != "NotMeasured" {
		t.Errorf("got %+v", got)
	}
	// One request a second is enough, given the time.
	l.noise = func() []time.Duration {
		if l.ticks%10 != 0 {
			return nil
		}
		return heard()
	}
	l.run(15 * time.Second)
	l.expect(10*time.Minute, 0.02, 0.75)
}

func TestAHoldLeavesATenthOfTheUseOnALinkThatOnlyClaimsASpeed(t *testing.T) {
	l := newSimulatedLink(t, "protect: {network: false}")
	if l.run(10 * time.Second); len(l.decision.Network.Limits) > 0 {
		t.Errorf("with the protection off there are the limits %v", l.decision.Network.Limits)
	}
	l.policy.HeldUntil = l.now.Add(time.Minute)
	l.run(30 * time.Second)
	if got := l.decision.Network.Limits["a"][0] / megabit; got != 10 {
		t.Errorf("the limit is %d Mbit/s", got)
	}
}

// A trial of the upload halves the delay, and must not make the download's half of it the usual one.
func TestADownloadThatBeginsDuringAnUploadsTrialIsFoundToo(t *testing.T) {
	const carries, queue = 100 * megabit, 50 * time.Millisecond
	for downloadAt := range 20 {
		l := newSimulatedLink(t, "{}")
		var past []lending.Traffic
		var delay time.Duration
		for tick := range 100 {
			var traffic lending.Traffic
			delay = 0
			for way, begins := range []int{0, downloadAt} {
				if limit := l.decision.Network.Limits["a"][way]; tick >= begins && (limit == 0 || limit >= carries) {
					traffic[way], delay = carries, delay+time.Duration(2-way)*queue
				} else if tick >= begins {
					traffic[way] = limit
				}
			}
			// Pods' counters are read later than the uplink's.
			past = append(past, traffic)
			l.reportBothWays(traffic, past[max(tick-3, 0)], delay)
		}
		if found := l.Cuts.Findings().Uplink.Bandwidth; found[0] == 0 || found[1] == 0 || delay > 0 {
			t.Errorf("with a download from reading %d it found %v, and services wait %v", downloadAt, found, delay)
		}
	}
}

func TestAFullLinkIsFoundAfterASpellOfErraticDelays(t *testing.T) {
	for seed := range uint64(20) {
		l := newSimulatedLink(t, "{}")
		steady := l.noise
		l.random = rand.New(rand.NewPCG(seed, 2))
		l.wants, l.noise = 0, l.erratic
		l.run(time.Minute)
		l.wants, l.noise = 1e5, steady
		l.run(5 * time.Second)
		l.expect(time.Minute, 0.005, 0.75)
	}
}

// erraticNoises can each be about as long as a full queue.
func erraticNoises() map[string]func(*simulatedLink) []time.Duration {
	const longest = 40 * time.Millisecond
	var burst bool
	return map[string]func(*simulatedLink) []time.Duration{
		"three lengths": (*simulatedLink).erratic,
		"any length":    func(l *simulatedLink) []time.Duration { return []time.Duration{l.upTo(longest)} },
		"mostly long": func(l *simulatedLink) []time.Duration {
			if l.random.IntN(10) < 7 {
				return []time.Duration{longest}
			}
			return []time.Duration{l.upTo(80 * time.Microsecond)}
		},
		"in bursts": func(l *simulatedLink) []time.Duration {
			if l.ticks == 0 || l.random.IntN(4) == 0 {
				burst = l.random.IntN(3) == 0
			}
			if burst {
				return []time.Duration{l.upTo(longest)}
			}
			return []time.Duration{l.upTo(longest / 100)}
		},
	}
}

func TestAFullLinkIsFoundAmidErraticDelays(t *testing.T) {
	for name, noise := range erraticNoises() {
		for order, before := range map[string]func(l *simulatedLink, noisy func() []time.Duration){
			"noise first": func(l *simulatedLink, noisy func() []time.Duration) { l.wants, l.noise = 0, noisy; l.run(time.Minute) },
			"pod first":   func(l *simulatedLink, _ func() []time.Duration) { l.run(time.Minute) },
			"together":    func(*simulatedLink, func() []time.Duration) {},
		} {
			t.Run(name+", "+order, func(t *testing.T) {
				for seed := range uint64(10) {
					l := newSimulatedLink(t, "{}")
					l.random = rand.New(rand.NewPCG(seed, 2))
					noisy := func() []time.Duration { return noise(l) }
					before(l, noisy)
					l.wants, l.noise = 1e5, noisy
					l.expect(5*time.Minute, 0.02, 0.6)
				}
			})
		}
	}
}

// The queue then takes seconds to come back after each trial.
func TestALinkThatCarriesJustUnderItsCeilingIsFound(t *testing.T) {
	l := newSimulatedLink(t, "networkBandwidth: 100M")
	l.carries = 84.8
	l.run(time.Minute)
	l.expect(10*time.Minute, 0.005, 0.75)
}

func TestAQueueThatGrowsSlowlyIsNotTakenForTheUsualDelay(t *testing.T) {
	for _, doublesIn := range []time.Duration{5 * time.Second, time.Minute} {
		l := newSimulatedLink(t, "{}")
		var delay, worst time.Duration
		for range 20 * doublesIn / linkTick {
			sent := l.carries - l.online
			if limit := float64(l.decision.Network.Limits["a"][0]) / megabit; limit > 0 && limit < sent {
				sent, delay = limit, 0
			} else {
				delay = time.Duration(float64(max(delay, 10*time.Microsecond)) * math.Exp2(linkTick.Seconds()/doublesIn.Seconds()))
			}
			l.report(sent, l.online, delay)
			worst = max(worst, delay)
		}
		if worst > 2*time.Millisecond {
			t.Errorf("a queue that doubles in %v grew to %v", doublesIn, worst)
		}
	}
}

func TestADownloadThatFillsTheLinkLeavesTheUploadsFinding(t *testing.T) {
	const carries = 100 * megabit
	l := newSimulatedLink(t, "{}")
	l.restart(cuts.Findings{Uplink: cuts.UplinkFindings{Bandwidth: lending.Traffic{carries}}})
	for range 30 {
		traffic, delay := lending.Traffic{60 * megabit, carries}, 50*time.Millisecond
		for way, limit := range l.decision.Network.Limits["a"] {
			if limit > 0 {
				traffic[way] = min(traffic[way], limit)
			}
		}
		if traffic[1] < carries {
			delay = 0
		}
		l.reportBothWays(traffic, traffic, delay)
	}
	if found := l.Cuts.Findings().Uplink.Bandwidth; found != (lending.Traffic{carries, carries}) {
		t.Errorf("it found %v", found)
	}
}

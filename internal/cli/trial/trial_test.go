package trial

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gleaner.dev/gleaner/internal/rules/lending"
)

// simulated is a trial of 5-minute slots whose latency has a daily cycle, noise that lasts for about half an hour,
// noise of each slot's own, and harm while lending.
func simulated(random *rand.Rand, pairs int, harm float64) (slots []Slot) {
	start, lasting, held := 24*random.Float64(), random.NormFloat64(), false
	for i := range 2 * pairs {
		if held = !held; i%2 == 0 {
			held = random.IntN(2) == 0
		}
		lasting = 0.85*lasting + math.Sqrt(1-0.85*0.85)*random.NormFloat64()
		value := (1 + 0.5*math.Sin(2*math.Pi*(start+float64(i)/12)/24)) * math.Exp(0.2*lasting+0.05*random.NormFloat64())
		if !held {
			value *= harm
		}
		slots = append(slots, Slot{Held: held, Value: value, Batch: Batch{Cores: 8, Budget: 10, Nodes: 1, HeldNodes: 1}})
	}
	return slots
}

func TestTheIntervalCoversTheTruth95TimesIn100(t *testing.T) {
	const trials = 4000
	random := rand.New(rand.NewPCG(1, 1))
	for _, pairs := range []int{3, 12, 144} {
		for _, harm := range []float64{1, 1.2} {
			var covered, found float64
			for range trials {
				r := Judge(simulated(random, pairs, harm))
				if *r.Low <= harm && harm <= *r.High {
					covered += 100.0 / trials
				}
				if strings.Contains(r.Verdict, "services noticed") {
					found += 100.0 / trials
				}
			}
			t.Logf("%d pairs and a true ratio of %g: covered %.1f%%, harm found %.1f%%", pairs, harm, covered, found)
			if covered < 93.5 || covered > 96.5 || harm == 1 && found > 3.5 || harm > 1 && pairs >= 12 && found < 90 {
				t.Fail()
			}
		}
	}
}

func TestVerdicts(t *testing.T) {
	for want, edit := range map[string]func(i int, s *Slot){
		"No harm was found. If":  func(int, *Slot) {},
		"Too little batch":       func(_ int, s *Slot) { s.Batch.Cores = 1 },
		"at most":                func(_ int, s *Slot) { s.Batch.Cores, s.Batch.BusyNodes = 0, 1 },
		"Too few pairs":          func(i int, s *Slot) { s.Fault = strings.Repeat("x", i/2) },
		"1 of the slots could":   func(i int, s *Slot) { s.Fault = map[int]string{3: "no data"}[i] },
		"varies so much":         func(i int, s *Slot) { s.Value *= float64(1 + 9*(i*i/3%2)) },
		"no ratio":               func(_ int, s *Slot) { s.Value = 0 },
		"did not report the hol": func(_ int, s *Slot) { s.Batch.Nodes = 2 },
	} {
		slots := simulated(rand.New(rand.NewPCG(2, 2)), 12, 1)
		for i := range slots {
			edit(i, &slots[i])
		}
		var page strings.Builder
		if err := Judge(slots).WriteReport(&page, "<script>"); err != nil || !strings.Contains(page.String(), want) {
			t.Errorf("want %q in %+v (%v)", want, Judge(slots), err)
		}
		for _, bad := range []string{"<script", "NaN", "Inf", "ZgotmplZ"} {
			if strings.Contains(page.String(), bad) {
				t.Errorf("%s: the page has %q", want, bad)
			}
		}
	}
}

// watchedNodes records each second in which a hold was in force, as an agent would judge it.
type watchedNodes struct {
	until  time.Time
	held   map[int64]bool
	refuse error
}

func (n *watchedNodes) Hold(_ context.Context, until time.Time) error {
	if n.until = until; time.Until(until) > lending.LongestHold {
		return errors.New("an agent would ignore this hold")
	}
	for at := time.Now(); at.Before(until); at = at.Add(time.Second) {
		n.held[at.Unix()] = true
	}
	return n.refuse
}

func (n *watchedNodes) Lift(ctx context.Context) error {
	for ; ctx.Err() == nil && !n.until.Before(time.Now()); n.until = n.until.Add(-time.Second) {
		delete(n.held, n.until.Unix())
	}
	return ctx.Err()
}

func (n *watchedNodes) Batch(context.Context) (Batch, error) {
	return Batch{Cores: 1, HeldNodes: 1}, nil
}

func TestATrialHoldsOneSlotOfEachPairAndLeavesNoHold(t *testing.T) {
	for name, c := range map[string]struct {
		slot, interruptAfter time.Duration
		refusal              error
		slots                int
	}{
		"to its end":             {5 * time.Minute, time.Hour * 99, nil, 12},
		"slots above a hold":     {time.Hour, time.Hour * 99, nil, 12},
		"interrupted":            {5 * time.Minute, 22 * time.Minute, nil, 4},
		"interrupted a slot on":  {5 * time.Minute, 27 * time.Minute, nil, 5},
		"a hold that is refused": {5 * time.Minute, time.Hour * 99, errors.New("forbidden"), -1},
	} {
		synctest.Test(t, func(t *testing.T) {
			nodes := &watchedNodes{held: map[int64]bool{}, refuse: c.refusal}
			plan, _ := NewPlan(c.slot, 12*c.slot, time.Minute)
			ctx, cancel := context.WithTimeout(t.Context(), c.interruptAfter)
			defer cancel()
			slots, err := (&Trial{Plan: plan, Nodes: nodes, Random: rand.New(rand.NewPCG(1, 1)), Progress: func([]Slot, bool) {},
				Read: func(_ context.Context, from, to time.Time) (float64, error) {
					for at := from.Add(-time.Minute); at.Before(to); at = at.Add(time.Second) {
						if !nodes.held[at.Unix()] {
							return 3, nil
						}
					}
					return 2, nil
				},
			}).Run(ctx)
			if !errors.Is(err, c.refusal) || nodes.until.After(time.Now()) {
				t.Errorf("%s: error %v, and a hold until %v", name, err, nodes.until)
			}
			if c.refusal == nil && (len(slots) != c.slots || math.Abs(*Judge(slots).Ratio-1.5) > 1e-9) {
				t.Errorf("%s: %+v", name, Judge(slots))
			}
		})
	}
}

func TestAPlanRefusesWhatCannotWork(t *testing.T) {
	for want, lengths := range map[string][3]time.Duration{
		"--slot must": {0, time.Hour, 0}, "--duration must": {5 * time.Minute, 19 * time.Minute, 0}, "would mix slots": {time.Minute, time.Hour, 5 * time.Minute},
	} {
		if _, err := NewPlan(lengths[0], lengths[1], lengths[2]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: error = %v", lengths, err)
		}
	}
}

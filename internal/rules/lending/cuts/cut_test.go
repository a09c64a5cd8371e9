package cuts

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/rules/lending"
)

// plant is a resource of which batch would take 1. Its stall is noisy, and follows batch's use late and slowly.
type plant struct {
	// knee is the use above which batch does harm, and own the stall that it has no part in, at so many seconds.
	knee, own func(seconds float64) float64
}

type outcome struct {
	harvest, harmed float64 // batch's mean use, and the share of the time in which it was above the knee
	trials          int
	firstCut        time.Duration
}

const batchStarts = 25 // readings

func (p plant) run(seed uint64, noise float64, readings int) (o outcome) {
	const harm = 40
	random := rand.New(rand.NewPCG(seed, 0))
	var c cut
	var base, use, queue float64
	for i := range readings {
		seconds := (time.Duration(i) * lending.StallEvery).Seconds()
		// What is read now is of the use before the last decision.
		over := 0.0
		if use > p.knee(seconds) {
			over, o.harmed = harm, o.harmed+1/float64(readings)
		}
		stall := (queue + p.own(seconds)) * math.Exp(noise*random.NormFloat64())
		queue += 0.7 * (over - queue)
		if c = c.next(stall, use > 0); c.began() {
			base = use
			if o.trials++; o.trials == 1 {
				o.firstCut = time.Duration(i-batchStarts) * lending.StallEvery
			}
		}
		if use = 1; i < batchStarts {
			use = 0
		} else if c.stage != uncut {
			use = min(c.share*base, 1)
		}
		o.harvest += use / float64(readings)
	}
	return o
}

func always(value float64) func(float64) float64 { return func(float64) float64 { return value } }

// sometimes is on for the last part of each period.
func sometimes(period, length, on, off float64) func(float64) float64 {
	return func(seconds float64) float64 {
		if math.Mod(seconds, period) >= period-length {
			return on
		}
		return off
	}
}

func TestACutMustEarnItsKeep(t *testing.T) {
	for name, c := range map[string]struct {
		plant
		want outcome // the least harvest, and the most of the rest
	}{
		"batch does harm":                               {plant{always(0.85), always(0)}, outcome{0.7, 0.015, 2, 2 * time.Second}},
		"batch does harm from a third":                  {plant{always(0.3), always(0)}, outcome{0.2, 0.02, 6, 2 * time.Second}},
		"the harm is not batch's":                       {plant{always(2), always(30)}, outcome{0.95, 0, 15, time.Hour}},
		"both at once":                                  {plant{always(0.85), always(15)}, outcome{0.65, 0.03, 25, 2 * time.Second}},
		"batch's harm comes and goes":                   {plant{sometimes(600, 300, 0.6, 2), always(2)}, outcome{0.55, 0.02, 20, time.Hour}},
		"other harm comes for minutes":                  {plant{always(2), sometimes(600, 300, 30, 0)}, outcome{0.95, 0, 15, time.Hour}},
		"for a second in every three":                   {plant{always(2), sometimes(3, 1, 30, 0)}, outcome{0.9, 0, 40, time.Hour}},
		"for a second in every twenty":                  {plant{always(2), sometimes(20, 1, 30, 0)}, outcome{0.9, 0, 40, time.Hour}},
		"for five seconds in every twenty":              {plant{always(2), sometimes(20, 5, 30, 0)}, outcome{0.9, 0, 40, time.Hour}},
		"batch does harm, among short stalls of others": {plant{always(0.85), sometimes(20, 1, 30, 0)}, outcome{0.65, 0.03, 10, 2 * time.Second}},
		"for a second in every five minutes":            {plant{always(2), sometimes(300, 1, 30, 0)}, outcome{0.9, 0, 15, time.Hour}},
	} {
		worst := outcome{harvest: 1}
		for seed := range uint64(20) {
			got := c.run(seed, 0.15, int(time.Hour/lending.StallEvery))
			worst = outcome{min(worst.harvest, got.harvest), max(worst.harmed, got.harmed), max(worst.trials, got.trials), max(worst.firstCut, got.firstCut)}
		}
		t.Logf("%s: %+v", name, worst)
		if worst.harvest < c.want.harvest || worst.harmed > c.want.harmed || worst.trials > c.want.trials || worst.firstCut > c.want.firstCut {
			t.Errorf("%s: want %+v", name, c.want)
		}
	}
}

// A service that makes ten requests in a reading waits a third more or less in each, whatever batch does.
func TestAServicesOwnJitterIsNotTakenForHarm(t *testing.T) {
	const seeds = 200
	short := 0
	for seed := range uint64(seeds) {
		// Batch runs for the last 50 s, which is before a first rest would end and put the share right.
		if got := (plant{always(0.85), always(10)}).run(seed, 0.3, int(time.Minute/lending.StallEvery)); got.harvest < 0.7*50/60 {
			short++
		}
	}
	if short > seeds/20 {
		t.Errorf("batch got less than 70%% in %d of %d runs", short, seeds)
	}
}

func TestAServicesOwnJitterCostsBatchLittle(t *testing.T) {
	for _, span := range []time.Duration{time.Minute, time.Hour} {
		const seeds = 100
		readings, harvest := int(span/lending.StallEvery), 0.0
		for seed := range uint64(seeds) {
			harvest += plant{always(2), always(10)}.run(seed, 0.3, readings).harvest / seeds
		}
		if harvest *= float64(readings) / float64(readings-batchStarts); harvest < 0.95 {
			t.Errorf("over %s the harvest is %.3f", span, harvest)
		}
	}
}

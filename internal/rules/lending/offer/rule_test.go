package offer

import (
	"math/rand/v2"
	"testing"

	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestOfferIsNeverNegativeAndNeverRisesWithOnlineUse(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	// Every order of magnitude, up to saturation.
	amount := func() int64 { return random.Int64() >> random.IntN(64) }
	amounts := func() v1alpha1.Amounts {
		return v1alpha1.Amounts(reclaimed.Resources{CPU: amount() >> 20, Memory: amount()}.List())
	}
	share := func() *v1alpha1.Percent { return new(v1alpha1.Percent(random.IntN(101))) }
	for range 2000 {
		settings := policy.Merge(v1alpha1.Settings{
			ReservedResourceForAllocate: amounts(), MinReclaimedResourceForAllocate: amounts(),
			ReservedResourceForReport: amounts(), MinReclaimedResourceForReport: amounts(),
			CPUHeadroom:    v1alpha1.CPUHeadroom{MaxCapacityPercent: share()},
			MemoryHeadroom: v1alpha1.MemoryHeadroom{MaxCapacityPercent: share()},
			Thresholds:     v1alpha1.Thresholds{CPUSuppressPercent: share(), MemoryEvictPercent: share()},
		})
		cpu, memory := Rules(&settings, reclaimed.Resources{CPU: amount(), Memory: amount()})
		for _, rule := range []Rule{cpu, memory} {
			use, rate := amount(), 1+random.Float64()*3
			more := reclaimed.Sum(use, amount())
			before := (&Terms{OnlineUse: use, OnlineForecast: use}).complete(rule, rate)
			after := (&Terms{OnlineUse: more, OnlineForecast: more}).complete(rule, rate)
			if after.Offer < 0 || after.Budget < 0 || after.Offer > before.Offer || after.Budget > before.Budget {
				t.Fatalf("%+v: %+v became %+v", rule, before, after)
			}
		}
	}
}

func TestHugeNodeDoesNotOverflow(t *testing.T) {
	settings := policy.Merge(v1alpha1.Settings{Thresholds: v1alpha1.Thresholds{MemoryEvictPercent: new(v1alpha1.Percent(100))}})
	if _, memory := Rules(&settings, reclaimed.Resources{Memory: 1 << 60}); memory.Ceiling != (1<<60)*95/100 {
		t.Errorf("95%% of 1Ei is %d", memory.Ceiling)
	}
}

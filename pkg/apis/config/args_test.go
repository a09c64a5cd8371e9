package config

import (
	"slices"
	"testing"
	"time"
)

func TestValidateNamesEveryBadField(t *testing.T) {
	args := DefaultHeadroomArgs()
	if errs := args.Validate(); len(errs) > 0 {
		t.Fatalf("the defaults are refused: %v", errs)
	}
	args.MaxReportAge.Duration, args.ReservedPodSlots = -time.Second, new(int32(-1))
	args.ScoringStrategy = ScoringStrategy{Type: "leastallocated", Resources: []ResourceWeight{
		{Name: "cpu", Weight: new(int64(0))}, {Name: "gleaner.dev/millicpu"}, {Name: "pods"}, {Name: "memory", Weight: new(int64(101))},
	}}
	var got []string
	for _, err := range args.Validate() {
		got = append(got, err.Field)
	}
	want := []string{
		"maxReportAge", "reservedPodSlots", "scoringStrategy.type", "scoringStrategy.resources[0].weight",
		"scoringStrategy.resources[1].name", "scoringStrategy.resources[2].name", "scoringStrategy.resources[3].weight",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestWeights(t *testing.T) {
	for name, test := range map[string]struct {
		resources   []ResourceWeight
		cpu, memory int64
	}{
		"none means equal":             {nil, 1, 1},
		"one that is left out is zero": {[]ResourceWeight{{Name: "memory"}}, 0, 1},
		"the lent names mean the same": {[]ResourceWeight{{Name: "gleaner.dev/millicpu", Weight: new(int64(3))}, {Name: "gleaner.dev/memory"}}, 3, 1},
	} {
		if cpu, memory := (&ScoringStrategy{Resources: test.resources}).Weights(); cpu != test.cpu || memory != test.memory {
			t.Errorf("%s: got %d and %d", name, cpu, memory)
		}
	}
}

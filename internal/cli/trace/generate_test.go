package trace

import (
	"reflect"
	"testing"
	"time"
)

func generated(seed uint64) *Trace {
	return Generate(Synthetic{Seed: seed, Nodes: 3, Step: time.Hour, Duration: 48 * time.Hour})
}

func TestASeedGivesOneTrace(t *testing.T) {
	trace := generated(1)
	first, _ := collect(trace, nil)
	again, _ := collect(trace, nil)
	other, _ := collect(generated(2), nil)
	if len(first) != 49 || !reflect.DeepEqual(first, again) || reflect.DeepEqual(first, other) {
		t.Errorf("%d steps; same again: %v; same for another seed: %v", len(first), reflect.DeepEqual(first, again), reflect.DeepEqual(first, other))
	}
}

func TestChurnRenamesPodsAndKeepsTheClustersUse(t *testing.T) {
	survey := func(trace *Trace) (names int, use int64) {
		steps, _ := collect(trace, nil)
		seen := map[string]bool{}
		for _, step := range steps {
			for _, pods := range step.Pods {
				for _, pod := range pods {
					seen[pod.Name], use = true, use+pod.Use.CPU
				}
			}
		}
		return len(seen), use
	}
	pods, use := survey(generated(1))
	for _, u := range []Upheaval{{Rollout: 12 * time.Hour}, {Move: 12 * time.Hour}} {
		if names, derived := survey(Derive(generated(1), u)); names < 4*pods || names > 6*pods || derived != use {
			t.Errorf("%+v: %d names for %d pods, and use %d for %d", u, names, pods, derived, use)
		}
	}
	if names, derived := survey(Derive(generated(1), Upheaval{Shift: 12 * time.Hour})); names != pods || derived == use {
		t.Errorf("shifts: %d names for %d pods, and use %d for %d", names, pods, derived, use)
	}
}

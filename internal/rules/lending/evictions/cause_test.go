package evictions

import (
	"testing"

	"gleaner.dev/gleaner/internal/rules/lending"
)

func TestAPodIsBlamedOnlyForItsOwnGrowth(t *testing.T) {
	for want, c := range map[Cause]struct{ held, lent, requested, servicesRose int64 }{
		OthersNeed:   {held: 1, lent: 3, servicesRose: 4},
		AboveLoan:    {held: 2, lent: 1, requested: 3},
		AboveRequest: {held: 4, lent: 3, servicesRose: 2},
		OwnGrowth:    {held: 6, lent: 3, servicesRose: 2},
	} {
		var pod lending.ReclaimedPod
		pod.Use.Memory, pod.Requests.Memory, pod.Written.Memory = c.held, c.lent, c.requested
		if got := new(record).cause(&pod, Needs{OnlineMemory: c.servicesRose}); got != want || CauseIn("On a: this pod holds 1Mi: "+string(got)) != want {
			t.Errorf("%+v: %q, want %q", c, got, want)
		}
	}
}

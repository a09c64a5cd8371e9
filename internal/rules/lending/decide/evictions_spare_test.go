package decide

import (
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

func TestASpareMemberThatAnotherNodeHasSpentIsChosenAgainAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		lonePod bool
		next    string
	}{
		"a lone pod goes in its place":      {lonePod: true, next: "lone"},
		"with no other, memory comes first": {next: "gang"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newTestNode(t, "{}")
			n.add("gang", 0, 1000, 10*percent)
			n.pod("gang").Gang, n.SpareMembers = "team/gang", reclaimed.SpareMembers{"team/gang": 1}
			if n.OnlinePodsUse.Memory = 81 * percent; c.lonePod {
				n.add("lone", 0, 1000, 10*percent)
				n.OnlinePodsUse.Memory = 71 * percent
			}
			first := n.step(time.Second).Evictions
			if namesOf(first) != "gang" || !first[0].AsSpare {
				t.Fatalf("the first evictions are %+v", first)
			}
			n.Victims.NotSpare(n.now, first[0].Pod)
			if next := n.step(100 * time.Millisecond).Evictions; namesOf(next) != c.next || next[0].AsSpare {
				t.Errorf("the next evictions are %+v", next)
			}
		})
	}
}

package integration

import (
	"fmt"
	"testing"

	"gleaner.dev/gleaner/test/sandbox"
)

// loses waits until so many of the team's pods are preempted, sees that no more follow, and ends them.
func (s scene) loses(count int) {
	s.t.Helper()
	eventually(s.t, func() error {
		if got := s.preempted(); len(got) < count {
			return fmt.Errorf("preempted %v, want %d", got, count)
		}
		return nil
	})
	s.expectVictims(s.preempted()[:count]...)
}

func TestTakeBack(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.installGangCRD(t)
	c.schedulerWith(t, sandbox.SchedulerOptions{Config: schedulerConfig(t, "pluginConfig:", "pluginConfig:\n      - {name: FairShare, args: {takeBackAfter: 1s}}")})

	t.Run("a team takes back its share and no more", func(t *testing.T) {
		s := c.flooded(t, 8)
		other := s.team("1", "")
		other.batches("job", 8, "1")
		s.loses(4)
		other.expectRunning("job", 4, 4)
		s.expectRunning("flood", 4, 8)
		must(t, s.onlyPreempted())
	})

	t.Run("it does so from victims that have no grace period", func(t *testing.T) {
		s := c.scene(t)
		s.lend("16")
		s.batches("flood", 20, "1", noGrace)
		s.expectRunning("flood", 16, 4)
		other := s.team("1", "")
		other.batches("job", 6, "2")
		other.expectRunning("job", 4, 2)
		s.expectRunning("flood", 8, 4)
	})

	t.Run("it takes from the team that is furthest above, by the victim order", func(t *testing.T) {
		s := c.scene(t)
		s.lend("9")
		modest, owed := s.team("1", ""), s.team("1", "")
		modest.batches("job", 3, "1", s.on("a"))
		s.batches("small", 4, "1", s.on("a"))
		s.batch("large", "2", s.on("a"))
		owed.batch("job", "2")
		s.expectVictims("large")
		owed.expectRunning("job", 1, 0)
		must(t, modest.onlyPreempted())
	})

	t.Run("a gang takes back, and is not broken for less than its whole", func(t *testing.T) {
		s := c.scene(t)
		s.lend("6")
		s.batches("gang", 3, "1", s.gang("gang", 3))
		s.batches("lone", 3, "1")
		s.expectRunning("", 6, 0)
		other := s.team("1", "")
		other.batches("job", 3, "1", other.gang("job", 3))
		s.expectVictims("lone0", "lone1", "lone2")
		other.expectRunning("job", 3, 0)
	})

	t.Run("shares count only", func(t *testing.T) { testWhatSharesCount(t, c) })
	t.Run("from gangs", func(t *testing.T) { testTakingBackFromGangs(t, c) })

	t.Run("a gang above its team's share takes nothing, and does not shut out a third team", func(t *testing.T) {
		s := c.flooded(t, 6)
		greedy, third := s.team("1", ""), s.team("1", "")
		greedy.batches("job", 4, "1", greedy.gang("job", 4))
		greedy.expectRunning("job", 0, 4)
		third.batches("job", 2, "1")
		s.loses(2)
		third.expectRunning("job", 2, 0)
		greedy.expectRunning("job", 0, 4)
		must(t, s.onlyPreempted())
	})
}

func testWhatSharesCount(t *testing.T, c cluster) {
	for name, distort := range map[string]func(scene){
		"pods that some node is large enough for": func(s scene) {
			for range 4 {
				dreamer := s.team("1", "")
				dreamer.batch("huge", "500")
				dreamer.expectRunning("huge", 0, 1)
			}
		},
		"pods that some node suits": func(s scene) {
			for range 2 {
				lost := s.team("1", "")
				lost.batches("job", 4, "1", selectsNoNode)
				lost.expectRunning("job", 0, 4)
			}
		},
		"room that some waiting pod could use": func(s scene) {
			s.node("reserved", reserve)
			s.offer("reserved", "60")
			s.sync()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := c.flooded(t, 12)
			distort(s)
			other := s.team("1", "")
			other.batches("job", 12, "1")
			s.loses(6)
			other.expectRunning("job", 6, 6)
			s.expectRunning("flood", 6, 12)
			must(t, s.onlyPreempted())
		})
	}
}

func testTakingBackFromGangs(t *testing.T, c cluster) {
	for name, test := range map[string]struct {
		pods   int
		ganged bool
	}{
		"a gang of four takes two whole gangs of two": {4, true},
		"two lone pods take one whole gang of two":    {2, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := c.scene(t)
			s.lend("8")
			gangs := []string{"w", "x", "y", "z"}
			for _, gang := range gangs {
				s.batches(gang, 2, "1", s.gang(gang, 2))
			}
			s.expectRunning("", 8, 0)
			other := s.team("1", "")
			var edits []podEdit
			if test.ganged {
				edits = append(edits, other.gang("job", int32(test.pods)))
			}
			other.batches("job", test.pods, "1", edits...)
			s.loses(test.pods)
			other.expectRunning("job", test.pods, 0)
			must(t, s.onlyPreempted())
			for _, gang := range gangs {
				if s.placement(gang)["a"] == 1 {
					t.Errorf("half of gang %s is left", gang)
				}
			}
		})
	}
}

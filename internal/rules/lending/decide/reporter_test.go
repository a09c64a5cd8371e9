package decide

import (
	"math/rand/v2"
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/rules/lending/report"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

func TestNoiseWritesOnlyHeartbeats(t *testing.T) {
	const nodes, minutes = 10, 10
	random, writes := rand.New(rand.NewPCG(7, 8)), 0
	for seed := range uint64(nodes) {
		n, reporter := newTestNode(t, "{}"), report.NewReporter(seed)
		for second := range minutes * 60 {
			// One percent of the node, either way.
			n.OnlinePodsUse = reclaimed.Resources{CPU: 3900 + random.Int64N(200), Memory: 39*percent + random.Int64N(2*percent)}
			if reporter.Next(n.now, &n.step(time.Second).Outlook) != nil && second >= 60 {
				writes++
			}
		}
	}
	if most := nodes * minutes; writes > most || writes < nodes*(minutes-2) {
		t.Errorf("%d writes, want about one a minute from each of %d nodes", writes, nodes)
	}
}

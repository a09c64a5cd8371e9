package fairshare

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	reviewEvery = time.Second
	// A team that finds no victims tries less and less often, down to this.
	slowestRetry = time.Minute
	// podsPerReview bounds the searches for victims that one team's turn brings.
	podsPerReview = 100
)

// effort is a team's last attempt to take back.
type effort struct {
	lent, waiting reclaimed.Resources
	pause         time.Duration
	next          time.Time
}

// takeBackLoop wakes the pods of the teams that may take back. HeadroomPreemption then finds their victims.
func (pl *plugin) takeBackLoop(ctx context.Context, patience time.Duration) {
	ticker := time.NewTicker(reviewEvery)
	defer ticker.Stop()
	var efforts map[string]effort
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			efforts = pl.wakeTakers(klog.FromContext(ctx), now, patience, efforts)
		}
	}
}

func (pl *plugin) wakeTakers(logger klog.Logger, now time.Time, patience time.Duration, before map[string]effort) map[string]effort {
	efforts, line := map[string]effort{}, pl.lender.Line()
	for team, standing := range pl.book.Review(now, patience) {
		last := before[team]
		if last.lent != standing.Lent || last.waiting != standing.Waiting {
			last = effort{lent: standing.Lent, waiting: standing.Waiting}
		}
		if !now.Before(last.next) {
			last.pause = min(max(2*last.pause, reviewEvery), slowestRetry)
			last.next = now.Add(last.pause)
			line.First()
			pl.whole.Activate(logger, line.Foremost(team, standing, podsPerReview))
		}
		efforts[team] = last
	}
	return efforts
}

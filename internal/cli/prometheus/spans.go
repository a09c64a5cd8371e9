package prometheus

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
)

const (
	interval = 5 * time.Minute
	// Six hours at a time keeps a large cluster's answers small.
	longestSpan = 6 * time.Hour
)

// span is the time after start, up to and including end.
type span struct{ start, end time.Time }

// steps are the ends of its intervals.
func (s span) steps() promv1.Range {
	return promv1.Range{Start: s.start.Add(interval), End: s.end, Step: interval}
}

func (s span) length() int { return int(s.end.Sub(s.start) / interval) }

// step returns the place of a time among the steps.
func (s span) step(at model.Time) (i int, within bool) {
	i = int(at.Time().Sub(s.start)/interval) - 1
	return i, i >= 0 && i < s.length()
}

// window is the span as a range of PromQL, for a query at its end.
func (s span) window() string { return model.Duration(s.end.Sub(s.start)).String() }

// over applies a function to a selector's samples in the span.
func (s span) over(function, selector string) string {
	return function + "(" + selector + "[" + s.window() + "])"
}

// Prometheus, Thanos, Mimir, Cortex and VictoriaMetrics each have their own words for it.
var tooLarge = regexp.MustCompile(`(?i)too many|too large|too long|limit|exceed|more than|timed out|time-out|error: 504`)

// eachSpan cuts a period up. Where the server finds a span too large it is read again in halves, so read must do no harm if it is repeated.
func (s *Server) eachSpan(ctx context.Context, period span, read func(span) error) error {
	for start := period.start; start.Before(period.end); {
		length := min(s.longest, period.end.Sub(start))
		err := read(span{start, start.Add(length)})
		switch {
		case err == nil:
			start = start.Add(length)
		case ctx.Err() != nil || !isRefusal(err) || !tooLarge.MatchString(err.Error()):
			return err
		case length <= interval:
			return fmt.Errorf("%w; that was for only %s of data, so raise the server's limit on a query, such as Prometheus's --query.max-samples", err, length)
		default:
			s.longest = max((length / 2).Truncate(interval), interval)
		}
	}
	return nil
}

func isRefusal(err error) bool {
	_, refused := errors.AsType[*promv1.Error](err)
	return refused || errors.Is(err, context.DeadlineExceeded)
}

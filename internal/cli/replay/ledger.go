package replay

import (
	"sort"
	"time"

	"gleaner.dev/gleaner/internal/cli/trace"
)

// ledger records which nodes there were in the scored time. It is on a clock of its own, which leaves out the gaps.
type ledger struct {
	entries []entry
	length  time.Duration
	// present and spare have, for each node, the stretches for which it was there, and those for which it had no services.
	present, spare [][]stretch
	anyClosed      bool
	roles          []trace.Role // in the last entry
}

// entry is the time from one step to the next or, while all nodes have services and none comes or goes, many such.
type entry struct {
	at           time.Time
	from, length time.Duration
}

// stretch is the entries from first up to end.
type stretch struct{ first, end int }

func newLedger(nodes int) ledger {
	return ledger{present: make([][]stretch, nodes), spare: make([][]stretch, nodes), roles: make([]trace.Role, nodes)}
}

func (l *ledger) add(at time.Time, length time.Duration, nodes []node) {
	next, same := len(l.entries), true
	for i := range nodes {
		same, l.roles[i] = same && nodes[i].role == l.roles[i] && nodes[i].role != trace.Spare, nodes[i].role
	}
	if next > 0 && same && l.entries[next-1].at.Add(l.entries[next-1].length).Equal(at) {
		l.entries[next-1].length, l.length = l.entries[next-1].length+length, l.length+length
		return
	}
	extend := func(stretches []stretch) []stretch {
		if last := len(stretches) - 1; last >= 0 && stretches[last].end == next {
			stretches[last].end++
			return stretches
		}
		return append(stretches, stretch{next, next + 1})
	}
	for i := range nodes {
		role := nodes[i].role
		if role != trace.Absent {
			l.present[i], l.anyClosed = extend(l.present[i]), l.anyClosed || role != trace.Lender
		}
		if role == trace.Spare {
			l.spare[i] = extend(l.spare[i])
		}
	}
	l.entries, l.length = append(l.entries, entry{at, l.length, length}), l.length+length
}

// clock returns the scored time before a moment, and the entry in which that lies or which follows it.
func (l *ledger) clock(at time.Time) (time.Duration, int) {
	i := sort.Search(len(l.entries), func(i int) bool { return l.entries[i].at.Add(l.entries[i].length).After(at) })
	if i == len(l.entries) {
		return l.length, i
	}
	return l.entries[i].from + max(at.Sub(l.entries[i].at), 0), i
}

// hours is the scored part of the time that begins at start.
func (l *ledger) hours(start time.Time, length time.Duration) float64 {
	from, _ := l.clock(start)
	to, _ := l.clock(start.Add(length))
	return (to - from).Hours()
}

// eachSpare visits the entries in which a node had no services, with how many of their hours lie within a time.
func (l *ledger) eachSpare(node int, start time.Time, length time.Duration, visit func(entry int, hours float64)) {
	from, first := l.clock(start)
	to, last := l.clock(start.Add(length))
	stretches := l.spare[node]
	stretches = stretches[sort.Search(len(stretches), func(i int) bool { return stretches[i].end > first }):]
	for ; len(stretches) > 0 && stretches[0].first <= last; stretches = stretches[1:] {
		for i := max(stretches[0].first, first); i < min(stretches[0].end, last+1); i++ {
			if e := &l.entries[i]; min(to, e.from+e.length) > max(from, e.from) {
				visit(i, (min(to, e.from+e.length) - max(from, e.from)).Hours())
			}
		}
	}
}

package placement

import (
	"slices"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// rowKind says why room is reserved.
type rowKind int

const (
	turnRow       rowKind = iota // for a pod that is about to be tried
	nominationRow                // for a pod whose victims are ending
	gatheringRow                 // for the first claimant that does not fit
	keptRow                      // for a started gang's pods that do not exist yet
)

// row is one line of the table of reservations. It ends with its claimant's phase, or with its gang's keptUntil.
// The table is not stored, so a new leader does not know what was being gathered, or kept for members lost before its process started.
type row struct {
	Tenant
	kind rowKind
	node *node
	rank int32 // its owner's priority towards other teams

	namespace *namespace
	claimant  *claimant // nil for a keptRow
	gang      *gang
	pod       *pod // nil for room that is for no pod in particular
}

// replaceRows is the one way in which the table changes. Room that is given up goes to the line.
func (l *Line) replaceRows(before, after []*row) []*row {
	for _, r := range before {
		r.node.rows = without(r.node.rows, r)
		r.charge(reclaimed.Resources.Sub)
	}
	for _, r := range after {
		r.node.rows = append(r.node.rows, r)
		r.charge(reclaimed.Resources.Add)
	}
	type use struct {
		node *node
		Tenant
	}
	still := make(map[use]int, len(after))
	for _, r := range after {
		still[use{r.node, r.Tenant}]++
	}
	for _, r := range before {
		if still[use{r.node, r.Tenant}]--; still[use{r.node, r.Tenant}] < 0 {
			l.open(r.node)
		}
	}
	return after
}

// respects reports whether the claimant must leave a row's room alone. A pod outside the line, which has none, always must.
func (c *claimant) respects(r *row) bool {
	switch {
	case c == nil:
		return true
	case r.claimant == c, r.kind == keptRow && r.gang == c.gang:
		return false
	case r.kind == turnRow:
		return true
	case c.hasTurnBeneath(r):
		return false // a row that waits for room may be laid on top of a turn's
	case r.kind == gatheringRow && (c.short || c.preempted || c.gang != nil && len(c.gang.kept) > 0):
		return r.rank > c.rank // a gathering may lie on top of the room that is kept for others
	case r.namespace.team == c.team():
		return r.Priority >= c.priority
	default:
		return r.rank >= c.rank
	}
}

// hasTurnBeneath reports whether the claimant has a turn on the row's node that the row cannot displace.
// A nomination that is older than the turn can: the turn may count on the room of its victims.
func (c *claimant) hasTurnBeneath(r *row) bool {
	rows := r.node.rows
	if r.kind == nominationRow {
		rows = rows[:slices.Index(rows, r)]
	}
	return slices.ContainsFunc(rows, func(own *row) bool { return own.claimant == c && own.kind == turnRow })
}

// overtakes reports whether the claimant may take room that is reserved for someone else.
func (c *claimant) overtakes(r *row) bool {
	return !c.respects(r) && r.claimant != c && (r.gang == nil || r.gang != c.gang)
}

// seenBy is the node's occupancy with the rows that the claimant respects.
func (n *node) seenBy(c *claimant) Occupancy {
	occupancy := n.used
	for _, r := range n.rows {
		if c.respects(r) {
			occupancy.Add(r.Tenant)
		}
	}
	return occupancy
}

// held is what a claimant's rows count towards its team's share.
func (c *claimant) held() (sum reclaimed.Resources) {
	for _, r := range c.rows {
		sum = sum.Add(countable(r.Lent))
	}
	return sum
}

// rowOf returns the row that is for this pod, or nil.
func (c *claimant) rowOf(p *pod) *row {
	for _, r := range c.rows {
		if r.pod == p {
			return r
		}
	}
	return nil
}

// reserve makes a plan's seats the claimant's rows.
func (l *Line) reserve(c *claimant, kind rowKind, seats []seat) {
	rows := make([]*row, len(seats))
	for i, s := range seats {
		rows[i] = &row{Tenant: s.Tenant, kind: kind, node: s.node, rank: c.rank, namespace: c.queue.namespace, claimant: c, gang: c.gang, pod: s.pod}
	}
	c.rows = l.replaceRows(c.rows, rows)
}

// refusalOf applies the admission rule to a node as the claimant sees it.
func (l *Line) refusalOf(pod *Tenant, n *node, c *claimant) Refusal {
	occupancy := n.used
	kept := false
	for _, r := range n.rows {
		if r.kind == turnRow && c.respects(r) {
			occupancy.Add(r.Tenant)
		} else {
			kept = true
		}
	}
	refusal := l.fit(pod, n, &occupancy)
	if refusal != Admitted || !kept {
		return refusal
	}
	if occupancy = n.seenBy(c); l.fit(pod, n, &occupancy) != Admitted {
		return KeptForOthers
	}
	return Admitted
}

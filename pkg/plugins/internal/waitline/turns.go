package waitline

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/plugins/internal/teams"
)

// TakeTurns orders the line by teams' shares, and keeps other pods off the room that a woken pod holds.
// Call it before the informers start.
func (w *Waker) TakeTurns(book *teams.Book) { w.book.Store(book) }

// Book is nil unless pods take turns.
func (w *Waker) Book() *teams.Book { return w.book.Load() }

func (w *Waker) turn(entry *waiter) placement.Turn {
	if book := w.Book(); book != nil {
		return book.Turn(entry.pod, entry.Tenant.Priority)
	}
	return placement.Turn{Priority: entry.Tenant.Priority, Since: entry.pod.CreationTimestamp.Time}
}

// Claim is room that is kept for a gang.
type Claim struct {
	Node     string
	Lent     reclaimed.Resources
	Priority int32
}

// Claimant is a gang that has started or, if it gathers, one that is still to.
type Claimant struct {
	Gang    string
	Gathers bool
}

// SetClaims replaces a gang's claims. Room that it gives up goes to the line.
func (w *Waker) SetClaims(gang Claimant, claims []Claim) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before, after := w.claims[gang], map[string][]placement.Tenant{}
	for _, claim := range claims {
		after[claim.Node] = append(after[claim.Node], placement.Tenant{Lent: claim.Lent, Priority: claim.Priority, Tolerance: reclaimed.AnyRate})
	}
	for node, tenants := range before {
		if here := w.rooms[node]; here != nil && !slices.Equal(tenants, after[node]) {
			delete(here.claims, gang)
			w.open(node)
		}
	}
	for node, tenants := range after {
		w.room(node).claims[gang] = tenants
	}
	if w.claims[gang] = after; len(after) == 0 {
		delete(w.claims, gang)
	}
	w.noteKeeping()
}

// addClaims adds those that the pod must respect, and reports whether there were any.
func (r *room) addClaims(occupancy *placement.Occupancy, pod Shape) (added bool) {
	if len(r.claims) == 0 {
		return false
	}
	// A gang may gather on top of room that is kept for another, and then comes after it.
	started := r.claims[Claimant{Gang: pod.Gang}] != nil
	for owner, tenants := range r.claims {
		for _, tenant := range tenants {
			if owner.Gang != pod.Gang && (!owner.Gathers || !started) && tenant.Priority >= pod.Tenant.Priority {
				occupancy.Add(tenant)
				added = true
			}
		}
	}
	return added
}

// AddClaims adds to a node's occupancy the room that is kept for other gangs.
func (w *Waker) AddClaims(occupancy *placement.Occupancy, node string, pod Shape) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if here := w.rooms[node]; here != nil {
		here.addClaims(occupancy, pod)
	}
}

// AddKept is AddClaims, with the room of other woken pods too. Ask it only about a pod that would otherwise fit:
// when that room is passed on, the node counts as having gained some.
func (w *Waker) AddKept(occupancy *placement.Occupancy, node string, uid types.UID, pod Shape) (added bool) {
	if !w.keeping.Load() {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	here := w.rooms[node]
	if here == nil {
		return false
	}
	for _, holder := range here.holders {
		// One that is being bound is in the snapshot already.
		if !holder.binding && holder.pod.UID != uid && holder.Tenant.Priority >= pod.Tenant.Priority && (pod.Gang == "" || holder.Gang != pod.Gang) {
			occupancy.Add(holder.Tenant)
			added, here.heeded = true, true
		}
	}
	return here.addClaims(occupancy, pod) || added
}

// standIn gives a pod on its first attempt the room of a woken pod of its shape. The queue puts a woken pod behind all that
// came before its last attempt, so the room would otherwise stay idle until a whole burst had been refused. It needs mu.
func (w *Waker) standIn(entry *waiter) {
	if w.Book() == nil || entry.Gang != "" {
		return
	}
	for _, holder := range slices.Backward(w.holders[entry.Shape]) {
		if node, err := w.nodes.Get(holder.holds); err == nil && holder.tried && !holder.binding && Welcome(klog.Background(), entry.pod, node) {
			w.move(entry, holder.holds)
			w.move(holder, "")
			return
		}
	}
}

// Holds reports whether the pod was woken for room.
func (w *Waker) Holds(pod types.UID) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.byUID[pod] != nil && w.byUID[pod].holds != ""
}

// ShareOut puts pods in the line ahead of their first attempt, and has the nodes' room go to the line in its order.
func (w *Waker) ShareOut(untried []*corev1.Pod, nodes []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, pod := range untried {
		if w.byUID[pod.UID] == nil {
			w.enter(pod, ShapeOf(pod))
		}
	}
	for _, node := range nodes {
		w.open(node)
	}
}

// Foremost returns, of each of a team's jobs, as many pods as would make up what the team is owed.
func (w *Waker) Foremost(team string, standing placement.Standing, limit int) map[string]*corev1.Pod {
	w.mu.Lock()
	defer w.mu.Unlock()
	pods := map[string]*corev1.Pod{}
	for shape := range w.line {
		if !shape.MayPreempt || w.Book().Team(shape.Namespace) != team {
			continue
		}
		with := standing
		for _, entry := range w.line[shape] {
			if with.Surplus() >= 0 || len(pods) == limit {
				break
			}
			if latest, err := w.pods.Pods(shape.Namespace).Get(entry.pod.Name); err == nil && latest.Status.NominatedNodeName == "" {
				pods[string(entry.pod.UID)], with.Lent = entry.pod, with.Lent.Add(shape.Tenant.Lent)
			}
		}
	}
	return pods
}

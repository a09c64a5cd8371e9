// Package teams keeps count of what each team has been lent and waits for. All of it comes from the informers,
// so a new leader knows what the last one knew.
package teams

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// exchangeLife is how long a preemption may take to show in the informer.
const exchangeLife = 30 * time.Second

// Book is safe for concurrent use, and calls nothing but offered.
type Book struct {
	offered func() reclaimed.Resources

	mu        sync.Mutex
	teams     placement.Teams
	pods      map[types.UID]*entry
	demands   map[string]placement.Demand
	owedSince map[string]time.Time
	takers    map[string]bool // the teams that may take back
}

type entry struct {
	namespace string
	requests  reclaimed.Resources
	placed    bool // bound or nominated
	leaving   bool
	held      bool // woken for room, or being bound
	promised  bool // has just preempted
	doomed    bool // has just been preempted
}

// NewBook returns an empty book. offered gives the cluster's offer.
func NewBook(offered func() reclaimed.Resources) *Book {
	return &Book{offered: offered, teams: placement.TeamsOf(nil), pods: map[types.UID]*entry{}, demands: map[string]placement.Demand{}}
}

// Regroup replaces the teams.
func (b *Book) Regroup(teams placement.Teams) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.teams = teams
	b.recount()
}

// AddNamespace takes in a new namespace.
func (b *Book) AddNamespace(namespace *corev1.Namespace) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.teams.Add(namespace)
	if _, counted := b.demands[namespace.Name]; counted && b.teams.Of(namespace.Name) != namespace.Name {
		b.recount() // its pods were seen first
	}
}

// Record takes in a pod as the informer has it.
func (b *Book) Record(pod *corev1.Pod) {
	requests := reclaimed.Requests(pod)
	if requests == (reclaimed.Resources{}) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.pods[pod.UID] == nil {
		b.pods[pod.UID] = &entry{namespace: pod.Namespace}
	}
	counts, lent := placement.Counts(pod)
	b.change(pod.UID, func(e *entry) { e.requests, e.placed, e.leaving = requests, lent, !counts })
}

// Remove forgets a pod.
func (b *Book) Remove(pod types.UID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.change(pod, func(e *entry) { e.leaving = true })
	delete(b.pods, pod)
}

// Hold says whether room is kept for a pod, which then counts as lent.
func (b *Book) Hold(pod types.UID, held bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.change(pod, func(e *entry) { e.held = held })
}

// Exchange counts a preemption at once, or the next preemptor would take the same surplus again.
func (b *Book) Exchange(taker *corev1.Pod, victims []*corev1.Pod) {
	mark := func(on bool) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.change(taker.UID, func(e *entry) { e.promised = on })
		for _, victim := range victims {
			b.change(victim.UID, func(e *entry) { e.doomed = on })
		}
	}
	mark(true)
	time.AfterFunc(exchangeLife, func() { mark(false) })
}

// Leaving reports whether the pod no longer counts for its team.
func (b *Book) Leaving(pod types.UID) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.pods[pod]
	return e == nil || e.leaving || e.doomed
}

// Team names the namespace's team.
func (b *Book) Team(namespace string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.teams.Of(namespace)
}

// Turn is a waiting pod's place in line. Room that is kept for the pod itself does not count against it.
func (b *Book) Turn(pod *corev1.Pod, priority int32) placement.Turn {
	offered := b.offered()
	b.mu.Lock()
	defer b.mu.Unlock()
	team := b.teams.Of(pod.Namespace)
	demand := b.demand(team)
	if e := b.pods[pod.UID]; e != nil && e.held {
		demand.Lent = demand.Lent.Sub(e.requests)
	}
	return placement.Turn{Priority: priority, Team: team, Share: demand.Share(offered), Since: pod.CreationTimestamp.Time}
}

// Standings returns, by team, those with a pod.
func (b *Book) Standings() map[string]placement.Standing {
	offered := b.offered()
	b.mu.Lock()
	demands := make(map[string]placement.Demand, len(b.demands))
	for team := range b.demands {
		demands[team] = b.demand(team)
	}
	b.mu.Unlock()
	fair, standings := placement.FairParts(demands, offered), make(map[string]placement.Standing, len(demands))
	for team, demand := range demands {
		standings[team] = placement.Standing{Demand: demand, Offered: offered, Fair: fair[team]}
	}
	return standings
}

// Review notes which teams are owed room, and returns those that have been for so long that they may take it back.
func (b *Book) Review(now time.Time, patience time.Duration) map[string]placement.Standing {
	standings := b.Standings()
	b.mu.Lock()
	defer b.mu.Unlock()
	owedSince, takers, anyAbove := map[string]time.Time{}, map[string]placement.Standing{}, false
	for _, standing := range standings {
		anyAbove = anyAbove || standing.Surplus() > 0
	}
	b.takers = map[string]bool{}
	for team, standing := range standings {
		if standing.Surplus() >= 0 {
			continue
		}
		if owedSince[team] = b.owedSince[team]; owedSince[team].IsZero() {
			owedSince[team] = now
		}
		if anyAbove && now.Sub(owedSince[team]) >= patience {
			takers[team], b.takers[team] = standing, true
		}
	}
	b.owedSince = owedSince
	return takers
}

// MayTakeBack reports whether the pod may preempt pods of its own priority.
func (b *Book) MayTakeBack(pod *corev1.Pod) bool {
	b.mu.Lock()
	team := b.teams.Of(pod.Namespace)
	reviewed := b.takers[team]
	b.mu.Unlock()
	return reviewed && reclaimed.Is(pod) && reclaimed.MayPreempt(pod) && b.Standings()[team].Surplus() < 0
}

// The methods below need mu.

func (b *Book) demand(team string) placement.Demand {
	demand := b.demands[team]
	demand.Weight = b.teams.Weight(team)
	return demand
}

func (b *Book) change(pod types.UID, edit func(*entry)) {
	if e := b.pods[pod]; e != nil {
		b.count(e, reclaimed.Resources.Sub)
		edit(e)
		b.count(e, reclaimed.Resources.Add)
	}
}

func (b *Book) recount() {
	clear(b.demands)
	for _, e := range b.pods {
		b.count(e, reclaimed.Resources.Add)
	}
}

// largest is more than any node lends. Sums of it cannot saturate, after which they could not be taken apart again.
const largest = 1 << 44

func (b *Book) count(e *entry, apply func(sum, requests reclaimed.Resources) reclaimed.Resources) {
	if e.leaving || e.doomed {
		return
	}
	team, requests := b.teams.Of(e.namespace), reclaimed.Resources{CPU: min(e.requests.CPU, largest), Memory: min(e.requests.Memory, largest)}
	demand := b.demands[team]
	if e.placed || e.held || e.promised {
		demand.Lent = apply(demand.Lent, requests)
	} else {
		demand.Waiting = apply(demand.Waiting, requests)
	}
	if b.demands[team] = demand; demand == (placement.Demand{}) {
		delete(b.demands, team)
	}
}

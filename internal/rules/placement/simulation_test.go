package placement

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

var clusters = flag.Uint64("clusters", 700, "how many random clusters each simulation tries")

func eachCluster(t *testing.T, play func(t *testing.T, seed uint64)) {
	for seed := range *clusters {
		if !t.Run(fmt.Sprint(seed), func(t *testing.T) { play(t, seed) }) {
			return
		}
	}
}

func pick[T any](w *world, options ...T) T { return options[w.random.IntN(len(options))] }

func (w *world) randomHosts() {
	for range 1 + w.random.IntN(5) {
		w.addHost(host{pool: pick(w, "a", "a", "b"), cores: pick[int64](w, 2, 3, 4, 6, 8), gpus: pick[int64](w, 0, 0, 1, 2)})
	}
}

func (w *world) randomLife() time.Duration { return time.Duration(30+w.random.IntN(600)) * time.Second }

// randomClaimant submits a lone pod or a gang.
func (w *world) randomClaimant(team string) []*job {
	s := spec{
		team: team, pool: pick(w, "", "", "", "a", "b", "none"), cores: pick[int64](w, 1, 1, 1, 2, 2, 3, 4, 500), gpus: pick[int64](w, 0, 0, 0, 0, 1),
		priority: pick[int32](w, 0, 0, 0, highPriority, lowPriority), life: w.randomLife(), grace: pick(w, 0, 30*time.Second),
	}
	if members := pick(w, 1, 1, 1, 2, 3, 4); members > 1 {
		return w.submitGang(members, s, nil)
	}
	return w.submit(1, s)
}

// seats counts the jobs like this one that the hosts could take, beside what is in use there.
func (w *world) seats(j *job, inUse func(*host) (cores, gpus int64)) (seats int) {
	for _, h := range w.hosts {
		if h.closed || !j.suits(h) {
			continue
		}
		cores, gpus := inUse(h)
		here := max(h.cores-cores, 0) / j.cores
		if j.gpus > 0 {
			here = min(here, max(h.gpus-gpus, 0)/j.gpus)
		}
		seats += int(here)
	}
	return seats
}

func vacant(*host) (cores, gpus int64) { return 0, 0 }

// lacks returns how many members the job's gang must place together, and whether so many wait.
func (w *world) lacks(j *job) (need int, enough bool) {
	need, waiting := w.quorums[j.Gang], 0
	for _, other := range w.jobs {
		if j.Gang != "" && other.Gang == j.Gang && !other.Leaving {
			need -= oneIf(other.host != nil)
			waiting += oneIf(other.host == nil)
		}
	}
	return max(need, 1), waiting >= need
}

// checkBooks holds the line's sums against the world's, and sees that every row ends.
func (w *world) checkBooks() {
	lent := map[string]reclaimed.Resources{}
	for _, j := range w.jobs {
		if j.host != nil && !w.line.pods[j.UID].gone() {
			lent[j.team] = lent[j.team].Add(j.Lent)
		}
	}
	for _, n := range w.line.nodes {
		for _, r := range n.rows {
			lent[r.namespace.name] = lent[r.namespace.name].Add(r.Lent)
			if r.claimant == nil && (!slices.Contains(r.gang.kept, r) || !r.gang.keptUntil.After(w.now)) ||
				r.claimant != nil && (!slices.Contains(w.line.active, r.claimant) || !slices.Contains(r.claimant.rows, r) || !r.claimant.until.After(w.now)) {
				w.t.Fatalf("a row of kind %d on %s would never end", r.kind, n.name)
			}
		}
	}
	for name, team := range w.line.teams {
		if team.lent != lent[name] {
			w.t.Fatalf("team %s is charged %v, and has %v", name, team.lent, lent[name])
		}
	}
}

// checkNoIdleRoom fails if a claimant that only waits would fit in room that is neither used nor reserved.
func (w *world) checkNoIdleRoom() {
	reserved := func(h *host) (cores, gpus int64) {
		cores, gpus = w.used(h, nil)
		for _, r := range w.line.byName[h.name].rows {
			cores += r.Lent.CPU / 1000
		}
		return cores, gpus
	}
	for _, j := range w.jobs {
		if j.host != nil {
			continue
		}
		p := w.line.pods[j.UID]
		c := p.claimant
		if p.queue != nil && p.queue.gang != nil {
			c = p.queue.front
		}
		if p.queue == nil || c != nil && (c.phase != waiting && c.phase != gathering || w.now.Before(c.notBefore)) {
			continue
		}
		if need, enough := w.lacks(j); enough && w.seats(j, reserved) >= need {
			w.t.Fatalf("%+v waits beside room, and was told %q%s", j.spec, j.told, w)
		}
	}
}

func (w *world) check() {
	w.checkBooks()
	w.checkNoIdleRoom()
}

// upset changes the cluster at random.
func (w *world) upset() {
	switch h := pick(w, w.hosts...); w.random.IntN(8) {
	case 0:
		h.closed = !h.closed
		w.report(h)
	case 1:
		h.cores = pick[int64](w, 0, 2, 4, 8)
		w.report(h)
	case 2:
		if len(w.jobs) > 0 {
			w.end(pick(w, w.jobs...))
		}
	default:
		w.randomClaimant(pick(w, "x", "y", "z"))
	}
}

func TestThroughAnyFaultsNoOfferIsExceededNoRoomIsIdleAndAllStart(t *testing.T) {
	eachCluster(t, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, time.Duration(seed%2)*time.Minute)
		w.randomHosts()
		w.faults = pick(w, 0, 0.05, 0.25)
		for range 40 {
			w.upset()
			w.pass(pick(w, 0, 0, time.Second, time.Minute), w.check)
		}
		w.faults = 0
		starves := func(j *job) bool {
			need, enough := w.lacks(j)
			return j.host == nil && enough && w.seats(j, vacant) >= need
		}
		for end := w.now.Add(12 * time.Hour); slices.ContainsFunc(w.jobs, starves); w.pass(5*time.Minute, w.check) {
			if w.now.After(end) {
				j := w.jobs[slices.IndexFunc(w.jobs, starves)]
				t.Fatalf("%+v never starts, and was told %q%s", j.spec, j.told, w)
			}
		}
		w.pass(time.Minute, w.check)
		for _, j := range w.jobs {
			if j.host == nil && j.told == "" {
				t.Fatalf("%+v was never told why it waits", j.spec)
			}
		}
		for len(w.jobs) > 0 {
			w.end(w.jobs[0])
		}
		w.settle()
		l := w.line
		if left := len(l.pods) + len(l.shapes) + len(l.reaches) + len(l.gangs) + len(l.order) + len(l.active) + len(l.teams) + len(l.keepers) + l.trying; left > 0 {
			t.Fatalf("the line keeps %d things of pods that are gone", left)
		}
	})
}

func TestATeamBelowItsShareStartsBesideEndlessFloods(t *testing.T) {
	eachCluster(t, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, 0)
		w.randomHosts()
		w.ended = func(j *job, _ bool) {
			if j.team != "modest" {
				j.life = w.randomLife()
				w.submit(1, j.spec)
			}
		}
		high := false
		for flood := range 1 + w.random.IntN(2) {
			s := spec{team: fmt.Sprint("flood", flood), pool: pick(w, "", "", "a"), cores: pick[int64](w, 1, 1, 2, 3), priority: pick[int32](w, 0, 0, highPriority)}
			high = high || s.priority == highPriority
			for range 45 / s.cores {
				s.life = w.randomLife()
				w.submit(1, s)
			}
		}
		w.pass(time.Minute, nil)
		s := spec{team: "modest", pool: pick(w, "", "", "a", "b"), cores: pick[int64](w, 1, 2, 3, 4, 8), gpus: pick[int64](w, 0, 0, 0, 1)}
		jobs := w.submit(1, s)
		if members := pick(w, 1, 2, 4); members > 1 {
			w.end(jobs[0])
			jobs = w.submitGang(members, s, nil)
		}
		if w.seats(jobs[0], vacant) < len(jobs) {
			return
		}
		// Within its share a high priority goes first, so it may keep the very nodes that a large or choosy claimant needs.
		if own := w.line.Accounts(w.now)["modest"]; high && (len(jobs) > 1 || s.pool != "" || s.gpus > 0 || s.cores > 2 || Part(own.Waiting, own.Offered) > own.Fair+rounding) {
			return
		}
		started := func(j *job) bool { return j.Node != "" }
		for end := w.now.Add(3 * time.Hour); !slices.ContainsFunc(jobs, started); w.pass(10*time.Second, w.checkBooks) {
			if w.now.After(end) {
				t.Fatalf("%d of %+v never start, and were told %q%s", len(jobs), s, jobs[0].told, w)
			}
		}
	})
}

func TestSharesSettleAndPreemptionStops(t *testing.T) {
	eachCluster(t, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, time.Minute)
		w.randomHosts()
		w.ended = func(j *job, _ bool) { w.submit(1, j.spec) }
		uniform, teams := seed%2 == 0, []string{"x", "y", "z"}[:2+w.random.IntN(2)]
		for _, team := range teams {
			if uniform {
				w.submit(40, spec{team: team, cores: 1, priority: pick[int32](w, 0, highPriority), grace: pick(w, 0, 30*time.Second)})
			}
			for range 10 * oneIf(!uniform) {
				for _, j := range w.randomClaimant(team) {
					j.life = forEver
				}
			}
			w.pass(time.Minute, w.check)
		}
		w.pass(20*time.Minute, w.checkBooks)
		// A gathering lapses after half an hour, and each later one lasts longer. Each may let a last few pods move.
		for hours := 0; hours < 4 && len(w.line.gatherers) > 0; hours++ {
			w.pass(time.Hour, nil)
		}
		before := w.preempted
		if w.pass(30*time.Minute, nil); w.preempted > before {
			t.Fatalf("%d more pods were preempted, after %d", w.preempted-before, before)
		}
		var offered int64
		for _, h := range w.hosts {
			offered += h.cores
		}
		for _, team := range teams {
			if fair := float64(offered) / float64(len(teams)); uniform && math.Abs(float64(w.cores(team))-fair) >= float64(len(teams)-1)+rounding {
				t.Errorf("team %s has %d of %d cores, among %d teams", team, w.cores(team), offered, len(teams))
			}
		}
	})
}

// Package evictions chooses the reclaimed pods that must go, for memory or because they have been suppressed for too long.
package evictions

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	evictionsPerSecond = 1
	evictionBurst      = 5

	maxMemoryGrace      = 10 * time.Second
	maxSuppressionGrace = 30 * time.Second

	// An eviction counts as done for answerWait, by when the pod must be seen terminating.
	answerWait = 15 * time.Second
	// A pod that uses all its grace is killed only then, and takes up to exitWait more to give its memory back.
	exitWait = 10 * time.Second
	// A refused pod is left alone for firstRetry, then twice as long each time.
	firstRetry = 5 * time.Second
	lastRetry  = 2 * time.Minute

	// A killed pod's memory counts as freed until it has not fallen for killWait. What is still there then, such as tmpfs,
	// another kill would not free, so the pod is passed over for killRest unless it grows again.
	killWait = time.Second
	killRest = 10 * time.Second
	regrowth = 16 << 20
	// Growing memory is met where it will be in killLookahead.
	killLookahead = 500 * time.Millisecond

	// recoveryTime keeps a victim's replacement from coming straight back.
	recoveryTime = time.Minute
)

// Eviction is the decision to end one pod.
type Eviction struct {
	Pod     reclaimed.Pod
	Reason  string // the reason of its event
	Message string
	Grace   time.Duration
	// AsSpare is whether the pod goes only if its gang can still do without it. Tell NotSpare if it cannot.
	AsSpare bool
	// Killed is whether its processes are dead already, and Outgrown whether it goes because of its own use of memory.
	Killed, Outgrown bool
}

// Needs is what the choice of victims follows from. An unmeasured resource asks for none.
type Needs struct {
	CPUBudget    int64
	MemoryUse    int64
	OnlineMemory int64 // the part of MemoryUse that is not reclaimed pods'
	Marks        Marks
}

// Chooser chooses victims, and remembers what became of them.
type Chooser struct {
	pods       map[types.UID]*record
	records    []*record // in the order of the last sample's pods, which seldom changes
	limiter    *rate.Limiter
	overMemory bool // use has passed the eviction mark, and not yet come down to the lower one
	lastUse    int64
	lastSample time.Time
	lastNeeded time.Time
	spentUntil map[string]time.Time // by gang: until when it is known to have no spare member
}

type record struct {
	pod           types.UID
	seen          time.Time
	overSince     time.Time // since when the rate has been above the pod's tolerance
	releasedUntil time.Time // the pod is on its way out, and counts as gone until then
	terminating   bool
	retryAt       time.Time
	retryAfter    time.Duration
	killed        time.Time
	freeing       time.Time // when it was killed, or last seen giving memory back since
	leastHeld     int64     // since it was killed
	killMessage   string    // why it was
	outgrown      bool      // when it was
	onlineAtStart int64     // the online use of memory when it was first seen
}

// NewChooser returns one that knows no pod.
func NewChooser() Chooser {
	return Chooser{pods: map[types.UID]*record{}, spentUntil: map[string]time.Time{}, limiter: rate.NewLimiter(evictionsPerSecond, evictionBurst)}
}

// Refused says that an eviction failed. The next decision moves on to another victim.
func (e *Chooser) Refused(now time.Time, pod types.UID) {
	if r := e.pods[pod]; r != nil && !r.terminating {
		r.retryAfter = min(max(2*r.retryAfter, firstRetry), lastRetry)
		r.releasedUntil, r.retryAt = now, now.Add(r.retryAfter)
	}
}

// SuppressedSince returns when the suppression rate passed a pod's tolerance, or the zero time if it is within it.
func (e *Chooser) SuppressedSince(pod types.UID) time.Time {
	if r := e.pods[pod]; r != nil {
		return r.overSince
	}
	return time.Time{}
}

// RecallSuppression takes what SuppressedSince returned before a restart. Call it before the first decision.
func (e *Chooser) RecallSuppression(pod types.UID, since time.Time) {
	e.pods[pod] = &record{pod: pod, overSince: since}
}

// Recovering is whether a pod had to go lately.
func (e *Chooser) Recovering(now time.Time) bool {
	return now.Sub(e.lastNeeded) < recoveryTime
}

// Choose returns the new evictions, in order, and the pods to kill on the spot.
func (e *Chooser) Choose(now time.Time, s *lending.Sample, p *lending.Policy, n Needs) (evict, kill []Eviction) {
	e.track(now, s, n)
	growth := 0.0
	if elapsed := now.Sub(e.lastSample); e.lastUse > 0 && elapsed > 0 {
		growth = float64(max(n.MemoryUse-e.lastUse, 0)) * float64(killLookahead) / float64(max(elapsed, 100*time.Millisecond))
	}
	e.lastUse, e.lastSample = n.MemoryUse, now
	e.overMemory = n.MemoryUse > n.Marks.evict || e.overMemory && n.MemoryUse > n.Marks.Lower

	// One step up, as when a service allocates its heap, says little about the next: the lookahead
	// may bring a kill forward by at most half the way from the eviction mark.
	ahead := min(int64(growth), (n.Marks.kill-n.Marks.evict)/2, lending.PercentOf(s.Capacity.Memory, killMargin))
	if n.MemoryUse > n.Marks.kill-ahead {
		kill = e.kills(now, s, n)
	}
	// A killed pod is evicted too, so that it is not restarted here.
	for i := range s.Reclaimed {
		if pod, r := &s.Reclaimed[i], e.records[i]; now.Sub(r.killed) < recoveryTime && r.evictable(now) {
			// The rate limit does not apply, since the pod is lost already.
			r.releasedUntil, e.lastNeeded = now.Add(answerWait), now
			evict = append(evict, Eviction{Pod: pod.Pod, Reason: v1alpha1.EventEvictedForMemory, Message: r.killMessage, Grace: time.Second, Killed: true, Outgrown: r.outgrown})
		}
	}
	evict = append(evict, e.ask(now, e.forOwnLimit(now, s))...)
	if e.overMemory {
		evict = append(evict, e.ask(now, e.forMemory(now, s, n))...)
	}
	return append(evict, e.ask(now, e.forSuppression(now, s, p, n.CPUBudget))...), kill
}

// track keeps one record for each pod that is there.
func (e *Chooser) track(now time.Time, s *lending.Sample, n Needs) {
	if len(e.records) != len(s.Reclaimed) {
		e.records = make([]*record, len(s.Reclaimed))
	}
	for i := range s.Reclaimed {
		pod, r := &s.Reclaimed[i], e.records[i]
		if r == nil || r.pod != pod.UID {
			r = cmp.Or(e.pods[pod.UID], &record{pod: pod.UID})
			e.pods[pod.UID], e.records[i] = r, r
		}
		if pod.Held() < r.leastHeld-regrowth && now.Sub(r.freeing) <= killWait {
			r.freeing = now
		}
		if r.seen.IsZero() {
			r.onlineAtStart = n.OnlineMemory
		}
		r.seen, r.leastHeld = now, min(r.leastHeld, pod.Held())
		if pod.Terminating && !r.terminating {
			// Counted from here, since the node's clock need not agree with the API server's.
			r.terminating, r.releasedUntil = true, now.Add(pod.Grace+exitWait)
		}
	}
	if len(e.pods) > len(s.Reclaimed) {
		maps.DeleteFunc(e.pods, func(_ types.UID, r *record) bool { return !r.seen.Equal(now) })
	}
}

func (r *record) released(now time.Time) bool { return now.Before(r.releasedUntil) }

func (r *record) evictable(now time.Time) bool {
	return !r.terminating && !r.released(now) && !now.Before(r.retryAt)
}

// ask lets through as many evictions as the rate limit allows, and credits them.
func (e *Chooser) ask(now time.Time, wanted []Eviction) []Eviction {
	for i := range wanted {
		if !e.limiter.AllowN(now, 1) {
			return wanted[:i]
		}
		r := e.pods[wanted[i].Pod.UID]
		r.releasedUntil, e.lastNeeded = now.Add(answerWait), now
	}
	return wanted
}

// forOwnLimit returns the pods that grew past their limit before it could be set. Setting it then would have the kernel kill them, unsaid.
func (e *Chooser) forOwnLimit(now time.Time, s *lending.Sample) (wanted []Eviction) {
	for i := range s.Reclaimed {
		if pod := &s.Reclaimed[i]; pod.MemoryLimit > 0 && pod.Held()-regrowth > pod.MemoryLimit && e.records[i].evictable(now) {
			wanted = append(wanted, Eviction{
				Pod: pod.Pod, Reason: v1alpha1.EventEvictedForMemory, Grace: min(pod.Grace, maxMemoryGrace), Outgrown: true,
				Message: fmt.Sprintf("this pod holds %s, and its memory limit is %s: %s", mebibytes(pod.Held()), mebibytes(pod.MemoryLimit), PastOwnLimit),
			})
		}
	}
	return wanted
}

func (e *Chooser) forMemory(now time.Time, s *lending.Sample, n Needs) []Eviction {
	excess := n.MemoryUse - n.Marks.Lower
	var candidates []*lending.ReclaimedPod
	for i := range s.Reclaimed {
		if pod, r := &s.Reclaimed[i], e.records[i]; r.released(now) {
			excess -= pod.Held()
		} else if r.evictable(now) {
			candidates = append(candidates, pod)
		}
	}
	var wanted []Eviction
	spare := e.spareMembers(now, s)
	victims := memoryVictims(candidates, spare, excess)
	isSpare := spareAmong(victims, spare)
	for _, pod := range victims {
		cause := e.pods[pod.UID].cause(pod, n)
		wanted = append(wanted, Eviction{
			Pod: pod.Pod, Reason: v1alpha1.EventEvictedForMemory, Grace: min(pod.Grace, maxMemoryGrace), AsSpare: isSpare[pod.UID],
			Outgrown: cause == OwnGrowth,
			Message: fmt.Sprintf("node memory use is %s; eviction starts at %s and stops at %s; this pod holds %s and is lent %s: %s",
				mebibytes(n.MemoryUse), mebibytes(n.Marks.evict), mebibytes(n.Marks.Lower), mebibytes(pod.Held()), mebibytes(pod.Requests.Memory), cause),
		})
	}
	return wanted
}

// kills takes the pods that are already on their way out before any other.
func (e *Chooser) kills(now time.Time, s *lending.Sample, n Needs) []Eviction {
	excess := n.MemoryUse - max(n.Marks.evict, n.Marks.kill-2*lending.PercentOf(s.Capacity.Memory, killMargin))
	var leaving, staying []*lending.ReclaimedPod
	for i := range s.Reclaimed {
		switch pod, r := &s.Reclaimed[i], e.records[i]; {
		case pod.Unconfined > 0:
		case now.Sub(r.freeing) < killWait:
			excess -= pod.Held()
		case now.Sub(r.killed) < killRest && pod.Held() < r.leastHeld+regrowth:
		case r.terminating || r.released(now):
			leaving = append(leaving, pod)
		default:
			staying = append(staying, pod)
		}
	}
	var kills []Eviction
	for _, candidates := range [][]*lending.ReclaimedPod{leaving, staying} {
		for _, pod := range memoryVictims(candidates, e.spareMembers(now, s), excess) {
			excess -= pod.Held()
			r := e.pods[pod.UID]
			r.killed, r.freeing, r.leastHeld, e.lastNeeded = now, now, pod.Held(), now
			cause := r.cause(pod, n)
			r.outgrown = cause == OwnGrowth
			r.killMessage = fmt.Sprintf("node memory use is %s, which is past or fast nearing %s, with no time to wait for eviction; this pod held %s and was lent %s: %s",
				mebibytes(n.MemoryUse), mebibytes(n.Marks.kill), mebibytes(pod.Held()), mebibytes(pod.Requests.Memory), cause)
			kills = append(kills, Eviction{Pod: pod.Pod, Reason: v1alpha1.EventKilledForMemory, Message: r.killMessage, Killed: true, Outgrown: r.outgrown})
		}
	}
	return kills
}

func (e *Chooser) forSuppression(now time.Time, s *lending.Sample, p *lending.Policy, budget int64) []Eviction {
	limit, patience := reclaimed.Cap(p.Settings.Thresholds.MaxSuppressionToleranceRate), p.Settings.Thresholds.MinSuppressionToleranceDuration.Duration
	var requests, unanswered int64
	for i := range s.Reclaimed {
		if pod, r := &s.Reclaimed[i], e.records[i]; !r.released(now) {
			requests = reclaimed.Sum(requests, pod.Requests.CPU)
		} else if !r.terminating {
			unanswered = reclaimed.Sum(unanswered, pod.Requests.CPU)
		}
	}
	var overdue []*lending.ReclaimedPod
	for i := range s.Reclaimed {
		pod, r := &s.Reclaimed[i], e.records[i]
		// Timers run on through an eviction that may yet be refused, so that the next victim is ready at once.
		if pod.Requests.CPU == 0 || !min(pod.Tolerance, limit).Exceeded(reclaimed.Sum(requests, unanswered), budget) {
			r.overSince = time.Time{}
			continue
		}
		r.overSince = cmp.Or(r.overSince, now)
		if now.Sub(r.overSince) >= patience && r.evictable(now) {
			overdue = append(overdue, pod)
		}
	}
	var wanted []Eviction
	spare := e.spareMembers(now, s)
	victims := suppressionVictims(overdue, p.Settings.VictimOrder, spare, limit, requests, budget)
	isSpare := spareAmong(victims, spare)
	for _, pod := range victims {
		wanted = append(wanted, Eviction{
			Pod: pod.Pod, Reason: v1alpha1.EventEvictedForSuppression, Grace: min(pod.Grace, maxSuppressionGrace), AsSpare: isSpare[pod.UID],
			Message: fmt.Sprintf("reclaimed pods request %dm of CPU on a budget of %dm, which has been above this pod's tolerance of %g for %s",
				requests, budget, min(pod.Tolerance, limit), now.Sub(e.pods[pod.UID].overSince).Round(time.Second)),
		})
	}
	return wanted
}

func mebibytes(bytes int64) string {
	return fmt.Sprintf("%dMi", bytes>>20)
}

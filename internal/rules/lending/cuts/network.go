package cuts

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/smooth"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	// Bandwidth is divided as CPU is, with this many bits a second for a millicore. So a pod keeps 1 Mbit/s
	// however small the budget, and 5 while it starts or exits.
	bitsPerMillicore = 20_000
	// Pods are shaped from when the uplink is half full until it has not been for calmFor.
	calmFor = 30 * time.Second
	// The uplink's counters and the pods' are not read at the same instant.
	trafficSpan = 300 * time.Millisecond
	// A kubelet renews its lease several times in unheardFor.
	unheardFor = time.Minute
	// fastestLink is the most that a policy may state.
	fastestLink = 1e15
)

const received = 1

// promised is the bandwidth that the policy or a cloud vouches for, or 0. An interface's own claim is often far too high.
func promised(u *lending.Uplink, p *lending.Policy) int64 {
	if stated := p.Settings.NetworkBandwidth; stated != nil {
		return reclaimed.Value(*stated)
	}
	return u.Labelled
}

// Shaping is how to limit reclaimed pods' traffic. It is never changed.
type Shaping struct {
	// Busy is whether the uplink carries enough for pods' traffic to matter, and so to be measured.
	Busy bool
	// Budget is 0 while nothing is known of the bandwidth.
	Budget lending.Traffic
	// Limits has the pods that need one. Zero is no limit that way.
	Limits map[types.UID]lending.Traffic

	held     []types.UID
	heldWays [2]bool
	known    [2]bool         // whether the budget rests on more than an interface's claim
	learned  lending.Traffic // the bandwidth, where it was not given
}

// shaper holds reclaimed pods to the bandwidth that online traffic leaves.
type shaper struct {
	learner learner
	learned time.Time // when its last reading was taken
	stored  UplinkFindings
	unheard smooth.Latch // reclaimed pods use the uplink, and no service's connection says anything

	busy    smooth.Latch
	ways    [2]way
	shaping Shaping
	decided time.Time

	limiting smooth.Latch
	lastHeld Shaping // the last that held a pod
}

type way struct {
	full   smooth.Latch
	online smooth.Average
	budget smooth.Follower
	// ceiling and cutTo are the learner's, as the limits have them.
	ceiling, cutTo int64
	// beforeHold is what the pods were using when a hold began.
	beforeHold int64
}

func (sh *shaper) decide(now time.Time, s *lending.Sample, p *lending.Policy) Shaping {
	if !p.LimitsTraffic(now) {
		*sh = shaper{}
		return sh.shaping
	}
	// A link that cannot be measured is not idle, so its limits stay.
	if s.Uplink.Error != nil {
		return sh.shaping
	}
	held := p.Held(now)
	sh.learn(s, p, held)
	changed := s.Uplink.At.After(sh.decided)
	for i, w := range sh.ways {
		changed = changed || w.ceiling != sh.learner.ceiling(i) || w.cutTo != sh.learner.cutTo(i)
	}
	if !changed {
		return sh.shaping
	}
	next := Shaping{Limits: map[types.UID]lending.Traffic{}}
	next.Busy = sh.busy.Update(now, max(s.Uplink.Traffic[0], s.Uplink.Traffic[1]) >= leastBlamed, 0, calmFor)
	for i := range sh.ways {
		sh.shape(now, s, p, i, &next)
	}
	sh.shaping, sh.decided = next, s.Uplink.At
	return next
}

// learn hands the learner the latest reading. A hold is a cut of its own, under which there is nothing to learn.
func (sh *shaper) learn(s *lending.Sample, p *lending.Policy, held bool) {
	l, latest := &sh.learner, &s.Uplink.Latest
	l.given, l.percent = cmp.Or(promised(&s.Uplink, p), s.Uplink.Speed), *p.Settings.Thresholds.NetworkSuppressPercent
	if held {
		l.enter(linkWatched)
		return
	}
	if !latest.At.After(sh.learned) {
		return
	}
	r := linkReading{
		at: latest.At, traffic: latest.Traffic, lost: s.Uplink.Lost, held: sh.shaping.heldWays,
		congestion: congestion(latest.Delays), heard: len(latest.Delays) > 0,
	}
	for i := range s.Reclaimed {
		for way, traffic := range s.Reclaimed[i].Traffic {
			if traffic > minQuota*bitsPerMillicore {
				r.batch[way] += traffic
			}
		}
	}
	l.next(r)
	sh.learned = latest.At
	sh.unheard.Update(latest.At, !r.heard && r.blamed() != [2]bool{}, unheardFor, 0)
	if l.phase == linkWatched {
		sh.stored.follow(l)
	}
}

// shape adds one direction's budget and limits to next.
func (sh *shaper) shape(now time.Time, s *lending.Sample, p *lending.Policy, i int, next *Shaping) {
	w, l, held := &sh.ways[i], &sh.learner, p.Held(now)
	bandwidth, traffic := l.bandwidth(i), s.Uplink.Traffic[i]
	if w.ceiling != l.ceiling(i) {
		w.budget = smooth.Follower{} // which would take seconds over a rise
	}
	w.ceiling, w.cutTo = l.ceiling(i), l.cutTo(i)
	if bandwidth != l.given {
		next.learned[i] = bandwidth
	}
	next.known[i] = sh.knows(s, p, i)
	var pods []types.UID
	var claims []Claim
	// The traffic during a trial says nothing of what follows it.
	full := traffic > w.ceiling/2 || l.helped && l.trial.batch[i] > 0
	if w.full.Update(now, bandwidth > 0 && full, 0, calmFor) || held || w.cutTo > 0 {
		next.Busy = true
		pods, claims = trafficClaims(s, sh.shaping.Limits, i)
	}
	if len(claims) == 0 {
		*w = way{full: w.full, ceiling: w.ceiling, cutTo: w.cutTo}
		next.Budget[i] = max(w.ceiling-traffic, 0)
		return
	}
	var use int64
	for _, claim := range claims {
		use += claim.Use * bitsPerMillicore
	}
	budget := int64(fastestLink)
	if bandwidth > 0 {
		// What pods send to others on this node is in their counters and not in the uplink's. Online traffic then comes out
		// below zero, which puts just that much on top of the budget.
		online := int64(w.online.Add(s.Uplink.At, float64(traffic-use), trafficSpan))
		budget = w.budget.Follow(now, max(w.ceiling-online, 0), bandwidth)
	}
	if i == received && l.phase == linkWatched && l.age > keptReadings {
		budget -= min(overshoot(claims), budget/4)
	}
	if w.cutTo > 0 {
		budget = min(budget, w.cutTo)
	}
	next.Budget[i] = w.hold(budget, use, held, next.known[i])
	next.divide(i, pods, claims)
}

// overshoot is what pods were sent above their limits. It is dropped only after it has crossed the uplink, so the limits must make room for it.
func overshoot(claims []Claim) (excess int64) {
	for _, claim := range claims {
		if claim.Quota > 0 {
			excess += max(claim.Use-claim.Quota, 0) * bitsPerMillicore
		}
	}
	return excess
}

// hold leaves a tenth of the budget. Where that rests on no more than an interface's claim, it leaves a tenth of the pods' use.
func (w *way) hold(budget, use int64, held, known bool) int64 {
	if !held {
		w.beforeHold = 0
		return budget
	}
	w.beforeHold = cmp.Or(w.beforeHold, use)
	if !known {
		budget = min(budget, w.beforeHold)
	}
	return budget / holdDivisor
}

// knows is whether there is a bandwidth that can be relied on.
func (sh *shaper) knows(s *lending.Sample, p *lending.Policy, way int) bool {
	return promised(&s.Uplink, p) > 0 || sh.learner.found[way].bandwidth > 0
}

func (s *Shaping) divide(way int, pods []types.UID, claims []Claim) {
	for i, quota := range Quotas(s.Budget[way]/bitsPerMillicore, claims) {
		limit := s.Limits[pods[i]]
		limit[way] = quota * bitsPerMillicore
		s.Limits[pods[i]] = limit
		if !claims[i].Throttled || claims[i].Quota == 0 {
			continue
		}
		s.heldWays[way] = true
		if !slices.Contains(s.held, pods[i]) {
			s.held = append(s.held, pods[i])
		}
	}
}

// trafficClaims leaves out the pods that have never used more than the least limit. Their traffic counts as online.
// So a pod that starts to send has no limit until it has been measured, which takes about half a second.
func trafficClaims(s *lending.Sample, limits map[types.UID]lending.Traffic, way int) (pods []types.UID, claims []Claim) {
	for i := range s.Reclaimed {
		pod := &s.Reclaimed[i]
		use, quota := pod.Traffic[way]/bitsPerMillicore, limits[pod.UID][way]/bitsPerMillicore
		if use > minQuota || quota > 0 {
			pods = append(pods, pod.UID)
			claims = append(claims, Claim{
				Request: pod.Requests.CPU, Limit: reclaimed.Saturated, Use: use, Quota: quota, InTransit: pod.InTransit, Throttled: use >= quota*8/10,
			})
		}
	}
	return pods, claims
}

func (sh *shaper) effect(now time.Time) Effect {
	// A trial has yet to earn its keep, and a rise is soon over.
	holding := len(sh.shaping.held) > 0 && sh.learner.phase == linkWatched
	if holding {
		sh.lastHeld = sh.shaping
	}
	if !sh.limiting.Update(now, holding, 0, smooth.LimitingFor) {
		return Effect{}
	}
	return Effect{Limiting: true, Message: sh.lastHeld.String(), HeldPods: sh.lastHeld.held}
}

// blindness says why a full link would go unnoticed, if it would.
func (sh *shaper) blindness(s *lending.Sample, p *lending.Policy) error {
	switch {
	case sh.knows(s, p, 0) && sh.knows(s, p, 1):
		return nil
	case s.Uplink.DelayError != nil:
		return fmt.Errorf("the uplink's bandwidth cannot be learned, so set networkBandwidth: %w", s.Uplink.DelayError)
	case sh.unheard.On && len(sh.shaping.held) == 0:
		return errors.New("no TCP connection of a service or of the node is in use, and only those show when the uplink is full")
	default:
		return nil
	}
}

func (s *Shaping) String() string {
	var parts []string
	for way, verb := range [...]string{"send", "receive"} {
		part := fmt.Sprintf("%.0f Mbit/s to %s", float64(s.Budget[way])/1e6, verb)
		if s.learned[way] > 0 {
			part += fmt.Sprintf(" (the uplink was found to carry %.0f)", float64(s.learned[way])/1e6)
		}
		if s.heldWays[way] || s.known[way] {
			parts = append(parts, part)
		}
	}
	return "online traffic leaves reclaimed pods " + strings.Join(parts, " and ")
}

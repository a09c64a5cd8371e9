package lending

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// Bandwidth is divided as CPU is, with this many bits a second for a millicore. So a pod keeps 1 Mbit/s
	// however small the budget, and 5 while it starts or exits.
	bitsPerMillicore = 20_000
	// Pods are shaped from when the uplink is half full until it has not been for calmFor.
	calmFor = 30 * time.Second
	// The uplink's counters and the pods' are not read at the same instant.
	trafficSpan = 300 * time.Millisecond
)

// Traffic is bits a second: sent, and then received.
type Traffic [2]int64

// Uplink is the node's way to other machines.
type Uplink struct {
	Speed   int64 // its own, or 0 if it reports none
	Traffic Traffic
	At      time.Time // when Traffic, and the pods', was measured
	// Error says why it cannot be measured, and LimitError why a pod's limit is not in force.
	Error, LimitError error
}

// Bandwidth is what an uplink carries each way, or 0 if that is not known or the network is not to be protected.
// A hold limits traffic even then: a trial could not otherwise show what the protection would spare.
func (u *Uplink) Bandwidth(now time.Time, p *Policy) int64 {
	switch settings := &p.Settings; {
	case !*settings.Protect.Network && !p.held(now) || u.Error != nil:
		return 0
	case settings.NetworkBandwidth != nil:
		return reclaimed.Value(*settings.NetworkBandwidth)
	default:
		return u.Speed
	}
}

// Shaping is how to limit reclaimed pods' traffic. It is never changed.
type Shaping struct {
	// Busy is whether the uplink is full enough for pods' traffic to matter, and so to be measured.
	Busy   bool
	Budget Traffic
	// Limits has the pods that need one. Zero is no limit that way.
	Limits map[types.UID]Traffic
	held   []types.UID
}

// shaper holds reclaimed pods to the bandwidth that online traffic leaves.
type shaper struct {
	ways    [2]way
	shaping Shaping
	decided time.Time

	limiting latch
	lastHeld Shaping // the last that held a pod
}

type way struct {
	busy   latch
	online average
	budget follower
}

func (sh *shaper) decide(now time.Time, s *Sample, p *Policy) Shaping {
	bandwidth, held := s.Uplink.Bandwidth(now, p), p.held(now)
	if bandwidth == 0 {
		*sh = shaper{}
	}
	if bandwidth == 0 || !s.Uplink.At.After(sh.decided) {
		return sh.shaping
	}
	now, ceiling := s.Uplink.At, percentOf(bandwidth, *p.Settings.Thresholds.NetworkSuppressPercent)
	next := Shaping{Limits: map[types.UID]Traffic{}}
	for i := range sh.ways {
		w := &sh.ways[i]
		var pods []types.UID
		var claims []Claim
		if w.busy.update(now, s.Uplink.Traffic[i] > ceiling/2 || held, 0, calmFor) {
			next.Busy = true
			pods, claims = trafficClaims(s, sh.shaping.Limits, i)
		}
		if len(claims) == 0 {
			*w, next.Budget[i] = way{busy: w.busy}, max(ceiling-s.Uplink.Traffic[i], 0)
			continue
		}
		// What pods send to others on this node is in their counters and not in the uplink's. Online traffic then comes out
		// below zero, which puts just that much on top of the budget.
		online := s.Uplink.Traffic[i]
		for _, claim := range claims {
			online -= claim.Use * bitsPerMillicore
		}
		next.Budget[i] = w.budget.follow(now, max(ceiling-int64(w.online.add(now, float64(online), trafficSpan)), 0), bandwidth)
		if held {
			next.Budget[i] /= holdDivisor
		}
		for j, quota := range Quotas(next.Budget[i]/bitsPerMillicore, claims) {
			limit := next.Limits[pods[j]]
			limit[i] = quota * bitsPerMillicore
			next.Limits[pods[j]] = limit
			if claims[j].Throttled && claims[j].Quota > 0 && !slices.Contains(next.held, pods[j]) {
				next.held = append(next.held, pods[j])
			}
		}
	}
	sh.shaping, sh.decided = next, now
	return next
}

// trafficClaims leaves out the pods that have never used more than the least limit. Their traffic counts as online.
func trafficClaims(s *Sample, limits map[types.UID]Traffic, way int) (pods []types.UID, claims []Claim) {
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

func (sh *shaper) protection(now time.Time, s *Sample, p *Policy) v1alpha1.Protection {
	holding := len(sh.shaping.held) > 0
	if holding {
		sh.lastHeld = sh.shaping
	}
	protection := first(v1alpha1.ProtectionNetwork,
		protectionState{off, guard{!*p.Settings.Protect.Network, v1alpha1.ReasonDisabled, "protect.network is false"}},
		fault(v1alpha1.ReasonNotMeasured, s.Uplink.Error),
		protectionState{unavailable, guard{s.Uplink.Bandwidth(now, p) == 0, "BandwidthUnknown", "the uplink reports no speed: set networkBandwidth in the policy"}},
		fault(v1alpha1.ReasonNotEnforcing, s.Uplink.LimitError),
		protectionState{limiting, guard{sh.limiting.update(now, holding, 0, limitingFor), "UplinkFull", ""}})
	if protection.State == limiting {
		protection.Message, protection.HeldPods = sh.lastHeld.String(), sh.lastHeld.held
	}
	return protection
}

// UplinkFindings is what has been found out about the uplink.
type UplinkFindings struct{}

func (sh *shaper) findings() UplinkFindings { return UplinkFindings{} }

func (sh *shaper) recall(UplinkFindings) {}

func (s *Shaping) String() string {
	return fmt.Sprintf("online traffic leaves reclaimed pods %.0f Mbit/s to send and %.0f Mbit/s to receive", float64(s.Budget[0])/1e6, float64(s.Budget[1])/1e6)
}

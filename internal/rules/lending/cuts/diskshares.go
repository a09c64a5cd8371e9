package cuts

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const (
	// A device's limit is divided as CPU is, as if it were so many millicores.
	wholeDisk = 10_000
	// While some use the device, those that do not have this much of its limit between them, to start with.
	standbyShare = 0.125
)

// diskUser is a cgroup that reads, or one that writes. The kernel limits each of them separately.
type diskUser struct {
	uid types.UID
	way int
}

// diskShares divides one device's limit among the pool and the pods outside it, and between reading and writing.
type diskShares struct {
	busy map[diskUser]diskShare
}

type diskShare struct {
	parts   int64            // of wholeDisk
	limit   lending.DiskLoad // that they came to
	idleFor int
}

// divide gives every cgroup limits, so that one which starts later is held from its first request.
func (s *diskShares) divide(limit lending.DiskLoad, writes *diskWrites, use map[types.UID]lending.DiskRates) map[types.UID]lending.DiskRates {
	s.note(use)
	users := slices.SortedFunc(maps.Keys(s.busy), func(a, b diskUser) int { return cmp.Or(cmp.Compare(a.uid, b.uid), a.way-b.way) })
	claims := make([]Claim, len(users))
	for i, user := range users {
		share := s.busy[user]
		used := use[user.uid].Way(user.way).PartOf(share.limit)
		claims[i] = Claim{Request: 1, Limit: reclaimed.Saturated, Use: reclaimed.Scale(share.parts, used), Quota: share.parts, Throttled: used >= pressing}
	}
	for i, parts := range Quotas(wholeDisk, claims) {
		share, user := s.busy[users[i]], content
		if claims[i].Throttled {
			user = hungry
		}
		share.parts, share.limit = parts, enforceable(limit.Scaled(float64(parts)/wholeDisk), users[i].way, writes, user)
		s.busy[users[i]] = share
	}

	standby := 1.0
	if len(users) > 0 {
		standby = standbyShare
	}
	standby /= float64(max(2*len(use)-len(users), 1))
	limits := make(map[types.UID]lending.DiskRates, len(use))
	for uid := range use {
		var rates lending.DiskRates
		for way := range 2 {
			rates.SetWay(way, cmp.Or(s.busy[diskUser{uid, way}].limit, enforceable(limit.Scaled(standby), way, writes, unused)))
		}
		limits[uid] = rates
	}
	return limits
}

func (s *diskShares) note(use map[types.UID]lending.DiskRates) {
	if s.busy == nil {
		s.busy = map[diskUser]diskShare{}
	}
	for user, share := range s.busy {
		share.idleFor++
		if _, present := use[user.uid]; present && share.idleFor <= usingFor {
			s.busy[user] = share
		} else {
			delete(s.busy, user)
		}
	}
	for uid, rates := range use {
		for way := range 2 {
			if user := (diskUser{uid, way}); rates.Way(way).Busy() {
				share := s.busy[user]
				share.idleFor = 0
				s.busy[user] = share
			}
		}
	}
}

package placement

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// rounding is far less than any pod's part of any offer.
const rounding = 1e-9

// Part is the larger of an amount's parts of the offered CPU and memory. A resource that is not offered does not count.
func Part(amount, offered reclaimed.Resources) (part float64) {
	if offered.CPU > 0 {
		part = float64(amount.CPU) / float64(offered.CPU)
	}
	if offered.Memory > 0 {
		part = max(part, float64(amount.Memory)/float64(offered.Memory))
	}
	return part
}

// Demand is what one team has and wants.
type Demand struct {
	Weight        float64
	Lent, Waiting reclaimed.Resources
}

// Share is what teams are ordered by.
func (d Demand) Share(offered reclaimed.Resources) float64 { return Part(d.Lent, offered) / d.Weight }

// FairParts returns the Part that each team would end up with if all pods were tiny and turned over. All teams' shares
// rise together. A team stops when it has all that it wants, or when a resource that it needs runs out.
func FairParts(teams map[string]Demand, offered reclaimed.Resources) map[string]float64 {
	type riser struct {
		name          string
		weight, wants float64    // wants is the share at which it is content
		uses          [2]float64 // of CPU and memory, for each unit of share
	}
	var rising []riser
	for name, team := range teams {
		all := team.Lent.Add(team.Waiting)
		if wants := Part(all, offered) / team.Weight; wants > 0 {
			cpu, memory := Part(reclaimed.Resources{CPU: all.CPU}, offered), Part(reclaimed.Resources{Memory: all.Memory}, offered)
			rising = append(rising, riser{name, team.Weight, wants, [2]float64{cpu / wants, memory / wants}})
		}
	}
	slices.SortFunc(rising, func(a, b riser) int { return cmp.Or(cmp.Compare(a.wants, b.wants), cmp.Compare(a.name, b.name)) })

	parts, left := map[string]float64{}, [2]float64{1, 1}
	for len(rising) > 0 {
		var uses [2]float64
		for _, team := range rising {
			uses[0], uses[1] = uses[0]+team.uses[0], uses[1]+team.uses[1]
		}
		share, spent := rising[0].wants, -1
		for resource := range uses {
			if uses[resource] > 0 && left[resource]/uses[resource] < share {
				share, spent = max(left[resource], 0)/uses[resource], resource
			}
		}
		rising = slices.DeleteFunc(rising, func(team riser) bool {
			stops := team.wants <= share || spent >= 0 && team.uses[spent] > 0
			if stops {
				parts[team.name] = share * team.weight
				left[0], left[1] = left[0]-share*team.uses[0], left[1]-share*team.uses[1]
			}
			return stops
		})
	}
	return parts
}

// Standing is a team's place against its fair part.
type Standing struct {
	Demand
	Offered reclaimed.Resources
	Fair    float64
}

// Surplus is how far the team's share is above its fair one. It is negative for a team that is owed room.
func (s Standing) Surplus() float64 {
	if surplus := Part(s.Lent, s.Offered) - s.Fair; max(surplus, -surplus) > rounding {
		return surplus / s.Weight
	}
	return 0
}

// Stake is a running pod, and what its team would lose with it: its whole gang's requests, if that would break.
type Stake struct {
	UID  types.UID
	Team string
	Loss reclaimed.Resources
}

// TakeBack returns the pods that may be taken for a team that is owed room, in the order in which they are taken:
// always from the team that is then furthest above its fair share, and never so that it falls below.
// The stakes come in victim order.
func TakeBack(stakes []Stake, standings map[string]Standing) (taken []Stake) {
	left := map[string]Standing{}
	for _, stake := range stakes {
		left[stake.Team] = standings[stake.Team]
	}
	without := func(stake Stake) Standing {
		team := left[stake.Team]
		team.Lent = team.Lent.Sub(stake.Loss)
		return team
	}
	for stakes = slices.Clone(stakes); ; {
		stakes = slices.DeleteFunc(stakes, func(stake Stake) bool { return left[stake.Team].Surplus() <= 0 || without(stake).Surplus() < 0 })
		if len(stakes) == 0 {
			return taken
		}
		next := slices.MaxFunc(stakes, func(a, b Stake) int { return cmp.Compare(left[a.Team].Surplus(), left[b.Team].Surplus()) })
		taken, left[next.Team] = append(taken, next), without(next)
		stakes = slices.DeleteFunc(stakes, func(stake Stake) bool { return stake.UID == next.UID })
	}
}

// GoesBefore reports whether the team has pods that wait, and less share than the other.
func (s Standing) GoesBefore(other Standing) bool {
	return s.Waiting != (reclaimed.Resources{}) && s.Share(s.Offered) < other.Share(other.Offered)
}

package placement

import (
	"iter"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Offered sums the offers of the nodes that lend. A report from before freshSince is outdated.
func Offered(reports iter.Seq[Report], freshSince time.Time) (sum reclaimed.Resources) {
	for report := range reports {
		if report.Closed(freshSince) == Admitted {
			sum = sum.Add(report.Offered)
		}
	}
	return sum
}

// Counted reads a pod for a line that is built only to be asked for its Accounts. Such a line knows no PodGroups,
// so it takes a gang's members for lone pods. The result is false for a pod that counts for no team.
// That line hears from no other plugin either, so it knows nothing of volumes or devices.
func Counted(pod *corev1.Pod) (Pod, bool) {
	if !reclaimed.Is(pod) || reclaimed.Finished(pod) {
		return Pod{}, false
	}
	read := PodOf(pod, true)
	read.Gang, read.Object = "", nil
	if read.Waits {
		read.Object = new(*pod) // which does not keep a whole list in memory
	}
	return read, true
}

// Account is one team's figures.
type Account struct {
	// Standing is against the whole offer, and has all of the team's waiting pods.
	// Its Fair goes by the demand and the room that can meet.
	Standing
	WaitingPods  int
	WaitingSince time.Time // zero if none waits
}

// Accounts returns those of the teams that have a reclaimed pod.
func (l *Line) Accounts(now time.Time) map[string]Account {
	l.now, l.surveyed, l.weighed, l.nextSurvey = now, false, false, time.Time{}
	l.refreshGangs()
	offered, all := l.wholeOffer(), map[string]Account{}
	for _, p := range l.pods {
		if !p.Reclaimed() || p.Leaving || p.node == nil && !p.Waits {
			continue
		}
		t := p.namespace.team
		account, known := all[t.name]
		if !known {
			account.Standing = l.standing(t).against(offered)
			account.Waiting = reclaimed.Resources{}
		}
		if p.node == nil {
			account.Waiting = account.Waiting.Add(p.Lent)
			account.WaitingPods++
			if account.WaitingSince.IsZero() || p.Created.Before(account.WaitingSince) {
				account.WaitingSince = p.Created
			}
		}
		all[t.name] = account
	}
	return all
}

func (l *Line) wholeOffer() reclaimed.Resources {
	return Offered(func(yield func(Report) bool) {
		for _, n := range l.nodes {
			if n.object != nil && !yield(n.report) {
				return
			}
		}
	}, l.now.Add(-l.MaxReportAge))
}

// against restates a standing as parts of another offer.
func (s Standing) against(offered reclaimed.Resources) Standing {
	all := s.Lent.Add(s.Waiting)
	if wants := Part(all, s.Offered); wants > 0 {
		s.Fair *= Part(all, offered) / wants
	}
	s.Offered = offered
	return s
}

// TeamsAhead counts the waiting teams to which room goes before this pod, at equal priority.
// It is zero for a pod that no room would help. Call Accounts first.
func (l *Line) TeamsAhead(uid types.UID) int {
	if p := l.pods[uid]; p != nil && p.queue != nil && p.queue.front != nil {
		return l.teamsAhead(p.queue.front)
	}
	return 0
}

func (l *Line) teamsAhead(c *claimant) (ahead int) {
	if len(l.teams) < 2 {
		return 0
	}
	own := l.standing(c.team())
	if !l.holdable(c) {
		return 0
	}
	for _, t := range l.teams {
		ahead += oneIf(l.standing(t).GoesBefore(own))
	}
	return ahead
}

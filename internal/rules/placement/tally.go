package placement

import (
	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Counts says whether a reclaimed pod counts for its team at all and, if so, whether as lent or as waiting.
func Counts(pod *corev1.Pod) (counts, lent bool) {
	return pod.DeletionTimestamp == nil && !reclaimed.Finished(pod) && len(pod.Spec.SchedulingGates) == 0,
		pod.Spec.NodeName != "" || pod.Status.NominatedNodeName != ""
}

// Tally sums up pods by team.
type Tally struct {
	Teams    Teams
	accounts map[string]Account
}

// Add counts a pod, if it is a reclaimed one.
func (t *Tally) Add(pod *corev1.Pod) {
	counts, lent := Counts(pod)
	requests, team := reclaimed.Requests(pod), t.Teams.Of(pod.Namespace)
	if !counts || requests == (reclaimed.Resources{}) {
		return
	}
	if t.accounts == nil {
		t.accounts = map[string]Account{}
	}
	account := t.accounts[team]
	if account.Weight = t.Teams.Weight(team); lent {
		account.Lent = account.Lent.Add(requests)
	} else {
		account.Waiting, account.WaitingPods = account.Waiting.Add(requests), account.WaitingPods+1
		if created := pod.CreationTimestamp.Time; account.WaitingSince.IsZero() || created.Before(account.WaitingSince) {
			account.WaitingSince = created
		}
	}
	t.accounts[team] = account
}

// Accounts returns those of the teams that have a pod.
func (t *Tally) Accounts(offered reclaimed.Resources) map[string]Account {
	demands, accounts := map[string]Demand{}, map[string]Account{}
	for team, account := range t.accounts {
		demands[team] = account.Demand
	}
	fair := FairParts(demands, offered)
	for team, account := range t.accounts {
		account.Offered, account.Fair = offered, fair[team]
		accounts[team] = account
	}
	return accounts
}

package inspect

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// TeamUsage is one team's figures.
type TeamUsage struct {
	Team   string  `json:"team"`
	Weight float64 `json:"weight"`
	// FairShare and Share are parts of the cluster's offer, from 0 to 1.
	FairShare         float64 `json:"fairShare"`
	Share             float64 `json:"share"`
	Lent              Amount  `json:"lent"`
	Waiting           Amount  `json:"waiting"`
	WaitingPods       int     `json:"waitingPods"`
	OldestWaitSeconds int64   `json:"oldestWaitSeconds"`
	// Totals is absent where the controller's record cannot be read.
	Totals *installed.Totals `json:"totals,omitempty"`
}

func (s *Snapshot) readTeams(ctx context.Context, c client.Reader) error {
	s.teams = placement.TeamsOf(nil)
	return EachPage(ctx, c, func(page *corev1.NamespaceList) {
		for i := range page.Items {
			s.teams.Add(&page.Items[i])
		}
	})
}

// line is the scheduler's, as far as it follows from the cluster's objects.
func (s *Snapshot) line() *placement.Line {
	args := &s.Scheduler.Args
	line := placement.NewLine(placement.Config{MaxReportAge: args.MaxReportAge.Duration, ReservedPodSlots: args.ReservedPodSlots, Quiet: true})
	line.SetTeams(s.teams)
	for _, node := range s.Nodes {
		line.SetNode(&node.Node)
		line.SetReport(node.Name, node.Report, s.Now)
	}
	for _, pod := range s.batch {
		line.SetPod(pod, s.Now)
	}
	return line
}

// ReadTeamUsage returns the teams that have or have had a reclaimed pod, and a namespace that matches.
// It also returns why their totals are missing, if so.
func ReadTeamUsage(ctx context.Context, c client.Reader, now time.Time, selector labels.Selector) (_ []TeamUsage, noTotals, _ error) {
	s, err := ReadReports(ctx, c, now, "")
	if err != nil {
		return nil, nil, err
	}
	if err := cmp.Or(s.readTeams(ctx, c), EachPod(ctx, c, "", s.addPod)); err != nil {
		return nil, nil, err
	}
	matching := sets.New[string]()
	err = EachPage(ctx, c, func(page *corev1.NamespaceList) {
		for i := range page.Items {
			matching.Insert(s.teams.Of(page.Items[i].Name))
		}
	}, client.MatchingLabelsSelector{Selector: selector})
	totals, noTotals := readTotals(ctx, c)
	accounts, usages := s.line().Accounts(now), []TeamUsage{}
	for _, team := range sets.List(sets.KeySet(accounts).Union(sets.KeySet(totals)).Intersection(matching)) {
		a := accounts[team]
		usage := TeamUsage{
			Team: team, Weight: s.teams.Weight(team), FairShare: a.Fair, Share: placement.Part(a.Lent, a.Offered),
			Lent: Amount{a.Lent.CPU, a.Lent.Memory}, Waiting: Amount{a.Waiting.CPU, a.Waiting.Memory}, WaitingPods: a.WaitingPods,
		}
		if a.WaitingPods > 0 {
			usage.OldestWaitSeconds = int64(max(now.Sub(a.WaitingSince), 0).Seconds())
		}
		if noTotals == nil {
			usage.Totals = new(totals[team])
		}
		usages = append(usages, usage)
	}
	return usages, noTotals, err
}

func readTotals(ctx context.Context, c client.Reader) (map[string]installed.Totals, error) {
	var found corev1.ConfigMapList
	err := c.List(ctx, &found, client.MatchingLabels(installed.Labels("controller")), client.MatchingFields{metav1.ObjectNameField: installed.TotalsConfigMap})
	if err != nil || len(found.Items) == 0 {
		return nil, cmp.Or(err, errors.New("there is no ConfigMap "+installed.TotalsConfigMap))
	}
	return installed.ReadTotals(&found.Items[0])
}

// explainTurn says so if other teams go first. Someone who may not count their pods has the scheduler's word for it.
func (s *Snapshot) explainTurn(e *PodExplanation, pod *corev1.Pod) {
	if s.reportsHidden || s.podsHidden {
		return
	}
	line, team := s.line(), s.teams.Of(pod.Namespace)
	own := line.Accounts(s.Now)[team]
	if ahead := line.TeamsAhead(pod.UID); ahead > 0 {
		e.detail("It waits for its turn: team %s, of weight %g, has %.0f%% of the offer and a fair share of %.0f%%. At equal priority, room goes first to %s with less.",
			team, own.Weight, 100*placement.Part(own.Lent, own.Offered), 100*own.Fair, Count(ahead, "waiting team"))
		e.advise("wait for the team's own pods to end, or ask an administrator for a larger " + v1alpha1.AnnotationShareWeight)
	}
}

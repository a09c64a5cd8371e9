package accounts

import (
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/internal/rules/placement"
)

func TestTheTeamLabelIsBoundedAndLosesNoPod(t *testing.T) {
	m, registry := newTeamMetrics(), prometheus.NewRegistry()
	if err := m.register(registry); err != nil {
		t.Fatal(err)
	}
	// The second set of teams takes the place of the first.
	for _, set := range []struct{ teams, series int }{{1000, maxNamedTeams + 1}, {3, 4}} {
		teams, accounts := placement.TeamsOf(nil), map[string]placement.Account{}
		for i := range set.teams {
			name := fmt.Sprint(set.teams, "-", i)
			teams.Add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
			accounts[name] = placement.Account{WaitingPods: 1}
		}
		m.update(teams, accounts, nil, time.Now())
		families, err := registry.Gather()
		if err != nil {
			t.Fatal(err)
		}
		waiting := 0.0
		for _, family := range families {
			if len(family.GetMetric()) != set.series {
				t.Errorf("%d teams give %s %d series, want %d", set.teams, family.GetName(), len(family.GetMetric()), set.series)
			}
			for _, series := range family.GetMetric() {
				if family.GetName() == "gleaner_controller_team_waiting_pods" {
					waiting += series.GetGauge().GetValue()
				}
			}
		}
		if waiting != float64(set.teams) {
			t.Errorf("%v pods are said to wait, want %d", waiting, set.teams)
		}
	}
}

package placement

import (
	"fmt"
	"math"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func amount(cpu, memory int64) reclaimed.Resources {
	return reclaimed.Resources{CPU: cpu, Memory: memory}
}

func namespaceOf(name, team, weight string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: name, Labels: map[string]string{v1alpha1.LabelTeam: team}, Annotations: map[string]string{v1alpha1.AnnotationShareWeight: weight},
	}}
}

func TestATeamTakesItsLargestWeight(t *testing.T) {
	teams := TeamsOf([]*corev1.Namespace{namespaceOf("a", "ml", "3"), namespaceOf("b", "ml", "2"), namespaceOf("c", "", " 0.5 ")})
	for namespace, want := range map[string]string{"a": "ml 3", "b": "ml 3", "c": "c 0.5", "unseen": "unseen 1"} {
		if got := fmt.Sprint(teams.Of(namespace), " ", teams.Weight(teams.Of(namespace))); got != want {
			t.Errorf("namespace %s is in %s, want %s", namespace, got, want)
		}
	}
	for _, text := range []string{"", "0", "-1", "NaN", "Inf", "two", "1,5", "1e300"} {
		if weight, err := Weight(namespaceOf("a", "", text)); weight != 1 || err == nil {
			t.Errorf("a weight of %q gives %v and %v, want 1 and an error", text, weight, err)
		}
	}
}

func TestFairParts(t *testing.T) {
	for name, test := range map[string]struct {
		teams []Demand
		want  []float64
	}{
		"a lone team takes everything":          {[]Demand{{1, amount(50, 1), amount(500, 1)}}, []float64{1}},
		"weights divide the offer":              {[]Demand{{1, amount(100, 1), amount(0, 0)}, {3, amount(0, 0), amount(900, 1)}}, []float64{0.25, 0.75}},
		"what one does not want goes to others": {[]Demand{{1, amount(100, 1), amount(0, 0)}, {1, amount(0, 0), amount(10, 1)}, {1, amount(0, 0), amount(99, 1)}}, []float64{0.45, 0.1, 0.45}},
		"different needs give more than half":   {[]Demand{{1, amount(0, 0), amount(400, 100)}, {1, amount(0, 0), amount(100, 400)}}, []float64{0.8, 0.8}},
		"an idle team counts for nothing":       {[]Demand{{9, amount(0, 0), amount(0, 0)}, {1, amount(0, 0), amount(400, 1)}}, []float64{0, 1}},
	} {
		teams := map[string]Demand{}
		for i, team := range test.teams {
			teams[fmt.Sprint(i)] = team
		}
		got := FairParts(teams, amount(100, 100))
		for i, want := range test.want {
			if math.Abs(got[fmt.Sprint(i)]-want) > rounding {
				t.Errorf("%s: got %v, want %v", name, got, test.want)
			}
		}
	}
}

func TestTakeBackNeverPushesATeamBelowItsShare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		offered, teams := amount(100, 100), map[string]Demand{"owed": {Weight: 1, Waiting: amount(rapid.Int64Range(1, 200).Draw(t, "wanted"), 1)}}
		var stakes []Stake
		for i := range rapid.IntRange(1, 20).Draw(t, "pods") {
			stake := Stake{Team: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "team"), Loss: amount(rapid.Int64Range(1, 20).Draw(t, "cpu"), rapid.Int64Range(0, 20).Draw(t, "memory"))}
			stake.UID = types.UID(fmt.Sprint(i))
			stakes, teams[stake.Team] = append(stakes, stake), Demand{Weight: float64(stake.Team[0] - 'a' + 1), Lent: teams[stake.Team].Lent.Add(stake.Loss)}
		}
		standings := map[string]Standing{}
		for name, fair := range FairParts(teams, offered) {
			standings[name] = Standing{teams[name], offered, fair}
		}
		for _, stake := range TakeBack(stakes, standings) {
			team := standings[stake.Team]
			team.Lent = team.Lent.Sub(stake.Loss)
			if standings[stake.Team] = team; team.Surplus() < 0 {
				t.Fatalf("team %s is left with %+v", stake.Team, team)
			}
		}
	})
}

func TestTakeBackBeginsWithTheTeamFurthestAbove(t *testing.T) {
	standing := func(lent int64) Standing {
		return Standing{Demand{Weight: 1, Lent: amount(lent, 0)}, amount(100, 0), 0.3}
	}
	var stakes []Stake
	for _, name := range []string{"a1", "a2", "b1", "b2", "b3", "b4"} {
		stakes = append(stakes, Stake{UID: types.UID(name), Team: name[:1], Loss: amount(10, 0)})
	}
	var got []types.UID
	for _, stake := range TakeBack(stakes, map[string]Standing{"a": standing(45), "b": standing(60)}) {
		got = append(got, stake.UID)
	}
	if want := []types.UID{"b1", "b2", "a1", "b3"}; !slices.Equal(got, want) {
		t.Errorf("took %v, want %v", got, want)
	}
}

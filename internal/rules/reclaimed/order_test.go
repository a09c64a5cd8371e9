package reclaimed

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"pgregory.net/rapid"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func defaultOrder() Order {
	return Order{v1alpha1.VictimByPriority, v1alpha1.VictimByCPURequest, v1alpha1.VictimByStartTime, v1alpha1.VictimByName}
}

func sized(name string, cores int64, priority int32) Pod {
	return Pod{Name: name, Priority: priority, Requests: Resources{CPU: cores * 1000}}
}

func TestVictims(t *testing.T) {
	started := func(name string, second int64) Pod { return Pod{Name: name, Started: time.Unix(second, 0)} }
	member := func(name string, cores int64, priority int32) Pod {
		pod := sized(name, cores, priority)
		pod.Gang = "gang"
		return pod
	}
	for name, c := range map[string]struct {
		order Order
		pods  []Pod
		spare SpareMembers
		want  string
	}{
		"priority, then size, then name": {
			order: defaultOrder(), want: "ecdab",
			pods: []Pod{sized("a", 2, 10), sized("b", 4, 100), sized("c", 2, 5), sized("d", 2, 5), sized("e", 3, 5)},
		},
		"pods that have not started go first, then the youngest": {
			order: defaultOrder(), pods: []Pod{started("a", 1), started("b", 2), {Name: "d"}, {Name: "c"}}, want: "cdba",
		},
		"the larger memory request goes first": {
			order: Order{v1alpha1.VictimByMemoryRequest}, pods: []Pod{{Name: "a"}, {Name: "b", Requests: Resources{Memory: 1}}}, want: "ba",
		},
		"a lone pod goes before a gang is broken": {
			order: defaultOrder(), pods: []Pod{member("a", 4, 0), member("b", 4, 0), sized("c", 1, 0)}, want: "cab",
		},
		"a spare member keeps its place": {
			order: defaultOrder(), pods: []Pod{member("a", 4, 0), member("b", 4, 0), sized("c", 1, 0)}, spare: SpareMembers{"gang": 1}, want: "acb",
		},
		"a gang does not outrank a higher priority": {
			order: defaultOrder(), pods: []Pod{member("a", 1, 0), sized("b", 1, 1)}, want: "ab",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got strings.Builder
			for _, pod := range c.order.Victims(c.pods, c.spare) {
				got.WriteString(pod.Name)
			}
			if got.String() != c.want {
				t.Errorf("got %s, want %s", &got, c.want)
			}
		})
	}
}

func TestEveryOrderIsStrictAndTotal(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		order := append(defaultOrder(), v1alpha1.VictimByMemoryRequest)
		random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		order = order[:random.IntN(len(order)+1)]
		pods := make([]Pod, 12)
		for i := range pods {
			// Few values, so that most keys tie.
			pods[i] = Pod{Name: fmt.Sprint(i), Priority: random.Int32N(3) - 1, Requests: Resources{random.Int64N(2) * Saturated, random.Int64N(2)}}
			if second := random.Int64N(3); second > 0 {
				pods[i].Started = time.Unix(second, 0)
			}
		}
		for _, a := range pods {
			for _, b := range pods {
				ab := cmp.Compare(order.Compare(a, b), 0)
				if (ab == 0) != (a.Name == b.Name) || ab != -cmp.Compare(order.Compare(b, a), 0) {
					t.Fatalf("%v is not strict for %v and %v", order, a, b)
				}
				for _, c := range pods {
					if ab < 0 && order.Compare(b, c) < 0 && order.Compare(a, c) >= 0 {
						t.Fatalf("%v is not transitive for %v, %v and %v", order, a, b, c)
					}
				}
			}
		}
	}
}

func TestVictimsDoNotDependOnTheOrderInWhichPodsAreListed(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1") // the same cases on every run, unless another seed is asked for
	}
	rapid.Check(t, func(t *rapid.T) {
		keys := rapid.Permutation(append(defaultOrder(), v1alpha1.VictimByMemoryRequest)).Draw(t, "keys")
		order, few := keys[:rapid.IntRange(0, len(keys)).Draw(t, "length")], rapid.Int64Range(0, 2)
		pods := make([]Pod, rapid.IntRange(0, 12).Draw(t, "pods"))
		for i := range pods {
			pods[i] = Pod{
				Name: fmt.Sprint(i), Priority: int32(few.Draw(t, "priority")), Gang: rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "gang"),
				Requests: Resources{CPU: few.Draw(t, "cpu"), Memory: few.Draw(t, "memory")},
				Started:  rapid.SampledFrom([]time.Time{{}, time.Unix(1, 0), time.Unix(2, 0)}).Draw(t, "started"),
			}
		}
		spare := SpareMembers{"a": int(few.Draw(t, "spare"))}
		victims := order.Victims(pods, spare)
		if again := order.Victims(rapid.Permutation(pods).Draw(t, "listing"), spare); !slices.Equal(victims, again) {
			t.Fatalf("one listing gives %v, and another %v", victims, again)
		}
		for _, pod := range pods {
			if len(victims) != len(pods) || !slices.Contains(victims, pod) {
				t.Fatalf("%v are not the pods %v", victims, pods)
			}
		}
	})
}

func TestOrderValidation(t *testing.T) {
	errs := Order{"Priority", "Size", "Priority"}.Validate(field.NewPath("victimOrder"))
	if len(errs) != 2 || errs[0].Field != "victimOrder[1]" || errs[1].Field != "victimOrder[2]" {
		t.Errorf("got %v", errs)
	}
}

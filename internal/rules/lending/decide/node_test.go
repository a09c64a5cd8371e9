package decide

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/evictions"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// percent is a hundredth of the test node's memory.
const percent = 1 << 30

// testNode steps a Lender for a node of 10 cores and 100 GiB.
type testNode struct {
	*Lender
	lending.Sample

	t        *testing.T
	now      time.Time
	policy   lending.Policy
	online   []lending.OnlinePod
	decision Decision
}

func newTestNode(t *testing.T, settings string) *testNode {
	size := reclaimed.Resources{CPU: 10_000, Memory: 100 * percent}
	n := &testNode{Lender: NewLender(), Sample: lending.Sample{Capacity: size, Allocatable: size}, t: t, now: time.Unix(1e9, 0)}
	n.configure(settings)
	return n
}

func (n *testNode) configure(settings string) {
	layer := v1alpha1.Settings{EnableReclaim: new(true)}
	if err := yaml.UnmarshalStrict([]byte(settings), &layer); err != nil {
		n.t.Fatal(err)
	}
	n.policy.Settings = policy.Merge(layer)
	n.policy.Generation++
}

// add adds a reclaimed pod that holds as much memory as it requests.
func (n *testNode) add(name string, priority int32, millicores, memory int64) {
	requests := reclaimed.Resources{CPU: millicores, Memory: memory}
	n.Reclaimed = append(n.Reclaimed, lending.ReclaimedPod{
		Pod:       reclaimed.Pod{UID: types.UID(name), Name: name, Priority: priority, Requests: requests},
		Tolerance: reclaimed.AnyRate, Use: reclaimed.Resources{Memory: memory}, Grace: time.Hour,
	})
}

func (n *testNode) pod(name string) *lending.ReclaimedPod {
	for i := range n.Reclaimed {
		if n.Reclaimed[i].Name == name {
			return &n.Reclaimed[i]
		}
	}
	n.t.Fatalf("no pod %s", name)
	return nil
}

func (n *testNode) step(elapsed time.Duration) *Decision {
	n.now = n.now.Add(elapsed)
	n.Stalls.At = n.now
	n.Observe(n.now, &n.Sample, n.online)
	n.decision = n.Decide(n.now, &n.Sample, &n.policy)
	return &n.decision
}

// expectEvictions steps once a second, and checks who is evicted in that time.
func (n *testNode) expectEvictions(during time.Duration, want string) {
	n.t.Helper()
	var evicted []evictions.Eviction
	for range during / time.Second {
		evicted = append(evicted, n.step(time.Second).Evictions...)
	}
	if got := namesOf(evicted); got != want {
		n.t.Fatalf("evicted %q, want %q", got, want)
	}
}

func (n *testNode) expectReason(want string) {
	n.t.Helper()
	if got := n.decision.Outlook.Conditions.Lending; got.Reason != want {
		n.t.Fatalf("Lending has reason %s (%s), want %s", got.Reason, got.Message, want)
	}
}

func namesOf(chosen []evictions.Eviction) string {
	var names strings.Builder
	for _, eviction := range chosen {
		names.WriteString(eviction.Pod.Name)
	}
	return names.String()
}

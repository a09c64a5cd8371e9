package waitline

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/plugins/internal/teams"
)

// rig is the waker's scheduler and ledger, with one node. It stands in for the real ones so that a test decides
// who has heard of what. Every pod asks for one core.
type rig struct {
	fwk.Handle
	*Waker
	factory  informers.SharedInformerFactory
	snapshot *cache.Snapshot

	mu    sync.Mutex
	cores int64
	woken []string
}

func (r *rig) SharedInformerFactory() informers.SharedInformerFactory { return r.factory }
func (r *rig) SnapshotSharedLister() fwk.SharedLister                 { return r.snapshot }
func (*rig) NominatedPodsForNode(string) []fwk.PodInfo                { return nil }
func (*rig) FreshSince() time.Time                                    { return time.Time{} }
func (*rig) Vacant(pods int) placement.Occupancy                      { return placement.Vacant(pods, 0) }

func (r *rig) Activate(_ klog.Logger, pods map[string]*corev1.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pod := range pods {
		r.woken = append(r.woken, pod.Name)
	}
}

func (r *rig) Read(string) (placement.Report, []placement.Tenant) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return placement.Report{Time: time.Now(), Lending: true, MaxRate: reclaimed.AnyRate, Offered: reclaimed.Resources{CPU: r.cores * 1000, Memory: 1 << 30}}, nil
}

func nodeWith(taints ...corev1.Taint) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node"}, Spec: corev1.NodeSpec{Taints: taints},
		Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("110")}},
	}
}

// withRig runs the test on a clock of its own, with these pods waiting, the oldest first.
func withRig(t *testing.T, pods []string, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{factory: informers.NewSharedInformerFactory(nil, 0), snapshot: cache.NewSnapshot(nil, []*corev1.Node{nodeWith()})}
		var err error
		if r.Waker, err = New(r, r); err != nil {
			t.Fatal(err)
		}
		go r.Run(t.Context())
		_ = r.factory.Core().V1().Nodes().Informer().GetStore().Add(nodeWith())
		for i, name := range pods {
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name), CreationTimestamp: metav1.Unix(int64(i), 0)}}
			_ = r.factory.Core().V1().Pods().Informer().GetStore().Add(pod)
			r.fail(name)
		}
		test(t, r)
	})
}

func (r *rig) begin(name string) {
	pod, _ := r.pods.Pods("ns").Get(name)
	r.AttemptBegan(pod, Shape{Tenant: placement.Tenant{Lent: reclaimed.Resources{CPU: 1000, Memory: 1}, Tolerance: reclaimed.AnyRate}})
}

func (r *rig) fail(name string, unsuitable ...string) {
	r.begin(name)
	r.AttemptFailed(types.UID(name), unsuitable)
}

func (r *rig) offer(cores int64) {
	r.mu.Lock()
	r.cores = cores
	r.mu.Unlock()
	r.RoomGrew("node")
}

// settle returns the pods that have been woken since the last call, once nothing more will happen.
func (r *rig) settle() (woken []string) {
	time.Sleep(time.Minute)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	woken, r.woken = r.woken, nil
	slices.Sort(woken)
	return woken
}

func (r *rig) expect(t *testing.T, want ...string) {
	t.Helper()
	if got := r.settle(); !slices.Equal(got, want) {
		t.Fatalf("woke %v, want %v", got, want)
	}
}

func TestOnlyAsManyPodsAreWokenAsTheRoomHolds(t *testing.T) {
	withRig(t, []string{"a", "b", "c", "d", "e"}, func(t *testing.T, r *rig) {
		r.offer(2)
		r.expect(t, "a", "b")
		r.offer(2)
		r.expect(t)
		r.fail("a", "node") // its share goes to the next
		r.expect(t, "c")
		r.Forget("b")
		r.expect(t, "d")
		r.offer(9) // more room is of no use to a
		r.expect(t, "e")
	})
}

func TestRoomThatComesDuringAnAttemptIsNotLost(t *testing.T) {
	withRig(t, []string{"a"}, func(t *testing.T, r *rig) {
		r.begin("a")
		r.offer(1)
		r.AttemptFailed("a", nil)
		r.expect(t, "a")
	})
}

func TestAPodIsWokenAgainUntilTheSchedulerHasSeenTheNodeChange(t *testing.T) {
	tainted := nodeWith(corev1.Taint{Key: "closed", Effect: corev1.TaintEffectNoSchedule})
	for name, before := range map[string][]*corev1.Node{"a lifted taint": {tainted}, "a new node": nil} {
		t.Run(name, func(t *testing.T) {
			withRig(t, []string{"a"}, func(t *testing.T, r *rig) {
				r.cores, r.snapshot = 1, cache.NewSnapshot(nil, before)
				r.NodeChanged(append(before, nil)[0], nodeWith())
				r.expect(t, "a")
				r.fail("a", "node")
				r.expect(t, "a")

				r.snapshot = cache.NewSnapshot(nil, []*corev1.Node{nodeWith()})
				r.fail("a", "node")
				r.NodeChanged(nodeWith(), nodeWith())
				r.expect(t)
			})
		})
	}
}

func TestEventsFromAllSidesLeaveTheRoomGivenOutExactlyOnce(t *testing.T) {
	var names []string
	for i := range 60 {
		names = append(names, fmt.Sprint(i))
	}
	withRig(t, names, func(t *testing.T, r *rig) {
		var events sync.WaitGroup
		for _, handle := range []func(i int){
			func(i int) { r.offer(int64(i + 1)) },
			func(i int) { r.Forget(types.UID(names[i])) },
			func(i int) { r.fail(names[20+i], "node") },
			func(i int) { r.Hold(types.UID(names[40+i]), "other"); r.Hold(types.UID(names[40+i]), "") },
			func(int) { r.NodeChanged(nil, nodeWith()); r.NodeRemoved("other"); r.Waiting() },
		} {
			events.Go(func() {
				for i := range 20 {
					handle(i)
				}
			})
		}
		events.Wait()
		r.settle()
		r.Waker.mu.Lock()
		defer r.Waker.mu.Unlock()
		if holders := len(r.rooms["node"].holders); holders != 20 || len(r.byUID) != 40 {
			t.Errorf("%d of %d pods hold a share of 20 cores, want 20 of 40", holders, len(r.byUID))
		}
	})
}

func TestAPodThatIsTriedFirstStandsInForAWokenOneOfItsShape(t *testing.T) {
	withRig(t, []string{"a", "b"}, func(t *testing.T, r *rig) {
		r.TakeTurns(teams.NewBook(func() reclaimed.Resources { return reclaimed.Resources{CPU: 1000} }))
		r.offer(1)
		r.expect(t, "a")
		r.fail("b")
		if !r.Holds("a") {
			t.Fatal("a pod that had been tried before took the room")
		}
		_ = r.factory.Core().V1().Pods().Informer().GetStore().Add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "new", UID: "new", CreationTimestamp: metav1.Unix(9, 0)}})
		if r.begin("new"); !r.Holds("new") || r.Holds("a") {
			t.Fatal("the new pod did not get the room")
		}
		r.expect(t)
		r.AttemptFailed("new", []string{"node"})
		r.expect(t, "a")
	})
}

func TestRoomIsKeptFromWakingUntilBinding(t *testing.T) {
	withRig(t, []string{"a"}, func(t *testing.T, r *rig) {
		expectKept := func(when string, want bool) {
			t.Helper()
			if r.AddKept(&placement.Occupancy{}, "node", "other", Shape{}) != want {
				t.Errorf("%s: want kept %t", when, want)
			}
		}
		expectKept("while the pod waits", false)
		r.offer(1)
		r.expect(t, "a")
		expectKept("once it is woken", true)
		r.Hold("a", "node")
		expectKept("while it is being bound", false)
		r.begin("a")
		expectKept("in another attempt", true)
		r.Forget("a")
		expectKept("once it is gone", false)
		r.SetClaims(Claimant{Gang: "gang"}, []Claim{{Node: "node"}})
		expectKept("with a gang's claim", true)
	})
}

func TestTheLineKeepsOnlyAPodsLatestVersion(t *testing.T) {
	withRig(t, []string{"a"}, func(t *testing.T, r *rig) {
		latest := r.byUID["a"].pod.DeepCopy()
		if r.PodChanged(latest); r.byUID["a"].pod != latest {
			t.Error("the earlier version is still there")
		}
	})
}

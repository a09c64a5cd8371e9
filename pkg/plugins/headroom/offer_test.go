package headroom

import (
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
	clocktesting "k8s.io/utils/clock/testing"
	"pgregory.net/rapid"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/config"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
	"gleaner.dev/gleaner/pkg/plugins/internal/reports"
	"gleaner.dev/gleaner/pkg/plugins/internal/waitline"
	"gleaner.dev/gleaner/test/inprocess"
)

// world drives the plugin over kube-scheduler's own cache, and keeps plain books beside it.
type world struct {
	*plugin
	cache    cache.Cache
	snapshot *cache.Snapshot
	clock    *clocktesting.FakeClock
	reports  map[string]*reports.Digest
	pods     []*corev1.Pod
	made     int
}

func must(t *rapid.T, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func drawNode(t *rapid.T) string { return rapid.SampledFrom([]string{"a", "b"}).Draw(t, "node") }

func (w *world) drawPod(t *rapid.T, cpu, memory corev1.ResourceName) *corev1.Pod {
	w.made++
	pod := inprocess.Pod(fmt.Sprint(w.made))
	pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{
		cpu:    *resource.NewScaledQuantity(rapid.Int64Range(1, 4).Draw(t, "cpu"), map[corev1.ResourceName]resource.Scale{corev1.ResourceCPU: resource.Milli}[cpu]),
		memory: reclaimed.MemoryQuantity(rapid.Int64Range(0, 4).Draw(t, "memory")),
	}
	return pod
}

func (w *world) report(t *rapid.T) {
	node, amount := drawNode(t), rapid.Int64Range(0, 16)
	latest := &reports.Digest{ObjectMeta: metav1.ObjectMeta{Name: node}, Report: placement.Report{
		Time: w.clock.Now(), Lending: rapid.IntRange(0, 9).Draw(t, "state") < 9, MaxRate: reclaimed.AnyRate,
		Offered:        reclaimed.Resources{CPU: 16 - amount.Draw(t, "cpu"), Memory: 16 - amount.Draw(t, "memory")},
		OnlineRequests: reclaimed.Resources{CPU: amount.Draw(t, "online"), Memory: amount.Draw(t, "online")},
	}}
	w.ledger.record(w.reports[node], latest, false)
	w.reports[node] = latest
}

// hasRoom is the rule, by the books.
func (w *world) hasRoom(node string, pod *corev1.Pod) bool {
	if w.reports[node] == nil {
		return false
	}
	report, lent, online := w.reports[node].Report, reclaimed.Requests(pod), reclaimed.Resources{}
	needsMemory := lent.Memory > 0
	for _, resident := range w.pods {
		if resident.Spec.NodeName == node {
			lent, online = lent.Add(reclaimed.Requests(resident)), online.Add(reclaimed.OnlineRequests(resident))
		}
	}
	return report.Lending && w.clock.Since(report.Time) <= 3*time.Minute &&
		lent.CPU+max(online.CPU-report.OnlineRequests.CPU, 0) <= report.Offered.CPU &&
		(!needsMemory || lent.Memory+max(online.Memory-report.OnlineRequests.Memory, 0) <= report.Offered.Memory)
}

// schedule runs a cycle: the nodes are filtered side by side, each beside a variant such as preemption tries.
func (w *world) schedule(t *rapid.T) {
	pod, state := w.drawPod(t, v1alpha1.ResourceMilliCPU, v1alpha1.ResourceMemory), framework.NewCycleState()
	profile.Rehearsal.Set(state) // there is no waker
	must(t, w.cache.UpdateSnapshot(klog.Logger{}, w.snapshot))
	nodes, err := w.snapshot.NodeInfos().List()
	must(t, err)
	_, status := w.PreFilter(t.Context(), state, pod, nodes)
	admitted := make([]bool, len(nodes))
	var filters sync.WaitGroup
	for i, node := range nodes {
		if variant := node.Snapshot(); len(node.GetPods()) > 0 {
			must(t, variant.RemovePod(klog.Logger{}, node.GetPods()[0].GetPod()))
			filters.Go(func() { w.Filter(t.Context(), state, pod, variant) })
		}
		filters.Go(func() { admitted[i] = status.IsSuccess() && w.Filter(t.Context(), state, pod, node).IsSuccess() })
	}
	filters.Wait()
	for i, node := range nodes {
		if name := node.Node().Name; admitted[i] != w.hasRoom(name, pod) {
			t.Fatalf("node %s admits %v: %t, with report %+v", name, reclaimed.Requests(pod), admitted[i], w.reports[name])
		}
	}
	if node := drawNode(t); w.hasRoom(node, pod) {
		pod.Spec.NodeName, w.pods = node, append(w.pods, pod)
		must(t, w.cache.AssumePod(klog.Logger{}, pod))
	}
}

// settle ends a binding either way, or deletes a bound pod.
func (w *world) settle(t *rapid.T) {
	if len(w.pods) == 0 {
		return
	}
	i := rapid.IntRange(0, len(w.pods)-1).Draw(t, "pod")
	switch assumed, _ := w.cache.IsAssumedPod(w.pods[i]); {
	case !assumed:
		must(t, w.cache.RemovePod(klog.Logger{}, w.pods[i]))
	case rapid.Bool().Draw(t, "refused"):
		must(t, w.cache.ForgetPod(klog.Logger{}, w.pods[i]))
	default:
		must(t, w.cache.AddPod(klog.Logger{}, w.pods[i]))
		return
	}
	w.pods = slices.Delete(w.pods, i, i+1)
}

func TestTheOfferIsNeverExceededUnderAnyOrderOfEvents(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1") // the same cases on every run, unless another seed is asked for
	}
	metrics.Register()
	rapid.Check(t, func(t *rapid.T) {
		w := &world{
			cache: cache.New(t.Context(), nil, false, false), snapshot: cache.NewEmptySnapshot(),
			clock: clocktesting.NewFakeClock(time.Unix(1_000_000, 0)), reports: map[string]*reports.Digest{},
		}
		w.plugin = &plugin{catchUp: func() {}, waker: &waitline.Waker{}, ledger: newLedger(new(config.DefaultHeadroomArgs()), w.clock, w.snapshot)}
		w.cache.AddNode(klog.Logger{}, inprocess.Node("a"))
		w.cache.AddNode(klog.Logger{}, inprocess.Node("b"))
		t.Repeat(map[string]func(*rapid.T){
			"report": w.report, "report again": w.report, "schedule": w.schedule, "schedule again": w.schedule, "settle": w.settle,
			"wait": func(*rapid.T) { w.clock.Step(time.Minute) },
			"delete a report": func(t *rapid.T) {
				if last := w.reports[drawNode(t)]; last != nil {
					w.ledger.record(last, nil, false)
					delete(w.reports, last.Name)
				}
			},
			"bind an online pod": func(t *rapid.T) {
				pod := w.drawPod(t, corev1.ResourceCPU, corev1.ResourceMemory)
				pod.Spec.NodeName, w.pods = drawNode(t), append(w.pods, pod)
				must(t, w.cache.AddPod(klog.Logger{}, pod))
			},
		})
	})
}

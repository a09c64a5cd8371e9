package integration

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

const sceneLabel = "test.gleaner.dev/scene"

// scene is one scheduling test's nodes and pods, under short names. Its pods select its nodes,
// so a scheduler that has yet to hear of the last scene's end cannot confuse the two.
type scene struct {
	cluster
	t  *testing.T
	ns string
	id string // the first namespace, which names the nodes for every team
}

type podEdit func(*corev1.Pod)

func (c cluster) scene(t *testing.T) scene {
	ns := c.fresh(t)
	c.expectTrueReasons(t)
	return scene{cluster: c, t: t, ns: ns, id: ns}
}

// expectTrueReasons fails the test if a reclaimed pod is ever Unschedulable, for which an autoscaler would add a node,
// or if an online pod is said to wait for headroom, for which it would add none.
func (c cluster) expectTrueReasons(t *testing.T) {
	var first atomic.Pointer[corev1.Pod]
	c.FollowPods(t.Context(), func(pod *corev1.Pod) {
		wrong := sandbox.ReasonWaiting
		if reclaimed.Is(pod) {
			wrong = corev1.PodReasonUnschedulable
		}
		if sandbox.Scheduled(pod).Reason == wrong {
			first.CompareAndSwap(nil, pod)
		}
	})
	t.Cleanup(func() {
		if pod := first.Load(); pod != nil {
			t.Errorf("pod %s must never be %s: %s", pod.Name, sandbox.Scheduled(pod).Reason, sandbox.WhyWaiting(pod))
		}
	})
}

func (s scene) nodeName(short string) string { return s.id + "-" + short }

func (s scene) node(short string, edits ...func(*corev1.Node)) *corev1.Node {
	node := sandbox.Node(s.nodeName(short), "64", "256Gi")
	node.Labels[sceneLabel] = s.id
	for _, edit := range edits {
		edit(node)
	}
	return s.addNodeObject(s.t, node)
}

// offer reports this much CPU, and ample memory.
func (s scene) offer(short, cpu string, edits ...func(*v1alpha1.NodeHeadroomStatus)) {
	status := sandbox.Offer(cpu, "128Gi")
	for _, edit := range edits {
		edit(&status)
	}
	s.report(s.t, s.nodeName(short), status)
}

// lend adds a node for each offer, named a, b, c and so on.
func (s scene) lend(cpus ...string) {
	for i, cpu := range cpus {
		short := string(rune('a' + i))
		s.node(short)
		s.offer(short, cpu)
	}
}

// sync returns once the scheduler has seen every node, report and pod written so far. Each watch is in order,
// so it is enough that a later pod binds to a later node.
func (s scene) sync() {
	s.t.Helper()
	name := fmt.Sprint("sync-", time.Now().UnixNano())
	node := s.lendingNode(s.t, name, "1", "1Gi")
	pod := sandbox.ReclaimedPod(s.ns, name, "1", "1Gi")
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: name}
	s.create(s.t, pod)
	s.waitBound(s.t, pod)
	s.remove(s.t, pod, node, &v1alpha1.NodeHeadroom{ObjectMeta: metav1.ObjectMeta{Name: name}})
}

func (s scene) batch(name, cpu string, edits ...podEdit) *corev1.Pod {
	return s.submit(sandbox.ReclaimedPod(s.ns, name, cpu, "64Mi"), edits)
}

func (s scene) batches(prefix string, count int, cpu string, edits ...podEdit) {
	for i := range count {
		s.batch(fmt.Sprint(prefix, i), cpu, edits...)
	}
}

func (s scene) service(name, cpu string, edits ...podEdit) *corev1.Pod {
	return s.submit(sandbox.Pod(s.ns, name, cpu, ""), edits)
}

func (s scene) submit(pod *corev1.Pod, edits []podEdit) *corev1.Pod {
	s.t.Helper()
	pod.Spec.NodeSelector = map[string]string{sceneLabel: s.id}
	for _, edit := range edits {
		edit(pod)
	}
	s.create(s.t, pod)
	return pod
}

func (s scene) on(short string) podEdit {
	return func(pod *corev1.Pod) { pod.Spec.NodeName = s.nodeName(short) }
}

func (s scene) priority(value int32) podEdit {
	class := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("priority", value)}, Value: value}
	must(s.t, client.IgnoreAlreadyExists(s.Client.Create(s.t.Context(), class)))
	edit := func(pod *corev1.Pod) { pod.Spec.PriorityClassName = class.Name }
	eventually(s.t, func() error { // admission reads a cache
		probe := sandbox.Pod(s.ns, "probe", "", "")
		edit(probe)
		return s.Client.Create(s.t.Context(), probe, client.DryRunAll)
	})
	return edit
}

func tolerating(rate string) podEdit {
	return func(pod *corev1.Pod) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationSuppressionTolerance, rate)
	}
}

// throughGleaner sends an online pod to Gleaner's profile.
func throughGleaner(pod *corev1.Pod) {
	pod.Spec.SchedulerName = v1alpha1.SchedulerName
	metav1.SetMetaDataLabel(&pod.ObjectMeta, v1alpha1.LabelClass, v1alpha1.ClassOnline)
}

// placement counts the pods whose name has this prefix: by node, under "refused", or under "untried".
func (s scene) placement(prefix string) map[string]int {
	counts := map[string]int{}
	for _, pod := range s.pods(s.t, s.ns) {
		switch {
		case !strings.HasPrefix(pod.Name, prefix):
		case pod.Spec.NodeName != "":
			counts[strings.TrimPrefix(pod.Spec.NodeName, s.id+"-")]++
		case sandbox.WhyWaiting(&pod) != "":
			counts["refused"]++
		default:
			counts["untried"]++
		}
	}
	return counts
}

// expect waits for this placement, and checks that it holds once the scheduler has dealt with all before it.
func (s scene) expect(prefix string, want map[string]int) {
	s.t.Helper()
	eventually(s.t, func() error { return s.placed(prefix, want) })
	s.sync()
	must(s.t, s.placed(prefix, want))
}

func (s scene) placed(prefix string, want map[string]int) error {
	if got := s.placement(prefix); !maps.Equal(got, want) {
		return fmt.Errorf("pods %q* are placed %v, want %v", prefix, got, want)
	}
	return nil
}

func (s scene) expectOn(pod *corev1.Pod, short string) {
	s.t.Helper()
	if got := s.waitBound(s.t, pod); got != s.nodeName(short) {
		s.t.Fatalf("pod %s is on %s, want %s", pod.Name, got, s.nodeName(short))
	}
}

func (s scene) expectRefusal(pod *corev1.Pod, reason string) {
	s.t.Helper()
	eventually(s.t, func() error {
		if message := s.waitUnschedulable(s.t, pod); !strings.Contains(message, reason) {
			return fmt.Errorf("pod %s was told %q, want %q", pod.Name, message, reason)
		}
		return nil
	})
}

// preempted returns the pods that the scheduler has preempted. Without a kubelet they stay, terminating.
func (s scene) preempted() (names []string) {
	for _, pod := range s.pods(s.t, s.ns) {
		if pod.DeletionTimestamp != nil && slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
			return condition.Type == corev1.DisruptionTarget && condition.Reason == corev1.PodReasonPreemptionByScheduler
		}) {
			names = append(names, pod.Name)
		}
	}
	return names
}

func (s scene) onlyPreempted(want ...string) error {
	if got := s.preempted(); !slices.Equal(got, want) {
		return fmt.Errorf("preempted %v, want %v", got, want)
	}
	return nil
}

// expectVictims waits until exactly these pods are preempted, and then ends them as their kubelet would.
func (s scene) expectVictims(want ...string) {
	s.t.Helper()
	eventually(s.t, func() error { return s.onlyPreempted(want...) })
	s.sync()
	must(s.t, s.onlyPreempted(want...))
	for _, name := range want {
		s.remove(s.t, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: name}})
	}
}

// schedulerConfig returns the shipped configuration with each old text replaced by the new one after it.
func schedulerConfig(t *testing.T, oldAndNew ...string) []byte {
	t.Helper()
	content, err := os.ReadFile(sandbox.Path("manifests", "scheduler-config.yaml"))
	must(t, err)
	for pair := range slices.Chunk(oldAndNew, 2) {
		if !strings.Contains(string(content), pair[0]) {
			t.Fatalf("the shipped configuration has no %q", pair[0])
		}
		content = []byte(strings.Replace(string(content), pair[0], pair[1], 1))
	}
	return content
}

// schedulerMetric sums the series that match the pattern.
func schedulerMetric(t *testing.T, scheduler *sandbox.Process, pattern string) (sum float64) {
	t.Helper()
	text, err := scheduler.Metrics(t.Context())
	must(t, err)
	for _, match := range regexp.MustCompile(`(?m)^`+pattern+`.* (\S+)$`).FindAllStringSubmatch(text, -1) {
		value, err := strconv.ParseFloat(match[1], 64)
		must(t, err)
		sum += value
	}
	return sum
}

func expectNothingForbidden(t *testing.T, scheduler *sandbox.Process) {
	t.Helper()
	if refused := schedulerMetric(t, scheduler, `rest_client_requests_total\{code="403"`); refused > 0 {
		t.Errorf("the API server forbade %v of the scheduler's requests", refused)
	}
}

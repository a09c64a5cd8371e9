package plugins_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
	cachetesting "k8s.io/client-go/tools/cache/testing"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/pkg/plugins"
	"gleaner.dev/gleaner/pkg/plugins/fairshare"
	"gleaner.dev/gleaner/pkg/plugins/gang"
	"gleaner.dev/gleaner/pkg/plugins/headroom"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
	"gleaner.dev/gleaner/pkg/plugins/internal/watches"
	"gleaner.dev/gleaner/pkg/plugins/preemption"
	"gleaner.dev/gleaner/test/inprocess"
)

// scene is the shipped profile, with nodes a and b.
type scene struct {
	*inprocess.Cluster
	groups, reports *cachetesting.FakeControllerSource
}

func build(t *testing.T, oldAndNew ...string) (scene, error) {
	s := scene{Cluster: inprocess.New(t)}
	feed := func(example runtime.Object) *cachetesting.FakeControllerSource {
		source := cachetesting.NewFakeControllerSource()
		s.Factory.InformerFor(example, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
			informer := cache.NewSharedIndexInformer(source, example, 0, nil)
			if _, isReport := example.(*watches.Report); isReport {
				return &profile.Shared{SharedIndexInformer: informer}
			}
			return informer
		})
		return source
	}
	s.groups, s.reports = feed(&watches.Group{}), feed(&watches.Report{})
	feed(&watches.Native{})
	shipped, err := os.ReadFile("../../manifests/scheduler-config.yaml")
	s.Must(err)
	s.Add(inprocess.Node("a"), inprocess.Node("b"))
	return s, s.Build(strings.NewReplacer(oldAndNew...).Replace(string(shipped)),
		frameworkruntime.Registry{gang.Name: gang.New, fairshare.Name: fairshare.New, headroom.Name: headroom.New, preemption.Name: preemption.New})
}

// start runs the scene with these offers on a and b.
func start(t *testing.T, a, b int64, residents ...runtime.Object) scene {
	s, err := build(t)
	s.Must(err)
	s.Add(residents...)
	s.offer("a", a)
	s.offer("b", b)
	s.Must(plugins.QuietenQueue(t.Context(), s.Scheduler))
	s.Run()
	return s
}

func (s scene) offer(node string, cores int64) {
	s.reports.Modify(&watches.Report{ObjectMeta: metav1.ObjectMeta{Name: node}, WatchedReport: placement.WatchedReport{Report: placement.Report{
		Time: time.Now(), Lending: true, MaxRate: reclaimed.AnyRate, Offered: reclaimed.Resources{CPU: cores * 1000, Memory: 1 << 30},
	}}})
}

// batch returns a reclaimed pod of one core.
func batch(name string, priority int32) *corev1.Pod {
	pod := inprocess.Pod(name)
	pod.Spec.Priority = &priority
	pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{v1alpha1.ResourceMilliCPU: resource.MustParse("1000"), v1alpha1.ResourceMemory: resource.MustParse("1")}
	return pod
}

func (s scene) members(name string, count int, edit func(i int, pod *corev1.Pod)) {
	for i := range count {
		pod := batch(fmt.Sprint(name, i), -100)
		if pod.Labels[podgroup.PodGroupLabel] = name; edit != nil {
			edit(i, pod)
		}
		s.Add(pod)
	}
}

func (s scene) group(name string, minMember int32) {
	s.groups.Modify(&watches.Group{Group: placement.Group{PodGroup: podgroup.PodGroup{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}, Spec: podgroup.PodGroupSpec{MinMember: minMember},
	}}})
}

// count says how many of the pods with this prefix are bound, and how many have been told this.
func (s scene) count(prefix, reason string) (bound, told int) {
	for name, pod := range s.Pods() {
		switch {
		case !strings.HasPrefix(name, prefix):
		case pod.Spec.NodeName != "":
			bound++
		case strings.Contains(fmt.Sprint(pod.Status.Conditions), reason):
			told++
		}
	}
	return bound, told
}

func (s scene) expect(prefix string, bound, told int, reason string) {
	s.Await(fmt.Sprintf("%d of %s* are bound and %d told %q", bound, prefix, told, reason), func() bool {
		gotBound, gotTold := s.count(prefix, reason)
		return gotBound == bound && gotTold == told
	})
}

func TestGangsThatComeAtOnceTakeTurnsWhole(t *testing.T) {
	s := start(t, 0, 0)
	gangs := []string{"job-x", "job-y", "job-z"}
	var arrivals sync.WaitGroup
	for _, gang := range gangs {
		arrivals.Go(func() { s.members(gang, 4, nil) })
		arrivals.Go(func() { s.group(gang, 4) })
	}
	for _, node := range []string{"a", "b"} {
		arrivals.Go(func() {
			for cores := range int64(4) {
				s.offer(node, cores)
			}
		})
	}
	arrivals.Wait()
	for left := len(gangs); left > 0; left-- {
		s.expect("job", 4, 4*(left-1), "has no room for its minMember of 4")
		for _, gang := range gangs {
			bound, _ := s.count(gang, "")
			if bound%4 != 0 {
				t.Fatalf("%d of the 4 members of %s are bound", bound, gang)
			}
			if bound == 4 {
				for i := range bound {
					s.Remove(fmt.Sprint(gang, i))
				}
				break
			}
		}
	}
}

func TestAMemberThatMayNotPreemptKeepsItsGangFromPreempting(t *testing.T) {
	for name, never := range map[string]int{"none": 0, "one": 1, "all": 2} {
		t.Run(name, func(t *testing.T) {
			low := batch("low", -1000)
			low.Spec.NodeName = "a"
			s := start(t, 1, 1, low)
			s.group("job", 2)
			s.members("job", 2, func(i int, pod *corev1.Pod) {
				if i < never {
					pod.Spec.PreemptionPolicy, pod.Spec.NodeSelector = new(corev1.PreemptNever), map[string]string{corev1.LabelHostname: []string{"b", "a"}[i]}
				}
			})
			if never == 0 {
				s.expect("job", 2, 0, "")
			} else {
				s.expect("job", 0, 2, "has no room")
			}
			if spared := s.Pods()["low"] != nil; spared != (never > 0) {
				t.Errorf("the pod of lower priority was spared: %t", spared)
			}
		})
	}
}

func TestALonePodThatMayNotPreemptWaitsForRoom(t *testing.T) {
	low, polite := batch("low", -1000), batch("polite", -100)
	low.Spec.NodeName, polite.Spec.PreemptionPolicy = "a", new(corev1.PreemptNever)
	s := start(t, 1, 0, low, polite)
	s.expect("polite", 0, 1, "Insufficient")
	s.offer("b", 1)
	s.expect("", 2, 0, "")
}

func TestAnAnnotationStandsInForAMissingPodGroup(t *testing.T) {
	s := start(t, 1, 1)
	s.members("job", 3, nil)
	s.expect("job", 0, 3, "not found")
	for _, pod := range s.Pods() {
		pod.Annotations = map[string]string{reclaimed.AnnotationQuorum: "3"}
		_, err := s.Client.CoreV1().Pods(pod.Namespace).Update(t.Context(), pod, metav1.UpdateOptions{})
		s.Must(err)
	}
	s.expect("job", 0, 3, "has no room for its minMember of 3")
	s.group("job", 2)
	s.expect("job", 2, 1, "Insufficient")
}

// This scheduler's queue is not wrapped, which costs only speed.
func TestAMemberWhoseBindingIsRefusedIsPlacedAgain(t *testing.T) {
	s, err := build(t)
	s.Must(err)
	var refused atomic.Bool
	s.Client.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return action.GetSubresource() == "binding" && refused.CompareAndSwap(false, true), nil, errors.New("refused")
	})
	s.offer("a", 3)
	s.group("job", 3)
	s.members("job", 3, nil)
	s.Run()
	if s.expect("job", 3, 0, ""); !refused.Load() {
		t.Error("no binding was refused")
	}
}

func TestAProfileThatCannotWorkIsRefused(t *testing.T) {
	const point = "      preScore:"
	for want, edits := range map[string][]string{
		"runs Gang before VolumeBinding": {point, "      preBind: {enabled: [{name: Gang}]}\n" + point},
		"runs only part of Headroom":     {"          - name: Headroom\n            weight: 2\n", ""},
		"ignoredResourceGroups":          {"ignoredResourceGroups: [gleaner.dev]", "ignoredResourceGroups: []"},
	} {
		if _, err := build(t, edits...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

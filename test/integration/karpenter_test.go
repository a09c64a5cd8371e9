package integration

import (
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const laterAtMost = 3 * time.Minute

// figures are what one cluster of a comparison has measured, by name.
type figures map[string]time.Duration

// besideControl runs a scenario on a cluster with a backlog of reclaimed pods and, at the same time, on one without.
func besideControl(t *testing.T, setting cloud, scenario func(*karpenterRig) figures) (batch, control figures) {
	t.Helper()
	if os.Getenv("GLEANER_KARPENTER") == "" {
		t.Skip("`make test-karpenter` runs this")
	}
	var both sync.WaitGroup
	both.Go(func() { t.Run("batch", func(t *testing.T) { batch = scenario(newKarpenterRig(t, setting, true)) }) })
	both.Go(func() {
		t.Run("control", func(t *testing.T) { control = scenario(newKarpenterRig(t, setting, false)) })
	})
	both.Wait()
	for name := range batch {
		t.Logf("%s: %s with batch, and %s without", name, batch[name].Round(10*time.Millisecond), control[name].Round(10*time.Millisecond))
	}
	return batch, control
}

func (r *karpenterRig) shrink(emptying bool) time.Duration {
	r.scale(12, false)
	r.awaitServices(12, 6)
	r.scale(4, emptying)
	took := r.await("two nodes are left", func() bool { return len(r.allNodes()) == 2 })
	r.awaitServices(4, 2)
	return took
}

func shrinkAndDrift(r *karpenterRig) figures {
	shrink := r.shrink(false)
	r.setImage("second")
	drift := r.await("every node is replaced", func() bool {
		return !slices.ContainsFunc(r.allNodes(), func(node *corev1.Node) bool { return node.Labels["image"] != "second" })
	})
	r.awaitServices(4, 2)
	return figures{"shrink": shrink, "drift": drift}
}

func TestKarpenterRemovesAndReplacesNodes(t *testing.T) {
	for name, test := range map[string]struct {
		cloud
		scenario func(*karpenterRig) figures
	}{
		"at its defaults": {cloud{"consolidateAfter: 0s", 110, 150, "200m", time.Hour}, shrinkAndDrift},
		"after a minute, with short pods and few slots": {cloud{"consolidateAfter: 1m", 30, 150, "50m", 20 * time.Second}, shrinkAndDrift},
		"only when empty": {
			cloud{"consolidateAfter: 1m, consolidationPolicy: WhenEmpty", 110, 150, "200m", time.Hour},
			func(r *karpenterRig) figures { return figures{"shrink": r.shrink(true)} },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			batch, control := besideControl(t, test.cloud, test.scenario)
			for step := range batch {
				if batch[step] > control[step]+laterAtMost {
					t.Errorf("the %s is more than %s late", step, laterAtMost)
				}
			}
		})
	}
}

// Two hours of the day pass in each step, so whatever batch delays weighs a hundred times more than it would.
func TestKarpenterFollowsADay(t *testing.T) {
	t.Parallel()
	const step = 72 * time.Second
	batch, control := besideControl(t, cloud{"consolidateAfter: 0s", 110, 150, "200m", time.Hour}, func(r *karpenterRig) figures {
		r.scale(4, false)
		r.awaitServices(4, 2)
		before, _ := r.totals()
		for _, services := range []int32{4, 6, 10, 12, 12, 10, 12, 10, 8, 6, 4, 4} {
			r.scale(services, false)
			time.Sleep(step)
		}
		after, _ := r.totals()
		return figures{"node time": after - before}
	})
	if float64(batch["node time"]) > 1.05*float64(control["node time"]) {
		t.Error("batch costs more than 5% of the node time")
	}
}

func TestKarpenterAddsNodesOnlyForServices(t *testing.T) {
	batch, control := besideControl(t, cloud{"consolidateAfter: 0s", 110, 2000, "200m", time.Hour}, func(r *karpenterRig) figures {
		r.scale(2, false)
		r.awaitServices(2, 1)
		if r.lends {
			// The NodePool can make a node with this label.
			r.replicaSet("selecting", 5, optedInPod("", "", "1", "1Gi"), func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"example.com/wanted": "true"} })
			r.await("the backlog is there", func() bool { return len(r.podsOf("batch")) == int(r.backlog) })
			// A new node would not have this taint, so one would help the backlog.
			node := r.allNodes()[0].DeepCopy()
			r.update(r.t, node, func() {
				node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "example.com/taken", Effect: corev1.TaintEffectNoSchedule})
			})
		}
		time.Sleep(time.Minute)
		if _, made := r.totals(); made != 1 {
			r.t.Errorf("%d nodes were made for two services", made)
		}
		var times []time.Duration
		for services := 4; services <= 16; services += 2 {
			r.scale(int32(services), false)
			times = append(times, r.await("a new node has its services", func() bool { return len(r.running("service")) == services }))
			time.Sleep(5 * time.Second)
		}
		slices.Sort(times)
		return figures{"a new node": times[len(times)/2]}
	})
	if float64(batch["a new node"]) > 1.2*float64(control["a new node"]) {
		t.Error("a service waits more than 1.2 times as long for its node")
	}
}

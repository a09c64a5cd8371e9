package soak

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// TestEachCheckCanFail does the harm that the soak looks for, on the soak's own cluster.
func TestEachCheckCanFail(t *testing.T) {
	r := newRig(t)
	ctx, node := t.Context(), r.nodes[0]
	observe := func(t *testing.T, later time.Duration) error {
		_, faults, err := r.observe(ctx, time.Now().Add(later))
		must(t, err)
		return errors.Join(faults...)
	}
	says := func(t *testing.T, fault error, want string) {
		t.Helper()
		if !strings.Contains(fmt.Sprint(fault), want) {
			t.Errorf("want a fault that says %q, got: %v", want, fault)
		}
	}
	// place puts one pod of a new job on the node, and checks that this alone is no fault.
	place := func(t *testing.T, name string, edits ...func(*corev1.Pod)) *corev1.Pod {
		all := kinds()
		pod := r.work.add(time.Now(), all[slices.IndexFunc(all, func(k kind) bool { return k.name == name })]).template.DeepCopy()
		pod.Spec.NodeName = node.name
		for _, edit := range edits {
			edit(pod)
		}
		must(t, r.CreatePod(ctx, pod))
		must(t, observe(t, 0))
		t.Cleanup(func() {
			clear(r.work.jobs)
			must(t, client.IgnoreNotFound(r.Client.Delete(ctx, pod, client.GracePeriodSeconds(0))))
			_ = observe(t, 0) // the node lets go of the pod
		})
		return pod
	}
	must(t, sandbox.Poll(ctx, func() error {
		if r.offers.largest(time.Now(), node.name).Memory == 0 {
			return errors.New("the node offers nothing yet")
		}
		return nil
	}))

	t.Run("an online pod is evicted", func(t *testing.T) {
		must(t, r.Client.SubResource("eviction").Create(ctx, place(t, "service"), &policyv1.Eviction{}))
		says(t, observe(t, 0), "was removed")
	})
	t.Run("an online pod is resized", func(t *testing.T) {
		smaller := `{"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "100m"}}}]}}`
		pod := place(t, "service")
		// The API server does not resize a running container whose status shows no resources.
		must(t, r.Client.Status().Patch(ctx, pod, client.RawPatch(types.MergePatchType, []byte(`{"status": {"phase": "Running", "containerStatuses": null}}`))))
		must(t, r.Client.SubResource("resize").Patch(ctx, pod, client.RawPatch(types.StrategicMergePatchType, []byte(smaller))))
		says(t, observe(t, 0), "was resized")
	})
	t.Run("an online pod's cgroup is written to and put back", func(t *testing.T) {
		group := node.tenants[place(t, "service").UID].group
		must(t, sandbox.Poll(ctx, func() error { // a file's time is coarse
			node.files.Write(group, "cpu.max", "10000 100000")
			node.files.Write(group, "cpu.max", "max 100000")
			if len(node.checkOnlineCgroups()) == 0 {
				return errors.New("the write is not seen")
			}
			return nil
		}))
		says(t, observe(t, 0), "was written to")
	})
	t.Run("a gang stays half bound, and the scheduler binds nothing", func(t *testing.T) {
		place(t, "gang")
		must(t, observe(t, 0))
		fault := observe(t, 2*waitLimit)
		says(t, fault, "has been half bound")
		says(t, fault, "has been idle")
	})
	t.Run("a boost does not end", func(t *testing.T) {
		place(t, "boosted", func(pod *corev1.Pod) { pod.Annotations[v1alpha1.AnnotationStartupBoostDuration] = "5m" })
		says(t, observe(t, 2*waitLimit), "has been boosted")
	})
	t.Run("an offer is exceeded", func(t *testing.T) {
		place(t, "single")
		for _, pod := range []*corev1.Pod{sandbox.ReclaimedPod(namespace, "cpu", "8", "1Mi"), sandbox.ReclaimedPod(namespace, "memory", "1m", "27Gi")} {
			pod.Spec.NodeName = node.name
			must(t, r.CreatePod(ctx, pod))
			says(t, observe(t, 0), "an offer is exceeded: with pod "+pod.Name)
			must(t, r.Client.Delete(ctx, pod, client.GracePeriodSeconds(0)))
		}
	})
	t.Run("goroutines and memory grow", func(t *testing.T) {
		const samples, connections = 16, 250
		for range samples {
			// The agent keeps a goroutine and its buffers for each connection that stays open.
			for range connections {
				connection, err := net.Dial("tcp", node.agent.Flag("metrics-bind-address"))
				must(t, err)
				t.Cleanup(func() { connection.Close() })
				_, err = io.WriteString(connection, "GET /absent HTTP/1.1\r\nHost: agent\r\n\r\n")
				must(t, err)
				_, err = connection.Read(make([]byte, 1))
				must(t, err)
			}
			r.sample(ctx, false)
		}
		_, fault := r.usage[node.agent].flat()
		for _, g := range gauges() {
			says(t, fault, g.name)
		}
	})
	t.Run("a component exits by itself", func(t *testing.T) {
		must(t, errors.Join(r.restart(time.Now())...))
		node.agent.Kill()
		says(t, errors.Join(r.restart(time.Now())...), "exited by itself")
	})
}

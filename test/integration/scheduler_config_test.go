package integration

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

func TestSchedulerConfiguration(t *testing.T) {
	// Like the API servers before 1.37, this one does not serve DeviceTaintRules.
	c := newClusterWith(t, sandbox.Options{APIServerArgs: []string{"--runtime-config=resource.k8s.io/v1/devicetaintrules=false"}})

	t.Run("a configuration that cannot work stops start-up, and says why", func(t *testing.T) {
		for _, bad := range []struct{ old, new, want string }{
			{"maxReportAge: 3m", "maxReportAg: 3m", `unknown field \"maxReportAg\"`},
			{"maxReportAge: 3m", "maxReportAge: 0s", "maxReportAge: Invalid value"},
			{"maxReportAge: 3m", "maxReportAge: soon", "maxReportAge"},
			{"maxReportAge: 3m", "reservedPodSlots: many", "reservedPodSlots"},
			{"[Priority, CPURequest,", "[Priority, Size,", "victimOrder[1]: Unsupported value"},
			{"victimOrder:", "minCandidateNodesPercentage: 101\n          victimOrder:", "minCandidateNodesPercentage"},
			{"pluginConfig:", "pluginConfig:\n      - {name: Gang, args: {timeout: 1}}", `unknown field \"timeout\"`},
			{"ignoredResourceGroups: [gleaner.dev]", "ignoredResources: [gleaner.dev/memory]", "add `ignoredResourceGroups: [gleaner.dev]`"},
			{"- name: DefaultPreemption", "- name: ImageLocality", "add DefaultPreemption to plugins.multiPoint.disabled"},
			{"      preScore:", "      reserve: {disabled: [{name: Headroom}]}\n      preScore:", "runs only part of Headroom"},
		} {
			expectStartUpError(t, c, sandbox.SchedulerOptions{Config: schedulerConfig(t, bad.old, bad.new)}, bad.want)
		}
	})

	t.Run("bad args are told even while the API server is down", func(t *testing.T) {
		address, err := sandbox.FreeAddress()
		must(t, err)
		down := rest.CopyConfig(c.Config)
		down.Host = "https://" + address
		config := schedulerConfig(t, "maxReportAge: 3m", "reservedPodSlots: -1")
		expectStartUpError(t, c, sandbox.SchedulerOptions{Config: config, Identity: down}, "reservedPodSlots: Invalid value")
	})

	t.Run("args change the score and the victims, beside default-scheduler in one process", func(t *testing.T) {
		s := c.scene(t)
		scheduler := c.schedulerWith(t, sandbox.SchedulerOptions{Config: schedulerConfig(t,
			"profiles:", "profiles:\n  - schedulerName: default-scheduler",
			"LeastAllocated", "MostAllocated",
			"{name: cpu, weight: 1}", "{name: gleaner.dev/millicpu, weight: 9}",
			"[Priority, CPURequest, StartTime, Name]", "[MemoryRequest]",
		)})
		if log := scheduler.Log(); !strings.Contains(log, `does not serve" feature="DRADeviceTaintRules"`) {
			t.Error("the log does not say that a feature was turned off")
		}
		s.lend("4", "4")
		s.batch("cpu-heavy", "2", s.on("a"))
		s.submit(sandbox.ReclaimedPod(s.ns, "memory-heavy", "1", "100Gi"), []podEdit{s.on("b")})
		s.sync()
		s.expectOn(s.batch("packed", "2"), "a")
		s.expectOn(s.batch("rest", "3"), "b")
		preemptor := s.batch("urgent", "1", s.priority(-20))
		s.expectVictims("memory-heavy")
		s.expectOn(preemptor, "b")
		s.waitBound(t, s.service("web", "1"))
	})

	t.Run("a report expires by the scheduler's clock, whatever the node's says", func(t *testing.T) {
		s := c.scene(t)
		scheduler := c.schedulerWith(t, sandbox.SchedulerOptions{Config: schedulerConfig(t, "maxReportAge: 3m", "maxReportAge: 1s")})
		s.node("a")
		// With no field at all, the API server would not record the later writes.
		s.create(t, &v1alpha1.NodeHeadroom{ObjectMeta: metav1.ObjectMeta{Name: s.nodeName("a"), Labels: map[string]string{sceneLabel: s.ns}}})
		beat := 0
		heartbeat := func(skew time.Duration) {
			beat++
			s.offer("a", "8", func(status *v1alpha1.NodeHeadroomStatus) {
				status.UpdateTime.Time = time.Now().Add(skew + time.Duration(beat)*time.Second)
			})
		}
		for _, skew := range []time.Duration{-10 * time.Minute, 10 * time.Minute} {
			pod := s.batch(fmt.Sprint("job", beat), "1")
			eventually(t, func() error {
				heartbeat(skew)
				return s.bound(pod)
			})
			eventually(t, func() error {
				if schedulerMetric(t, scheduler, "gleaner_scheduler_oldest_report_age_seconds") < 1.1 ||
					schedulerMetric(t, scheduler, `gleaner_scheduler_reports\{profile="gleaner",state="outdated"`) != 1 {
					return errors.New("the report has not expired")
				}
				return nil
			})
			s.expectRefusal(s.batch(fmt.Sprint("late", beat), "1"), "had an outdated headroom report")
			s.expectOn(s.service(fmt.Sprint("web", beat), "100m", throughGleaner), "a")
		}
		if bound := s.placement("late")["a"]; bound != 1 {
			t.Errorf("%d waiting pods were bound when reports resumed, want 1", bound)
		}

		// The last report claims to be from the future. The API server's record of the write says otherwise.
		scheduler.Kill()
		pod := s.batch("after-restart", "1")
		must(t, scheduler.Start(t.Context()))
		s.expectRefusal(pod, "had an outdated headroom report")
	})

	t.Run("without its CRD the scheduler is not Ready, and names it", func(t *testing.T) {
		const name = "nodeheadrooms.gleaner.dev"
		crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: name}}
		c.remove(t, crd)
		eventually(t, func() error {
			if c.Client.List(t.Context(), &v1alpha1.NodeHeadroomList{}) == nil {
				return errors.New("the CRD is still served")
			}
			return nil
		})
		scheduler := c.schedulerWith(t, sandbox.SchedulerOptions{NoWait: true})
		eventually(t, func() error {
			if !strings.Contains(scheduler.Log(), `crd="`+name+`"`) {
				return errors.New("the log does not name the CRD")
			}
			return nil
		})
		eventually(t, func() error {
			if err := scheduler.Ready(t.Context()); err == nil || !strings.Contains(err.Error(), "sched-handler-sync failed") {
				return errors.Join(errors.New("the scheduler should be waiting for its watches"), err)
			}
			return nil
		})
		must(t, c.ApplyFile(t.Context(), sandbox.Path("manifests", "crds", "gleaner.dev_nodeheadrooms.yaml")))
		must(t, scheduler.WaitReady(t.Context()))
	})
}

func (s scene) bound(pod *corev1.Pod) error {
	if s.get(s.t, pod); pod.Spec.NodeName == "" {
		return fmt.Errorf("pod %s is not bound: %q", pod.Name, sandbox.WhyWaiting(pod))
	}
	return nil
}

func expectStartUpError(t *testing.T, c cluster, options sandbox.SchedulerOptions, want string) {
	t.Helper()
	options.NoWait = true
	scheduler := c.schedulerWith(t, options)
	ctx, cancel := context.WithTimeout(t.Context(), sandbox.Patience)
	defer cancel()
	var exit *exec.ExitError
	if err := scheduler.Wait(ctx); !errors.As(err, &exit) || !strings.Contains(scheduler.Log(), want) {
		t.Errorf("the scheduler ended with %v, and should have failed with %q:\n%s", err, want, scheduler.LogTail())
	}
}

package integration

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/test/sandbox"
)

func TestSchedulerBesideKubeScheduler(t *testing.T) {
	c := newCluster(t)
	c.installGangCRD(t)
	binary, err := sandbox.Build(t.Context(), "k8s.io/kubernetes/cmd/kube-scheduler")
	must(t, err)
	identity, err := c.UserConfig("system:kube-scheduler")
	must(t, err)
	stock := c.schedulerWith(t, sandbox.SchedulerOptions{
		Binary:   binary,
		Identity: identity,
		Config:   []byte("{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, clientConnection: {qps: 500, burst: 500}}"),
		// The gate lets this test run on older API servers, and the long lease on a busy machine.
		Args: []string{"--feature-gates=DRADeviceTaintRules=false", "--leader-elect", "--leader-elect-lease-duration=10m", "--leader-elect-renew-deadline=9m"},
	})

	t.Run("pods that draw on different resources never collide", func(t *testing.T) {
		s := c.scene(t)
		c.scheduler(t)
		// Each node has one free core and lends two, of which the service will take one off the offer.
		const nodes = 100
		for i := range nodes {
			short := fmt.Sprint(i)
			s.addNodeObject(t, sandbox.Node(s.nodeName(short), "1", "4Gi"))
			s.offer(short, "2")
			pinned := func(pod *corev1.Pod) {
				pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: s.nodeName(short)}
			}
			s.service("web"+short, "1", pinned)
			s.batch("job"+short, "1", pinned)
		}
		eventually(t, func() error { return s.allBound("") })
		native := map[string]int64{}
		for _, pod := range s.pods(t, s.ns) {
			// This sum is what makes a kubelet fail a pod with OutOfcpu.
			if native[pod.Spec.NodeName] += reclaimed.FromList(pod.Spec.Containers[0].Resources.Requests).CPU; native[pod.Spec.NodeName] > 1000 {
				t.Errorf("%s is asked for more than its one core", pod.Spec.NodeName)
			}
		}
	})

	for _, reserved := range []string{"10", "0"} {
		t.Run("at the pod limit a service gets its slot from one preemption, with "+reserved+" reserved", func(t *testing.T) {
			s := c.scene(t)
			c.schedulerWith(t, sandbox.SchedulerOptions{Config: schedulerConfig(t, "maxReportAge: 3m", "reservedPodSlots: "+reserved)})
			s.node("a", podLimit(12))
			s.offer("a", "32")
			s.batches("resident", 12, "1", s.on("a"))
			s.batches("replacement", 3, "1")
			s.expect("replacement", map[string]int{"refused": 3})

			web := s.service("web", "1")
			eventually(t, func() error {
				if s.get(t, web); web.Status.NominatedNodeName == "" || len(s.preempted()) == 0 {
					return errors.New("the service has not preempted")
				}
				return nil
			})
			// With kube-scheduler held back, the freed slot is the replacements' to take unless Gleaner leaves it.
			victims := s.preempted()
			resume := freeze(t, stock)
			s.expectVictims(victims[0])
			s.expect("replacement", map[string]int{"refused": 3})
			resume()
			s.expectOn(web, "a")
			s.expect("resident", map[string]int{"a": 11})
			s.expectVictims()
		})
	}

	t.Run("the standby finishes a burst and a gang that the leader died in", func(t *testing.T) {
		s := c.scene(t)
		theirLease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "kube-scheduler"}}
		s.get(t, theirLease)
		theirHolder := *theirLease.Spec.HolderIdentity

		election := []string{"--leader-elect", "--leader-elect-retry-period=200ms"}
		leader := c.schedulerWith(t, sandbox.SchedulerOptions{
			Identity: stallingBindings(t, c, map[string]int32{"member": 3, "lone": 5}),
			Args:     append(election, "--leader-elect-lease-duration=10m", "--leader-elect-renew-deadline=9m"),
		})
		closed := func(node *corev1.Node) {
			node.Spec.Taints = []corev1.Taint{{Key: "example.com/closed", Effect: corev1.TaintEffectNoSchedule}}
		}
		nodes := []*corev1.Node{s.node("a", closed), s.node("b", closed)}
		s.offer("a", "10")
		s.offer("b", "10")
		s.sync()
		standby := c.schedulerWith(t, sandbox.SchedulerOptions{Args: election})

		// The lone pods are ahead in the standby's queue, and would take the rest of the gang's room if they could.
		s.batches("lone", 30, "1")
		s.batches("member", 8, "1", s.gang("job", 8), func(pod *corev1.Pod) {
			pod.Spec.Tolerations = []corev1.Toleration{{Key: "example.com/closed", Operator: corev1.TolerationOpExists}}
		})
		eventually(t, func() error { return s.boundInAll("member", 3) })
		for _, node := range nodes {
			s.update(t, node, func() { node.Spec.Taints = nil })
		}
		eventually(t, func() error { return s.boundInAll("lone", 5) })
		leader.Kill()
		// Rather than wait for the dead leader's lease to run out, shorten it.
		ourLease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: "gleaner-scheduler"}}
		s.update(t, ourLease, func() { ourLease.Spec.LeaseDurationSeconds = new(int32(1)) })

		s.expect("", map[string]int{"a": 10, "b": 10, "refused": 18})
		must(t, s.allBound("member"))
		if s.get(t, theirLease); *theirLease.Spec.HolderIdentity != theirHolder {
			t.Error("kube-scheduler lost its lease")
		}
		expectNothingForbidden(t, standby)
	})

	t.Run("everything recovers when the API server restarts under load", func(t *testing.T) {
		s := c.scene(t)
		stock.Kill()
		scheduler := c.schedulerWith(t, sandbox.SchedulerOptions{Config: schedulerConfig(t, "qps: 500", "qps: 50", "burst: 1000", "burst: 30")})
		s.lend("20", "20")
		s.batches("lone", 30, "1")
		s.batches("member", 8, "1", s.gang("job", 8))
		c.APIServer.Kill()
		must(t, c.APIServer.Start(t.Context()))

		eventually(t, func() error { return s.allBound("") })
		s.batches("later", 6, "1")
		s.expect("", map[string]int{"a": 20, "b": 20, "refused": 4})
		s.offer("a", "24")
		s.expect("", map[string]int{"a": 24, "b": 20})
		if !scheduler.Running() {
			t.Error("the scheduler has exited")
		}
	})
}

func (s scene) boundInAll(prefix string, want int) error {
	counts, bound := s.placement(prefix), 0
	for node, count := range counts {
		if node != "refused" && node != "untried" {
			bound += count
		}
	}
	if bound != want {
		return fmt.Errorf("pods %q* are placed %v, want %d bound", prefix, counts, want)
	}
	return nil
}

func (s scene) allBound(prefix string) error {
	if counts := s.placement(prefix); counts["refused"]+counts["untried"] > 0 {
		return fmt.Errorf("pods %q* are placed %v, want all bound", prefix, counts)
	}
	return nil
}

// freeze stops a process until resume is called, or the test ends.
func freeze(t *testing.T, process *sandbox.Process) (resume func()) {
	must(t, syscall.Kill(process.PID(), syscall.SIGSTOP))
	resume = func() { must(t, syscall.Kill(process.PID(), syscall.SIGCONT)) }
	t.Cleanup(resume)
	return resume
}

// stallingBindings returns the scheduler's credentials for a proxy that lets only so many bindings through,
// by the prefix of the pod's name. The others hang.
func stallingBindings(t *testing.T, c cluster, allowed map[string]int32) *rest.Config {
	identity, err := c.ServiceAccountConfig(t.Context(), sandbox.SchedulerAccount)
	must(t, err)
	target, err := url.Parse(identity.Host)
	must(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.FlushInterval, forward.ErrorLog = -1, log.New(io.Discard, "", 0)
	forward.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(identity))
	must(t, err)

	seen := map[string]*atomic.Int32{}
	for prefix := range allowed {
		seen[prefix] = &atomic.Int32{}
	}
	proxy := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		for prefix, limit := range allowed {
			if strings.Contains(request.URL.Path, "/pods/"+prefix) && strings.HasSuffix(request.URL.Path, "/binding") && seen[prefix].Add(1) > limit {
				<-t.Context().Done()
				return
			}
		}
		forward.ServeHTTP(w, request)
	}))
	t.Cleanup(proxy.Close)
	identity.Host = proxy.URL
	identity.CAData, err = cert.EncodeCertificates(proxy.Certificate())
	must(t, err)
	return identity
}

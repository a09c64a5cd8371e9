package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/lending/cuts"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// linkedNode is a node with real cgroups on a real link.
type linkedNode struct {
	cluster

	t      *testing.T
	link   *sandbox.Link
	kernel *sandbox.Cgroups
	node   *corev1.Node
	pid    int // of a process in the node's namespace
}

func newLinkedNode(t *testing.T) *linkedNode {
	link, err := sandbox.NewLink()
	if err != nil {
		t.Skipf("cannot create network namespaces here: %v", err)
	}
	t.Cleanup(func() { must(t, link.Close()) })
	kernel, err := sandbox.NewCgroups()
	if err != nil {
		t.Skipf("cannot create cgroups here: %v", err)
	}
	t.Cleanup(func() { must(t, kernel.Close()) })
	far, err := link.ServeFar()
	must(t, err)
	t.Cleanup(func() { far.Close() })

	n := &linkedNode{cluster: newCluster(t), t: t, link: link, kernel: kernel}
	n.node = n.addNode(t, "worker", "2", "16Gi")
	n.pid = n.hold(link.Node)
	return n
}

func (n *linkedNode) hold(namespace string) int {
	process := n.NewProcess("holder", "ip", "netns", "exec", namespace, "sleep", "900")
	must(n.t, process.Start(n.t.Context()))
	eventually(n.t, func() error {
		if got, _ := exec.Command("ip", "netns", "identify", fmt.Sprint(process.PID())).Output(); strings.TrimSpace(string(got)) != namespace {
			return fmt.Errorf("it is in %q", got)
		}
		return nil
	})
	return process.PID()
}

// run returns the pod's network namespace.
func (n *linkedNode) run(pod *corev1.Pod) string {
	namespace, err := n.link.AddPod()
	must(n.t, err)
	pod.Spec.NodeName = n.node.Name
	n.create(n.t, pod)
	must(n.t, n.kernel.AddPod(pod, n.hold(namespace)))
	return namespace
}

func (n *linkedNode) sh(namespace, script string) string {
	output, err := n.link.Run(namespace, script)
	must(n.t, err)
	return output
}

func (n *linkedNode) dial(namespace, address string, kind byte) net.Conn {
	conn, err := sandbox.DialFar(namespace, address, kind)
	must(n.t, err)
	n.t.Cleanup(func() { conn.Close() })
	return conn
}

// limit returns the bits a second that a pod's queue allows, or 0.
func (n *linkedNode) limit(namespace, device string) float64 {
	qdiscs := n.sh(namespace, "tc -json qdisc show dev "+device+" 2>&1 || true")
	rate := regexp.MustCompile(`"kind":"tbf".*?"rate":(\d+)`).FindStringSubmatch(qdiscs)
	if rate == nil {
		return 0
	}
	bytes, _ := strconv.ParseFloat(rate[1], 64)
	return 8 * bytes
}

func (n *linkedNode) expectProtection(state, says string) {
	n.t.Helper()
	eventually(n.t, func() error {
		var report v1alpha1.NodeHeadroom
		if err := n.Client.Get(n.t.Context(), client.ObjectKeyFromObject(n.node), &report); err != nil {
			return err
		}
		if p := report.Status.Protections; len(p) != 5 || p[4].State != state || !strings.Contains(p[4].Reason+" "+p[4].Message, says) {
			return fmt.Errorf("the protections are %+v", p)
		}
		return nil
	})
}

// The link is slow, so that a slow machine fills it too.
func TestAgentLearnsALinkThatAPodReachesThroughAnotherTable(t *testing.T) {
	n := newLinkedNode(t)
	ns := n.namespace(t)
	job, service := n.run(sandbox.ReclaimedPod(ns, "job", "1", "1Gi")), n.run(sandbox.Pod(ns, "service", "100m", ""))
	must(t, errors.Join(n.link.Carry(20), n.link.AddUplink("second")))
	n.sh(n.link.Node, "ip route add default via "+sandbox.FarIPv4+" dev second onlink table 2; ip rule add iif four1 lookup 2")
	agent := n.agent(t, n.node.Name, n.kernel.Root, fmt.Sprint("--network-pid=", n.pid))
	n.expectProtection(v1alpha1.ProtectionReady, "")

	echo := n.dial(service, sandbox.FarIPv4, sandbox.Echo)
	go func() {
		message := []byte{0}
		for err := error(nil); err == nil; time.Sleep(10 * time.Millisecond) {
			if _, err = echo.Write(message); err == nil {
				_, err = echo.Read(message)
			}
		}
	}()
	for range 4 {
		go sandbox.Stream(n.dial(job, sandbox.FarIPv4, sandbox.Upload), sandbox.Upload, new(atomic.Int64))
	}
	findings := filepath.Join(agent.Flag("state-dir"), "findings.json")
	eventually(t, func() error {
		var stored cuts.Findings
		text, _ := os.ReadFile(findings)
		err := json.Unmarshal(text, &stored)
		if found, limit := stored.Uplink.Bandwidth[0], n.limit(job, "gleaner-out"); err != nil || found < 12e6 || found > 24e6 || limit < 10e6 || limit > 20e6 {
			return fmt.Errorf("the limit is %.0f, and the findings are %s", limit, text)
		}
		return nil
	})
	n.expectProtection(v1alpha1.ProtectionLimiting, "found to carry")
	sent := func(link string) int {
		bytes, err := strconv.Atoi(strings.TrimSpace(n.sh(n.link.Node, "cat /sys/class/net/"+link+"/statistics/tx_bytes")))
		must(t, err)
		return bytes
	}
	if first, second := sent("uplink"), sent("second"); second < first {
		t.Errorf("the first interface sent %d bytes, and the second only %d", first, second)
	}

	t.Log("the next agent knows the link, with no service to show it")
	agent.Kill()
	echo.Close()
	n.sh(job, "for link in eth0 eth1; do tc qdisc del dev $link clsact; done; ip link del gleaner-out")
	must(t, agent.Start(t.Context()))
	eventually(t, func() error {
		if limit := n.limit(job, "gleaner-out"); limit == 0 || limit > 30e6 {
			return fmt.Errorf("the limit is %.0f", limit)
		}
		return nil
	})

	t.Log("a node whose way out cannot be found is not called ready")
	n.sh(n.link.Node, "ip link del second; ip route del default")
	n.expectProtection(v1alpha1.ProtectionUnavailable, v1alpha1.ReasonNotMeasured)
}

// The policy gives the link a fifth of its real speed, so that a slow machine fills it too.
func TestAgentOnARealLink(t *testing.T) {
	n := newLinkedNode(t)
	c, link, kernel, node, sh := n.cluster, n.link, n.kernel, n.node, n.sh
	ns := c.namespace(t)
	c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) {
		spec.Settings.NetworkBandwidth = new(resource.MustParse("20M"))
	})
	const everything = "ip -o link | cut -d: -f2; tc qdisc"
	pod := sandbox.ReclaimedPod(ns, "job", "1", "1Gi")
	job, service := n.run(pod), n.run(sandbox.Pod(ns, "service", "100m", ""))
	// A reclaimed pod that is in the node's namespace, and does not say so.
	onHost := sandbox.ReclaimedPod(ns, "on-host", "1", "1Gi")
	onHost.Spec.NodeName = node.Name
	c.create(t, onHost)
	must(t, kernel.AddPod(onHost, n.pid))
	sh(job, "tc qdisc add dev eth0 root tbf rate 90mbit burst 64kb latency 20ms") // as a CNI might
	before := map[string]string{job: sh(job, everything), service: sh(service, everything), link.Node: sh(link.Node, everything)}
	unchanged := func(namespaces ...string) (err error) {
		for _, namespace := range namespaces {
			if now := sh(namespace, everything); now != before[namespace] {
				err = fmt.Errorf("%s had\n%s\nand has\n%s", namespace, before[namespace], now)
			}
		}
		return err
	}
	agent := c.agent(t, node.Name, kernel.Root, fmt.Sprint("--network-pid=", n.pid))

	var moved [2]atomic.Int64
	for i, kind := range []byte{sandbox.Upload, sandbox.Download} {
		for _, address := range []string{sandbox.FarIPv4, sandbox.FarIPv6} {
			go sandbox.Stream(n.dial(job, address, kind), kind, &moved[i])
		}
	}
	// held waits for a limit each way, and for the traffic of both interfaces together to be under it.
	held := func() {
		t.Helper()
		eventually(t, func() error {
			for i, device := range []string{"gleaner-out", "gleaner-in"} {
				limit := n.limit(job, device) / 8
				start, count := time.Now(), moved[i].Load()
				time.Sleep(time.Second)
				if used := float64(moved[i].Load()-count) / time.Since(start).Seconds(); 8*limit < 12e6 || 8*limit > 19e6 || used == 0 || used > 1.1*limit {
					return fmt.Errorf("%s allows %.0f bytes a second, and %.0f pass", device, limit, used)
				}
			}
			return nil
		})
	}

	held()
	n.expectProtection(v1alpha1.ProtectionLimiting, "")
	must(t, unchanged(service, link.Node))
	if qdiscs := sh(job, "tc qdisc show dev eth0 root"); !strings.Contains(qdiscs, "rate 90Mbit") {
		t.Errorf("the pod's own queue became %s", qdiscs)
	}
	c.gleaner(t, "explain", "-n", ns, "job").says(t, 0, "slowed by a limit on its network use", "Mbit/s to send")
	c.gleaner(t, "top", "-o", "wide").says(t, 0, "Network=Limiting")

	t.Log("it repairs what the pod removes")
	sh(job, "tc qdisc del dev eth0 clsact; ip link del gleaner-in")
	held()

	t.Log("the setting removes the limits, also those of an earlier agent")
	agent.Kill()
	c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Settings.Protect.Network = new(false) })
	must(t, agent.Start(t.Context()))
	n.expectProtection(v1alpha1.ProtectionOff, "")
	eventually(t, func() error { return unchanged(job) })

	t.Log("the limits outlive the agent, and cleanup removes them")
	c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.Settings.Protect.Network = nil })
	held()
	agent.Kill()
	if unchanged(job) == nil {
		t.Fatal("the agent left nothing to clean up")
	}
	if output, err := exec.Command(agent.Binary, append([]string{"cleanup"}, agent.Args...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	must(t, unchanged(job, service, link.Node))
}

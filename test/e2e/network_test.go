//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// addFarHost gives the node an uplink to a namespace in the guest, which takes all that comes to one port and floods another.
func (s *scene) addFarHost(t *testing.T) (remove func()) {
	old := s.sh(t, "ip route show default")
	s.sh(t, `ip netns add far; ip link add uplink type veth peer name uplink netns far
		ip address add 10.201.0.1/24 dev uplink; ip link set uplink up
		ip -n far address add 10.201.0.2/24 dev uplink; ip -n far link set uplink up; ip -n far route add default via 10.201.0.1
		ip route flush default; ip route add default via 10.201.0.2
		systemd-run --quiet --unit=far --collect ip netns exec far sh -c '
			sleep infinity | busybox nc -l -p 5001 >/dev/null & busybox nc -l -p 5002 </dev/zero & sleep infinity'`)
	return func() {
		s.sh(t, "systemctl stop far; ip link del uplink; ip netns del far; [ -z '"+old+"' ] || ip route replace "+old)
	}
}

func holdsTheNetwork(t *testing.T, s *scene) {
	defer s.addFarHost(t)()
	s.patchPolicy(t, types.MergePatchType, `{"spec": {"settings": {"networkBandwidth": "4M"}}}`)
	pod := probed(s.batchPod("copier", "200m", "64Mi", serveProbes+awaitSignal("copy")+`
		nc 10.201.0.2 5001 </dev/zero & `+idle+` | nc 10.201.0.2 5002 >/dev/null & wait`))
	s.start(t, pod)
	container := s.containerCgroup(t, pod)
	devices := func() string {
		return s.sh(t, "read -r pid <"+container+"/cgroup.procs; grep -o 'gleaner-[a-z]*' /proc/$pid/net/dev | sort | xargs")
	}
	node := s.sh(t, "tc qdisc")
	s.waitForProtection(t, v1alpha1.ProtectionNetwork, v1alpha1.ProtectionReady)

	s.raise(t, "copy")
	eventually(t, "the pod is held to 85% of the link each way", func() error {
		var start, end struct{ seconds, sent, received float64 }
		_, err := fmt.Sscan(s.sh(t, `cd /sys/class/net/uplink/statistics
			mark() { read -r now _ </proc/uptime; read -r tx <tx_bytes; read -r rx <rx_bytes; echo -n "$now $tx $rx "; }; mark; sleep 10; mark`),
			&start.seconds, &start.sent, &start.received, &end.seconds, &end.sent, &end.received)
		sent, received := 8e-6*(end.sent-start.sent)/(end.seconds-start.seconds), 8e-6*(end.received-start.received)/(end.seconds-start.seconds)
		t.Logf("it sends %.2f Mbit/s and receives %.2f", sent, received)
		return errors.Join(err, expect(min(sent, received) > 2 && max(sent, received) < 4, "it is not"),
			expect(devices() == "gleaner-in gleaner-out", "its devices are %q", devices()))
	})
	if now := s.sh(t, "tc qdisc"); now != node {
		t.Errorf("the node's queues were\n%s\nand are\n%s", node, now)
	}
	s.checkAlive(t, pod)

	if s.mode == v1alpha1.IsolationInPlace {
		defer s.pause(t)()
		s.cleanUpBesideTheAgent(t)
		if left := devices(); left != "" {
			t.Errorf("cleanup left %s", left)
		}
	}
	if s.removeInTime(t, pod); strings.Contains(s.sh(t, "ip link"), "gleaner-") {
		t.Error("a device was left on the node")
	}
}

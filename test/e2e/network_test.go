//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// addFarHost gives the node an uplink that claims 10 Gbit/s. Beyond it, in namespaces of the guest, are a wire of 5 Mbit/s and
// a host that takes all that comes to two ports and floods a third. The wire's queue is long, to stand out on an emulated CPU.
// The pipe /run/signals/beat gets twenty lines a second, so that a service can send them without starting a process for each.
func (s *scene) addFarHost(t *testing.T) (remove func()) {
	old := s.sh(t, "ip route show default")
	s.sh(t, `ip netns add wire; ip netns add far
		ip link add uplink type veth peer name to-node netns wire; ip -n far link add uplink type veth peer name to-far netns wire
		ip -n wire link add switch type bridge; ip -n wire link set switch up
		for port in to-node to-far; do
			ip -n wire link set $port master switch up; tc -n wire qdisc add dev $port root tbf rate 5mbit burst 16kb latency 200ms
		done
		ip address add 10.201.0.1/24 dev uplink; ip link set uplink up
		ip -n far address add 10.201.0.2/24 dev uplink; ip -n far link set uplink up; ip -n far route add default via 10.201.0.1
		ip route flush default; ip route add default via 10.201.0.2
		rm -f /run/signals/beat; mkfifo -m 666 /run/signals/beat
		systemd-run --quiet --unit=far --collect ip netns exec far bash -c '
			sleep infinity | busybox nc -l -p 5001 >/dev/null & busybox nc -l -p 5002 </dev/zero &
			sleep infinity | busybox nc -l -p 5003 >/dev/null &
			while :; do echo; read -t 0.05 <>/run/signals/silence; done 1<>/run/signals/beat'`)
	return func() {
		s.sh(t, "systemctl stop far; ip link del uplink; ip netns del far; ip netns del wire; [ -z '"+old+"' ] || ip route replace "+old)
	}
}

// uplinkMegabits returns what the uplink sends and receives in a second, over ten of them.
func (s *scene) uplinkMegabits(t *testing.T) (sent, received float64, err error) {
	var start, end struct{ seconds, sent, received float64 }
	_, err = fmt.Sscan(s.sh(t, `cd /sys/class/net/uplink/statistics
		mark() { read -r now _ </proc/uptime; read -r tx <tx_bytes; read -r rx <rx_bytes; echo -n "$now $tx $rx "; }; mark; sleep 10; mark`),
		&start.seconds, &start.sent, &start.received, &end.seconds, &end.sent, &end.received)
	sent = 8e-6 * (end.sent - start.sent) / (end.seconds - start.seconds)
	received = 8e-6 * (end.received - start.received) / (end.seconds - start.seconds)
	t.Logf("the uplink sends %.2f Mbit/s and receives %.2f", sent, received)
	return sent, received, err
}

// holdsTheNetwork states no bandwidth, so the agent has to learn it from the service's connection.
func holdsTheNetwork(t *testing.T, s *scene) {
	defer s.addFarHost(t)()
	service := s.onlinePod("talker", "50m", "16Mi", "while :; do nc 10.201.0.2 5003 </signals/beat; "+pause+"; done")
	pod := probed(s.batchPod("copier", "200m", "64Mi", serveProbes+awaitSignal("upload")+`
		nc 10.201.0.2 5001 </dev/zero & `+awaitSignal("download")+`
		`+idle+` | nc 10.201.0.2 5002 >/dev/null & wait`))
	s.start(t, service, pod)
	container := s.containerCgroup(t, pod)
	devices := func() string {
		return s.sh(t, "read -r pid <"+container+"/cgroup.procs; grep -o 'gleaner-[a-z]*' /proc/$pid/net/dev | sort | xargs")
	}
	node := s.sh(t, "tc qdisc")
	s.waitForProtection(t, v1alpha1.ProtectionNetwork, v1alpha1.ProtectionReady)

	// Without a limit it would fill the wire.
	held := func(megabits float64) bool { return megabits > 2 && megabits < 4.8 }
	s.raise(t, "upload")
	eventually(t, "the pod's upload is held below what the wire carries", func() error {
		sent, _, err := s.uplinkMegabits(t)
		return errors.Join(err, expect(held(sent), "it is not"), expect(strings.Contains(devices(), "gleaner-out"), "its devices are %q", devices()))
	})
	s.raise(t, "download")
	eventually(t, "so is its download", func() error {
		sent, received, err := s.uplinkMegabits(t)
		return errors.Join(err, expect(held(sent) && held(received), "it is not"), expect(devices() == "gleaner-in gleaner-out", "its devices are %q", devices()))
	})
	eventually(t, "the report says what was learned", func() error {
		message := s.kubectl(t, "get", "nodeheadroom", nodeName, "-o", `jsonpath={.status.protections[?(@.resource=="Network")].message}`)
		return expect(strings.Contains(message, "the uplink was found to carry"), "it says %q", message)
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

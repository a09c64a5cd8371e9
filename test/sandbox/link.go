package sandbox

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"

	"github.com/vishvananda/netns"
)

// The far host's addresses.
const (
	FarIPv4 = "10.201.0.2"
	FarIPv6 = "fd00:201::2"
)

// Link is a node and a far host, joined by a link of 100 Mbit/s with a queue of 50 ms, as a cloud's uplink is.
// Each of them, and each pod, is a network namespace named gleaner-*. It uses ip and tc, and so shares no code with the agent.
type Link struct {
	Node, Far string

	namespaces []string
	interfaces int
}

// NewLink needs root.
func NewLink() (*Link, error) {
	prefix := "gleaner-" + strings.ToLower(rand.Text()[:8])
	l := &Link{Node: prefix + "-node", Far: prefix + "-far"}
	const bucket = "tc qdisc add dev uplink root tbf rate 100mbit burst 64kb latency 50ms"
	err := errors.Join(l.add(l.Node), l.add(l.Far))
	if err == nil {
		_, nodeErr := l.Run(l.Node, `ip link add uplink type veth peer name uplink netns `+l.Far+`
			ip address add 10.201.0.1/24 dev uplink; ip address add fd00:201::1/64 dev uplink nodad; ip link set uplink up
			ip route add default via `+FarIPv4+`; echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding; `+bucket)
		_, farErr := l.Run(l.Far, `ip address add `+FarIPv4+`/24 dev uplink; ip address add `+FarIPv6+`/64 dev uplink nodad; ip link set uplink up
			ip route add default via 10.201.0.1; ip route add default via fd00:201::1; `+bucket)
		err = errors.Join(nodeErr, farErr)
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Link) add(namespace string) error {
	if output, err := exec.Command("ip", "netns", "add", namespace).CombinedOutput(); err != nil {
		return fmt.Errorf("adding a network namespace: %w: %s", err, output)
	}
	l.namespaces = append(l.namespaces, namespace)
	_, err := l.Run(namespace, "ip link set lo up")
	return err
}

// AddPod returns a new pod's namespace. Its IPv4 goes through eth0, and its IPv6 through eth1.
func (l *Link) AddPod() (string, error) {
	l.interfaces++
	pod := fmt.Sprint(l.Node, "-pod", l.interfaces)
	if err := l.add(pod); err != nil {
		return "", err
	}
	_, nodeErr := l.Run(l.Node, fmt.Sprintf(`ip link add four%[1]d type veth peer name eth0 netns %[2]s; ip link add six%[1]d type veth peer name eth1 netns %[2]s
		ip address add 10.201.%[1]d.1/24 dev four%[1]d; ip address add fd00:201:%[1]d::1/64 dev six%[1]d nodad; ip link set four%[1]d up; ip link set six%[1]d up`, l.interfaces, pod))
	_, podErr := l.Run(pod, fmt.Sprintf(`ip address add 10.201.%[1]d.2/24 dev eth0; ip address add fd00:201:%[1]d::2/64 dev eth1 nodad; ip link set eth0 up; ip link set eth1 up
		ip route add default via 10.201.%[1]d.1; ip route add default via fd00:201:%[1]d::1`, l.interfaces))
	return pod, errors.Join(nodeErr, podErr)
}

// Run runs a shell script in a namespace.
func (l *Link) Run(namespace, script string) (string, error) {
	output, err := exec.Command("ip", "netns", "exec", namespace, "sh", "-ec", script).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", script, err, output)
	}
	return string(output), nil
}

// Within calls open on a thread that is in a namespace. The sockets that it opens stay there.
func Within[T any](namespace string, open func() (T, error)) (opened T, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // and never unlocked, so that the thread ends with this goroutine
		var handle netns.NsHandle
		if handle, err = netns.GetFromName(namespace); err != nil {
			return
		}
		defer handle.Close()
		if err = netns.Set(handle); err == nil {
			opened, err = open()
		}
	}()
	<-done
	return opened, err
}

// Close removes the namespaces.
func (l *Link) Close() (err error) {
	for _, namespace := range l.namespaces {
		err = errors.Join(err, exec.Command("ip", "netns", "delete", namespace).Run())
	}
	return err
}

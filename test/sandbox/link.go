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

const (
	// RemoteIPv4 is a host behind that one, at the end of a path of 20 Mbit/s.
	RemoteIPv4 = "10.202.0.2"
	// LinkMegabits is what a new link carries each way.
	LinkMegabits = 100
)

// Link is a node and a far host, joined as a cloud joins them. The node's interface, uplink, claims 10 Gbit/s. The wire, where
// the node cannot look, carries 100 Mbit/s with a queue of 50 ms.
// Each of them, and each pod, is a network namespace named gleaner-*. It uses ip and tc, and so shares no code with the agent.
type Link struct {
	Node, Wire, Far, Remote string

	namespaces []string
	interfaces int
}

// NewLink needs root.
func NewLink() (*Link, error) {
	prefix := "gleaner-" + strings.ToLower(rand.Text()[:8])
	l := &Link{Node: prefix + "-node", Wire: prefix + "-wire", Far: prefix + "-far", Remote: prefix + "-remote"}
	if err := l.connect(); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Link) connect() error {
	if err := errors.Join(l.add(l.Node), l.add(l.Wire), l.add(l.Far), l.add(l.Remote)); err != nil {
		return err
	}
	const forward = "echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding"
	for _, step := range [][2]string{
		{l.Wire, `ip link add switch type bridge mcast_snooping 0; ip link set switch up
			ip link add to-node type veth peer name uplink netns ` + l.Node + `; ip link set to-node master switch up
			ip link add to-far type veth peer name uplink netns ` + l.Far + `; ip link set to-far master switch up`},
		{l.Node, `ip address add 10.201.0.1/24 dev uplink; ip address add fd00:201::1/64 dev uplink nodad; ip link set uplink up
			ip route add default via ` + FarIPv4 + `; ` + forward},
		{l.Far, `ip address add ` + FarIPv4 + `/24 dev uplink; ip address add ` + FarIPv6 + `/64 dev uplink nodad; ip link set uplink up
			ip route add default via 10.201.0.1; ip route add default via fd00:201::1; ` + forward + `
			ip link add slow type veth peer name slow netns ` + l.Remote + `; ip address add 10.202.0.1/24 dev slow; ip link set slow up
			tc qdisc add dev slow root tbf rate 20mbit burst 32kb latency 50ms`},
		{l.Remote, `ip address add ` + RemoteIPv4 + `/24 dev slow; ip link set slow up; ip route add default via 10.202.0.1`},
	} {
		if _, err := l.Run(step[0], step[1]); err != nil {
			return err
		}
	}
	return l.Carry(LinkMegabits)
}

// Carry sets the wire's rate each way. What is above it waits in a queue.
func (l *Link) Carry(megabits int) error {
	_, err := l.Run(l.Wire, fmt.Sprintf("for port in to-node to-far; do tc qdisc replace dev $port root handle 1: tbf rate %dmbit burst 64kb latency 50ms; done", megabits))
	return err
}

// Police has the wire drop what is above its rate, until restore is called. Many kernels lack tc's own policer, so this is
// a token bucket with room for three packets. The hosts then send single packets, since a batch of them would count as one.
func (l *Link) Police() (restore func() error, err error) {
	batchUpTo := func(packets int) error {
		script := fmt.Sprint("ip link set uplink gso_max_segs ", packets)
		_, nodeErr := l.Run(l.Node, script)
		_, farErr := l.Run(l.Far, script)
		return errors.Join(nodeErr, farErr)
	}
	_, err = l.Run(l.Wire, "for port in to-node to-far; do tc qdisc replace dev $port parent 1:1 pfifo limit 3; done")
	return func() error {
		_, err := l.Run(l.Wire, "for port in to-node to-far; do tc qdisc del dev $port root; done")
		return errors.Join(err, l.Carry(LinkMegabits), batchUpTo(65535))
	}, errors.Join(err, batchUpTo(1))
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

// AddUplink gives the node another interface on the wire, with no address or route.
func (l *Link) AddUplink(name string) error {
	_, wireErr := l.Run(l.Wire, fmt.Sprintf("ip link add to-%[1]s type veth peer name %[1]s netns %[2]s; ip link set to-%[1]s master switch up", name, l.Node))
	_, nodeErr := l.Run(l.Node, "ip link set "+name+" up")
	return errors.Join(wireErr, nodeErr)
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

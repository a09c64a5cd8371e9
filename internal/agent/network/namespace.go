// Package network reads the traffic and the connections of the node and of pods, and limits a pod's traffic inside its own
// network namespace. It never changes the node's interfaces.
package network

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
	"k8s.io/utils/ptr"
)

// Bytes counts what was sent, and then what was received.
type Bytes [2]int64

// Namespace is a network namespace, by way of a process in it. The zero one is none.
type Namespace struct {
	process string // its folder in /proc
	inode   uint64
}

func namespaceOf(process string) (Namespace, error) {
	var stat unix.Stat_t
	if err := unix.Stat(process+"/ns/net", &stat); err != nil {
		return Namespace{}, fmt.Errorf("%s/ns/net: %w", process, err)
	}
	return Namespace{process, stat.Ino}, nil
}

// Node is the node's own namespace, and those others that are never a pod's.
type Node struct {
	procRoot string
	own      Namespace
	foreign  []uint64
}

// OpenNode takes a process in the node's network namespace, or 0 for this one.
func OpenNode(procRoot string, pid int) (*Node, error) {
	header, held := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	const needed = 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_SYS_PTRACE
	if err := unix.Capget(&header, &held[0]); err != nil || held[0].Effective&needed != needed {
		return nil, errors.New("the agent may not enter pods' network namespaces: set the chart's agent.limitNetwork, or protect.network: false")
	}
	process := "self"
	if pid != 0 {
		process = strconv.Itoa(pid)
	}
	own, err := namespaceOf(filepath.Join(procRoot, process))
	n := &Node{procRoot: procRoot, own: own}
	for _, process := range []string{process, "self", "1"} {
		other, _ := namespaceOf(filepath.Join(procRoot, process))
		n.foreign = append(n.foreign, other.inode)
	}
	return n, err
}

// Pod returns the namespace of the lowest of a pod's processes, which is as a rule its sandbox's, or none if they all share the node's.
func (n *Node) Pod(pids []int) Namespace {
	for _, pid := range slices.Sorted(slices.Values(pids)) {
		if found, err := namespaceOf(filepath.Join(n.procRoot, strconv.Itoa(pid))); err == nil && !slices.Contains(n.foreign, found.inode) {
			return found
		}
	}
	return Namespace{}
}

// Own is the node's namespace, which the kubelet and pods with hostNetwork use.
func (n *Node) Own() Namespace { return n.own }

// Exists is whether its process is still there.
func (n Namespace) Exists() bool {
	now, err := namespaceOf(n.process)
	return err == nil && now == n
}

func (n Namespace) open() (netns.NsHandle, error) {
	namespace, err := netns.GetFromPath(n.process + "/ns/net")
	if err != nil {
		return namespace, ErrGone
	}
	// Another process may have the number by now.
	var stat unix.Stat_t
	if unix.Fstat(int(namespace), &stat) != nil || stat.Ino != n.inode {
		namespace.Close()
		return namespace, ErrGone
	}
	return namespace, nil
}

// enter returns a handle on the namespace's interfaces, routes and queues.
func (n Namespace) enter() (*netlink.Handle, error) {
	namespace, err := n.open()
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	return netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
}

// Counts are the sums of a pod's interfaces.
type Counts struct {
	Bytes    Bytes
	Packets  [2]int64
	Loopback int64 // bytes, which are not in the others
	// Queued is whether it has a queue of Gleaner's.
	Queued bool
}

// Counts reads a pod's interfaces.
func (n Namespace) Counts() (c Counts, err error) {
	if !n.Exists() {
		return c, ErrGone
	}
	proc, err := procfs.NewFS(n.process)
	if err != nil {
		return c, err
	}
	links, err := proc.NetDev()
	for name, link := range links {
		switch {
		case strings.HasPrefix(name, devicePrefix):
			c.Queued = true
		case name == "lo":
			c.Loopback = int64(link.RxBytes)
		default:
			c.Bytes[0] += int64(link.TxBytes)
			c.Bytes[1] += int64(link.RxBytes)
			c.Packets[0] += int64(link.TxPackets)
			c.Packets[1] += int64(link.RxPackets)
		}
	}
	return c, err
}

// ReceivedByIP returns the bytes that have reached a pod's IP layer, by the loopback too. It costs several times what Counts does.
func (n Namespace) ReceivedByIP() (int64, error) {
	process, err := n.proc()
	if err != nil {
		return 0, err
	}
	four, fourErr := process.Netstat()
	six, sixErr := process.Snmp6()
	return int64(ptr.Deref(four.InOctets, 0) + ptr.Deref(six.InOctets, 0)), errors.Join(fourErr, sixErr)
}

// Segments returns how many TCP segments a pod has sent, and how many more it has sent again.
func (n Namespace) Segments() (sent, resent int64, err error) {
	process, err := n.proc()
	if err != nil {
		return 0, 0, err
	}
	snmp, err := process.Snmp()
	return int64(ptr.Deref(snmp.OutSegs, 0)), int64(ptr.Deref(snmp.RetransSegs, 0)), err
}

func (n Namespace) proc() (procfs.Proc, error) {
	root, name := filepath.Split(n.process)
	proc, fsErr := procfs.NewFS(root)
	pid, pidErr := strconv.Atoi(name)
	if err := errors.Join(fsErr, pidErr); err != nil {
		return procfs.Proc{}, err
	}
	return proc.Proc(pid)
}

// ErrGone means that the process by which a namespace was known has ended.
var ErrGone = errors.New("the process has ended")

// Package network reads the traffic of the node and of pods, and limits a pod's inside its own network namespace.
// It never changes the node's interfaces.
package network

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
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

// Uplinks returns the interfaces of the node's default routes, and the speed of the fastest in bits a second, or 0.
func (n *Node) Uplinks() (names []string, speed int64, err error) {
	// Both files have a route on each line: IPv4's with its interface first and its mask eighth, IPv6's with its prefix length second.
	for file, column := range map[string]struct{ name, length int }{"route": {0, 7}, "ipv6_route": {9, 1}} {
		routes, _ := os.ReadFile(n.own.process + "/net/" + file)
		for route := range strings.Lines(string(routes)) {
			if fields := strings.Fields(route); len(fields) >= 10 && strings.Trim(fields[column.length], "0") == "" && !slices.Contains([]string{"lo", "*"}, fields[column.name]) {
				names = append(names, fields[column.name])
			}
		}
	}
	if slices.Sort(names); len(names) == 0 {
		return nil, 0, errors.New("the node has no default route, by which to find its uplink")
	}
	for _, name := range names {
		megabits, _ := n.linkValue(name, "speed") // a virtual one says -1, or refuses
		speed = max(speed, megabits*1e6)
	}
	return slices.Compact(names), speed, nil
}

// Bytes adds up the counters of the node's interfaces. It reads them one by one, since a node has one for each pod too.
func (n *Node) Bytes(uplinks []string) (total Bytes, err error) {
	for _, name := range uplinks {
		for way, file := range [...]string{"statistics/tx_bytes", "statistics/rx_bytes"} {
			count, readErr := n.linkValue(name, file)
			total[way], err = total[way]+count, errors.Join(err, readErr)
		}
	}
	return total, err
}

func (n *Node) linkValue(link, file string) (int64, error) {
	text, err := os.ReadFile(n.own.process + "/root/sys/class/net/" + link + "/" + file)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
}

// Bytes adds up the counters of a pod's interfaces, and says whether it has a queue of Gleaner's.
func (n Namespace) Bytes() (total Bytes, queued bool, err error) {
	if now, err := namespaceOf(n.process); err != nil || now != n {
		return total, false, errGone
	}
	proc, err := procfs.NewFS(n.process)
	if err != nil {
		return total, false, err
	}
	links, err := proc.NetDev()
	for name, link := range links {
		if strings.HasPrefix(name, devicePrefix) {
			queued = true
		} else if name != "lo" {
			total[0], total[1] = total[0]+int64(link.TxBytes), total[1]+int64(link.RxBytes)
		}
	}
	return total, queued, err
}

var errGone = errors.New("the process has ended")

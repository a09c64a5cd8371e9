package network

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Uplinks returns the interfaces by which traffic leaves the node, and the speed that the fastest claims in bits a second, or 0.
// It can block for as long as anyone else changes the machine's interfaces.
func (n *Node) Uplinks() (names []string, speed int64, err error) {
	handle, err := n.own.enter()
	if err != nil {
		return nil, 0, fmt.Errorf("reading the node's interfaces: %w", err)
	}
	defer handle.Close()
	t, err := readTopology(handle)
	if err != nil {
		return nil, 0, fmt.Errorf("reading the node's interfaces: %w", err)
	}
	uplinks, err := t.uplinks()
	for _, link := range uplinks {
		names = append(names, link.Attrs().Name)
		speed = max(speed, n.speed(link))
		if master := t.links[link.Attrs().MasterIndex]; master != nil && master.Type() == "bond" {
			speed = max(speed, n.speed(master))
		}
	}
	return names, speed, err
}

// speed is 0 for a virtual interface, which says -1 or refuses.
func (n *Node) speed(link netlink.Link) int64 {
	text, _ := os.ReadFile(n.linkFile(link.Attrs().Name, "speed"))
	megabits, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 32)
	return max(megabits, 0) * 1e6
}

func (n *Node) linkFile(link, file string) string {
	return n.own.process + "/root/sys/class/net/" + link + "/" + file
}

// topology is a node's interfaces, and where its routes lead.
type topology struct {
	links map[int]netlink.Link
	// exits has the gateways of each interface that has a default route or a route through a gateway, in any table.
	exits map[int][]net.IP
	// portTo returns the port of a bridge behind which a gateway is, or 0.
	portTo func(bridge int, gateways []net.IP) int
}

func readTopology(handle *netlink.Handle) (*topology, error) {
	t := &topology{links: map[int]netlink.Link{}, exits: map[int][]net.IP{}}
	t.portTo = func(bridge int, gateways []net.IP) int { return portTo(handle, bridge, gateways) }
	// Pods come and go during a listing all the time. An uplink that it missed for that is in the next.
	links, err := handle.LinkList()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, err
	}
	for _, link := range links {
		t.links[link.Attrs().Index] = link
	}
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		err := handle.RouteListFilteredIter(family, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE, func(route netlink.Route) bool {
			t.addRoute(&route)
			return true
		})
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil, err
		}
	}
	return t, nil
}

func (t *topology) addRoute(route *netlink.Route) {
	const enoughGateways = 8 // a node may have a route to every other
	if route.Type != unix.RTN_UNICAST {
		return
	}
	var prefix, bits int
	if route.Dst != nil {
		prefix, bits = route.Dst.Mask.Size()
	}
	// Some CNIs reach each of their pods by a route to one address, through a gateway.
	if prefix > 0 && prefix == bits {
		return
	}
	for _, hop := range append(route.MultiPath, &netlink.NexthopInfo{LinkIndex: route.LinkIndex, Gw: route.Gw}) {
		if (prefix == 0 || hop.Gw != nil) && len(t.exits[hop.LinkIndex]) < enoughGateways {
			t.exits[hop.LinkIndex] = append(t.exits[hop.LinkIndex], hop.Gw)
		}
	}
}

func portTo(handle *netlink.Handle, bridge int, gateways []net.IP) int {
	neighbours, _ := handle.NeighList(bridge, netlink.FAMILY_ALL)
	learned, _ := handle.NeighList(0, unix.AF_BRIDGE)
	for _, neighbour := range neighbours {
		if !slices.ContainsFunc(gateways, neighbour.IP.Equal) {
			continue
		}
		for _, entry := range learned {
			if entry.MasterIndex == bridge && bytes.Equal(entry.HardwareAddr, neighbour.HardwareAddr) {
				return entry.LinkIndex
			}
		}
	}
	return 0
}

// uplinks returns the lowest interfaces, where each byte is counted once, whatever bonds, VLANs, bridges, switches and tunnels
// lie above them. They are the node's cards, and the virtual interfaces by which its routes lead to another namespace,
// as on a node that is itself a container.
func (t *topology) uplinks() ([]netlink.Link, error) {
	found := map[int]netlink.Link{}
	for index, link := range t.links {
		// Azure's virtual function is a card under another, whose counters include it.
		if isCard(link) && !isCard(t.links[link.Attrs().MasterIndex]) && link.Attrs().Flags&net.FlagUp != 0 {
			found[index] = link
		}
	}
	for index, gateways := range t.exits {
		for _, link := range t.beneath(t.links[index], gateways) {
			found[link.Attrs().Index] = link
		}
	}
	if len(found) == 0 {
		return nil, errors.New("the node has no network card, and none of its routes shows by which interface traffic leaves it")
	}
	return slices.SortedFunc(maps.Values(found), func(a, b netlink.Link) int { return a.Attrs().Index - b.Attrs().Index }), nil
}

func isCard(link netlink.Link) bool {
	return link != nil && link.Attrs().Flags&net.FlagLoopback == 0 && (link.Type() == "device" || link.Type() == "ipoib" && link.Attrs().ParentIndex == 0)
}

// beneath follows an interface down to those that lead off the node. A tunnel has none, since its packets leave by another route.
func (t *topology) beneath(link netlink.Link, gateways []net.IP) (lowest []netlink.Link) {
	if link == nil {
		return nil
	}
	if isCard(link) {
		return []netlink.Link{link}
	}
	attrs := link.Attrs()
	switch kind := link.Type(); kind {
	case "veth", "netkit", "vlan", "macvlan", "ipvlan":
		if attrs.NetNsID >= 0 {
			return []netlink.Link{link}
		}
		if kind == "veth" || kind == "netkit" {
			return nil // both of its ends are in the node, as Cilium's are
		}
		return t.beneath(t.links[attrs.ParentIndex], gateways)
	case "bond", "bridge":
		for _, port := range t.links {
			if port.Attrs().MasterIndex == attrs.Index {
				lowest = append(lowest, t.beneath(port, gateways)...)
			}
		}
		if kind == "bridge" && len(lowest) > 1 { // the others are pods'
			return t.beneath(t.links[t.portTo(attrs.Index, gateways)], gateways)
		}
	}
	return lowest
}

// Counters reads the bytes of some of the node's interfaces. It keeps their files open, since it is read ten times a second.
type Counters struct {
	files [2][]*os.File
}

// OpenCounters does not read the list of all interfaces, which has one for each pod too.
func (n *Node) OpenCounters(links []string) (*Counters, error) {
	c := &Counters{}
	for _, link := range links {
		for way, name := range [...]string{"statistics/tx_bytes", "statistics/rx_bytes"} {
			file, err := os.Open(n.linkFile(link, name))
			if err != nil {
				c.Close()
				return nil, err
			}
			c.files[way] = append(c.files[way], file)
		}
	}
	return c, nil
}

// Bytes adds them up.
func (c *Counters) Bytes() (total Bytes, err error) {
	var text [32]byte
	for way, files := range c.files {
		for _, file := range files {
			size, err := unix.Pread(int(file.Fd()), text[:], 0)
			if err != nil {
				return total, fmt.Errorf("%s: %w", file.Name(), err)
			}
			count, err := strconv.ParseInt(string(bytes.TrimSpace(text[:size])), 10, 64)
			if err != nil {
				return total, fmt.Errorf("%s: %w", file.Name(), err)
			}
			total[way] += count
		}
	}
	return total, nil
}

// Close may be called on nil.
func (c *Counters) Close() {
	if c == nil {
		return
	}
	for _, file := range slices.Concat(c.files[:]...) {
		file.Close()
	}
}

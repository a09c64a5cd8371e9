package network

import (
	"net"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"gleaner.dev/gleaner/test/sandbox"
)

func TestEachByteOfACloudsNodeIsCountedOnce(t *testing.T) {
	// An interface is "name kind master", and the first has the default route.
	for name, c := range map[string]struct {
		links []string
		want  string
	}{
		"EKS":               {[]string{"ens5 device", "ens6 device", "eni1 veth", "pod-id-link0 dummy"}, "ens5 ens6"},
		"Azure":             {[]string{"eth0 device", "enP1s1 device eth0", "azv1 veth"}, "eth0"},
		"OpenShift":         {[]string{"br-ex openvswitch", "ovs-system openvswitch", "ens3 device ovs-system", "genev geneve ovs-system", "pod veth ovs-system"}, "ens3"},
		"a VLAN on a bond":  {[]string{"bond0.7 vlan", "bond0 bond", "eno1 device bond0", "eno2 device bond0", "flannel.1 vxlan"}, "eno1 eno2"},
		"through a tunnel":  {[]string{"wg0 wireguard", "eth0 device"}, "eth0"},
		"nothing but a tun": {[]string{"tun0 tuntap"}, ""},
	} {
		topology, indexes := &topology{links: map[int]netlink.Link{}, exits: map[int][]net.IP{1: nil}}, map[string]int{}
		for i, link := range c.links {
			fields := append(strings.Fields(link), "")
			indexes[fields[0]] = i + 1
			attrs := netlink.LinkAttrs{Index: i + 1, Name: fields[0], MasterIndex: indexes[fields[2]], Flags: net.FlagUp, NetNsID: -1}
			topology.links[i+1] = &netlink.GenericLink{LinkAttrs: attrs, LinkType: fields[1]}
		}
		links, err := topology.uplinks()
		var got []string
		for _, link := range links {
			got = append(got, link.Attrs().Name)
		}
		if strings.Join(got, " ") != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s: got %v (%v), want %s", name, got, err, c.want)
		}
	}
}

func TestUplinksAreFoundAtTheEndsOfRoutes(t *testing.T) {
	for name, c := range map[string]struct{ script, want string }{
		"one":           {"true", "uplink"},
		"another table": {"ip route add default via 10.201.0.2 dev second onlink table 2", "uplink second"},
		"two paths":     {"ip route replace default nexthop via 10.201.0.2 dev uplink nexthop via 10.201.0.2 dev second onlink", "uplink second"},
		"a private net": {"ip route add 10.9.0.0/16 via 10.201.0.2 dev second onlink", "uplink second"},
		"a macvlan":     {"ip link add over link uplink type macvlan; ip link set over up; ip route add default dev over table 2", "uplink"},
		"a tunnel":      {"ip link add over type vxlan id 1 remote 10.201.0.2 dstport 4789; ip link set over up; ip route add default dev over table 2", "uplink"},
		"a pair within the node": {
			"ip link add here type veth peer name there; ip link set here up; ip link set there up; ip route add default dev here table 2", "uplink",
		},
		"a bridge that has a pod too": {
			`ip link add br-ex type bridge; ip link set br-ex up; ip address flush dev uplink; ip link set uplink master br-ex; ip link set six1 master br-ex
			ip address add 10.201.0.1/24 dev br-ex; ip route replace default via 10.201.0.2`, "uplink",
		},
	} {
		t.Run(name, func(t *testing.T) {
			link := newLink(t)
			_, err := link.AddPod()
			must(t, err)
			must(t, link.AddUplink("second"))
			_, err = link.Run(link.Node, c.script)
			must(t, err)
			// A bridge learns where the gateway is from its packets.
			conn, err := sandbox.DialFar(link.Node, sandbox.FarIPv4, sandbox.Echo)
			must(t, err)
			defer conn.Close()

			node := hold(t, link.Node)
			names, speed, err := node.Uplinks()
			if strings.Join(names, " ") != c.want || speed != 10e9 || err != nil {
				t.Fatalf("got %v at %d (%v), want %s", names, speed, err, c.want)
			}
			counters, err := node.OpenCounters(names)
			must(t, err)
			defer counters.Close()
			if bytes, err := counters.Bytes(); bytes[0] == 0 || bytes[1] == 0 || err != nil {
				t.Errorf("they count %v (%v)", bytes, err)
			}
		})
	}
}

package sense

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/agent/network"
	"gleaner.dev/gleaner/internal/rules/lending"
)

const (
	// A full uplink delays every connection that crosses it, so a few of them are enough.
	mostWitnesses, socketsPerWitness = 6, 6
	// Each namespace is searched for connections once in scoutEvery. A search is followed by a wait of scoutWaits times its CPU.
	scoutEvery, scoutWaits = 5 * time.Second, 1500
	// While reclaimed pods are loud and nobody is heard, both are shorter, and urgentOwed of the waits can be put off.
	urgentEvery, urgentWaits, urgentOwed = 250 * time.Millisecond, 300, time.Minute
	// A connection or a witness that has been silent for this long gives way to a livelier one.
	silentAfter = 2 * time.Second
	// The least round trips to so many peers are kept, for at most peersFor.
	mostPeers, peersFor = 1024, 10 * time.Minute

	theNode types.UID = ""
)

// witnesses are the few online pods, and perhaps the node itself, whose connections are read to see whether the uplink is full.
// Reclaimed pods' own would not do: they also wait in their limit's queue, and at bottlenecks that no service shares.
type witnesses struct {
	chosen map[types.UID]*witness
	err    error

	search  errand[scouting]
	scouted map[types.UID]time.Time
	pace    allowance

	listened, heard time.Time
	// glimpsed are the delays of connections that a search has just seen, which may be over before they can be read again.
	glimpsed []time.Duration
	peers    peers
}

type witness struct {
	namespace network.Namespace
	sockets   *network.Sockets
	watched   []network.Socket
	spoke     time.Time
}

// scouting is the result of a search in one namespace.
type scouting struct {
	uid       types.UID
	namespace network.Namespace
	liveliest []network.Socket
	wait      time.Duration // that is to follow it
	err       error
}

// peers has the least round trip to each address. A connection that began behind a queue knows none without it.
type peers struct {
	least map[netip.Addr]time.Duration
	since time.Time
}

func (p *peers) correct(now time.Time, socket *network.Socket) {
	if len(p.least) >= mostPeers || now.Sub(p.since) > peersFor {
		*p = peers{least: map[netip.Addr]time.Duration{}, since: now}
	}
	_, peer := socket.ID.Addresses()
	if least, known := p.least[peer]; known {
		socket.LeastRTT = min(socket.LeastRTT, least)
	}
	p.least[peer] = socket.LeastRTT
}

// untried is true until one search has shown whether the kernel can list connections, which the status is to say from the start.
func (w *witnesses) untried() bool { return len(w.scouted) == 0 }

// scout takes the result of the last search, and begins the next in the namespace that has waited longest.
func (s *Sensor) scout(now time.Time) {
	w := &s.uplink.witnesses
	if found, finished := w.search.finished(); finished {
		w.take(now, &found)
	}
	every, waits, owed := scoutEvery, time.Duration(scoutWaits), scoutEvery
	if s.uplink.pods.loud > 0 && now.Sub(w.heard) > urgentEvery {
		every, waits, owed = urgentEvery, urgentWaits, urgentOwed
	}
	if w.search.running() || !w.pace.allows(now, owed) {
		return
	}
	uid := s.longestUnscouted()
	if now.Sub(w.scouted[uid]) < every {
		return
	}
	node, tree, local := s.uplink.node, s.tree, s.localAddresses()
	w.search.start(func() scouting {
		found := scouting{uid: uid, namespace: node.Own()}
		found.wait = waits * network.CPUTimeOf(func() {
			if uid != theNode {
				found.namespace = network.Namespace{}
				if group := tree.FindPod(uid); group != "" {
					found.namespace = node.Pod(tree.Processes(group))
				}
			}
			found.liveliest, found.err = liveliest(found.namespace, local)
		})
		return found
	})
}

func (s *Sensor) longestUnscouted() types.UID {
	w, longest := &s.uplink.witnesses, theNode
	if len(w.scouted) > 2*len(s.view.Pods)+1 {
		maps.DeleteFunc(w.scouted, func(uid types.UID, _ time.Time) bool { return uid != theNode && s.view.Pods[uid] == nil })
	}
	for _, p := range s.view.Pods {
		if !p.Reclaimed && w.scouted[p.CgroupUID].Before(w.scouted[longest]) && !p.Object.Spec.HostNetwork {
			longest = p.CgroupUID
		}
	}
	return longest
}

// localAddresses are those that are reached without the uplink.
func (s *Sensor) localAddresses() map[netip.Addr]bool {
	local := map[netip.Addr]bool{}
	add := func(text string) {
		if address, err := netip.ParseAddr(text); err == nil {
			local[address] = true
		}
	}
	for _, p := range s.view.Pods {
		for _, ip := range p.Object.Status.PodIPs {
			add(ip.IP)
		}
		for _, ip := range p.Object.Status.HostIPs {
			add(ip.IP)
		}
	}
	return local
}

// liveliest returns the few connections to other machines that have sent most recently.
func liveliest(namespace network.Namespace, local map[netip.Addr]bool) (found []network.Socket, err error) {
	sockets, err := namespace.OpenSockets()
	if err != nil {
		return nil, err
	}
	defer sockets.Close()
	err = sockets.All(func(socket network.Socket) {
		if own, peer := socket.ID.Addresses(); peer.IsLoopback() || peer == own || local[peer] {
			return
		}
		at, _ := slices.BinarySearchFunc(found, socket, func(a, b network.Socket) int { return cmp.Compare(a.Idle, b.Idle) })
		if at < socketsPerWitness {
			found = slices.Insert(found[:min(len(found), socketsPerWitness-1)], at, socket)
		}
	})
	return found, err
}

func (w *witnesses) take(now time.Time, found *scouting) {
	if w.scouted == nil {
		w.scouted, w.chosen = map[types.UID]time.Time{}, map[types.UID]*witness{}
	}
	w.scouted[found.uid] = now
	w.pace.spend(now, found.wait)
	if !errors.Is(found.err, network.ErrGone) {
		w.err = found.err
	}
	if len(found.liveliest) == 0 {
		w.drop(found.uid)
		return
	}
	chosen := w.chosen[found.uid]
	if chosen == nil {
		chosen = w.choose(now, found)
	}
	if chosen == nil {
		return
	}
	// Those that are lively stay, so that what is usual for the whole set does not change with each search.
	chosen.watched = slices.DeleteFunc(chosen.watched, func(socket network.Socket) bool { return socket.Idle > silentAfter })
	for _, socket := range found.liveliest {
		known := slices.ContainsFunc(chosen.watched, func(other network.Socket) bool { return other.ID == socket.ID })
		if known || len(chosen.watched) == socketsPerWitness {
			continue
		}
		w.peers.correct(now, &socket)
		chosen.watched = append(chosen.watched, socket)
		if socket.Idle < momentEvery && len(w.glimpsed) < socketsPerWitness {
			w.glimpsed = append(w.glimpsed, max(socket.RTT-socket.LeastRTT, 0))
		}
	}
}

// choose makes a namespace a witness, if there is room or another has long been silent.
func (w *witnesses) choose(now time.Time, found *scouting) *witness {
	spoke := now.Add(-found.liveliest[0].Idle)
	if len(w.chosen) == mostWitnesses {
		quietest := slices.MinFunc(slices.Collect(maps.Keys(w.chosen)), func(a, b types.UID) int { return w.chosen[a].spoke.Compare(w.chosen[b].spoke) })
		if spoke.Sub(w.chosen[quietest].spoke) < silentAfter {
			return nil
		}
		w.drop(quietest)
	}
	sockets, err := found.namespace.OpenSockets()
	if err != nil {
		return nil
	}
	w.chosen[found.uid] = &witness{namespace: found.namespace, sockets: sockets, spoke: spoke}
	return w.chosen[found.uid]
}

// listen returns the delays of the connections that have sent something since it was last called.
func (w *witnesses) listen(now time.Time) (delays []time.Duration) {
	for uid, chosen := range w.chosen {
		before := make(map[network.SocketID]lending.Connection, len(chosen.watched))
		for _, socket := range chosen.watched {
			before[socket.ID] = socket.Connection
		}
		chosen.watched = chosen.watched[:0]
		err := chosen.sockets.Some(slices.Collect(maps.Keys(before)), func(socket network.Socket) {
			w.peers.correct(now, &socket)
			chosen.watched = append(chosen.watched, socket)
			if delay, known := socket.DelaySince(before[socket.ID]); known {
				delays = append(delays, delay)
				chosen.spoke, w.heard = now, now
			}
		})
		// An open socket would keep the namespace of a pod that has ended.
		if err != nil || len(chosen.watched) == 0 || !chosen.namespace.Exists() {
			w.drop(uid)
		}
	}
	if len(delays) == 0 {
		delays = w.glimpsed
	}
	w.listened, w.glimpsed = now, nil
	return delays
}

func (w *witnesses) drop(uid types.UID) {
	if chosen := w.chosen[uid]; chosen != nil {
		chosen.sockets.Close()
		delete(w.chosen, uid)
	}
}

func (w *witnesses) dismiss() {
	for uid := range w.chosen {
		w.drop(uid)
	}
}

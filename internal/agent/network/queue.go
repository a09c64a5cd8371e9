package network

import (
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	devicePrefix = "gleaner-"
	// Ours come after anyone else's filters, which a packet skips on its way back from the queue.
	filterPriority = 0xfff0
)

// way is one direction of a pod's traffic. Its packets go from every interface through one ifb device, which has
// the token bucket, and back. So the interfaces keep whatever queues they have, and those limits still hold.
type way struct {
	device string
	hook   uint32
}

func ways() [2]way {
	return [...]way{{devicePrefix + "out", netlink.HANDLE_MIN_EGRESS}, {devicePrefix + "in", netlink.HANDLE_MIN_INGRESS}}
}

// Limit holds a pod to so many bits a second, sent and received. Zero removes all that was made for that direction.
// It repairs what it finds amiss, and can block for as long as anyone else changes the machine's interfaces.
func (n Namespace) Limit(bitsPerSecond [2]int64) error {
	handle, err := n.enter()
	if errors.Is(err, ErrGone) {
		return nil // the pod has ended, and its queues with it
	}
	if err != nil {
		return err
	}
	defer handle.Close()
	all, err := handle.LinkList()
	if err != nil {
		return err
	}
	p := pod{handle, slices.DeleteFunc(all, func(link netlink.Link) bool {
		return link.Attrs().Flags&net.FlagLoopback != 0 || strings.HasPrefix(link.Attrs().Name, devicePrefix)
	})}
	for i, w := range ways() {
		if bitsPerSecond[i] > 0 {
			err = errors.Join(err, p.limit(w, uint64(bitsPerSecond[i]/8)))
		} else {
			err = errors.Join(err, p.release(w))
		}
	}
	return err
}

// pod is a namespace that has been entered, with its own interfaces.
type pod struct {
	*netlink.Handle

	links []netlink.Link
}

func (p pod) limit(w way, bytesPerSecond uint64) error {
	device, err := p.LinkByName(w.device)
	if err != nil {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = w.device
		device = &netlink.Ifb{LinkAttrs: attrs}
		if err := p.LinkAdd(device); err != nil {
			return fmt.Errorf("adding an ifb device, which needs the kernel module ifb: %w", err)
		}
	}
	mtu := 0
	for _, link := range p.links {
		mtu = max(mtu, link.Attrs().MTU)
	}
	// A filter that led to a device which is down would drop every packet.
	if err := errors.Join(p.QdiscReplace(bucket(device.Attrs().Index, mtu, bytesPerSecond)), p.LinkSetUp(device)); err != nil {
		return errors.Join(fmt.Errorf("setting a token bucket: %w", err), p.release(w))
	}
	for _, link := range p.links {
		if err := p.redirect(w, link, device.Attrs().Index); err != nil {
			return fmt.Errorf("redirecting %s: %w", link.Attrs().Name, err)
		}
	}
	return nil
}

// bucket holds about a millisecond's traffic, so that the uplink sees no burst.
//
// A queued packet that is larger than its bucket blocks the queue for good, so the largest must not shrink with the rate.
// The peak bucket sets that size exactly, and the kernel splits what is larger. The size has few steps and is in the
// handle, so that each step starts an empty queue.
func bucket(device, mtu int, bytesPerSecond uint64) *netlink.Tbf {
	millisecond, largest := bytesPerSecond/1000, uint64(2*mtu>>10+1)<<10
	for _, step := range []uint64{16 << 10, 80 << 10} {
		if millisecond >= step {
			largest = max(largest, step)
		}
	}
	burst := max(millisecond, largest*5/4) // with room for rounding, since the kernel is told it as a time
	// What is received has crossed the uplink even if it is dropped here. BBR takes no notice of drops, but does slow down
	// for a queue that holds all that it has in flight.
	// Even so it can fill the link for a tenth of a second or two, about once in 10 s.
	const longQueue = 4 << 20
	queue := max(bytesPerSecond/40, min(bytesPerSecond/8, longQueue), 4*burst)
	return &netlink.Tbf{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: device, Handle: netlink.MakeHandle(uint16(largest>>10), 0), Parent: netlink.HANDLE_ROOT},
		Rate:       bytesPerSecond,
		Buffer:     netlink.Xmittime(bytesPerSecond, uint32(burst)),
		// The queue is counted in bytes, so a probe's small packets still find room when bulk ones are dropped.
		Limit:    uint32(min(queue, math.MaxInt32)),
		Peakrate: 1000*bytesPerSecond + 1, // too fast to matter, and odd, since the kernel takes 32 low zeros for none
		Minburst: uint32(largest),
	}
}

func hooks(link netlink.Link) *netlink.GenericQdisc {
	return &netlink.GenericQdisc{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT},
		QdiscType:  "clsact",
	}
}

func (w way) filter(link netlink.Link) netlink.FilterAttrs {
	return netlink.FilterAttrs{LinkIndex: link.Attrs().Index, Parent: w.hook, Priority: filterPriority, Protocol: unix.ETH_P_ALL}
}

// hooked looks for the qdisc that holds an interface's filters. The older kind has none for what is sent.
func (p pod) hooked(link netlink.Link, w way) (exists, usable bool) {
	qdiscs, _ := p.QdiscList(link)
	i := slices.IndexFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Attrs().Parent == netlink.HANDLE_CLSACT })
	return i >= 0, i >= 0 && (qdiscs[i].Type() == "clsact" || w.hook == netlink.HANDLE_MIN_INGRESS)
}

func (p pod) redirect(w way, link netlink.Link, device int) error {
	switch exists, usable := p.hooked(link, w); {
	case !exists:
		if err := p.QdiscAdd(hooks(link)); err != nil {
			return err
		}
	case !usable:
		return errors.New("it has an ingress qdisc, which leaves no hook for what it sends")
	}
	filters, err := p.FilterList(link, w.hook)
	if err != nil || slices.ContainsFunc(filters, func(f netlink.Filter) bool {
		u32, _ := f.(*netlink.U32)
		return u32 != nil && u32.Priority == filterPriority && u32.RedirIndex == device
	}) {
		return err
	}
	return errors.Join(p.removeFilter(w, link), p.FilterAdd(&netlink.U32{FilterAttrs: w.filter(link), Actions: []netlink.Action{netlink.NewMirredAction(device)}}))
}

func (p pod) removeFilter(w way, link netlink.Link) error {
	if err := p.FilterDel(&netlink.GenericFilter{FilterAttrs: w.filter(link), FilterType: "u32"}); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

// release removes the filters before their device, without which they would drop every packet.
func (p pod) release(w way) error {
	device, err := p.LinkByName(w.device)
	if _, absent := errors.AsType[netlink.LinkNotFoundError](err); absent {
		return nil
	} else if err != nil {
		return err
	}
	for _, link := range p.links {
		if _, usable := p.hooked(link, w); !usable {
			continue
		}
		if err := p.removeFilter(w, link); err != nil {
			return err
		}
		in, inErr := p.FilterList(link, netlink.HANDLE_MIN_INGRESS)
		out, outErr := p.FilterList(link, netlink.HANDLE_MIN_EGRESS)
		if len(in)+len(out) == 0 && inErr == nil && outErr == nil {
			_ = p.QdiscDel(hooks(link)) // an empty one does nothing, and one of the older kind is not ours
		}
	}
	return p.LinkDel(device)
}

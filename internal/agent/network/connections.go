package network

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"gleaner.dev/gleaner/internal/rules/lending"
)

// The netlink module can only list all of a namespace's sockets, for which the kernel walks those of the whole machine.
// Asking for one by its ID costs microseconds, so the requests are made here. These are from linux/inet_diag.h.
const (
	idAt, idSize    = 4, 48 // in a reply
	replySize       = 72
	localAt, peerAt = 4, 20 // in an ID
)

// SocketID names a TCP connection within its namespace.
type SocketID struct {
	family uint8
	id     [idSize]byte
}

// Addresses returns its two ends.
func (s *SocketID) Addresses() (local, peer netip.Addr) {
	size := 16
	if s.family == unix.AF_INET {
		size = 4
	}
	local, _ = netip.AddrFromSlice(s.id[localAt : localAt+size])
	peer, _ = netip.AddrFromSlice(s.id[peerAt : peerAt+size])
	return local.Unmap(), peer.Unmap()
}

// Socket is an established TCP connection.
type Socket struct {
	lending.Connection

	ID   SocketID
	Idle time.Duration // since it last sent data
}

// Sockets reads a namespace's connections, and changes nothing. The namespace cannot end until it is closed.
type Sockets struct {
	netlink *nl.NetlinkSocket
	buffer  []byte
}

// OpenSockets enters the namespace only to make a netlink socket.
func (n Namespace) OpenSockets() (*Sockets, error) {
	namespace, err := n.open()
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	socket, err := nl.GetNetlinkSocketAt(namespace, netns.None(), unix.NETLINK_INET_DIAG)
	if err != nil {
		return nil, fmt.Errorf("opening a sock_diag socket: %w", err)
	}
	return &Sockets{socket, make([]byte, 32<<10)}, nil
}

// Close lets go of the namespace.
func (s *Sockets) Close() { s.netlink.Close() }

// All takes milliseconds, and more with many sockets anywhere on the machine.
func (s *Sockets) All(visit func(Socket)) error {
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		if err := s.send(appendRequest(nil, SocketID{family: family}, unix.NLM_F_DUMP)); err != nil {
			return err
		}
		for ended := false; !ended; {
			var refusal syscall.Errno
			var err error
			if ended, refusal, err = s.receive(visit); err != nil {
				return err
			}
			if refusal != 0 && family == unix.AF_INET { // a kernel may have no IPv6
				return fmt.Errorf("listing connections, which needs the kernel module tcp_diag: %w", refusal)
			}
		}
	}
	return nil
}

// Some visits those of a few connections that are still established.
func (s *Sockets) Some(ids []SocketID, visit func(Socket)) error {
	var requests []byte
	for _, id := range ids {
		requests = appendRequest(requests, id, 0)
	}
	if err := s.send(requests); err != nil {
		return err
	}
	for range ids {
		if _, _, err := s.receive(visit); err != nil {
			return err
		}
	}
	return nil
}

func appendRequest(b []byte, socket SocketID, flags uint16) []byte {
	const size = unix.SizeofNlMsghdr + 8 + idSize
	b = binary.NativeEndian.AppendUint32(b, size)
	b = binary.NativeEndian.AppendUint16(b, nl.SOCK_DIAG_BY_FAMILY)
	b = binary.NativeEndian.AppendUint16(b, unix.NLM_F_REQUEST|flags)
	b = binary.NativeEndian.AppendUint64(b, 0) // no sequence number or port is needed
	b = append(b, socket.family, unix.IPPROTO_TCP, 1<<(netlink.INET_DIAG_INFO-1), 0)
	b = binary.NativeEndian.AppendUint32(b, 1<<netlink.TCP_ESTABLISHED)
	return append(b, socket.id[:]...)
}

func (s *Sockets) send(requests []byte) error {
	if len(requests) == 0 {
		return nil
	}
	return unix.Sendto(s.netlink.GetFd(), requests, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
}

// receive takes one batch of replies. It never waits, since the kernel answers within the calls.
func (s *Sockets) receive(visit func(Socket)) (ended bool, refusal syscall.Errno, err error) {
	size, err := unix.Read(s.netlink.GetFd(), s.buffer)
	if err != nil {
		return false, 0, fmt.Errorf("reading connections: %w", err)
	}
	messages, err := syscall.ParseNetlinkMessage(s.buffer[:size])
	for _, message := range messages {
		if kind := message.Header.Type; (kind == unix.NLMSG_DONE || kind == unix.NLMSG_ERROR) && len(message.Data) >= 4 {
			return true, syscall.Errno(-int32(binary.NativeEndian.Uint32(message.Data))), nil
		}
		if socket, established := parseSocket(message.Data); established {
			visit(socket)
		}
	}
	return false, 0, err
}

func parseSocket(reply []byte) (socket Socket, established bool) {
	if len(reply) < replySize || reply[1] != netlink.TCP_ESTABLISHED {
		return socket, false
	}
	socket.ID = SocketID{reply[0], [idSize]byte(reply[idAt:])}
	attributes, _ := nl.ParseRouteAttr(reply[replySize:])
	var info unix.TCPInfo
	for _, attribute := range attributes {
		if attribute.Attr.Type == netlink.INET_DIAG_INFO {
			copy(unsafe.Slice((*byte)(unsafe.Pointer(&info)), unix.SizeofTCPInfo), attribute.Value)
		}
	}
	socket.Idle = time.Duration(info.Last_data_sent) * time.Millisecond
	socket.Connection = lending.Connection{
		RTT:      time.Duration(info.Rtt) * time.Microsecond,
		LeastRTT: time.Duration(info.Min_rtt) * time.Microsecond,
		Acked:    info.Delivered,
		Resent:   info.Total_retrans,
	}
	if info.Unacked > 0 {
		const longestJiffy = 10 * time.Millisecond // in which these times are kept
		socket.Unanswered = max(min(socket.Idle, time.Duration(info.Last_ack_recv)*time.Millisecond)-longestJiffy, 0)
	}
	return socket, info.Rtt > 0
}

// CPUTimeOf runs work, and returns the CPU that it took. On a busy node the time that has passed says little of that.
func CPUTimeOf(work func()) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before) // every kernel has this clock
	work()
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after)
	return time.Duration(after.Nano() - before.Nano())
}

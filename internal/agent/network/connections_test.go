package network

import (
	"io"
	"net"
	"slices"
	"testing"

	"gleaner.dev/gleaner/test/sandbox"
)

func TestConnectionsAreListedAndThenReadOneByOne(t *testing.T) {
	link := newLink(t)
	name, err := link.AddPod()
	must(t, err)
	sockets, err := hold(t, name).own.OpenSockets()
	must(t, err)
	defer sockets.Close()
	echo := func(conn net.Conn) {
		_, err := conn.Write([]byte{0})
		must(t, err)
		_, err = io.ReadFull(conn, []byte{0})
		must(t, err)
	}
	// They are more than one reply holds.
	var conns []net.Conn
	for _, address := range append(slices.Repeat([]string{sandbox.FarIPv4}, 120), sandbox.FarIPv6) {
		conn, err := sandbox.DialFar(name, address, sandbox.Echo)
		must(t, err)
		defer conn.Close()
		echo(conn)
		conns = append(conns, conn)
	}
	var listed []Socket
	must(t, sockets.All(func(socket Socket) { listed = append(listed, socket) }))
	if len(listed) != len(conns) {
		t.Fatalf("it lists %d connections of %d", len(listed), len(conns))
	}

	four, six := listed[0], listed[len(listed)-1]
	for _, conn := range conns[:len(conns)-1] {
		conn.Close()
	}
	echo(conns[len(conns)-1])
	var again []Socket
	must(t, sockets.Some([]SocketID{four.ID, six.ID}, func(socket Socket) { again = append(again, socket) }))
	if len(again) != 1 || again[0].ID != six.ID {
		t.Fatalf("with one of the two closed it reads %+v", again)
	}
	if _, known := again[0].DelaySince(six.Connection); !known || again[0].LeastRTT == 0 {
		t.Errorf("an echo took it from %+v to %+v", six.Connection, again[0].Connection)
	}
	for want, socket := range map[string]Socket{sandbox.FarIPv4: four, sandbox.FarIPv6: six} {
		if _, peer := socket.ID.Addresses(); peer.String() != want {
			t.Errorf("the peer is %s, want %s", peer, want)
		}
	}
}

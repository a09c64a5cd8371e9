package network

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"

	"gleaner.dev/gleaner/test/sandbox"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLink(t *testing.T) *sandbox.Link {
	link, err := sandbox.NewLink()
	if err != nil {
		t.Skipf("cannot create network namespaces here: %v", err)
	}
	t.Cleanup(func() { must(t, link.Close()) })
	far, err := link.ServeFar()
	must(t, err)
	t.Cleanup(func() { far.Close() })
	return link
}

// hold starts a process in a namespace, and opens that as a node's.
func hold(t *testing.T, namespace string) *Node {
	holder := exec.CommandContext(t.Context(), "ip", "netns", "exec", namespace, "sleep", "900")
	must(t, holder.Start())
	t.Cleanup(func() { _ = holder.Wait() }) // it has been killed by then
	must(t, sandbox.Poll(t.Context(), func() error {
		if name, _ := os.ReadFile(fmt.Sprint("/proc/", holder.Process.Pid, "/comm")); string(name) != "sleep\n" {
			return fmt.Errorf("it is still %s", name)
		}
		return nil
	}))
	node, err := OpenNode("/proc", holder.Process.Pid)
	if err != nil {
		t.Skip(err)
	}
	return node
}

func TestAPodsIPLayerCountsItsTraffic(t *testing.T) {
	link := newLink(t)
	name, err := link.AddPod()
	must(t, err)
	pod := hold(t, name).own
	const size = 100_000
	for _, address := range []string{sandbox.FarIPv4, sandbox.FarIPv6} {
		conn, err := sandbox.DialFar(name, address, sandbox.Echo)
		must(t, err)
		defer conn.Close()
		go func() { _, _ = conn.Write(make([]byte, size)) }() // a failure shows in the read
		_, err = io.ReadFull(conn, make([]byte, size))
		must(t, err)
	}
	byIP, err := pod.ReceivedByIP()
	must(t, err)
	counts, err := pod.Counts()
	must(t, err)
	if sent, resent, err := pod.Segments(); sent < 2*size/1500 || resent >= sent || err != nil {
		t.Errorf("it has sent %d segments, and %d again (%v)", sent, resent, err)
	}
	if byIP < 2*size || byIP > counts.Bytes[1]+counts.Loopback {
		t.Errorf("its IP layer counts %d bytes, and its interfaces %+v", byIP, counts)
	}
}

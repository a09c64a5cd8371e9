package cgroup

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
)

func TestAnAbsentSystemdIsReportedAndDelaysNoLimit(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "private")
	files, w := open(t, cgrouptest.Systemd(), socket)
	pod := files.AddPod("besteffort", "a")
	if err := w.Set(Group(pod), CPUQuota, 500); err != nil || files.Quota(pod) != 500 {
		t.Errorf("got %d, %v", files.Quota(pod), err)
	}
	if err := w.Close(); err == nil || !strings.Contains(err.Error(), socket) {
		t.Errorf("got %v", err)
	}
}

func TestNoConnectionToSystemdStaysOpen(t *testing.T) {
	listener := listen(t)
	files, w := open(t, cgrouptest.Systemd(), listener.Addr().String())
	defer w.Close()
	pod := Group(files.AddPod("besteffort", "a"))
	for _, quota := range []int64{500, 700} {
		if err := w.Set(pod, CPUQuota, quota); err != nil {
			t.Fatal(err)
		}
		if calls, err := serveUntilHangUp(listener, func() {}); err != nil || !slices.Equal(calls, []string{"SetUnitProperties"}) {
			t.Fatalf("got %v, %v", calls, err)
		}
	}
}

func TestAContainerStillDiesWholeAfterSystemdRewritesItsCgroup(t *testing.T) {
	listener := listen(t)
	files, w := open(t, cgrouptest.Systemd(), listener.Addr().String())
	container := files.ContainerGroup(files.AddPod("besteffort", "a", "c"), "c")
	files.Write(container, "memory.oom.group", "1")
	if err := w.Set(Group(container), CPUIdle, 1); err != nil {
		t.Fatal(err)
	}
	calls, err := serveUntilHangUp(listener, func() { files.Write(container, "memory.oom.group", "0") })
	if got := files.Read(container, "memory.oom.group"); errors.Join(err, w.Close()) != nil || len(calls) == 0 || got != "1" {
		t.Errorf("memory.oom.group is %s after %v: %v", got, calls, err)
	}
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "private"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

// serveUntilHangUp stands in for systemd on one connection, and returns the methods that were called.
func serveUntilHangUp(listener net.Listener, onCall func()) (calls []string, err error) {
	conn, err := listener.Accept()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	err = conn.SetDeadline(time.Now().Add(time.Minute))
	input := bufio.NewReader(conn)
	for _, answer := range []string{"REJECTED EXTERNAL\r\n", "OK 0\r\n", "AGREE_UNIX_FD\r\n", ""} {
		_, readErr := input.ReadString('\n')
		_, writeErr := io.WriteString(conn, answer)
		err = errors.Join(err, readErr, writeErr)
	}
	for err == nil {
		var call *dbus.Message
		if call, err = dbus.DecodeMessage(input); err == nil {
			calls = append(calls, call.Headers[dbus.FieldMember].Value().(string))
			onCall()
			reply := dbus.Message{Type: dbus.TypeMethodReply, Headers: map[dbus.HeaderField]dbus.Variant{dbus.FieldReplySerial: dbus.MakeVariant(call.Serial())}}
			err = reply.EncodeTo(conn, binary.LittleEndian)
		}
	}
	if errors.Is(err, io.EOF) {
		return calls, nil
	}
	return calls, err
}

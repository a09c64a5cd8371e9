package forecast

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func marshal(t interface{ Fatal(...any) }, h *History) []byte {
	data, err := h.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// storedNode has a pod, one that has left, and trials both open and judged.
func storedNode() *node {
	return burstyNode().hold(time.Hour, web(1000), Usage{ID: "gone", Request: 100, Use: 10}).hold(time.Hour, web(1000))
}

func withChecksum(data []byte) []byte {
	return binary.LittleEndian.AppendUint32(slices.Clone(data), crc32.ChecksumIEEE(data))
}

func TestARestoredHistoryGoesOnExactlyAsTheOriginal(t *testing.T) {
	original, restored := storedNode(), newNode()
	if err := restored.UnmarshalBinary(marshal(t, original.History)); err != nil {
		t.Fatal(err)
	}
	restored.now = original.now
	for i := range int64(100) {
		if got, want := restored.Peak(1), original.Peak(1); got != want {
			t.Fatalf("step %d: peak = %d, want %d", i, got, want)
		}
		for _, n := range []*node{original, restored} {
			n.hold(n.step, web(1000+i*i), Usage{ID: "gone", Request: 100, Use: 10})
		}
	}
	if !bytes.Equal(marshal(t, restored.History), marshal(t, original.History)) {
		t.Error("the two histories have drifted apart")
	}
}

// Nodes hold files of this format, so never write the file again: add one for each new format.
func TestFormat1StillOpens(t *testing.T) {
	data, err := os.ReadFile("testdata/format1.history")
	if err != nil {
		t.Fatal(err)
	}
	n := newNode()
	if err := n.UnmarshalBinary(data); err != nil {
		t.Fatal(err)
	}
	n.now = n.now.Add(74 * time.Hour)
	n.hold(2*time.Hour, web(1000)).wantPeak(t, "a pod that was stored with bursts to 6000", 6000, 9000)
	if got := n.Unproven(1); got > 1000 {
		t.Errorf("unproven = %d for a pod that was stored at three days old", got)
	}
}

func TestDamageIsRefusedAndChangesNothing(t *testing.T) {
	n := storedNode()
	good := marshal(t, n.History)
	for i := range good {
		flipped := slices.Clone(good)
		flipped[i] ^= 1
		for _, bad := range [][]byte{flipped, good[:i], withChecksum(good[:min(i, len(good)-crc32.Size-1)])} {
			if n.UnmarshalBinary(bad) == nil {
				t.Fatalf("damage at byte %d was accepted", i)
			}
		}
	}
	if !bytes.Equal(marshal(t, n.History), good) {
		t.Error("a refused file changed the history")
	}
}

func TestALaterFormatIsNamed(t *testing.T) {
	err := NewHistory().UnmarshalBinary(withChecksum([]byte(magic + "\x02")))
	if err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("error = %v", err)
	}
}

// The checksum is mended, or nothing would get past it.
func FuzzUnmarshalBinary(f *testing.F) {
	for _, n := range []*node{newNode(), newNode().see(web(5)), storedNode()} {
		data := marshal(f, n.History)
		f.Add(data[:len(data)-crc32.Size])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		n := newNode()
		if data = withChecksum(data); n.UnmarshalBinary(data) != nil {
			return
		}
		if !bytes.Equal(marshal(t, n.History), data) {
			t.Error("an accepted history is stored differently")
		}
		if peak := n.Peak(1); peak < 0 {
			t.Errorf("peak = %d", peak)
		}
		n.hold(2*time.Hour, web(1000)).wantPeak(t, "afterwards", 1000, 1<<63-1)
	})
}

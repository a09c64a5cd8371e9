package cgroup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
)

func TestAnyWritesAndCrashesUndoToTheOriginalTree(t *testing.T) {
	for _, version := range []int{1, 2} {
		files, first := open(t, cgrouptest.Cgroupfs(version), "")
		stateDir := filepath.Dir(first.undo.path)
		pod := files.AddPod("besteffort", "a", "c")
		groups := []Group{Group(pod), Group(files.ContainerGroup(pod, "c")), Group(files.ContainerGroup(pod, "sandbox"))}
		for control, text := range map[Control]string{CPUShare: "77", MemoryMax: "1073741824", CPUQuota: first.tree.formatQuota(1234, QuotaPeriod)} {
			files.Write(string(groups[1]), first.tree.files[control].name, text)
		}
		before := files.Controls()
		values := [controlCount][]int64{
			CPUPeriod: {0, 100_000, 500_000}, CPUQuota: {0, 1, 1230, Unlimited}, MemoryMax: {0, 1, 1 << 30, Unlimited},
			MemoryHigh: {0, 1 << 30, Unlimited}, PidsMax: {0, 9, Unlimited}, CPUIdle: {0, 1}, CPUShare: {0, 770, Unlimited},
		}

		rapid.Check(t, func(t *rapid.T) {
			must := func(err error) {
				if err != nil {
					t.Fatal(err)
				}
			}
			restart := func() *Writer { return NewWriter(first.tree, stateDir, "") }
			w := restart()
			t.Repeat(map[string]func(*rapid.T){
				"set": func(t *rapid.T) {
					g, c := rapid.SampledFrom(groups).Draw(t, "cgroup"), Control(rapid.IntRange(0, int(controlCount)-1).Draw(t, "control"))
					if err := w.Set(g, c, rapid.SampledFrom(values[c]).Draw(t, "value")); c < CPUIdle || g != Group(pod) {
						must(err)
					}
				},
				"prune": func(*rapid.T) { w.Prune(nil) },
				"lose the file": func(t *rapid.T) {
					if !first.tree.keepsAttributes() {
						t.Skip("this file system keeps no attributes")
					}
					must(os.RemoveAll(w.undo.path))
					w = restart()
				},
				"crash": func(t *rapid.T) {
					if undo, err := os.OpenFile(w.undo.path, os.O_WRONLY|os.O_APPEND, 0); err == nil {
						_, err = undo.WriteString(rapid.SampledFrom([]string{"", `{"format":1,"cgr`}).Draw(t, "torn line"))
						must(err)
						must(undo.Close())
					}
					w = restart()
				},
			})
			must(restart().Cleanup())
			if diff := cmp.Diff(before, files.Controls()); diff != "" || exists(w.undo.path) {
				t.Fatalf("v%d (-before +after):\n%s", version, diff)
			}
		})
	}
}

package demo

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

func writeTrace(t *testing.T, hours int) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range map[string]string{
		"nodes.csv": "node,cpu,memory\na,8000,8192\nb,8000,8192\n",
		"usage.csv": fmt.Sprintf("time,node,pod,cpu_request,cpu_usage,memory_request,memory_usage\n0,a,p,1,1,1,1\n%d,a,p,1,1,1,1\n", hours*3600),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestHistoryTakesOnlyWhatATraceCanSpare(t *testing.T) {
	for traceHours, want := range map[int]struct{ history, simulated float64 }{100: {24, 24}, 30: {6, 24}, 10: {0, 10}} {
		u, err := loadUsage(Options{Trace: writeTrace(t, traceHours), Nodes: 6, Hours: 24})
		if err != nil {
			t.Fatal(err)
		}
		if history, simulated := u.from.Sub(u.Start).Hours(), u.to.Sub(u.from).Hours(); history != want.history || simulated != want.simulated {
			t.Errorf("%d hours give %g of history and %g simulated, want %v", traceHours, history, simulated, want)
		}
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, options := range map[string]Options{
		"--nodes":          {Hours: 24},
		"--hours":          {Nodes: 1, Hours: 1},
		"has no nodes.csv": {Nodes: 1, Hours: 24, Trace: t.TempDir()},
		"covers 1h0m0s":    {Nodes: 1, Hours: 24, Trace: writeTrace(t, 1)},
	} {
		if _, err := loadUsage(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mention of %q", err, want)
		}
	}
}

func TestEachMissingPartOfTheLoopFailsTheDemo(t *testing.T) {
	working := func() *results {
		some := reclaimed.Resources{CPU: 1}
		r := &results{total: moment{offered: some, batch: some}, finished: 1, preempted: 1, lent: map[string]int64{"flood": 1, "reports": 1, "research": 2}}
		r.notePlaced("batch/job", time.Hour, "no room")
		return r
	}
	if err := working().check(); err != nil {
		t.Fatal(err)
	}
	for want, undo := range map[string]func(*results){
		"offered":   func(r *results) { r.total.offered.CPU = 0 },
		"placed":    func(r *results) { r.placed = 0 },
		"any CPU":   func(r *results) { r.total.batch.CPU = 0 },
		"finished":  func(r *results) { r.finished = 0 },
		"preempted": func(r *results) { r.preempted = 0 },
		"team":      func(r *results) { r.lent["reports"] = 0 },
		"wait":      func(r *results) { r.longestWait = wait{} },
	} {
		r := working()
		undo(r)
		if err := r.check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mention of %q", err, want)
		}
	}
}

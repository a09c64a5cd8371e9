package sandbox

import (
	"strings"
	"testing"
)

func TestCloseFailsOnAReportedRace(t *testing.T) {
	const report = "==================\nWARNING: DATA RACE\nWrite at 0x1 by goroutine 7:\n==================\n"
	for output, want := range map[string]string{
		"all is well":   "",
		report + report: "echo reported 2 data race(s), of which the first is:\nWrite at 0x1 by goroutine 7:",
	} {
		c := &Cluster{Dir: t.TempDir(), end: func() {}}
		process := c.NewProcess("echo", "echo", output)
		process.NoWait = true
		if err := process.Start(t.Context()); err != nil {
			t.Fatal(err)
		}
		if err := process.Wait(t.Context()); err != nil {
			t.Fatal(err)
		}
		var got string
		if err := c.Close(); err != nil {
			got = strings.TrimSpace(err.Error())
		}
		if got != want {
			t.Errorf("after %q, Close said %q, want %q", output, got, want)
		}
	}
}

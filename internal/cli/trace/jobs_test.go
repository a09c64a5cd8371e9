package trace

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func jobsOf(t *testing.T, text string, start int64) (*Trace, error) {
	path := filepath.Join(t.TempDir(), "jobs.csv")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	usage := &Trace{Nodes: []Node{{Name: "a", Capacity: Resources{8000, 8192 * MiB}}}, Start: time.Unix(start, 0), End: time.Unix(start+86400, 0)}
	jobs, err := ReadJobs(path)
	if err != nil {
		return usage, err
	}
	return usage, usage.SetJobs(jobs)
}

func TestJobsAsPeopleSaveThem(t *testing.T) {
	small, large := Resources{500, 100 * MiB}, Resources{1000, 200 * MiB}
	want := []Job{{time.Unix(5, 0), time.Minute, small, small, "a", "", false, 0, Terms{}}, {time.Unix(9, 0), time.Minute, large, large, "", "", false, 0, Terms{}}}
	for _, text := range []string{
		"submit,duration,cpu,memory,team\n5,60,500,100,a\n9,60,1000,200,\n",
		"submit,duration,cpu,memory,team\r5,60,500,100,a\r9,60,1000,200,\r",
		"submit,duration,cpu,memory,CPU_usage,memory_usage,team,workload\n5,60,500,100,500,100,a,\n9,60,1000,200,,,,\n",
		"\ufeffOur jobs\r\n\r\nTeam;Memory;CPU;Duration;Submit\r\n;200;1000;60;9\r\n;;;;\r\n a ;100;500;60;5",
	} {
		if usage, err := jobsOf(t, text, 0); err != nil || !slices.Equal(usage.Jobs, want) || usage.Notes != nil {
			t.Errorf("%q gives %+v, %v", text, usage, err)
		}
	}
}

func TestDoubtfulJobsAreNamed(t *testing.T) {
	const start = 1_700_000_000
	for rows, want := range map[string]string{
		"":                           "has no rows",
		"1,1h,1000,100":              `jobs.csv:2: duration is "1h"`,
		"1800000000,60,1000,100":     "on one clock",
		"600,60,1000,100":            "count from the start of the usage",
		"1600000000,60,1000,100":     "moved forward",
		"1700000000,60,4,100":        "not cores",
		"1700000000,60,1000,8":       "not GiB",
		"1700000000,60,1000,9000":    "larger than any node",
		"1700000000,900000,1000,100": "never finish",
	} {
		if usage, err := jobsOf(t, "submit,duration,cpu,memory\n"+rows, start); !strings.Contains(fmt.Sprint(usage.Notes, err), want) {
			t.Errorf("%q gives %q and %v, want %q", rows, usage.Notes, err, want)
		}
	}
}

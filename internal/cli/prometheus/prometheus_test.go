package prometheus

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/cli/choice"
	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/test/sandbox/promserver"
)

const day = 24 * time.Hour

// recording is what a Prometheus has scraped. Every series goes on until end.
type recording struct {
	end  time.Time
	text strings.Builder
}

func (r *recording) series(name string, from time.Time, every time.Duration, level, perSecond float64) {
	for at := from; !at.After(r.end); at = at.Add(every) {
		fmt.Fprintf(&r.text, "%s %f %d\n", name, level+perSecond*at.Sub(from).Seconds(), at.Unix())
	}
}

func (r *recording) usage(labels string, from time.Time, every time.Duration, cores, mib float64) {
	r.series("container_cpu_usage_seconds_total{"+labels+"}", from.Add(-every), every, 0, cores)
	r.series("container_memory_working_set_bytes{"+labels+"}", from, every, mib*trace.MiB, 0)
}

func (r *recording) amounts(name, labels string, from time.Time, cores, mib float64) {
	r.series(name+`{resource="cpu",`+labels+"}", from, 5*time.Minute, cores, 0)
	r.series(name+`{resource="memory",`+labels+"}", from, 5*time.Minute, mib*trace.MiB, 0)
}

// serve returns the address of a real Prometheus.
func (r *recording) serve(t *testing.T) string {
	address, stop, err := promserver.Start(t.Context(), t.TempDir(), "", r.text.String())
	if errors.Is(err, promserver.ErrNotInstalled) {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return address
}

// read returns a trace with all its steps.
func read(t *testing.T, access *Access, scope *Scope, end time.Time, length time.Duration) (found *trace.Trace, steps []trace.Step, err error) {
	server, err := Connect(access)
	if scope.Choice == nil {
		scope.Choice = &choice.Choice{}
	}
	if err == nil {
		found, err = server.Read(t.Context(), scope, end, length)
	}
	if err != nil {
		return nil, nil, err
	}
	for step, err := range found.Steps {
		if err != nil {
			return nil, nil, err
		}
		steps = append(steps, step.Clone())
	}
	return found, steps, nil
}

func TestPrometheus(t *testing.T) {
	// At five minutes a step, 40 days are more points than one query may return.
	end := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	start, late := end.Add(-40*day), end.Add(-time.Hour)
	r := &recording{end: end}
	series, usage, amounts := r.series, r.usage, r.amounts
	// An old pod, scraped rarely, on a node whose own use is not measured.
	amounts("kube_node_status_capacity", `node="a"`, start, 8, 16384)
	amounts("kube_pod_container_resource_requests", `namespace="shop",pod="db-0",container="db",node="a"`, start, 2, 4096)
	series(`kube_pod_info{namespace="shop",pod="db-0",node="a"}`, start, 5*time.Minute, 1, 0)
	usage(`namespace="shop",pod="db-0",container="db"`, start, 5*time.Minute, 0.5, 1000)
	// A node that joins late, with two containers of one pod, every kind of double, and a pod that has finished.
	amounts("kube_node_status_capacity", `node="b"`, late, 4, 8192)
	amounts("kube_node_status_allocatable", `node="b"`, late, 3.9, 7168)
	const web = `namespace="shop",pod="web-5d9c-x"`
	series(`kube_pod_info{`+web+`,node="b",created_by_kind="ReplicaSet",created_by_name="web-5d9c"}`, late, time.Minute, 1, 0)
	for _, scraper := range []string{`,replica="1"`, `,replica="2"`} {
		amounts("kube_pod_container_resource_requests", web+`,container="app"`+scraper, late, 1, 512)
		usage(web+`,container="app"`+scraper, late, time.Minute, 0.25, 200)
	}
	usage(web+`,container="proxy"`, late, time.Minute, 0.05, 56)
	usage(web+`,container="POD"`, late, time.Minute, 0.01, 1)
	usage(web, late, time.Minute, 0.3, 256)
	usage(`id="/",node="b"`, late, time.Minute, 0.7, 756)
	amounts("kube_pod_container_resource_requests", `namespace="shop",pod="done",container="job",node="b"`, late, 1, 1)
	access := &Access{URL: r.serve(t)}

	t.Run("gives every step that it holds", func(t *testing.T) {
		found, steps, err := read(t, access, &Scope{SystemUse: new(amount(100, 200))}, end.Add(time.Minute), 40*day)
		if err != nil {
			t.Fatal(err)
		}
		if want := []trace.Resources{amount(8000, 16384), amount(4000, 8192)}; len(found.Nodes) != 2 || found.Nodes[0].Capacity != want[0] || found.Nodes[1].Capacity != want[1] {
			t.Errorf("nodes = %v, want %v", found.Nodes, want)
		}
		if len(steps) != 40*288+1 {
			t.Fatalf("%d steps", len(steps))
		}
		want := [][]trace.Pod{{{Name: "shop/db-0", Workload: "", Request: trace.Resources{CPU: 2000, Memory: 4096 * trace.MiB}, Use: trace.Resources{CPU: 500, Memory: 1000 * trace.MiB}}, {Name: forecast.SystemID, Use: amount(100, 200)}}, nil}
		for i, step := range steps {
			if step.Time.After(late) {
				want[0][1].Use = amount(400, 500) // as on the other node
				want[1] = []trace.Pod{
					{Name: "shop/web-5d9c-x", Workload: "shop/ReplicaSet/web", Request: trace.Resources{CPU: 1000, Memory: 512 * trace.MiB}, Use: trace.Resources{CPU: 300, Memory: 256 * trace.MiB}},
					{Name: forecast.SystemID, Workload: "", Request: trace.Resources{}, Use: trace.Resources{CPU: 400, Memory: 1024 * trace.MiB}},
				}
			}
			// A counter's first rate covers only part of its step.
			if !step.Time.Equal(start.Add(time.Duration(i)*interval)) || !step.Time.Equal(late) && !reflect.DeepEqual(step.Pods, want) {
				t.Fatalf("step %d at %v = %v, want %v", i, step.Time, step.Pods, want)
			}
		}
	})
	t.Run("starts where its data does", func(t *testing.T) {
		found, _, err := read(t, access, &Scope{SystemUse: new(amount(100, 200))}, start.Add(day), 7*day)
		if err != nil || !found.Start.Equal(start) {
			t.Errorf("trace = %+v, %v", found, err)
		}
	})
	t.Run("names a missing series and hides the password", func(t *testing.T) {
		_, _, err := read(t, &Access{URL: strings.Replace(access.URL, "//", "//me:hunter2@", 1)}, &Scope{}, start.Add(-day), day)
		if err == nil || !strings.Contains(err.Error(), "kube_node_status_capacity") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("error = %v", err)
		}
	})
}

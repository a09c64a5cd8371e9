package cli

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"gleaner.dev/gleaner/test/sandbox/promserver"
)

const gib = 1 << 30

// recording is what a Prometheus has scraped of one cluster. Like cAdvisor's, none of its series is marked stale when it ends.
type recording struct {
	text       *strings.Builder
	cluster    string
	start, end time.Time
	// edit may change a series, or drop it by returning "".
	edit func(series string) string
}

func (r *recording) series(name, labels string, from, until time.Time, value func(seconds float64) float64) {
	series := fmt.Sprintf("%s{cluster=%q,%s}", name, r.cluster, labels)
	if r.edit != nil {
		series = r.edit(series)
	}
	const offset = 7 * time.Second
	for at := from.Truncate(time.Minute).Add(offset); series != "" && !at.After(until) && !at.After(r.end); at = at.Add(time.Minute) {
		if !at.Before(from) {
			fmt.Fprintf(r.text, "%s %.12g %d\n", series, value(at.Sub(from).Seconds()), at.Unix())
		}
	}
}

func level(value float64) func(float64) float64 { return func(float64) float64 { return value } }

func rising(perSecond float64) func(float64) float64 {
	return func(seconds float64) float64 { return perSecond * seconds }
}

func (r *recording) always(name, labels string, value func(float64) float64) {
	r.series(name, labels, r.start, r.end, value)
}

// node has 16 cores and 64 GiB, and uses 1 core and 2 GiB outside its pods.
func (r *recording) node(name, address, pool string, podCores, podGiB float64) {
	node, instance := fmt.Sprintf("node=%q", name), fmt.Sprintf(`instance="%s:9100"`, address)
	r.always("kube_node_status_capacity", node+`,resource="cpu"`, level(16))
	r.always("kube_node_status_capacity", node+`,resource="memory"`, level(64*gib))
	r.always("kube_node_info", node+fmt.Sprintf(",internal_ip=%q", address), level(1))
	r.always("kube_node_labels", node+fmt.Sprintf(",label_karpenter_sh_nodepool=%q", pool), level(1))
	r.always("container_cpu_usage_seconds_total", node+`,id="/"`, rising(podCores+1))
	r.always("container_memory_working_set_bytes", node+`,id="/"`, level((podGiB+2)*gib))
	r.always("node_cpu_seconds_total", instance+`,cpu="0",mode="user"`, rising(podCores+1))
	for cpu := range 16 {
		r.always("node_cpu_seconds_total", instance+fmt.Sprintf(`,cpu="%d",mode="idle"`, cpu), rising(1-(podCores+1)/16))
	}
	r.always("node_memory_MemTotal_bytes", instance, level(64*gib))
	r.always("node_memory_MemAvailable_bytes", instance, level((62-podGiB)*gib))
}

// recordedPod uses half of what it requests.
type recordedPod struct {
	namespace, name, node, kind, owner, info string
	cores, gib                               float64
	from, until                              time.Time
}

func (r *recording) pod(p recordedPod) {
	id, listed := fmt.Sprintf("namespace=%q,pod=%q", p.namespace, p.name), r.end
	if p.from.IsZero() {
		p.from, p.until = r.start, r.end
	} else {
		listed = p.until.Add(3 * time.Minute)
		r.series("kube_pod_completion_time", id, p.until, listed, level(float64(p.until.Unix())))
	}
	r.series("kube_pod_info", id+fmt.Sprintf(",node=%q,created_by_kind=%q,created_by_name=%q%s", p.node, p.kind, p.owner, p.info), p.from, listed, level(1))
	r.series("kube_pod_start_time", id, p.from, listed, level(float64(p.from.Unix())))
	r.series("kube_pod_status_phase", id+`,phase="Running"`, p.from, listed, func(seconds float64) float64 {
		return map[bool]float64{true: 1}[seconds <= p.until.Sub(p.from).Seconds()]
	})
	r.series("kube_pod_container_resource_requests", id+`,container="app",resource="cpu"`, p.from, listed, level(p.cores))
	r.series("kube_pod_container_resource_requests", id+`,container="app",resource="memory"`, p.from, listed, level(p.gib*gib))
	for _, labels := range []string{id + `,container="app"`, id} {
		r.series("container_cpu_usage_seconds_total", labels, p.from, p.until, rising(p.cores/2))
		r.series("container_memory_working_set_bytes", labels, p.from, p.until, level(p.gib/2*gib))
	}
}

// ordinary has two nodes of services. On two more, jobs that last two minutes request 8 cores and 8 GiB between them.
func (r *recording) ordinary() {
	for i, node := range []string{"web-0", "web-1", "batch-0", "batch-1"} {
		r.pod(recordedPod{namespace: "kube-system", name: "proxy-" + node, node: node, kind: "DaemonSet", owner: "proxy", cores: 0.2, gib: 0.2})
		if i < 2 {
			r.node(node, fmt.Sprint("10.0.0.", i), "web", 3.1, 12.1)
			r.pod(recordedPod{namespace: "shop", name: "front-" + node, node: node, kind: "ReplicaSet", owner: "front-5d9c", cores: 3, gib: 12})
			r.pod(recordedPod{namespace: "shop", name: "db-" + node, node: node, kind: "StatefulSet", owner: "db", cores: 3, gib: 12})
			continue
		}
		r.node(node, fmt.Sprint("10.0.0.", i), "batch", 2.1, 2.1)
		team := []string{"reports", "research"}[i-2]
		for at := r.start.Add(time.Duration(13*i) * time.Second); at.Before(r.end); at = at.Add(2 * time.Minute) {
			job := fmt.Sprint("tick-", at.Unix()/60)
			r.pod(recordedPod{namespace: team, name: job + "-x", node: node, kind: "Job", owner: job, cores: 4, gib: 4, from: at, until: at.Add(2 * time.Minute)})
		}
	}
}

// serve returns the address of a real Prometheus.
func serve(t *testing.T, samples *strings.Builder, flags ...string) string {
	address, stop, err := promserver.Start(t.Context(), t.TempDir(), "", samples.String(), flags...)
	if errors.Is(err, promserver.ErrNotInstalled) {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return address
}

package prometheus

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"gleaner.dev/gleaner/internal/cli/choice"
	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/forecast"
)

func amount(cpu, mib int64) trace.Resources {
	return trace.Resources{CPU: cpu, Memory: mib * trace.MiB}
}

// threeClusters share their node's and their service's names. a has everything, old has an old kube-state-metrics
// and no series of the whole machine, and bare has no requests.
func threeClusters(start, end time.Time) *recording {
	r := &recording{end: end}
	pod := func(cluster, namespace, name, owner string, from time.Time) string {
		id := fmt.Sprintf(`cluster=%q,namespace=%q,pod=%q`, cluster, namespace, name)
		r.series(fmt.Sprintf(`kube_pod_info{%s,node="n",created_by_kind=%q,created_by_name="x"}`, id, owner), from, time.Minute, 1, 0)
		r.usage(id+`,container="app"`, from.Add(-5*time.Minute), time.Minute, 0.5, 100)
		if cluster != "bare" {
			r.amounts("kube_pod_container_resource_requests", id+`,container="app"`, from, 2, 1000)
		}
		return id
	}
	for _, cluster := range []string{"a", "old", "bare"} {
		r.amounts("kube_node_status_capacity", fmt.Sprintf(`cluster=%q,node="n"`, cluster), start, 8, 16384)
		web := pod(cluster, "shop", "web", "StatefulSet", start)
		r.amounts("kube_pod_init_container_resource_requests", web+`,container="migrate"`, start, 4, 4000)
		r.amounts("kube_pod_init_container_resource_requests", web+`,container="mesh"`, start, 0.1, 50)
		r.usage(web+`,container="mesh"`, start.Add(-5*time.Minute), time.Minute, 0.05, 20)
	}
	r.series(`kube_pod_init_container_info{cluster="a",namespace="shop",pod="web",container="mesh",restart_policy="Always"}`, start, time.Minute, 1, 0)
	r.usage(`cluster="a",id="/",node="n"`, start.Add(-5*time.Minute), time.Minute, 2, 1000)
	r.amounts("kube_node_status_capacity", `cluster="a",node="spare"`, start, 4, 4096)
	r.series(`kube_node_labels{cluster="a",node="n",label_example_com_node_pool="web"}`, start, time.Minute, 1, 0)
	pod("a", "spark", "driver", "SparkApplication", start)
	// This one runs for seven hours, across two queries.
	r.end = start.Add(8*time.Hour - 5*time.Minute)
	pod("a", "reports", "nightly", "Job", start.Add(time.Hour+5*time.Minute))
	return r
}

func TestOrdinarySetUps(t *testing.T) {
	end := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	start := end.Add(-12 * time.Hour)
	access := &Access{URL: threeClusters(start, end).serve(t)}
	web := trace.Pod{Name: "shop/web", Workload: "shop/StatefulSet/x", Request: amount(2100, 1050), Use: amount(550, 120)}
	in := func(match ...string) *Access { return &Access{URL: access.URL, Match: match} }
	batch := &Scope{Choice: &choice.Choice{BatchNamespaces: []string{"spark"}, BatchOwnerKinds: []string{"job"}}}

	t.Run("batch pods become jobs, and a sidecar's request counts", func(t *testing.T) {
		found, steps, err := read(t, in(`cluster="a"`), batch, end, day)
		if err != nil {
			t.Fatal(err)
		}
		if got, want := steps[36].Pods[0], []trace.Pod{web, {Name: forecast.SystemID, Use: amount(450, 680)}}; !reflect.DeepEqual(got, want) {
			t.Errorf("the services are %v, want %v", got, want)
		}
		if len(found.Jobs) != 2 || found.Jobs[0].Team != "spark" {
			t.Fatalf("jobs = %v, notes = %q", found.Jobs, found.Notes)
		}
		// It has no times of its own, so it goes by its samples, which are from 1:00 to 7:55.
		if job := found.Jobs[1]; job.Team != "reports" || job.Request != amount(2000, 1000) || job.Use != amount(500, 100) ||
			job.Submit.Sub(start).Round(5*time.Second) != time.Hour-30*time.Second || job.Duration.Round(5*time.Second) != 7*time.Hour-4*time.Minute {
			t.Errorf("the Job's pod became %+v", job)
		}
	})
	t.Run("an unmarked sidecar counts, and a system's use can be stated", func(t *testing.T) {
		found, steps, err := read(t, in("{cluster=old}"), &Scope{SystemUse: new(amount(1, 2))}, end, day)
		if err != nil || !reflect.DeepEqual(steps[36].Pods[0], []trace.Pod{web, {Name: forecast.SystemID, Use: amount(1, 2)}}) {
			t.Errorf("trace = %+v, %v", found, err)
		}
	})
	t.Run("a selector picks the nodes that lend", func(t *testing.T) {
		for selector, want := range map[string]trace.Role{"example.com/nodePool=web": trace.Lender, "example.com/nodePool!=web": trace.Closed, "kubernetes.io/hostname=n": trace.Lender} {
			lenders, _ := labels.Parse(selector)
			if _, steps, err := read(t, in("cluster=a"), &Scope{Choice: &choice.Choice{Lenders: lenders}}, end, day); err != nil || steps[36].Role(0) != want {
				t.Errorf("%s: %v", selector, err)
			}
		}
	})
	t.Run("an error names its cause", func(t *testing.T) {
		for want, match := range map[string][]string{
			`--match 'cluster="old"'`:                      nil,
			"more than one cluster":                        {`cluster=~"a|old"`},
			"no kube_pod_container_resource_requests":      {"cluster='bare'"},
			"--system-use":                                 {"cluster=old"},
			`that match cluster="c"`:                       {"cluster=c"},
			"--match takes label matchers":                 {`cluster="a"} or up{a="b"`},
			`that match cluster="a\"} or up{a=\"b",x!="y"`: {`cluster='a"} or up{a="b', x!="y"`},
		} {
			if _, _, err := read(t, in(match...), &Scope{}, end, day); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: error = %v, want %s", match, err, want)
			}
		}
	})
	t.Run("behind a gateway", func(t *testing.T) { testGateway(t, access.URL, batch, end) })
	t.Run("a trial's query must give one series", func(t *testing.T) {
		server, _ := Connect(access)
		const memory = `container_memory_working_set_bytes{container="mesh"}`
		if mean, err := server.Mean(t.Context(), "max("+memory+")", start, end); err != nil || mean != 20*trace.MiB {
			t.Errorf("mean = %g, %v", mean, err)
		}
		for query, want := range map[string]string{memory: "3 series, which differ in [cluster]", "nothing": "no data", "0/0": "no data", "-1": "negative", "sum(": "parse error"} {
			if _, err := server.Mean(t.Context(), query, start, end); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: error = %v, want %s", query, err, want)
			}
		}
	})
}

// testGateway stands in for Thanos or Mimir, with TLS, a token, tenants, overload and a store that is down.
func testGateway(t *testing.T, prometheus string, scope *Scope, end time.Time) {
	target, _ := url.Parse(prometheus)
	var requests atomic.Int32
	gateway := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch tenant := r.Header.Get("X-Scope-OrgID"); {
		case r.Header.Get("Authorization") != "Bearer secret" || tenant == "":
			http.Error(w, "no org id", http.StatusUnauthorized)
		case tenant == "partial":
			fmt.Fprint(w, `{"status": "success", "warnings": ["store 2 is down"], "data": {"resultType": "matrix", "result": []}}`)
		case tenant == "victoria":
			fmt.Fprint(w, `{"status":"success","isPartial":true,"data":{"resultType":"matrix","result":[]}}`)
		case requests.Add(1) <= 2:
			w.WriteHeader([]int{http.StatusTooManyRequests, http.StatusBadGateway}[requests.Load()-1])
		default:
			httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
		}
	}))
	defer gateway.Close()
	file := func(name, content string) string {
		path := filepath.Join(t.TempDir(), name)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	ca := file("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: gateway.Certificate().Raw})))
	for _, c := range []struct {
		access Access
		want   string
	}{
		{Access{CAFile: ca, TokenFile: file("token", "secret\r\n"), Headers: []string{"x-scope-orgid: shop"}}, "<nil>"},
		{Access{ConfigFile: file("http.yaml", "tls_config: {ca_file: "+ca+"}\nauthorization: {credentials: secret}"), Headers: []string{"X-Scope-OrgID=shop"}}, "<nil>"},
		{Access{Token: "secret"}, "--prometheus-ca-file"},
		{Access{CAFile: ca, Token: "secret"}, "(no org id); give --prometheus-token-file"},
		{Access{CAFile: ca, Token: "secret", Headers: []string{"X-Scope-OrgID: partial"}}, "partial response, with the warning: store 2 is down"},
		{Access{CAFile: ca, Token: "secret", Headers: []string{"X-Scope-OrgID: victoria"}}, "gave a partial response"},
		{Access{Headers: []string{"shop"}}, "--prometheus-header must be"},
	} {
		c.access.URL, c.access.Match = gateway.URL, []string{"cluster=a"}
		if _, _, err := read(t, &c.access, scope, end, day); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v: error = %v, want %s", c.access, err, c.want)
		}
	}
}

func TestWindow(t *testing.T) {
	got := []time.Duration{Window(`up{a=~"[9h]"}`), Window("rate(a[30s]) / rate(b[ 1m30s ])"), Window("max_over_time(a[10m:1m])")}
	if want := []time.Duration{0, 90 * time.Second, 10 * time.Minute}; !slices.Equal(got, want) {
		t.Errorf("windows = %v, want %v", got, want)
	}
}

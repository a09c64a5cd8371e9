package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestATimeAsPeopleTypeIt(t *testing.T) {
	now := time.Date(2027, 1, 2, 9, 30, 0, 0, time.FixedZone("CET", 3600))
	for text, want := range map[string]string{
		"03:00": "01-02 02:00", "3:00": "01-02 02:00", "23:15:00": "01-01 22:15", "03:00 utc": "01-02 03:00", "03:00Z": "01-02 03:00", "23:00-05:00": "01-02 04:00",
		"2027-01-01 03:00": "01-01 02:00", "2027-01-01T03:00:00Z": "01-01 03:00", "2027-01-01t03:00:00.5+02:00": "01-01 01:00", "2027-01-01 03:00:00 UTC": "01-01 03:00",
		"2h": "01-02 06:30", "1d ago": "01-01 08:30", "-90m": "01-02 07:00",
		"2027-01-03 03:00": "in the future", "01/02/2027 03:00": "--at takes", "": "--at takes",
	} {
		at, err := parseMoment(text, now)
		if got := at.UTC().Format("01-02 15:04"); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q is %s, %v; want %s", text, got, err, want)
		}
	}
}

// recordNight has a reclaimed pod beside the services of web-0 from 3 to 2 hours before the end. Half way, one of them waits for its disk.
func recordNight(r *recording) {
	r.ordinary()
	from, until, stall := r.end.Add(-3*time.Hour), r.end.Add(-2*time.Hour), r.end.Add(-150*time.Minute)
	r.pod(recordedPod{namespace: "ml", name: "copy", node: "web-0", kind: "Job", owner: "copy", info: `,priority_class="gleaner-reclaimed"`, cores: 4, gib: 2, from: from, until: until})
	for _, metric := range []string{"container_fs_reads_bytes_total", "container_fs_writes_bytes_total"} {
		r.series(metric, `namespace="ml",pod="copy",container="app",device="a"`, from, until, rising(50<<20))
	}
	between := func(from, until time.Time, inside, outside float64) func(float64) float64 {
		return func(seconds float64) float64 {
			at := r.start.Add(time.Duration(seconds) * time.Second)
			return map[bool]float64{true: inside, false: outside}[at.After(from) && at.Before(until)]
		}
	}
	const node = `node="web-0",`
	for metric, value := range map[string]float64{"capacity": 16, "online_use": 4, "used": 2, "budget": 10} {
		r.always("gleaner_agent_"+metric, node+`resource="cpu"`, level(value))
	}
	r.always("gleaner_agent_reclaimed_pods", node+`mode="Pool"`, between(from, until, 1, 0))
	r.always("gleaner_agent_protection", node+`resource="Disk",state="Limiting"`, between(stall, until, 1, 0))
	r.always("gleaner_agent_evictions_total", node+`reason="EvictedForMemory",result="done"`, between(stall, r.end.Add(time.Hour), 1, 0))
	for _, resource := range []string{"cpu", "memory", "io"} {
		r.always("gleaner_agent_service_stall_ratio", node+fmt.Sprintf(`resource=%q,workload="(other)"`, resource), level(0.01))
	}
	r.series("gleaner_agent_service_stall_ratio", node+`resource="io",workload="shop/StatefulSet/db"`, stall, stall.Add(2*time.Minute), level(0.4))
	// This stall is over before the reclaimed pod comes, and this pod has gone before its workload stalls.
	r.series("gleaner_agent_service_stall_ratio", node+`resource="cpu",workload="shop/StatefulSet/db"`, from.Add(-5*time.Minute), from.Add(-3*time.Minute), level(0.5))
	r.series("kube_pod_info", node+`namespace="shop",pod="brief",created_by_kind="StatefulSet",created_by_name="db"`, stall.Add(-7*time.Minute), stall.Add(-4*time.Minute), level(1))
}

// recordTeams has a leader that has run for long, and another from 2 hours before the end. Two Prometheus replicas scrape both.
func recordTeams(r *recording) {
	failover := r.end.Add(-2 * time.Hour)
	for _, replica := range []string{"a", "b"} {
		for pod, life := range map[string]struct {
			from, until time.Time
			age         float64
		}{"old": {r.start, failover, 1e6}, "new": {failover, r.end, 0}} {
			process := fmt.Sprintf(`replica=%q,pod=%q`, replica, pod)
			r.series("process_start_time_seconds", process, life.from, life.until, level(float64(life.from.Unix())-life.age))
			for metric, perSecond := range map[string]float64{"lent_core_seconds_total": 10, "lent_byte_seconds_total": 20 * gib} {
				r.series("gleaner_controller_team_"+metric, process+`,team="=ml"`, life.from, life.until, func(seconds float64) float64 { return perSecond * (life.age + seconds) })
			}
			r.series("gleaner_controller_team_evictions_total", process+`,team="=ml"`, life.from, life.until, func(seconds float64) float64 {
				return life.age + map[bool]float64{true: 3}[seconds > 90*60]
			})
		}
	}
}

func TestThePastFromPrometheus(t *testing.T) {
	end := time.Now().Truncate(time.Minute)
	r := &recording{text: &strings.Builder{}, cluster: "a", start: end.Add(-5 * time.Hour), end: end}
	recordNight(r)
	recordTeams(r)
	server := "--prometheus=" + serve(t, r.text)
	for args, want := range map[string][]string{
		"explain db-web-0 --at 150m": {
			"It may have been Gleaner's pods: it waited for a disk, with 1 reclaimed pod", "40% of its worst 10 seconds, and for 40% of its worst beside",
			"ml/copy 2 1Gi 100MiB/s -", "The Disk protection held reclaimed pods back", "It ended 1 reclaimed pod: EvictedForMemory",
		},
		"explain pod/front-web-0 --at 150m": {"Nothing points to Gleaner", "a disk for at most 1%"},
		"explain db-web-0 --at 182m":        {"Nothing points to Gleaner: it waited for a CPU only while no reclaimed pod"},
		"explain brief --at 154m":           {"Nothing points to Gleaner: it did not wait"},
		"explain db-web-0 --at 1h":          {"It was not Gleaner"},
		"explain db-web-1 --at 1h":          {"nothing from that node's agent to confirm it"},
		"explain db --at 1h":                {"the namespace then had db-web-0, db-web-1"},
		`explain db"}or{a="b --at 1h`:       {`has no kube_pod_info of shop/db"}or{a="b`},
		"explain job/db --at 1h":            {"--at takes a pod's name"},
		"top teams":                         {"go with --since"},
		"top teams --since 30d":             {"only since", "TOTAL"},
		"top teams --since 1d --match x=y":  {"does it scrape Gleaner's controller?"},
	} {
		out, errOut := gleaner(t, "", append(strings.Fields(args), server, "-n=shop")...)
		for _, phrase := range want {
			if !strings.Contains(strings.Join(strings.Fields(out+errOut), " "), phrase) {
				t.Errorf("%s lacks %q:\n%s%s", args, phrase, out, errOut)
			}
		}
	}
	out, errOut := gleaner(t, "", "top", "teams", "--since=4h", "--core-hour-price=1", "--gib-hour-price=0.5", "-o=csv", server)
	var cores, gibs, worth float64
	if _, err := fmt.Sscanf(out, "team,core_hours,gib_hours,evictions,fallbacks,worth\n'=ml,%f,%f,6,0,%f\n", &cores, &gibs, &worth); err != nil ||
		!within(cores, 40, 0.02) || !within(gibs, 80, 0.02) || !within(worth, 80, 0.02) {
		t.Errorf("the last four hours are\n%s%s", out, errOut)
	}
}

package agent

import (
	"fmt"
	"math"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/agent/cgroup/cgrouptest"
)

func TestWaitingThatBatchCausesLowersItsQuota(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	web, job := h.runPod("burstable", service("web", 2000)), h.runPod("besteffort", batch("job", 1000, gi))
	h.load[web] = 1000
	var waited time.Duration
	for range 200 {
		if h.load[job] = max(h.files.Quota(job), 0); h.load[job] > 2200 {
			waited += tickEvery / 2
		}
		h.files.SetPressure(path.Dir(web), "cpu.pressure", 0, waited)
		h.pass(tickEvery)
	}
	if quota := h.files.Quota(job); quota > 2200 || quota < 1800 || waited > time.Second {
		t.Errorf("the quota is %d, and the service waited %s", quota, waited)
	}
}

func TestTheKubeletsWaitingIsSeenWhereverItRuns(t *testing.T) {
	for name, c := range map[string]struct {
		layout, group string
		throttled     bool
		waiting       int64
	}{
		"kubeadm":          {layout: "v2 systemd containerd", group: "/system.slice/kubelet.service", waiting: 500},
		"kubespray":        {layout: "v2 systemd containerd", group: "/kube.slice/kubelet.service", waiting: 500},
		"Talos":            {layout: "v2 cgroupfs", group: "/podruntime/kubelet", waiting: 500},
		"k3s":              {layout: "v2 cgroupfs", group: "/k3s", waiting: 500},
		"kind":             {layout: "v2 kind", group: "/kubelet.slice/kubelet.service", waiting: 500},
		"at its own limit": {layout: "v2 cgroupfs", group: "/k3s", throttled: true},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t, cgrouptest.Layouts()[c.layout])
			h.files.Add("/init.scope")
			job := h.runPod("besteffort", batch("job", 1000, gi))
			h.load[job] = 1000
			h.pass(time.Second)
			for group := c.group; group != "/"; group = path.Dir(group) {
				h.files.Add(group)
			}
			h.load[c.group] = 2000
			for tick := range time.Duration(120) {
				if c.throttled {
					h.files.Throttle(c.group)
				}
				// The job's waiting shows in every cgroup above it, and is nobody else's.
				for group := job; group != "/"; group = path.Dir(group) {
					h.files.SetPressure(group, "cpu.pressure", 0, tick*tickEvery/2)
				}
				for group := c.group; group != "/"; group = path.Dir(group) {
					h.files.SetPressure(group, "cpu.pressure", 0, tick*tickEvery/5)
				}
				h.pass(tickEvery)
			}
			if got := h.snapshot.Sample.Stalls.CPU; got != c.waiting {
				t.Errorf("the system waited for %d millicores, want %d", got, c.waiting)
			}
		})
	}
}

func TestADiskLimitKeepsThePodsOwnAndIsRepairedAndUndone(t *testing.T) {
	const own = "8:0 rbps=max wbps=5000000 riops=max wiops=max"
	h := newHarness(t, cgrouptest.Systemd())
	database, job := h.runPod("", service("database", 1000)), h.runPod("besteffort", batch("job", 1000, gi))
	h.files.Write(h.files.Child(h.files.Kubepods, "burstable"), "io.max", "")
	h.files.Write(job, "io.max", own)
	var waited time.Duration
	var read int64
	pass := func(ticks int) {
		for range ticks {
			rate := int64(100 << 20)
			_, _ = fmt.Sscanf(h.files.Read(job, "io.max"), "8:0 rbps=%d", &rate)
			if read += rate / 10; rate > 90<<20 {
				waited += tickEvery / 2
			}
			for _, group := range []string{job, path.Dir(job)} {
				h.files.Write(group, "io.stat", fmt.Sprintf("7:1 \n8:0 rbytes=%d wbytes=0 rios=%d wios=0 dbytes=0 dios=0", read, read>>16))
			}
			h.files.SetPressure(database, "io.pressure", 0, waited)
			h.files.SetPressure(h.files.Kubepods, "io.pressure", 0, waited)
			h.pass(tickEvery)
		}
	}
	const held = "8:0 rbps=83886080 wbps=5000000 riops=1280 wiops=160"
	if pass(100); h.files.Read(job, "io.max") != held || waited > time.Second {
		t.Fatalf("the limit is %q, and the service waited %s", h.files.Read(job, "io.max"), waited)
	}
	h.files.Write(job, "io.max", "")
	if pass(1); h.files.Read(job, "io.max") != held || h.writer.Repairs != 1 {
		t.Fatalf("after %d repairs the limit is %q", h.writer.Repairs, h.files.Read(job, "io.max"))
	}
	h.restart()
	before := waited
	if pass(20); h.files.Read(job, "io.max") != held || waited != before {
		t.Fatalf("after a restart the limit is %q, and the service waited %s", h.files.Read(job, "io.max"), waited-before)
	}
	later := h.runPod("besteffort", batch("later", 1000, gi))
	h.files.Write(later, "io.max", "")
	if pass(5); h.files.Read(later, "io.max") != "8:0 rbps=3495253 wbps=3495253 riops=50 wiops=50" {
		t.Errorf("a pod that starts later has the limit %q", h.files.Read(later, "io.max"))
	}
	h.restart()
	if err := Cleanup(h.options); err != nil || h.files.Read(job, "io.max") != own {
		t.Errorf("cleanup left %q (%v)", h.files.Read(job, "io.max"), err)
	}
}

func TestADevicesLatencyAloneStartsACut(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	pool := h.addPool()
	database := h.runPod("", service("database", 1000))
	h.addSandbox(pool, batch("job", 1000, gi))
	h.files.Write(h.files.Child(h.files.Kubepods, "burstable"), "io.max", "")
	h.files.Write(pool, "io.max", "")
	h.files.SetPressure(h.files.Kubepods, "io.pressure", 0, 0)
	var batchReads, onlineReads, waited int64
	for range 100 {
		perSecond := int64(2000)
		if _, limits, limited := strings.Cut(h.files.Read(pool, "io.max"), "riops="); limited {
			_, _ = fmt.Sscan(limits, &perSecond)
		}
		batchReads, onlineReads, waited = batchReads+perSecond/10, onlineReads+10, waited+perSecond/10+10
		if perSecond > 1900 {
			waited += 5000
		}
		for group, reads := range map[string]int64{pool: batchReads, database: onlineReads, h.files.Kubepods: batchReads + onlineReads} {
			h.files.Write(group, "io.stat", fmt.Sprintf("259:0 rbytes=%d wbytes=0 rios=%d wios=0", reads<<12, reads))
		}
		all := batchReads + onlineReads
		stats := fmt.Sprintf(" 259       0 nvme0n1 %d 0 %d %d 0 0 0 0 0 0 0\n", all, 8*all, waited)
		if err := os.WriteFile(h.files.Proc+"/diskstats", []byte(stats), 0o600); err != nil {
			t.Fatal(err)
		}
		h.pass(tickEvery)
	}
	if got := h.files.Read(pool, "io.max"); !strings.Contains(got, "259:0 rbps=6553600 ") || !strings.Contains(got, " riops=1600 ") {
		t.Errorf("the limit is %q", got)
	}
}

func TestServicesStallsAreExportedWithFewSeries(t *testing.T) {
	h := newHarness(t, cgrouptest.Systemd())
	var groups []string
	for i := range 30 {
		groups = append(groups, h.runPod("burstable", service(fmt.Sprint("web-", i), 100)))
	}
	// Each pod waits for a disk for 2% of the time more than the one before.
	var stalled time.Duration
	h.files.SetPressure(path.Dir(path.Dir(groups[0])), "io.pressure", 0, 0)
	exported := func(seconds int, step time.Duration) map[string]float64 {
		for range seconds {
			stalled += step
			for i, group := range groups {
				h.files.SetPressure(group, "io.pressure", 0, stalled*time.Duration(i))
			}
			h.pass(time.Second)
		}
		families, err := h.metrics.registry.Gather()
		if err != nil {
			t.Fatal(err)
		}
		shares := map[string]float64{}
		for _, family := range families {
			for _, series := range family.GetMetric() {
				if family.GetName() == "gleaner_agent_service_stall_ratio" && series.GetLabel()[0].GetValue() == "io" {
					shares[path.Base(series.GetLabel()[1].GetValue())] = math.Round(100 * series.GetGauge().GetValue())
				}
			}
		}
		return shares
	}
	exported(25, 0)
	exported(25, 20*time.Millisecond)
	if got := exported(30, 0); len(got) != 11 || got["web-29"] != 58 || got["web-20"] != 40 || got["(other)"] != 38 {
		t.Errorf("half a minute after the stalls: %v", got)
	}
	if got := exported(50, 0); len(got) != 1 || got["(other)"] != 0 {
		t.Errorf("over a minute after the stalls: %v", got)
	}
}

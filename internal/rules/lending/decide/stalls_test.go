package decide

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/cuts"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// stalledNode has a reclaimed pod that takes all that it may of CPU and a disk.
func stalledNode(t *testing.T, during time.Duration, stalls func(cpu, disk int64) lending.Stalls) *testNode {
	n := newTestNode(t, `thresholds: {minSuppressionToleranceDuration: 0s}`)
	n.add("a", 0, 9000, percent)
	n.pod("a").Pooled, n.pod("a").Tolerance = true, 1.5
	n.step(lending.StallEvery)
	for range during / lending.StallEvery {
		cpu, disk := n.decision.CPUBudget, int64(100<<20)
		if limit := n.decision.DiskLimits[lending.ThePool]["8:0"][0]; limit > 0 {
			disk = min(disk, limit)
		}
		n.pod("a").Use.CPU, n.Disks.Reclaimed = cpu, map[types.UID]lending.Disks{lending.ThePool: {"8:0": {disk, 0, disk >> 20, 0}}}
		n.Stalls, n.IOStall = stalls(cpu, disk), 0.5
		n.Stalls.ReclaimedCPU = cpu
		if d := n.step(lending.StallEvery); len(d.Evictions) > 0 || d.Outlook.CPU.Budget < 6000 {
			t.Fatalf("evicted %q, with a budget of %d", namesOf(d.Evictions), d.Outlook.CPU.Budget)
		}
	}
	return n
}

func TestAStallThatIsNotBatchsLowersNothingAndEvictsNothing(t *testing.T) {
	n := stalledNode(t, 5*time.Minute, func(_, _ int64) lending.Stalls { return lending.Stalls{CPU: 4000, IO: 0.5} })
	n.expectReason(v1alpha1.ReasonLending)
	if d := n.decision; d.CPUBudget != 9000 || d.Outlook.CPU.Offer != 9900 || len(d.DiskLimits) > 0 {
		t.Errorf("budget %d, offer %d, disks %v", d.CPUBudget, d.Outlook.CPU.Offer, d.DiskLimits)
	}
}

func TestAStallThatIsBatchsKeepsItsCutAndSaysSo(t *testing.T) {
	n := stalledNode(t, 40*time.Second, func(cpu, disk int64) lending.Stalls {
		return lending.Stalls{CPU: 300 * (cpu / 8800), IO: float64(disk / (90 << 20))}
	})
	n.expectReason(v1alpha1.ReasonLending)
	if d := n.decision; d.CPUBudget != 8760 || d.DiskLimits[lending.ThePool]["8:0"] != (lending.DiskRates{80 << 20, 10 << 20, 80, 50}) {
		t.Errorf("budget %d, disks %v", d.CPUBudget, d.DiskLimits)
	}
	cpu, disk := n.decision.Outlook.Protections.CPU, n.decision.Outlook.Protections.Disk
	for _, p := range []v1alpha1.Protection{cpu, disk} {
		if p.State != v1alpha1.ProtectionLimiting || p.Reason != "OnlinePodsStalled" {
			t.Errorf("got %+v", p)
		}
	}
	if len(disk.HeldPods) != 1 {
		t.Errorf("the pods that are held are %v", disk.HeldPods)
	}

	n.configure("protect: {disk: false}")
	if d := n.step(lending.StallEvery); len(d.DiskLimits) > 0 || d.Outlook.Protections.Disk.State != v1alpha1.ProtectionOff {
		t.Errorf("when turned off: disks %v, %+v", d.DiskLimits, d.Outlook.Protections.Disk)
	}
}

func TestANodeStopsLendingWhenFloorsAloneFillItsDisk(t *testing.T) {
	n := newTestNode(t, `{}`)
	n.Cuts.Recall(cuts.Findings{Disks: map[string]cuts.DiskFinding{"8:0": {Limit: lending.DiskLoad{8 * mebibyte, 200}, Harmful: lending.DiskLoad{10 * mebibyte, 250}}}})
	n.Disks.Reclaimed, n.IOStall, n.Stalls.IO = map[types.UID]lending.Disks{}, 0.5, 0.5
	for i := range 8 {
		n.add(fmt.Sprint(i), 0, 100, percent)
		n.Disks.Reclaimed[types.UID(fmt.Sprint(i))] = lending.Disks{"8:0": {2 * mebibyte, 0, 25, 0}}
	}
	n.expectEvictions(40*time.Second, "")
	n.expectReason(v1alpha1.ReasonIOPressure)
}

package headroom

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/clock"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/config"
	"gleaner.dev/gleaner/pkg/plugins/internal/reports"
)

// ledger holds each node's report and a summary of its pods, so that Filter does O(1) work a node.
// NodeInfo's own sums will not do: they wrap on overflow, and hold no tolerances.
type ledger struct {
	maxReportAge     time.Duration
	reservedPodSlots int
	clock            clock.PassiveClock
	snapshot         fwk.SharedLister

	mu       sync.RWMutex
	accounts map[string]*account
	// byGeneration is the usual way to an account. No two nodes share a generation, and unlike a name it can be read
	// without a trip to main memory, which is most of what Filter costs.
	byGeneration map[int64]*account
	// expected holds, by node, the online pods for which another scheduler has preempted.
	// Giving their room to a reclaimed pod would make that scheduler preempt again, without end.
	expected map[string]map[types.UID]placement.Tenant

	total atomic.Pointer[total] // nil when an offer has changed
}

type total struct {
	offered reclaimed.Resources
	at      time.Time
}

type account struct {
	report     placement.Report
	occupancy  placement.Occupancy // of the NodeInfo with this generation
	generation int64
	pods       int                             // upstream's cycle for groups tries out pods on a node and leaves its generation as it was
	tenants    map[podVersion]placement.Tenant // spares the next generation from summing each pod's containers again
}

type podVersion struct {
	uid             types.UID
	resourceVersion string
}

func newLedger(args *config.HeadroomArgs, clock clock.PassiveClock, snapshot fwk.SharedLister) *ledger {
	return &ledger{
		maxReportAge:     args.MaxReportAge.Duration,
		reservedPodSlots: int(args.ReservedPodSlots),
		clock:            clock,
		snapshot:         snapshot,
		accounts:         map[string]*account{},
		byGeneration:     map[int64]*account{},
		expected:         map[string]map[types.UID]placement.Tenant{},
	}
}

func (l *ledger) FreshSince() time.Time { return l.clock.Now().Add(-l.maxReportAge) }

func (l *ledger) Vacant(pods int) placement.Occupancy {
	return placement.Vacant(pods, l.reservedPodSlots)
}

// record takes in a NodeHeadroom's change, and reports whether the node may now admit more than before.
func (l *ledger) record(before, after *reports.Digest, initial bool) (grew bool) {
	if after == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		if gone := l.accounts[before.Name]; gone != nil {
			delete(l.byGeneration, gone.generation)
			delete(l.accounts, before.Name)
			l.total.Store(nil)
		}
		return false
	}
	if before != nil && before.Report == after.Report && before.UpdateTime.Equal(after.UpdateTime) {
		return false // a relist or a new label is no sign of life
	}
	report := after.Report
	switch now := l.clock.Now(); {
	case report.Time.IsZero():
	case initial && !report.Time.After(now):
	case initial && !after.Tracked && after.CreationTimestamp.Time.Before(now):
		// The node's clock is ahead, and the API server tracks no writes to an object that was created empty.
		report.Time = after.CreationTimestamp.Time
	default:
		report.Time = now // after start-up, only our own clock counts
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.accounts[after.Name] == nil {
		l.accounts[after.Name] = &account{}
	}
	old, freshSince := l.accounts[after.Name].report, l.FreshSince()
	l.accounts[after.Name].report = report
	if old.Offered != report.Offered || old.Closed(freshSince) != report.Closed(freshSince) {
		l.total.Store(nil)
	}
	if report.Closed(freshSince) != placement.Admitted {
		return false
	}
	return old.Closed(freshSince) != placement.Admitted ||
		anyAbove(report.Offered, old.Offered) || anyAbove(report.OnlineRequests, old.OnlineRequests) ||
		report.Offered.CPU-report.StretchedCPU > old.Offered.CPU-old.StretchedCPU || report.CPUBudget > old.CPUBudget || report.MaxRate > old.MaxRate
}

// offered sums the offers of the nodes that lend.
func (l *ledger) offered() reclaimed.Resources {
	now := l.clock.Now()
	if known := l.total.Load(); known != nil && now.Sub(known.at) < time.Second { // reports go out of date unannounced
		return known.offered
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	sum, freshSince := &total{at: now}, l.FreshSince()
	for _, account := range l.accounts {
		if account.report.Closed(freshSince) == placement.Admitted {
			sum.offered = sum.offered.Add(account.report.Offered)
		}
	}
	l.total.Store(sum)
	return sum.offered
}

func anyAbove(a, b reclaimed.Resources) bool { return a.CPU > b.CPU || a.Memory > b.Memory }

func (l *ledger) expect(node string, pod *corev1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.expected[node] == nil {
		l.expected[node] = map[types.UID]placement.Tenant{}
	}
	l.expected[node][pod.UID] = placement.TenantOf(pod)
}

func (l *ledger) stopExpecting(node string, pod *corev1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if delete(l.expected[node], pod.UID); len(l.expected[node]) == 0 {
		delete(l.expected, node)
	}
}

// Read returns the node's report, and the pods that are expected there.
func (l *ledger) Read(node string) (report placement.Report, expected []placement.Tenant) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if found := l.accounts[node]; found != nil {
		report = found.report
	}
	return report, slices.Collect(maps.Values(l.expected[node]))
}

// lookUp returns what the admission rule needs of a node. Call it only within a scheduling cycle.
func (l *ledger) lookUp(node fwk.NodeInfo) (report placement.Report, occupancy placement.Occupancy) {
	l.mu.RLock()
	found, anyExpected := l.byGeneration[node.GetGeneration()], len(l.expected) > 0
	known := found != nil && found.pods == len(node.GetPods())
	if known {
		report, occupancy = found.report, found.occupancy
	}
	l.mu.RUnlock()
	if !known {
		report, occupancy = l.recount(node)
	}
	if anyExpected {
		_, expected := l.Read(node.Node().Name)
		for _, tenant := range expected {
			occupancy.Add(tenant)
		}
	}
	return report, occupancy
}

func (l *ledger) recount(node fwk.NodeInfo) (placement.Report, placement.Occupancy) {
	name := node.Node().Name
	occupancy := l.Vacant(node.GetAllocatable().GetAllowedPodNumber())
	l.mu.RLock()
	found := l.accounts[name]
	if found == nil {
		l.mu.RUnlock()
		return placement.Report{}, occupancy
	}
	last := *found
	l.mu.RUnlock()

	// Preemption asks about many variants of a node, once each. Only the node as it is deserves to be kept.
	var tenants map[podVersion]placement.Tenant
	if actual, _ := l.snapshot.NodeInfos().Get(name); actual == node {
		tenants = make(map[podVersion]placement.Tenant, len(node.GetPods()))
	}
	for _, info := range node.GetPods() {
		version := podVersion{info.GetPod().UID, info.GetPod().ResourceVersion}
		tenant, known := last.tenants[version]
		if !known {
			tenant = placement.TenantOf(info.GetPod())
		}
		occupancy.Add(tenant)
		if tenants != nil {
			tenants[version] = tenant
		}
	}
	if tenants == nil {
		return last.report, occupancy
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.accounts[name] == found {
		delete(l.byGeneration, found.generation)
		found.occupancy, found.generation, found.pods, found.tenants = occupancy, node.GetGeneration(), len(node.GetPods()), tenants
		l.byGeneration[found.generation] = found
	}
	return last.report, occupancy
}

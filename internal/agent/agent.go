package agent

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/version"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// tickEvery lets the budget follow a rise in online use within two ticks.
const tickEvery = 100 * time.Millisecond

// agent owns all that it knows, and runs in one goroutine. What can block, which is the API server,
// systemd, the runtime and syncs to disk, is reached through queues, so that none of them delays a tick.
type agent struct {
	options Options
	clock   clock.WithTicker

	cluster *cluster
	outbox  *outbox
	plugin  *plugin
	saver   *saver
	metrics *metrics
	probes  *probes

	view     view
	tenants  *tenants
	lender   *lending.Lender
	reporter *lending.Reporter
	decision lending.Decision

	// These are nil until the kubelet's cgroups are found.
	tree     *cgroup.Tree
	sampler  *sampler
	enforcer *enforcer

	enforceError error
}

func newAgent(o Options, clock clock.WithTicker) *agent {
	files, metrics := store(o.StateDir), newMetrics()
	a := &agent{
		options: o, clock: clock, metrics: metrics, probes: &probes{clock: clock},
		cluster: newCluster(files.loadCheckpoint()), outbox: newOutbox(metrics), plugin: newPlugin(), saver: &saver{store: files},
		tenants: &tenants{}, lender: lending.NewLender(), reporter: lending.NewReporter(rand.Uint64()),
	}
	files.loadHistory(a.lender)
	return a
}

func (a *agent) run(ctx context.Context) error {
	ticker := a.clock.NewTicker(tickEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C():
			a.tick()
		case <-a.plugin.asked:
			a.placeContainers()
		case <-ctx.Done():
			a.saver.flush(&a.view, a.lender)
			if a.enforcer != nil {
				return a.enforcer.writer.Close()
			}
			return nil
		}
	}
}

// tick observes, decides and acts.
func (a *agent) tick() {
	defer a.placeContainers()
	now := a.clock.Now()
	changed := a.cluster.update(&a.view)
	treeError := a.openTree()
	a.probes.ticked(treeError, a.view.synced)
	if !a.view.known {
		return
	}
	if changed {
		a.tenants.sync(&a.view, a.outbox)
	}

	sample := lending.Sample{
		Capacity: a.view.capacity, Allocatable: a.view.allocatable, SpareMembers: a.view.spareMembers,
		CPUError: treeError, MemoryError: treeError, EnforceError: a.enforceError,
	}
	if treeError == nil && !a.sampler.read(&sample, &a.view, changed, a.decision.ReclaimCache > 0) {
		return
	}
	if treeError == nil {
		// From a checkpoint alone the online pods are not known, and their history must not suffer for it.
		if census, pods := a.sampler.census.take(now, &sample, &a.view, changed); census != nil && a.view.synced {
			a.lender.Observe(now, census, pods)
		}
	}
	for _, pod := range a.outbox.refusals() {
		a.lender.Refused(now, pod)
	}

	a.decision = a.lender.Decide(now, &sample, &a.view.policy)

	a.decision.Outlook.IsolationMode = a.isolationMode()
	if treeError == nil {
		a.act(now)
	}
	// The first report waits for the first full measurement, so that a restart does not dent the offer.
	if a.view.synced && (treeError != nil || a.sampler.census.complete) {
		a.report(now)
	} else {
		a.outbox.withdraw()
		a.reporter.Reset()
	}
	a.outbox.evict(a.decision.Evictions)
	a.saver.save(now, &a.view, changed, a.lender)
	a.metrics.observe(now, a)
}

// openTree keeps trying, since the agent can start before the kubelet has made its cgroups.
func (a *agent) openTree() error {
	if a.tree != nil {
		return nil
	}
	tree, err := cgroup.Open(a.options.Cgroups)
	if err != nil {
		return err
	}
	writer, err := cgroup.NewWriter(tree, a.options.StateDir, a.options.SystemdSocket)
	if err != nil {
		return err
	}
	klog.InfoS("Found the kubelet's cgroups", "path", tree.Pods, "version", tree.Version, "driver", tree.Driver())
	a.tree, a.sampler = tree, newSampler(tree, a.tenants, a.clock)
	a.enforcer = &enforcer{tree: tree, writer: writer, tenants: a.tenants}
	return nil
}

func (a *agent) isolationMode() v1alpha1.IsolationMode {
	if a.view.policy.Settings.IsolationMode != v1alpha1.IsolationInPlace && a.plugin.connected.Load() {
		return v1alpha1.IsolationPool
	}
	return v1alpha1.IsolationInPlace
}

func (a *agent) act(now time.Time) {
	d, pooling := &a.decision, a.decision.Outlook.IsolationMode == v1alpha1.IsolationPool
	if a.view.policy.Paused {
		return
	}
	for _, kill := range d.Kills {
		a.outbox.killed(kill, a.enforcer.kill(kill.Pod.UID))
	}
	a.enforcer.reclaimCache(now, d.ReclaimCache)

	a.enforceError = a.enforcer.enforce(now, d, pooling, a.sampler.census.anyPinned)
	if a.view.policy.Settings.IsolationMode == v1alpha1.IsolationPool && !pooling {
		a.enforceError = errors.Join(errors.New("isolationMode is Pool, and the container runtime offers no NRI"), a.enforceError)
	}
}

func (a *agent) placeContainers() {
	a.plugin.answer(func(r *placementRequest) (*placement, bool) {
		if a.enforcer == nil || !a.view.known || a.view.policy.Paused || a.isolationMode() != v1alpha1.IsolationPool {
			return nil, true
		}
		return a.enforcer.place(a.clock.Now(), r)
	})
}

func (a *agent) report(now time.Time) {
	status := a.reporter.Next(now, &a.decision.Outlook)
	if status == nil {
		return
	}
	status.AgentVersion = version.String()
	if a.tree != nil {
		status.CgroupVersion, status.CgroupDriver = a.tree.Version, a.tree.Driver()
	}
	a.outbox.report(status, a.view.nodeUID)
}

package agent

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/isolate"
	"gleaner.dev/gleaner/internal/agent/kube"
	"gleaner.dev/gleaner/internal/agent/sense"
	"gleaner.dev/gleaner/internal/agent/state"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/decide"
	"gleaner.dev/gleaner/internal/rules/lending/evictions"
	"gleaner.dev/gleaner/internal/rules/lending/report"
	"gleaner.dev/gleaner/internal/rules/sizing"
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

	cluster     *kube.Cluster
	outbox      *kube.Outbox
	plugin      *isolate.Plugin
	saver       *state.Saver
	metrics     *metrics
	probes      *probes
	changes     changeLog
	lender      *decide.Lender
	reporter    *report.Reporter
	journal     sizing.Journal
	spells      report.Spells
	kubelet     evictions.KubeletWatch
	checkpoints checkpointer

	// These are nil until the kubelet's cgroups are found.
	tree     *cgroup.Tree
	writer   *cgroup.Writer
	sensor   *sense.Sensor
	isolator *isolate.Isolator

	// These are the last tick's.
	view         *kube.View
	snapshot     *sense.Snapshot
	decision     decide.Decision
	enforceError error
}

func newAgent(o Options, clock clock.WithTicker) *agent {
	store, metrics := state.Store(o.StateDir), newMetrics()
	outbox := kube.NewOutbox(metrics.evictions, metrics.lastReport)
	stored := store.LoadCheckpoint()
	a := &agent{
		options: o, clock: clock, metrics: metrics, probes: &probes{clock: clock}, view: &kube.View{}, snapshot: &sense.Snapshot{},
		cluster: kube.NewCluster(stored, outbox), outbox: outbox, plugin: isolate.NewPlugin(), saver: &state.Saver{Store: store},
		lender: decide.NewLender(), reporter: report.NewReporter(rand.Uint64()),
	}
	store.LoadHistory(a.lender)
	if err := store.RemoveDrafts(); err != nil {
		klog.ErrorS(err, "Cannot remove half-written files")
	}
	for uid, tenant := range stored.Tenants {
		a.lender.Victims.RecallSuppression(uid, tenant.SuppressedSince)
	}
	return a
}

func (a *agent) run(ctx context.Context) error {
	ticker := a.clock.NewTicker(tickEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C():
			a.tick()
		case <-a.plugin.Asked:
		case <-ctx.Done():
			return a.stop()
		}
		a.plugin.Answer(a.place)
	}
}

// stop leaves every limit in force but the bound on the page cache.
func (a *agent) stop() error {
	if a.view.Synced {
		a.saver.Flush(a.checkpoints.next(a.view, a.snapshot, a.lender), a.lender)
	}
	if a.writer == nil {
		return nil
	}
	return errors.Join(a.isolator.LiftCacheBound(a.snapshot), a.writer.Close())
}

// tick measures what services use, decides what is left to lend, holds reclaimed pods to that, and reports it.
func (a *agent) tick() {
	if snapshot := a.sense(); snapshot != nil {
		decision := a.decide(snapshot)
		a.enforceError = a.isolate(snapshot, &decision)
		a.report(snapshot, &decision)
		a.snapshot, a.decision = snapshot, decision
	}
}

// sense returns nil while there is nothing to act on.
func (a *agent) sense() *sense.Snapshot {
	a.view = a.cluster.View()
	err := a.openTree()
	a.probes.ticked(err, a.view.Synced)
	switch {
	case !a.view.Known:
		return nil
	case err != nil:
		sample := lending.Sample{Capacity: a.view.Node.Capacity, Allocatable: a.view.Node.Allocatable, CPUError: err, MemoryError: err}
		sample.DiskError, sample.CacheError, sample.Uplink.Error = err, err, err
		return &sense.Snapshot{Now: a.clock.Now(), Sample: sample, Pooling: a.pooling()}
	default:
		return a.sensor.Read(a.view, a.pooling(), &a.decision)
	}
}

func (a *agent) decide(s *sense.Snapshot) decide.Decision {
	if s.Census != nil {
		a.lender.Observe(s.Now, &s.Census.Sample, s.Census.Pods)
	}
	for _, refusal := range a.outbox.Refusals() {
		if refusal.NotSpare {
			a.lender.Victims.NotSpare(s.Now, refusal.Pod)
		} else {
			a.lender.Victims.Refused(s.Now, refusal.Pod.UID)
		}
	}
	sample := s.Sample
	if sample.EnforceError = a.enforceError; a.isolator != nil {
		sample.Uplink.LimitError = a.isolator.NetworkFault()
	}
	sample.Kubelet = a.kubelet.Threshold(s.Now, &sample, a.kubeletFacts())
	decision := a.lender.Decide(s.Now, &sample, &a.view.Policy)
	decision.Outlook.Services = a.view.Services
	decision.Outlook.IsolationMode, decision.Outlook.IsolationReason = a.isolation()
	return decision
}

func (a *agent) kubeletFacts() evictions.KubeletFacts {
	facts := evictions.KubeletFacts{
		Config:         a.view.Checkpoint.Kubelet,
		PodsLimit:      cgroup.Unlimited,
		HugePages:      a.view.Node.HugePages,
		MemoryPressure: a.view.Node.MemoryPressure,
	}
	if a.tree != nil {
		if limit, err := a.tree.Value(a.tree.Pods, cgroup.MemoryMax); err == nil {
			facts.PodsLimit = limit
		}
	}
	return facts
}

// isolate returns why the limits are not in force.
func (a *agent) isolate(s *sense.Snapshot, d *decide.Decision) error {
	if a.isolator == nil {
		return a.enforceError
	}
	a.inheritTenants(s)
	err := a.isolator.Apply(s, d)
	if a.view.Policy.Settings.IsolationMode == v1alpha1.IsolationPool && !s.Pooling {
		return errors.Join(errors.New("isolationMode is Pool, and the container runtime offers no NRI"), err)
	}
	return err
}

func (a *agent) report(s *sense.Snapshot, d *decide.Decision) {
	a.noteRuns(s, d)
	// The first report waits for the first full measurement, so that a restart does not dent the offer.
	if !a.view.Synced || s.Settling {
		a.outbox.Withdraw()
		a.reporter.Reset()
	} else if status := a.reporter.Next(s.Now, &d.Outlook); status != nil {
		status.AgentVersion, status.Overuse = version.String(), report.Overuse(s.Sample.Reclaimed)
		status.Runs = a.journal.Recent(s.Now)
		if a.tree != nil {
			status.CgroupVersion, status.CgroupDriver = a.tree.Version, a.tree.Driver()
		}
		a.outbox.Report(status, a.view.Node.UID)
	}
	a.outbox.Evict(d.Evictions)
	for _, spell := range a.spells.Next(s.Now, s.Sample.Reclaimed) {
		a.outbox.Warn(spell.Pod, v1alpha1.EventSuppressed, spell.Message)
	}
	if a.view.Synced {
		a.saver.Save(s.Now, a.checkpoints.next(a.view, s, a.lender), a.lender)
	}
	a.changes.log(klog.Background(), &d.Outlook)
	a.metrics.observe(s, d, a.lender, a.writer)
}

// openTree keeps trying, since the agent can start before the kubelet has made its cgroups.
func (a *agent) openTree() error {
	if a.tree != nil {
		return nil
	}
	tree, writer, err := a.options.openCgroups()
	if err != nil {
		return err
	}
	klog.InfoS("Found the kubelet's cgroups", "path", tree.Pods, "version", tree.Version, "driver", tree.Driver())
	a.tree, a.writer, a.sensor, a.isolator = tree, writer, sense.New(tree, a.options.openNetwork, a.clock), isolate.New(tree, writer, a.outbox.Killed)
	return nil
}

func (a *agent) isolation() (mode v1alpha1.IsolationMode, reason string) {
	software := lending.Software{Runtime: a.view.Node.Runtime, NRI: a.plugin.Connected.Load(), Tetragon: a.view.Checkpoint.Tetragon}
	return lending.Isolation(a.view.Policy.Settings.IsolationMode, software)
}

func (a *agent) pooling() bool {
	mode, _ := a.isolation()
	return mode == v1alpha1.IsolationPool
}

func (a *agent) place(r *isolate.Request) (*isolate.Placement, bool) {
	if a.isolator == nil || !a.view.Known {
		return nil, true
	}
	a.sensor.Revisit(r.Pod)
	return a.isolator.Place(a.snapshot, r)
}

// Package report says whether a node is Lending and what its protections do, and when that is worth a write.
package report

import (
	"math/rand/v2"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/offer"
	"gleaner.dev/gleaner/internal/rules/lending/smooth"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	heartbeat       = time.Minute
	heartbeatJitter = 10 * time.Second // in all, around heartbeat
	// A change of figures is written at most this often. A change of state does not wait.
	minReportGap = time.Second
	// A figure is published at its lowest of the last one or two windows, so that it rises slowly.
	riseWindow = 15 * time.Second
	// A rise that is taken back within waryWindow was noise, and for warySpan that longer window applies.
	waryWindow = 2 * time.Minute
	warySpan   = 10 * time.Minute

	// In shares of capacity: an offer that falls by offerNoise is written at once, and so is any other change of realChange.
	offerNoise v1alpha1.Percent = 1
	realChange v1alpha1.Percent = 5

	cpuStep    = 10
	memoryStep = 1 << 20
)

// Outlook is what a node has to say at one moment.
type Outlook struct {
	Policy         lending.Policy
	Conditions     Conditions
	Protections    Protections
	OnlineRequests reclaimed.Resources
	CPU, Memory    *offer.Terms // nil if not measured
	// The rest is the caller's to fill.
	Services        Services
	IsolationMode   v1alpha1.IsolationMode
	IsolationReason string
}

// Lending reports whether the node takes new reclaimed pods.
func (o *Outlook) Lending() bool {
	return o.Conditions.Lending.Status == metav1.ConditionTrue
}

// state is the part of an outlook whose every change is written.
type state struct {
	reasons                     conditionReasons
	generation                  int64
	pool                        string
	mode                        v1alpha1.IsolationMode
	modeReason                  string
	cpuMeasured, memoryMeasured bool
}

type conditionReasons struct{ lending, measured, enforcing, policyValid string }

func (c *Conditions) reasons() conditionReasons {
	return conditionReasons{c.Lending.Reason, c.Measured.Reason, c.Enforcing.Reason, c.PolicyValid.Reason}
}

type protectionReasons struct{ cpu, memory, disk, pageCache, network string }

func (p *Protections) reasons() protectionReasons {
	return protectionReasons{p.CPU.Reason, p.Memory.Reason, p.Disk.Reason, p.PageCache.Reason, p.Network.Reason}
}

// Reporter turns a stream of outlooks into few writes: a fall at once, a rise slowly, and a heartbeat.
// So a noisy node offers only what it can keep.
type Reporter struct {
	random     *rand.Rand
	state      state
	requests   reclaimed.Resources
	services   Services
	conditions []metav1.Condition
	protected  protectionReasons
	written    time.Time
	heartbeat  time.Time

	cpuOffer, firmCPU, memoryOffer, cpuBudget figure
}

// NewReporter returns a reporter that has written nothing. Nodes need different seeds, to spread their heartbeats.
func NewReporter(seed uint64) *Reporter {
	return &Reporter{random: rand.New(rand.NewPCG(seed, 0))}
}

// Reset makes the next report due at once.
func (r *Reporter) Reset() { r.state = state{} }

// Hurry brings the next report forward, as far as the gap between reports allows.
func (r *Reporter) Hurry() { r.heartbeat = r.written.Add(minReportGap) }

// Next returns the status to write now, or nil if the last one still stands.
func (r *Reporter) Next(now time.Time, outlook *Outlook) *v1alpha1.NodeHeadroomStatus {
	current := state{
		reasons:        outlook.Conditions.reasons(),
		generation:     outlook.Policy.Generation,
		pool:           outlook.Policy.NodePool,
		mode:           outlook.IsolationMode,
		modeReason:     outlook.IsolationReason,
		cpuMeasured:    outlook.CPU != nil,
		memoryMeasured: outlook.Memory != nil,
	}
	var cpu, memory offer.Terms
	if outlook.CPU != nil {
		cpu = *outlook.CPU
	}
	if outlook.Memory != nil {
		memory = *outlook.Memory
	}

	// New settings, or a pod that comes or goes, make earlier figures beside the point.
	afresh := current != r.state || outlook.OnlineRequests != r.requests
	moved := r.cpuOffer.add(now, afresh, cpu.Offer, cpu.Capacity, realChange) // what is not firm promises less
	moved = r.firmCPU.add(now, afresh, cpu.Firm, cpu.Capacity, offerNoise) || moved
	moved = r.memoryOffer.add(now, afresh, memory.Offer, memory.Capacity, offerNoise) || moved
	moved = r.cpuBudget.add(now, afresh, cpu.Budget, cpu.Capacity, realChange) || moved
	protected := outlook.Protections.reasons()
	moved = moved || protected != r.protected || outlook.Services != r.services
	if current == r.state && now.Before(r.heartbeat) && (!moved && !afresh || now.Sub(r.written) < minReportGap) {
		return nil
	}

	holdChanged := (protected.cpu == v1alpha1.ReasonHeld) != (r.protected.cpu == v1alpha1.ReasonHeld)
	r.state, r.requests, r.protected, r.written = current, outlook.OnlineRequests, protected, now
	r.services = outlook.Services
	r.heartbeat = now.Add(heartbeat - heartbeatJitter/2 + time.Duration(r.random.Int64N(int64(heartbeatJitter))))
	if holdChanged {
		r.heartbeat = now.Add(3 * offer.SteadySpan) // to tell a trial what reclaimed pods use now
	}
	return r.status(now, outlook)
}

func (r *Reporter) status(now time.Time, outlook *Outlook) *v1alpha1.NodeHeadroomStatus {
	offered := reclaimed.Resources{CPU: r.cpuOffer.publish(cpuStep), Memory: r.memoryOffer.publish(memoryStep)}
	if !outlook.Lending() {
		offered = reclaimed.Resources{}
	}
	var firm *resource.Quantity
	if cpu := r.firmCPU.publish(cpuStep); cpu < offered.CPU {
		firm = new(reclaimed.CPUQuantity(cpu))
	}
	for _, condition := range outlook.Conditions.List() {
		condition.LastTransitionTime = metav1.NewTime(now)
		meta.SetStatusCondition(&r.conditions, condition)
	}
	wholeMebibytes := func(bytes int64) resource.Quantity { return reclaimed.MemoryQuantity(bytes - bytes%memoryStep) }
	protections := outlook.Protections.List()
	return &v1alpha1.NodeHeadroomStatus{
		UpdateTime:                  metav1.NewTime(now),
		Offered:                     offered.List(),
		FirmCPU:                     firm,
		CPUBudget:                   new(reclaimed.CPUQuantity(r.cpuBudget.publish(cpuStep))),
		OnlineRequests:              outlook.OnlineRequests.List(),
		MaxSuppressionToleranceRate: outlook.Policy.Settings.Thresholds.MaxSuppressionToleranceRate,
		PodFormat:                   v1alpha1.PodFormat,
		Services:                    outlook.Services.api(),
		Conditions:                  append([]metav1.Condition(nil), r.conditions...),
		Protections:                 protections[:],
		CPU:                         outlook.CPU.API(reclaimed.CPUQuantity),
		Memory:                      outlook.Memory.API(wholeMebibytes),
		NodePool:                    outlook.Policy.NodePool,
		PolicyGeneration:            outlook.Policy.Generation,
		IsolationMode:               outlook.IsolationMode,
		IsolationReason:             outlook.IsolationReason,
	}
}

// figure is one published number.
type figure struct {
	published       int64
	recent          smooth.Lowest
	rose, takenBack time.Time
}

// add takes the present value, and says whether the published one is too far off.
func (f *figure) add(now time.Time, afresh bool, value, capacity int64, fall v1alpha1.Percent) bool {
	window := riseWindow
	if now.Sub(f.takenBack) < warySpan {
		window = waryWindow
	}
	if afresh {
		f.recent = smooth.Lowest{}
	}
	low := f.recent.Add(now, value, window)
	fell := low < f.published-lending.PercentOf(capacity, fall)
	switch {
	case afresh:
		f.rose = time.Time{}
	case fell && now.Sub(f.rose) < waryWindow:
		f.takenBack = now
	case low > reclaimed.Sum(f.published, lending.PercentOf(capacity, fall)):
		f.rose = now
	}
	return fell || low > reclaimed.Sum(f.published, lending.PercentOf(capacity, realChange))
}

func (f *figure) publish(step int64) int64 {
	f.published = f.recent.Value()
	return f.published - f.published%step
}

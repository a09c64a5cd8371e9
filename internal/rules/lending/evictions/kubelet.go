package evictions

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/lending/smooth"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// KubeletConfig is the part of the kubelet's configuration that says when it evicts, as the kubelet spells it.
type KubeletConfig struct {
	Hard map[string]string `json:"evictionHard,omitempty"`
	Soft map[string]string `json:"evictionSoft,omitempty"`
}

const (
	nodeSignal = "memory.available"
	podsSignal = "allocatableMemory.available"
)

// Threshold works the configuration out for a node of this capacity, whose pods' cgroup has this limit.
func (c *KubeletConfig) Threshold(capacity, podsLimit int64) (lending.KubeletThreshold, error) {
	var node, pods int64
	for _, stated := range []struct {
		text  string
		of    int64
		least *int64
	}{
		{c.Hard[nodeSignal], capacity, &node},
		{c.Soft[nodeSignal], capacity, &node},
		// The kubelet applies the node's hard threshold to the pods' cgroup too.
		{c.Hard[nodeSignal], podsLimit, &pods},
		{c.Hard[podsSignal], podsLimit, &pods},
		{c.Soft[podsSignal], podsLimit, &pods},
	} {
		bytes, err := thresholdBytes(stated.text, stated.of)
		if err != nil {
			return lending.KubeletThreshold{}, fmt.Errorf("the kubelet's eviction threshold %q: %w", stated.text, err)
		}
		*stated.least = max(*stated.least, bytes)
	}
	return lending.KubeletThreshold{Available: node, PodsUse: max(podsLimit-pods, 1)}, nil
}

func thresholdBytes(text string, of int64) (int64, error) {
	// To the kubelet, 100% turns a threshold off.
	if text == "" || text == "100%" {
		return 0, nil
	}
	if number, isPercent := strings.CutSuffix(text, "%"); isPercent {
		percent, err := strconv.ParseFloat(number, 64)
		return reclaimed.Scale(of, percent/100), err
	}
	quantity, err := resource.ParseQuantity(text)
	return quantity.Value(), err
}

// KubeletFacts are what a node shows of its kubelet.
type KubeletFacts struct {
	// Config is nil while the kubelet does not tell.
	Config *KubeletConfig
	// PodsLimit is the memory limit of the cgroup that holds all pods.
	PodsLimit int64
	// HugePages are part of the capacity and not of allocatable.
	HugePages int64
	// MemoryPressure is the Node's condition. The kubelet sets it when a soft threshold is passed, ahead of the grace period.
	MemoryPressure corev1.ConditionStatus
}

const (
	// The Node's condition may come this long after the memory use that caused it.
	pressureLag = 30 * time.Second
	// A threshold that was learned from the condition is forgotten after this, since the kubelet's settings may have changed.
	learnedFor = 24 * time.Hour
)

// KubeletWatch works out where the kubelet evicts.
type KubeletWatch struct {
	leastAvailable smooth.Lowest
	wasCalm        bool
	learned        int64
	learnedAt      time.Time

	// The configuration is parsed again only when one of these has changed.
	config              *KubeletConfig
	capacity, podsLimit int64
	stated              lending.KubeletThreshold
	statedErr           error
}

// Threshold returns the configured threshold if that can be read. Otherwise it infers the hard one from the node's size,
// and learns a soft one when the kubelet first reports pressure.
func (w *KubeletWatch) Threshold(now time.Time, s *lending.Sample, facts KubeletFacts) lending.KubeletThreshold {
	if s.MemoryError != nil {
		return lending.KubeletThreshold{}
	}
	capacity := s.Capacity.Memory
	podsLimit := min(facts.PodsLimit, capacity)
	if facts.Config != nil && (facts.Config != w.config || capacity != w.capacity || podsLimit != w.podsLimit) {
		w.config, w.capacity, w.podsLimit = facts.Config, capacity, podsLimit
		w.stated, w.statedErr = facts.Config.Threshold(capacity, podsLimit)
	}
	if facts.Config != nil && w.statedErr == nil {
		return w.stated
	}
	// The kubelet takes its reservations off the pods' limit, and its hard threshold off allocatable as well.
	hard := max(podsLimit-s.Allocatable.Memory-facts.HugePages, 0)
	return lending.KubeletThreshold{Available: max(hard, w.learn(now, s, facts.MemoryPressure))}
}

func (w *KubeletWatch) learn(now time.Time, s *lending.Sample, pressure corev1.ConditionStatus) int64 {
	used := reclaimed.Sum(s.SystemUse.Memory, s.OnlinePodsUse.Memory)
	for i := range s.Reclaimed {
		used = reclaimed.Sum(used, s.Reclaimed[i].Use.Memory)
	}
	available := w.leastAvailable.Add(now, max(s.Capacity.Memory-s.LeftoverCache-used, 0), pressureLag)
	if now.Sub(w.learnedAt) > learnedFor {
		w.learned = 0
	}
	// The condition stays for minutes after its cause, so only its start says anything.
	// With half of the memory free, it is about something that the agent did not see.
	if pressure == corev1.ConditionTrue && w.wasCalm && available < s.Capacity.Memory/2 {
		w.learned, w.learnedAt = max(w.learned, available), now
	}
	w.wasCalm = pressure == corev1.ConditionFalse
	return w.learned
}

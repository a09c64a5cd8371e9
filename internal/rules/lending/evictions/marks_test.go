package evictions

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// percent is a hundredth of the test node's memory.
const percent = 1 << 30

func idleNode() *lending.Sample {
	size := reclaimed.Resources{CPU: 10_000, Memory: 100 * percent}
	return &lending.Sample{Capacity: size, Allocatable: size}
}

func thresholdsOf(t *testing.T, settings string) *v1alpha1.Thresholds {
	var layer v1alpha1.Settings
	if err := yaml.UnmarshalStrict([]byte(settings), &layer); err != nil {
		t.Fatal(err)
	}
	return new(policy.Merge(layer).Thresholds)
}

func TestMarksStayBelowTheKubelets(t *testing.T) {
	for name, c := range map[string]struct {
		settings         string
		reserved, system int64
		want             Marks
	}{
		"no reservation":              {"{}", 0, 2, Marks{85, 90, 97}},
		"a reservation in full use":   {"{}", 10, 10, Marks{83, 85, 87}},
		"a reservation hardly used":   {"{}", 20, 2, Marks{85, 90, 97}},
		"huge pages are no threshold": {"{}", 50, 52, Marks{83, 85, 87}},
		"marks at the very top":       {"thresholds: {memoryEvictPercent: 100, memoryEvictLowerPercent: 99}", 0, 0, Marks{94, 95, 97}},
	} {
		n := idleNode()
		n.Allocatable.Memory, n.SystemUse.Memory = (100-c.reserved)*percent, c.system*percent
		got := NewMarks(n, thresholdsOf(t, c.settings))
		if got = (Marks{got.Lower / percent, got.evict / percent, got.kill / percent}); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestTheMarksStayBelowTheKubeletsThreshold(t *testing.T) {
	stated := func(signal, value string) map[string]string {
		return map[string]string{signal: value, "nodefs.available": "50%"}
	}
	for name, c := range map[string]struct {
		facts       KubeletFacts
		allocatable int64
		// podsUse is that at which the kubelet would evict, beside a system that uses 2%.
		podsUse int64
	}{
		"a hard quantity":   {KubeletFacts{Config: &KubeletConfig{Hard: stated(nodeSignal, "20Gi")}}, 80, 78},
		"a hard percentage": {KubeletFacts{Config: &KubeletConfig{Hard: stated(nodeSignal, "25%")}}, 75, 73},
		"a soft one":        {KubeletFacts{Config: &KubeletConfig{Hard: stated(nodeSignal, "1%"), Soft: stated(nodeSignal, "30.0%")}}, 99, 68},
		"one turned off":    {KubeletFacts{Config: &KubeletConfig{Hard: stated(nodeSignal, "100%")}}, 100, 98},
		"a soft one for the pods": {
			KubeletFacts{Config: &KubeletConfig{Soft: stated(podsSignal, "25%")}, PodsLimit: 80 * percent}, 80, 60,
		},
		"a hard one that allocatable leaves out": {
			KubeletFacts{Config: &KubeletConfig{Hard: stated(nodeSignal, "15Gi")}, PodsLimit: 70 * percent}, 70, 55,
		},
		"an unread one":                       {KubeletFacts{}, 80, 78},
		"an unread one, beside a reservation": {KubeletFacts{PodsLimit: 99 * percent}, 70, 69},
		"an unread one, beside huge pages":    {KubeletFacts{HugePages: 40 * percent}, 59, 59},
		"one that cannot be parsed":           {KubeletFacts{Config: &KubeletConfig{Hard: stated(nodeSignal, "much")}}, 80, 78},
	} {
		t.Run(name, func(t *testing.T) {
			n := idleNode()
			n.Allocatable.Memory, n.SystemUse.Memory = c.allocatable*percent, 2*percent
			if c.facts.PodsLimit == 0 {
				c.facts.PodsLimit = reclaimed.Saturated
			}
			n.Kubelet = new(KubeletWatch).Threshold(time.Unix(1e9, 0), n, c.facts)
			marks := NewMarks(n, thresholdsOf(t, "{}"))
			killsAt := marks.kill - n.Totals().System.Memory
			if want := (c.podsUse - 3) * percent; killsAt != want || marks.evict >= marks.kill || marks.Lower >= marks.evict {
				t.Errorf("pods are killed at %s, want %s; the marks are %+v", mebibytes(killsAt), mebibytes(want), marks)
			}
		})
	}
}

func TestASoftThresholdIsLearnedFromTheNodesCondition(t *testing.T) {
	n, watch := idleNode(), &KubeletWatch{}
	now := time.Unix(1e9, 0)
	for i, step := range []struct {
		after     time.Duration
		use, want int64
		pressure  bool
	}{
		{use: 60, pressure: true}, // it began before the agent did
		{after: time.Minute, use: 20},
		{after: time.Minute, use: 20, pressure: true}, // too much is free
		{after: time.Minute, use: 75},
		{after: 10 * time.Second, use: 60, pressure: true, want: 25},
		{after: time.Minute, use: 55, pressure: true, want: 25},
		{after: time.Hour, use: 10, want: 25},
		{after: learnedFor, use: 10},
	} {
		now, n.OnlinePodsUse.Memory = now.Add(step.after), step.use*percent
		condition := corev1.ConditionFalse
		if step.pressure {
			condition = corev1.ConditionTrue
		}
		got := watch.Threshold(now, n, KubeletFacts{PodsLimit: reclaimed.Saturated, MemoryPressure: condition})
		if got.Available != step.want*percent {
			t.Errorf("step %d: got %s, want %d%%", i, mebibytes(got.Available), step.want)
		}
	}
}

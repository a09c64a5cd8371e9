package replay

import (
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	apiresource "k8s.io/apimachinery/pkg/api/resource"

	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const day = 24 * time.Hour

func generated(nodes int, length time.Duration) *trace.Trace {
	return trace.Generate(trace.Synthetic{Seed: 7, Nodes: nodes, Step: 5 * time.Minute, Duration: length})
}

// onePod is a trace of a 10-core node with a pod that requests 8 cores and uses these millicores at these times.
func onePod(node string, times []time.Duration, use func(time.Duration) int64) *trace.Trace {
	at := func(d time.Duration) time.Time { return time.Unix(0, 0).Add(d) }
	return &trace.Trace{
		Nodes: []trace.Node{{Name: node, Capacity: trace.Resources{CPU: 10000, Memory: 10 << 30}}},
		Start: at(times[0]), End: at(times[len(times)-1]),
		Steps: func(yield func(trace.Step, error) bool) {
			for _, d := range times {
				pod := trace.Pod{Name: "web", Request: trace.Resources{CPU: 8000, Memory: 8 << 30}, Use: trace.Resources{CPU: use(d), Memory: 1 << 30}}
				if !yield(trace.Step{Time: at(d), Pods: [][]trace.Pod{{pod}}}, nil) {
					return
				}
			}
		},
	}
}

func mustRun(t *testing.T, usage *trace.Trace, opts Options) *Result {
	t.Helper()
	opts.Compare = true
	result, err := Run(t.Context(), usage, opts)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestScoresOfAWorkedExampleWithUnevenSteps(t *testing.T) {
	// Koordinator's formula forecasts use + 4000.
	use := map[time.Duration]int64{
		0:                     1000, // warm-up
		day:                   1000, // the hour's peak is 6000, at its very end: a violation that captures 2000 of 2000
		day + 20*time.Minute:  2000, // 6000 again, which just holds: 2000 of 2000
		day + 60*time.Minute:  6000, // 500: a forecast of 10000 captures none of 7500
		day + 90*time.Minute:  500,  // no sample in its hour
		day + 200*time.Minute: 500,  // its hour is cut off
		day + 210*time.Minute: 9000,
	}
	times := []time.Duration{0, day, day + 20*time.Minute, day + 60*time.Minute, day + 90*time.Minute, day + 200*time.Minute, day + 210*time.Minute}
	result := mustRun(t, onePod("a", times, func(d time.Duration) int64 { return use[d] }), Options{})
	got := result.CPU.Methods[byKoordinator]
	if result.ScoredSteps != 3 || math.Abs(got.Captured-4000.0/11500) > 1e-9 || math.Abs(got.ViolationPercent-100.0/3) > 1e-9 ||
		math.Abs(got.Gained-(5*20+4*40+0*30)/90.0) > 1e-9 {
		t.Errorf("%d steps scored %+v", result.ScoredSteps, got)
	}
}

// edited changes a trace's steps, and leaves out those that then have no pods.
func edited(t *trace.Trace, edit func(at time.Duration, nodes [][]trace.Pod)) *trace.Trace {
	changed := *t
	changed.Steps = func(yield func(trace.Step, error) bool) {
		for step, err := range t.Steps {
			step = step.Clone()
			edit(step.Time.Sub(t.Start), step.Pods)
			if len(slices.Concat(step.Pods...)) > 0 && !yield(step, err) {
				return
			}
		}
	}
	return &changed
}

func TestTimeWithoutDataDoesNotCount(t *testing.T) {
	whole := mustRun(t, generated(2, 5*day), Options{})
	if notes := strings.Join(whole.Notes, ""); strings.Contains(notes, "usage of") {
		t.Errorf("a whole trace has the notes %q", notes)
	}
	for name, c := range map[string]struct {
		missing func(node int, at time.Duration) bool
		share   float64
		note    string
	}{
		"a day of every node": {func(_ int, at time.Duration) bool { return at/day == 2 }, 1, "2 of 2 nodes has gaps, of up to 24.1 hours"},
		"a day of one node":   {func(node int, at time.Duration) bool { return node == 0 && at/day == 2 }, 1, "1 of 2 nodes has gaps"},
		"two hours in twelve": {func(_ int, at time.Duration) bool { return at/time.Hour%12 >= 10 }, 1, "2 of 2 nodes has gaps"},
		"one node takes over from the other, after a gap": {
			func(node int, at time.Duration) bool { return node == 0 && at > 2*day || node == 1 && at < 4*day }, 0.5, "2 of 2 nodes starts late or ends early",
		},
		"a node leaves half way": {func(node int, at time.Duration) bool { return node == 0 && at > 3*day }, 0.75, "1 of 2 nodes starts late or ends early"},
	} {
		result := mustRun(t, edited(generated(2, 5*day), func(at time.Duration, nodes [][]trace.Pod) {
			for i := range nodes {
				if c.missing(i, at) {
					nodes[i] = nil
				}
			}
		}), Options{})
		for _, method := range []int{byPolicy, byKoordinator} {
			if share := result.CPU.Methods[method].Gained / whole.CPU.Methods[method].Gained; math.Abs(share/c.share-1) > 0.1 {
				t.Errorf("%s: method %d gains %.2f of the whole trace's, want %.2f", name, method, share, c.share)
			}
		}
		if !strings.Contains(strings.Join(result.Notes, ""), c.note) {
			t.Errorf("%s: notes = %q, want %q", name, result.Notes, c.note)
		}
	}
}

func TestAnImpossibleReadingIsDropped(t *testing.T) {
	whole := mustRun(t, generated(1, 3*day), Options{})
	for _, when := range []time.Duration{0, 30 * time.Hour} {
		for want, jump := range map[string]trace.Resources{"cpu_usage is 3600": {CPU: 3_600_000}, "memory_usage is 10": {Memory: 1 << 40}} {
			result := mustRun(t, edited(generated(1, 3*day), func(at time.Duration, nodes [][]trace.Pod) {
				if use := &nodes[0][0].Use; at == when {
					use.CPU, use.Memory = max(use.CPU, jump.CPU), max(use.Memory, jump.Memory)
				}
			}), Options{})
			cpu, memory := result.CPU.Methods[byPolicy].Gained/whole.CPU.Methods[byPolicy].Gained, result.Memory.Methods[byPolicy].Gained/whole.Memory.Methods[byPolicy].Gained
			if min(cpu, memory) < 0.98 || !strings.Contains(result.Notes[0], "dropped: 1 in all") || !strings.Contains(result.Notes[0], want) {
				t.Errorf("%+v at %s leaves %.2f of the CPU gained and %.2f of the memory, with the notes %q", jump, when, cpu, memory, result.Notes)
			}
		}
	}
}

func TestTheForecastKeepsItsRiskAndBeatsAFixedMargin(t *testing.T) {
	for name, upheaval := range map[string]trace.Upheaval{
		"steady": {}, "rollouts": {Rollout: day}, "moves": {Move: 3 * day}, "level shifts": {Shift: 7 * day},
	} {
		t.Run(name, func(t *testing.T) {
			result := mustRun(t, trace.Derive(generated(6, 14*day), upheaval), Options{})
			for _, o := range []Outcome{result.CPU, result.Memory} {
				if own, peer := o.Methods[byPolicy], o.Methods[byKoordinator]; own.Captured < 1.5*peer.Captured {
					t.Errorf("%s: captured %.2f, and a fixed margin %.2f", o.Unit, own.Captured, peer.Captured)
				}
				for i, s := range o.ByRisk {
					// Below 0.5%, two bursts in a trace this short are over the budget.
					if s.RiskPercent >= 0.5 && s.ViolationPercent > s.RiskPercent || i > 0 && s.Gained <= o.ByRisk[i-1].Gained {
						t.Errorf("%s: %+v", o.Unit, s)
					}
				}
			}
		})
	}
}

func TestNoPredictionDependsOnLaterInput(t *testing.T) {
	var short, long strings.Builder
	mustRun(t, generated(2, 20*time.Hour), Options{Predictions: &short})
	mustRun(t, generated(2, 3*day), Options{Predictions: &long})
	if rows := strings.Count(short.String(), "\n"); rows != 1+2*(20*12+1) || !strings.HasPrefix(long.String(), short.String()) {
		t.Errorf("the %d rows of a short trace are not the start of a long one's", rows)
	}
}

func TestPredictionsAreInSecondsMillicoresAndMiB(t *testing.T) {
	var got strings.Builder
	mustRun(t, onePod("=a,b", []time.Duration{1500 * time.Millisecond}, func(time.Duration) int64 { return 1 }), Options{Predictions: &got})
	if want := "time,node,cpu_peak,memory_peak\n1.5,\"'=a,b\",8000,8192\n"; got.String() != want {
		t.Errorf("got %q, want %q", got.String(), want)
	}
}

func TestThePolicyShapesTheOffer(t *testing.T) {
	gained := func(settings v1alpha1.Settings) float64 {
		return mustRun(t, generated(2, 2*day), Options{Policy: &v1alpha1.ReclaimPolicySpec{Settings: settings}}).CPU.Methods[byPolicy].Gained
	}
	usual := mustRun(t, generated(2, 2*day), Options{}).CPU.Methods[byPolicy].Gained
	if got := gained(v1alpha1.Settings{CPUHeadroom: v1alpha1.CPUHeadroom{AcceptedSlowdown: "1"}}); got >= usual {
		t.Errorf("without a slowdown it gained %.2f cores, and with one %.2f", got, usual)
	}
	for name, c := range map[string]struct {
		settings v1alpha1.Settings
		want     float64
	}{
		"empty":       {v1alpha1.Settings{}, usual},
		"dry run":     {v1alpha1.Settings{DryRun: new(true)}, usual},
		"reclaim off": {v1alpha1.Settings{EnableReclaim: new(false)}, 0},
		"reserve":     {v1alpha1.Settings{ReservedResourceForReport: v1alpha1.Amounts{"cpu": apiresource.MustParse("1")}}, usual - 2},
	} {
		if got := gained(c.settings); usual < 10 || math.Abs(got-c.want) > 0.01 {
			t.Errorf("%s: gained %.2f cores, want %.2f", name, got, c.want)
		}
	}
}

func TestTheCurveOfRisksIsWhatThoseSettingsWouldGive(t *testing.T) {
	// The kubelet would act before these marks, so the agent lowers them, and its offer with them.
	settings := v1alpha1.Settings{Thresholds: v1alpha1.Thresholds{MemoryEvictPercent: new(v1alpha1.Percent(100)), MemoryEvictLowerPercent: new(v1alpha1.Percent(99))}}
	settings.CPUHeadroom.RiskPercent, settings.MemoryHeadroom.RiskPercent = "0.05", "0.05"
	result := mustRun(t, generated(1, 2*day), Options{Policy: &v1alpha1.ReclaimPolicySpec{Settings: settings}})
	if own, curve := result.Memory.Methods[byPolicy], result.Memory.ByRisk[0]; own.Gained == 0 || own.Gained != curve.Gained || own.Captured != curve.Captured {
		t.Errorf("for memory the policy gives %+v, and the curve %+v", own, curve)
	}
	// Of the CPU offer, only the firm part follows the risk.
	if own, curve := result.CPU.Methods[byPolicy], result.CPU.ByRisk[0]; curve.Gained == 0 || own.Gained <= curve.Gained || own.Captured != curve.Captured {
		t.Errorf("for CPU the policy gives %+v, and the curve %+v", own, curve)
	}
}

func TestMisleadingInputGetsANote(t *testing.T) {
	unmeasured := edited(generated(2, 0), func(_ time.Duration, nodes [][]trace.Pod) { nodes[1] = nil })
	for want, usage := range map[string]*trace.Trace{
		"no usage for 1 of":   unmeasured,
		"Nothing was scored":  generated(1, 30*time.Minute),
		"shorter than a week": generated(1, 12*time.Hour),
		"share their times":   trace.Derive(generated(1, day), trace.Upheaval{Rollout: time.Second}),
	} {
		if notes := mustRun(t, usage, Options{}).Notes; !strings.Contains(strings.Join(notes, ""), want) {
			t.Errorf("notes = %q, want %q", notes, want)
		}
	}
}

func TestTheReportIsSelfContainedAndKeepsNamesAsText(t *testing.T) {
	const name = `<script>alert("x")</script>`
	for _, times := range [][]time.Duration{{0}, {0, day, day + time.Hour, day + 2*time.Hour}} {
		var page strings.Builder
		if err := mustRun(t, onePod(name, times, func(time.Duration) int64 { return 0 }), Options{}).WriteReport(&page, name); err != nil {
			t.Fatal(err)
		}
		for _, bad := range []string{"<script", "src=", "href=", "url(", "NaN", "Inf", "ZgotmplZ"} {
			if strings.Contains(page.String(), bad) {
				t.Errorf("the page has %q", bad)
			}
		}
		if !strings.Contains(page.String(), "<h3>&lt;script&gt;") || strings.Count(page.String(), `<path class="forecast" d="M`) != 4 {
			t.Error("the page lacks the node's name, or a plot for each resource of the cluster and the node")
		}
	}
}

func TestMemoryDoesNotGrowWithTheTrace(t *testing.T) {
	var heap []uint64
	mustRun(t, generated(2, 100*day), Options{Progress: func(done float64) {
		if done >= 0.1 && len(heap) == 0 || done == 1 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			heap = append(heap, stats.HeapAlloc)
		}
	}})
	if len(heap) != 2 || heap[1] > heap[0]+256<<10 {
		t.Errorf("heap after a tenth and at the end: %v", heap)
	}
}

func TestACancelledReplayStops(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := Run(ctx, generated(1, day), Options{Progress: func(float64) { cancel() }}); !errors.Is(err, context.Canceled) {
		t.Errorf("error = %v", err)
	}
}

package cli

import (
	"encoding/json"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"gleaner.dev/gleaner/internal/cli/replay"
)

func gleaner(t *testing.T, input string, args ...string) (stdout, stderr string) {
	streams, in, out, errOut := genericiooptions.NewTestIOStreams()
	in.WriteString(input)
	Run(t.Context(), args, streams)
	return out.String(), errOut.String()
}

func replayed(t *testing.T, address, cluster, policy string) (result replay.Result, fault string) {
	args := []string{"replay", "--prometheus=" + address, "--match=cluster=" + cluster, "--days=1", "--core-hour-price=0.03", "--gib-hour-price=0.004", "-o=json"}
	if policy != "" {
		args = append(args, "-f=-")
	}
	out, errOut := gleaner(t, "apiVersion: gleaner.dev/v1alpha1\nkind: ReclaimPolicy\nmetadata: {name: default}\nspec: "+policy, args...)
	if json.Unmarshal([]byte(out), &result) != nil {
		return result, errOut
	}
	return result, ""
}

func dropping(pattern string) func(string) string {
	return replacing(".*(?:"+pattern+").*", "")
}

func replacing(pattern, with string) func(string) string {
	compiled := regexp.MustCompile(pattern)
	return func(series string) string { return compiled.ReplaceAllString(series, with) }
}

func within(got, want, share float64) bool { return math.Abs(got-want) <= share*want }

// A node of the recording costs 730 × (16 × 0.03 + 64 × 0.004) a month.
const nodeMonth = 537.28

func TestReplayFromPrometheus(t *testing.T) {
	end := time.Now().Truncate(time.Hour)
	var samples strings.Builder
	record := func(cluster string, edit func(string) string) *recording {
		r := &recording{text: &samples, cluster: cluster, start: end.Add(-8 * time.Hour), end: end, edit: edit}
		r.ordinary()
		return r
	}
	// Each of these has the same answer, or else the error.
	faults := map[string]struct {
		edit  func(string) string
		fault string
	}{
		"whole":           {},
		"node-exporter":   {edit: dropping(`id="/"`)},
		"sandboxed":       {edit: dropping(`^container_.*container="app"`)},
		"no-pod-level":    {edit: dropping(`^container_.*pod="[^"]*"}`)},
		"one-unmeasured":  {edit: dropping(`^container_.*pod="db-web-0"`)},
		"jobs-unmeasured": {edit: dropping(`^container_.*pod="tick-`)},
		"no-phases":       {edit: dropping(`kube_pod_status_phase`)},
		"no-times":        {edit: dropping(`kube_pod_(start|completion)_time`)},
		"no-machines":     {dropping(`id="/"|^node_`), "--system-use"},
		"strange-hosts":   {dropping(`id="/"|^kube_node_info`), "cannot be matched to any node"},
		"kubelet-missing": {dropping(`^container_.*web-1`), "such as web-1: scrape cAdvisor"},
		"one-namespace":   {dropping(`^kube_pod.*namespace="shop"`), "no kube_pod_info"},
		"old-labels":      {replacing(`^(container_.*),pod=`, "$1,pod_name="), "with the labels namespace and pod"},
		"not-honoured":    {replacing(`^(kube_pod_.*),pod=`, `$1,pod="ksm",exported_pod=`), "honor_labels"},
	}
	for cluster, c := range faults {
		record(cluster, c.edit)
	}
	more := record("more", nil)
	more.always("kube_node_spec_taint", `node="web-1",key="dedicated",effect="NoSchedule"`, level(1))
	more.node("empty", "10.0.0.9", "batch", 0, 0)
	more.node("gpu", "10.0.0.8", "gpu", 1, 1)
	more.pod(recordedPod{namespace: "ml", name: "train", node: "gpu", kind: "Job", owner: "train", cores: 2, gib: 2})
	more.always("kube_pod_container_resource_requests", `namespace="ml",pod="train",container="app",resource="nvidia_com_gpu"`, level(1))
	more.node("large", "10.0.0.7", "large", 1, 30)
	more.pod(recordedPod{namespace: "spark", name: "executor", node: "large", kind: "Job", owner: "etl", cores: 2, gib: 60})
	address := serve(t, &samples)

	truth, fault := replayed(t, address, "whole", "")
	if offer := truth.CPU.Methods; fault != "" || truth.Nodes != 2 || offer[0].Gained < 16 || offer[0].Gained > 2*(16*0.9-4.1)*1.1 {
		t.Fatalf("%s%d nodes lend %+v", fault, truth.Nodes, offer)
	}
	expectTruth := func(t *testing.T, got *replay.Result) {
		bill := &got.Bill
		if !within(got.Gain.Cores, 8, 0.03) || !within(float64(got.Batch.Submitted), 480, 0.01) ||
			!within(got.CPU.Methods[0].Gained, truth.CPU.Methods[0].Gained, 0.02) || !within(got.Memory.Methods[0].Gained, truth.Memory.Methods[0].Gained, 0.02) {
			t.Errorf("%d jobs gain %+v of %+v and %+v", got.Batch.Submitted, got.Gain, got.CPU.Methods[0], got.Memory.Methods[0])
		}
		if !within(bill.Before.Cost, 4*nodeMonth, 0.001) || !within(bill.After.Cost, 2*nodeMonth, 0.001) || !within(bill.After.NodeHours, 2*730, 0.001) ||
			bill.Pools[0].Name != "batch" || !slices.Equal(bill.NodesThatGo, []string{"batch-0", "batch-1"}) {
			t.Errorf("the bill is %+v", bill)
		}
	}
	for cluster, c := range faults {
		t.Run(cluster, func(t *testing.T) {
			switch got, fault := replayed(t, address, cluster, ""); {
			case !strings.Contains(fault, c.fault) || (fault == "") != (c.fault == ""):
				t.Errorf("the error is %q, want %q", fault, c.fault)
			case fault == "":
				expectTruth(t, &got)
			}
		})
	}
	t.Run("a limit on samples gets shorter queries, and then advice", func(t *testing.T) {
		var small strings.Builder
		(&recording{text: &small, cluster: "whole", start: end.Add(-8 * time.Hour), end: end}).ordinary()
		got, fault := replayed(t, serve(t, &small, "--query.max-samples=3000"), "whole", "")
		if fault != "" {
			t.Fatal(fault)
		}
		expectTruth(t, &got)
		if _, fault := replayed(t, serve(t, &small, "--query.max-samples=20"), "whole", ""); !strings.Contains(fault, "--query.max-samples") {
			t.Errorf("the error is %q", fault)
		}
	})
	t.Run("what cannot move stays on the bill", func(t *testing.T) {
		got, fault := replayed(t, address, "more", "")
		if fault != "" || got.Nodes != 1 || !within(got.Bill.Before.NodeHours, 7*730, 0.001) || !within(got.Bill.After.NodeHours, 5*730, 0.001) || len(got.Ordinary) != 1 {
			t.Errorf("%s%d nodes lend, the bill is %+v, and ordinary are %v", fault, got.Nodes, got.Bill, got.Ordinary)
		}
		if len(got.TooLarge) != 1 || got.TooLarge[0].Workload != "Job/etl" || !strings.HasPrefix(got.TooLarge[0].Why, "requests 60Gi of memory, and no node ever lent more than ") {
			t.Errorf("too large are %+v", got.TooLarge)
		}
	})
	t.Run("the policy decides what moves, and where", func(t *testing.T) {
		const research = "{adopt: [{name: r, namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}}]}"
		const namespace = "\n---\n{apiVersion: v1, kind: Namespace, metadata: {name: reports, labels: {tier: batch}}}"
		const byTier = "{adopt: [{name: r, namespaceSelector: {matchLabels: {tier: batch}}, ownerKinds: [CronJob]}]}"
		const poolOff = "{nodePools: [{name: p, nodeSelector: {matchLabels: {karpenter.sh/nodepool: web}}, settings: {enableReclaim: false}}]}"
		for policy, want := range map[string][]string{
			research: {"batch-1"}, byTier + namespace: {"batch-0"}, poolOff: nil, "{adopt: [{name: r, namespaceSelector: {}, percent: 0}]}": nil,
		} {
			got, fault := replayed(t, address, "whole", policy)
			if fault != "" || !slices.Equal(got.Bill.NodesThatGo, want) || !within(got.Bill.After.NodeHours, float64(4-len(want))*730, 0.001) {
				t.Errorf("%s: %s%+v", policy, fault, got.Bill)
			}
		}
		for policy, want := range map[string]string{
			byTier: "kubectl get namespaces", strings.Replace(poolOff, "karpenter.sh/nodepool", "zone", 1): "--metric-labels-allowlist=nodes=[zone]",
			"{adopt: [{name: r, namespaceSelector: {}, podSelector: {matchLabels: {app: x}}}]}": "--metric-labels-allowlist=pods=[app]",
		} {
			if _, fault := replayed(t, address, "whole", policy); !strings.Contains(fault, want) {
				t.Errorf("%s: the error is %q, want %q", policy, fault, want)
			}
		}
	})
	t.Run("the text begins with the bill, and has the scores only if asked", func(t *testing.T) {
		args := []string{"replay", "--prometheus=" + address, "--match=cluster=whole", "--core-hour-price=0.03", "--gib-hour-price=0.004"}
		out, _ := gleaner(t, "", args...)
		compared, _ := gleaner(t, "", append(args, "--compare")...)
		if !strings.HasPrefix(out, "A month would take 1,460 node-hours instead of 2,920, and cost 1,075 instead of 2,149.") ||
			strings.Contains(out, "Koordinator") || !strings.Contains(compared, "Koordinator") {
			t.Errorf("replay says:\n%s", out)
		}
	})
}

func TestAFileOfChartValuesIsReadAsItsPolicy(t *testing.T) {
	const values = "image: {repository: a}\npolicy: {spec: {nodePools: [{name: trial, nodeSelector: {matchLabels: {pool: trial}}, settings: {dryRun: false}}]}}"
	for pool, want := range map[string]string{"trial": "dryRun: false", "other": "dryRun: true"} {
		if out, errOut := gleaner(t, values, "settings", "-f=-", "--node-labels=pool="+pool); !strings.Contains(out, want) || !strings.Contains(out, "enableReclaim: true") {
			t.Errorf("the settings of %s are\n%s%s", pool, out, errOut)
		}
	}
}

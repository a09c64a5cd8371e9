package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"gleaner.dev/gleaner/internal/cli/replay"
)

func TestReplay(t *testing.T) {
	t.Chdir(t.TempDir())
	usage := "time,node,pod,cpu_request,cpu_usage,memory_request,memory_usage\n"
	for step := range 2 * 288 {
		usage += fmt.Sprintf("%d,a,web,8000,1000,8192,1024\n", 300*step)
	}
	const nodes = "node,cpu,memory\na,10000,10240\n"
	for path, content := range map[string]string{
		"good/nodes.csv": nodes, "good/usage.csv": usage,
		"bad/nodes.csv": nodes, "bad/usage.csv": usage + "0,a,web,1,1,1,1\n",
		"two/nodes.csv": "node,cpu,memory\nb,20000,10240\na,10000,10240\n", "two/usage.csv": usage + strings.ReplaceAll(strings.SplitAfterN(usage, "\n", 2)[1], ",a,", ",b,"),
		"kept.csv": "before",
		"policy.yaml": "{apiVersion: gleaner.dev/v1alpha1, kind: ReclaimPolicy, metadata: {name: default}," +
			" spec: {settings: {cpuHeadroom: {maxCapacityPercent: 30}}}}",
	} {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	run := func(args string) (status int, stdout, stderr string) {
		streams, _, out, errOut := genericiooptions.NewTestIOStreams()
		return Run(t.Context(), strings.Fields("replay "+args), streams), out.String(), errOut.String()
	}
	content := func(path string) string {
		data, _ := os.ReadFile(path)
		return string(data)
	}

	t.Run("prints the table and writes both files", func(t *testing.T) {
		status, out, errOut := run("good --compare --report report.html --predictions predictions.csv")
		if want := "Koordinator's default 5.0 0.429 0.00% 5.5 0.500 0.00%"; status != 0 || !strings.Contains(strings.Join(strings.Fields(out), " "), want) {
			t.Errorf("status %d, want a row %q in\n%s%s", status, want, out, errOut)
		}
		if !strings.HasSuffix(content("report.html"), "</html>\n") || strings.Count(content("predictions.csv"), "\n") != 1+2*288 {
			t.Error("a file is incomplete")
		}
	})
	t.Run("applies a policy", func(t *testing.T) {
		_, out, errOut := run("good -f policy.yaml -o json")
		var result replay.Result
		if err := json.Unmarshal([]byte(out), &result); err != nil || result.CPU.Methods[0].Gained != 3 {
			t.Errorf("want 3 cores gained in\n%s%s", out, errOut)
		}
	})
	t.Run("a selector leaves the other nodes out", func(t *testing.T) {
		result := func(args string) (result replay.Result) {
			if _, out, errOut := run(args + " -o json"); json.Unmarshal([]byte(out), &result) != nil {
				t.Fatalf("replay %s: %s%s", args, out, errOut)
			}
			return result
		}
		alone, chosen, both := result("good").CPU.Methods[0], result("two -l kubernetes.io/hostname=a").CPU.Methods[0], result("two").CPU.Methods[0]
		if chosen.Gained != alone.Gained || both.Gained <= alone.Gained {
			t.Errorf("the node gains %v alone, %v when chosen, and %v with another", alone.Gained, chosen.Gained, both.Gained)
		}
	})
	t.Run("refuses bad input and keeps earlier output", func(t *testing.T) {
		for args, want := range map[string]string{
			"":                                "either a trace directory or --prometheus",
			"good --prometheus x":             "either a trace directory or --prometheus",
			"good --days 3":                   "--days goes with --prometheus",
			"--prometheus x --days 0":         "--days must be from 1 to 366",
			"--prometheus x":                  "must be a URL",
			"good --report ./kept.csv":        "the same file",
			"good --report missing/page.html": "no such file",
			"good -l pool=x":                  "the label pool is not known",
			"missing":                         "missing has no nodes.csv",
			"bad":                             "usage.csv:578: line 2 has other values",
		} {
			if status, _, errOut := run(args + " --predictions kept.csv"); status != 1 || !strings.Contains(errOut, want) {
				t.Errorf("replay %s: status %d and %q, want %q", args, status, errOut, want)
			}
		}
		if left, _ := filepath.Glob("*.partial"); content("kept.csv") != "before" || len(left) > 0 {
			t.Errorf("kept.csv = %q, and %v are left over", content("kept.csv"), left)
		}
	})
}

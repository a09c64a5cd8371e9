package cli

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// runOffline names a kubeconfig that does not exist, so that no command can reach a cluster.
func runOffline(t *testing.T, input, commandLine string) (status int, stdout, stderr string) {
	t.Helper()
	var out, errOut bytes.Buffer
	t.Setenv("KUBECONFIG", "testdata/absent")
	status = Run(t.Context(), strings.Fields(commandLine), genericiooptions.IOStreams{In: strings.NewReader(input), Out: &out, ErrOut: &errOut})
	return status, out.String(), errOut.String()
}

const policyUpToSpec = "apiVersion: gleaner.dev/v1alpha1\nkind: ReclaimPolicy\nmetadata: {name: default}\nspec: "

func TestOfflineCommands(t *testing.T) {
	const (
		twoNodePools = policyUpToSpec + `{nodePools: [{name: ssd, nodeSelector: {matchLabels: {disk: ssd}}, settings: {dryRun: true}}, {name: gpu, nodeSelector: {matchLabels: {gpu: a}}}]}`
		nodeList     = "\n---\napiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Node, metadata: {name: n1, uid: x, labels: {disk: ssd, gpu: a}}, spec: {futureField: 1}}\n"
		profile      = `{apiVersion: config.koordinator.sh/v1alpha1, kind: ClusterColocationProfile, metadata: {name: spark}, spec: {qosClass: BE}}`
		instead      = `ClusterColocationProfile "spark": spec: becomes rule "spark"`
		profiles     = profile + "\n---\n" + `{apiVersion: config.koordinator.sh/v1alpha1, kind: ClusterColocationProfile, metadata: {name: web.ls}, spec: `
		secret       = `{apiVersion: v1, kind: Secret, metadata: {name: s}}`
		misspelt     = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"colocation-config": "{\"enabel\": true}"}}`
	)
	for name, test := range map[string]struct {
		input, commandLine string
		status             int
		stdout, stderr     string
	}{
		"a folder":                   {"", "check -f testdata", 0, `valid: testdata/katalyst.yaml: AdminQoSConfiguration "batch"`, ""},
		"a shell's glob":             {"", "check -f testdata/policy.yaml testdata/koordinator.yaml", 0, "valid: testdata/koordinator.yaml", ""},
		"the shipped manifests":      {"", "check -f ../../manifests/install.yaml", 0, "valid:", ""},
		"150 percent":                {policyUpToSpec + `{settings: {thresholds: {cpuSuppressPercent: 150}}}`, "check -f -", 1, "", `error: standard input: ReclaimPolicy "default": spec.settings.thresholds.cpuSuppressPercent: Invalid value: 150`},
		"low above high":             {policyUpToSpec + `{settings: {thresholds: {memoryEvictPercent: 65, memoryEvictLowerPercent: 95}}}`, "check -f -", 1, "", "memoryEvictLowerPercent: Invalid value: 95"},
		"a misspelt key":             {policyUpToSpec + `{settings: {enableReclam: true}}`, "check -f -", 1, "", `spec.settings.enableReclam: Forbidden: unknown field; did you mean "enableReclaim"?`},
		"two node pools":             {twoNodePools, "check -f -", 0, "valid:", ""},
		"two node pools on one node": {twoNodePools + nodeList, "check -f -", 1, "", `pools "ssd" and "gpu" overlap: both have priority 0 and match node "n1"`},
		"their visible winner":       {twoNodePools + nodeList, "settings n1 -f -", 0, "dryRun: true", `pool "gpu" matches too`},
		"two policies":               {twoNodePools + "\n---\n" + twoNodePools, "check -f -", 1, "", "a cluster has only one"},
		"a warning":                  {policyUpToSpec + `{settings: {thresholds: {memoryEvictPercent: 99}}}`, "check -f -", 0, "valid:", "warning: standard input"},
		"faults as JSON":             {policyUpToSpec + `{paused: 1}`, "check -f - -o json", 1, `"valid": false`, "spec.paused"},
		"a misspelt kind":            {strings.Replace(twoNodePools, "ReclaimPolicy", "ReclaimPolicies", 1), "check -f - -f testdata/policy.yaml", 1, "", "unknown kind"},
		"a peer's misspelt kind":     {"{apiVersion: v1, kind: AdminQosConfiguration}", "import -f testdata/katalyst.yaml -f -", 1, "", "did you mean AdminQoSConfiguration?"},
		"nothing to check":           {nodeList, "check -f -", 1, "", "found nothing to read"},
		"checking a profile":         {profile, "check -f - -f testdata/koordinator.yaml", 0, "valid:", ""},
		"a profile alone":            {profile, "check -f -", 0, "valid:", ""},
		"importing a profile":        {profile, "import -f - -f testdata/koordinator.yaml", 0, "adopt:\n  - name: spark\n    namespaceSelector: {}", instead},
		"importing it alone":         {profile, "import -f -", 0, "name: spark", "lends nothing"},
		"a later profile wins":       {profiles + `{qosClass: LS}}`, "import -f -", 0, "percent: 0\n  - name: spark", `rule "web-ls", which adopts nothing`},
		"a profile's probability":    {profiles + `{priorityClassName: koord-batch, probability: "25%"}}`, "import -f -", 0, "percent: 25", "of workloads"},
		"a misspelt selector":        {profiles + `{qosClass: BE, namespaceSelecter: {}}}`, "import -f -", 1, "", `did you mean "namespaceSelector"`},
		"a rule for no namespace":    {policyUpToSpec + `{adopt: [{name: a}]}`, "check -f -", 1, "", "spec.adopt[0].namespaceSelector: Required"},
		"a rule's misspelt kind":     {policyUpToSpec + `{adopt: [{name: a, namespaceSelector: {}, ownerKinds: [Cronjobs]}]}`, "check -f -", 1, "", "did you mean CronJob?"},
		"a rule's percent":           {policyUpToSpec + `{adopt: [{name: a, namespaceSelector: {}, percent: 101}]}`, "check -f -", 1, "", "spec.adopt[0].percent"},
		"two rules of one name":      {policyUpToSpec + `{adopt: [{name: a, namespaceSelector: {}}, {name: a, namespaceSelector: {}}]}`, "check -f -", 1, "", "spec.adopt[1].name: Duplicate"},
		"importing a quota":          {"{apiVersion: scheduling.sigs.k8s.io/v1alpha1, kind: ElasticQuota}", "import -f - -f testdata/koordinator.yaml", 0, "kind:", "with a ResourceQuota"},
		"a peer's other kind":        {"{apiVersion: config.katalyst.kubewharf.io/v1alpha1, kind: AuthConfiguration}", "import -f - -f testdata/katalyst.yaml", 0, "kind:", `AuthConfiguration "": not carried over`},
		"checking another kind":      {secret, "check -f - -f testdata/policy.yaml", 0, `skipped: standard input: Secret "s"`, ""},
		"the same as JSON":           {secret, "check -f - -f testdata/policy.yaml -o json", 0, `Secret \"s\"`, ""},
		"importing another kind":     {secret, "import -f - -f testdata/katalyst.yaml", 0, "kind:", `skipped: standard input: Secret "s"`},
		"a policy in an import":      {"", "import -f testdata/policy.yaml -f testdata/katalyst.yaml", 0, "kind:", "skipped: testdata/policy.yaml: ReclaimPolicy"},
		"a peer in settings":         {"", "settings -f testdata", 0, "dryRun", "skipped: testdata/koordinator.yaml: ConfigMap"},
		"a missing file":             {"", "check -f testdata/policy.yaml -f absent.yaml", 1, "", "absent.yaml"},
		"no file":                    {"", "check", 1, "", "name a file with -f"},
		"an escape in a key":         {policyUpToSpec + `{"\e[2J": 1}`, "check -f -", 1, "", "spec.^[[2J"},
		"a peer's misspelt key":      {misspelt, "check -f -", 1, "", `did you mean "enable"?`},
		"importing it":               {misspelt, "import -f -", 0, "kind: ReclaimPolicy", "enabel: Forbidden: unknown field"},
		"importing half a file":      {"kind: [", "import -f testdata/koordinator.yaml -f -", 1, "", "standard input: yaml: line 1"},
		"importing two peers":        {"", "import -f testdata", 1, "", "one peer at a time"},
		"importing a policy":         {"", "import -f testdata/policy.yaml", 1, "", "found nothing to read"},
		"settings of bad values":     {policyUpToSpec + `{settings: {victimOrder: []}}`, "settings -f -", 1, "", "spec.settings.victimOrder"},
		"a label without value":      {"", "settings -f testdata/policy.yaml --node-labels role", 1, "", "key=value"},
		"a label given twice":        {"", "settings -f testdata/policy.yaml --node-labels role=a,role=b", 1, "", "another value"},
		"an unknown format":          {"", "settings -f testdata/policy.yaml -o xml", 1, "", "must be one of json, yaml"},
		"a flag that is not read":    {"", "check -f testdata/policy.yaml -n shop", 0, "valid", "warning: --namespace has no effect"},
		"the cluster's token":        {"", "replay absent --token x", 1, "", "--token has no effect on this command; see --prometheus-token"},
		"an unknown command":         {"", "chek", 1, "", "check"},
		"the version":                {"", "version -o json", 0, `"version":`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			status, stdout, stderr := runOffline(t, test.input, test.commandLine)
			has := func(output, phrase string) bool {
				return strings.Contains(output, phrase) && (phrase != "" || output == "")
			}
			if status != test.status || !has(stdout, test.stdout) || !has(stderr, test.stderr) {
				t.Errorf("exit status %d\nstandard output: %s\nstandard error: %s", status, stdout, stderr)
			}
		})
	}
}

// No cluster is configured, so each refusal comes before anything could be changed.
func TestACommandThatChangesThingsRefusesAFlagThatItCannotHonour(t *testing.T) {
	for commandLine, want := range map[string]string{
		"drain -n team-a --all":           "does not take --namespace",
		"-n team-a drain n1":              "does not take --namespace",
		"pause --namespace=team-a":        "does not take --namespace",
		"resume -n team-a -l a=b":         "does not take --namespace",
		"trial -n team-a":                 "does not take --namespace",
		"pause --all=false":               "name the nodes",
		"resume --all=false":              "name the nodes",
		"drain --selector= -l a=b":        "--selector is empty",
		"prepare-uninstall --namespace=":  "--namespace is empty",
		"prepare-uninstall --timeout=-1s": "must not be negative",
	} {
		if status, stdout, stderr := runOffline(t, "", commandLine); status != 1 || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%s: exit status %d, and the output %q", commandLine, status, stdout+stderr)
		}
	}
}

func TestSettingsMergeKeyByKey(t *testing.T) {
	_, stdout, stderr := runOffline(t, "", "settings -f testdata/policy.yaml --node-labels role=batch,zone=a -o json")
	var got, want v1alpha1.Settings
	if err := json.Unmarshal([]byte(stdout), &got); err != nil {
		t.Fatal(err, stderr)
	}
	if err := yaml.UnmarshalStrict([]byte(`
enableReclaim: true
dryRun: false
isolationMode: Auto
victimOrder: [Priority, CPURequest, StartTime, Name]
reservedResourceForAllocate: {cpu: 0, memory: 4Gi}
cpuHeadroom: {acceptedSlowdown: "1.1", riskPercent: "5", maxCapacityPercent: 100, oversell: {targetUtilizationPercent: 60, maxRate: "1"}}
memoryHeadroom: {riskPercent: "0.1", maxCapacityPercent: 100, cacheLendPercent: 50}
thresholds: {cpuSuppressPercent: 90, memoryEvictPercent: 80, memoryEvictLowerPercent: 75, maxSuppressionToleranceRate: "5", minSuppressionToleranceDuration: 5m,
  networkSuppressPercent: 85}
protect: {disk: true, pageCache: true, network: true}
`), &want); err != nil {
		t.Fatal(err)
	}
	if !equality.Semantic.DeepEqual(got, want) {
		t.Errorf("got %s", stdout)
	}
}

func TestAnImportPassesCheck(t *testing.T) {
	for file, test := range map[string]struct{ labels, want string }{
		"testdata/koordinator.yaml": {"role=web", `maxSuppressionToleranceRate: "2.5"`},
		"testdata/katalyst.yaml":    {"role=batch", `maxRate: "1.5"`},
	} {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		_, imported, _ := runOffline(t, "", "import -f "+file)
		if _, fromWindows, _ := runOffline(t, "\ufeff"+strings.ReplaceAll(string(text), "\n", "\r\n"), "import -f -"); fromWindows != imported {
			t.Errorf("%s, saved on Windows, gives\n%s", file, fromWindows)
		}
		if status, _, stderr := runOffline(t, imported, "check -f -"); status != 0 {
			t.Errorf("%s: %s", file, stderr)
		}
		if _, settings, _ := runOffline(t, imported, "settings -f - --node-labels "+test.labels); !strings.Contains(settings, test.want) {
			t.Errorf("%s gives the settings\n%s", file, settings)
		}
	}
}

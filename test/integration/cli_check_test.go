package integration

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// testCheckAgreesWithTheServer holds the offline rules to the CRD's schema and CEL, at each of their edges.
func testCheckAgreesWithTheServer(t *testing.T, c cluster) {
	c.fresh(t)
	stored := &v1alpha1.ReclaimPolicy{}
	stored.Name = v1alpha1.PolicyName
	c.remove(t, stored)

	specs := []string{
		`{}`, `null`, `{paused: yes}`, `{paused: "true"}`, `{Paused: true}`, `{admission: Passthrough}`, `{admission: convert}`, `{admission: ""}`,
		`{namespaceSelector: {}}`, `{namespaceSelector: {matchLabels: {a: true}}}`, `{namespaceSelector: {matchExpressions: [{key: a}]}}`,
		`{nodePools: []}`, `{nodePools: [null]}`, `{nodePools: {}}`, `{nodePools: [{name: a}]}`, `{nodePools: [{nodeSelector: {matchLabels: {a: b}}}]}`,
		`{nodePools: [{name: a, nodeSelector: {matchLabels: {a: b}}, priority: -2147483648}]}`,
		`{nodePools: [{name: a, nodeSelector: {matchLabels: {a: b}}, priority: 1.5}]}`,
		`{nodePools: [{name: a, nodeSelector: {matchLabels: {a: b}}}, {name: a, nodeSelector: {matchLabels: {a: c}}}]}`,
	}
	for template, values := range map[[2]string][]string{
		{`{isolationMode: `, `}`}:                                                 {`Pool`, `pool`, `""`, `null`},
		{`{victimOrder: `, `}`}:                                                   {`[Name]`, `[]`, `[Name, Name]`, `[Age]`, `Name`, `[null]`},
		{`{thresholds: {cpuSuppressPercent: `, `}}`}:                              {`0`, `100`, `101`, `-1`, `50.0`, `50.5`, `"50"`, `50%`, `4294967346`},
		{`{thresholds: {memoryEvictPercent: 80, memoryEvictLowerPercent: `, `}}`}: {`79`, `80`},
		{`{thresholds: {minSuppressionToleranceDuration: `, `}}`}:                 {`0s`, `1h30m`, `-1s`, `300`, `"300"`, `1d`, `""`, `000000000000000000000000000000001s`},
		{`{thresholds: {maxSuppressionToleranceRate: `, `}}`}:                     {`"1"`, `"0.99"`, `5`, `"1e3"`, `"NaN"`, `"1."`, `""`, `"1.00000000000000000000001"`},
		{`{cpuHeadroom: {acceptedSlowdown: `, `}}`}:                               {`"1"`, `"1.25"`, `"0.9"`, `1.1`},
		{`{cpuHeadroom: {riskPercent: `, `}}`}:                                    {`"0.001"`, `"99.9"`, `"0"`, `"100"`, `".5"`, `1`},
		{`{reservedResourceForAllocate: {cpu: `, `}}`}:                            {`0`, `2`, `500m`, `"0.5"`, `0.5`, `2.0`, `-1`, `"-0"`, `" 1"`, `""`, `Mi`, `4GB`, `"1e3"`, `true`, `null`},
		{`{minReclaimedResourceForReport: `, `}`}:                                 {`{}`, `{gpu: 1}`, `{CPU: 1}`, `[]`},
	} {
		for _, value := range values {
			settings := template[0] + value + template[1]
			specs = append(specs, `{settings: `+settings+`}`, `{nodePools: [{name: a, nodeSelector: {matchLabels: {a: b}}, settings: `+settings+`}]}`)
		}
	}
	const header = "apiVersion: gleaner.dev/v1alpha1\nkind: ReclaimPolicy\n"
	documents := []string{
		header + "metadata: {name: other}", header + "metadata: {name: default, labels: {a: 'b c'}}", header + "metadata: {name: default, lables: {}}",
		header + "metadata: {name: default}\nsettings: {}", header + "metadata: {name: default}\nstatus: {nodes: 3}",
	}
	for _, spec := range specs {
		documents = append(documents, header+"metadata: {name: default}\nspec: "+spec)
	}

	verdicts := map[bool]int{}
	for _, document := range documents {
		object := &unstructured.Unstructured{}
		must(t, yaml.Unmarshal([]byte(document), &object.Object))
		refusal := c.Client.Create(t.Context(), object, client.DryRunAll, client.FieldValidation("Strict"))
		verdicts[refusal == nil]++
		if result := c.gleanerWithInput(t, document, "check", "-f", "-"); (result.status == 0) != (refusal == nil) {
			t.Errorf("%s\ncheck exits %d with %q, and the server says: %v", document, result.status, result.stderr, refusal)
		}
	}
	if verdicts[true] == 0 || verdicts[false] == 0 {
		t.Errorf("the server gave one verdict on all: %v", verdicts)
	}
}

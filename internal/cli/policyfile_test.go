package cli

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	strictjson "sigs.k8s.io/json"

	"gleaner.dev/gleaner/internal/cli/manifest"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const policyHeader = "apiVersion: gleaner.dev/v1alpha1\nkind: ReclaimPolicy\nmetadata: {name: default}\n"

const unreadableSpec = `spec:
  settings:
    enableReclaim: "true"
    thresholds: {cpuSupressPercent: 70, memoryEvictPercent: 150}
    reservedResourceForAllocate: {cpu: "1e-999999999", memory: 4GB}
  nodePools:
  - {name: 7, nodeSelector: {matchLabels: {gpu: yes}}}
`

func TestDecodeGoesOnAfterAFault(t *testing.T) {
	objects, err := manifest.Read("policy.yaml", strings.NewReader(policyHeader+unreadableSpec))
	if err != nil {
		t.Fatal(err)
	}
	decoded, unread := decodePolicy(objects[0])
	errs := unread.with(policy.Validate(&decoded.Spec))
	want := []string{
		"spec.nodePools[0].name", "spec.nodePools[0].nodeSelector.matchLabels.gpu", "spec.settings.enableReclaim",
		"spec.settings.reservedResourceForAllocate.cpu", "spec.settings.reservedResourceForAllocate.memory",
		"spec.settings.thresholds.cpuSupressPercent", "spec.settings.thresholds.memoryEvictPercent",
	}
	var paths []string
	for _, fault := range errs {
		paths = append(paths, fault.Field)
	}
	if !slices.Equal(paths, want) || !strings.Contains(errs[5].Detail, `did you mean "cpuSuppressPercent"?`) {
		t.Errorf("got %v, want faults at %v", errs, want)
	}
}

// FuzzDecode requires that what Decode accepts is what a client would read from the API server, and that no rule panics.
func FuzzDecode(f *testing.F) {
	f.Add(unreadableSpec)
	f.Add(`spec: {settings: {victimOrder: [Name], cpuHeadroom: {riskPercent: "2"}, minReclaimedResourceForReport: {cpu: 500m, memory: 1Gi}}}`)
	f.Add(`spec: {nodePools: [{name: a, nodeSelector: {matchLabels: {pool: a}}, priority: 3}, {name: b, nodeSelector: {matchExpressions: [{key: pool, operator: NotIn, values: [b]}]},
  settings: {thresholds: {minSuppressionToleranceDuration: 90s}}}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		objects, err := manifest.Read("fuzz", strings.NewReader(policyHeader+text))
		if err != nil || len(objects) == 0 {
			return
		}
		decoded, unread := decodePolicy(objects[0])
		if _, errs := policy.Review(nil, &decoded.Spec, nil); len(unread.with(errs)) > 0 {
			return
		}
		encoded, err := json.Marshal(objects[0].Fields["spec"])
		var want v1alpha1.ReclaimPolicySpec
		if strict, decodeErr := strictjson.UnmarshalStrict(encoded, &want); err != nil || decodeErr != nil || len(strict) > 0 {
			t.Fatalf("accepted what a client refuses: %v %v %v", err, decodeErr, strict)
		}
		// The server drops a null from a map, where a client would read a zero.
		if !strings.Contains(string(encoded), "null") && !equality.Semantic.DeepEqual(decoded.Spec, want) {
			t.Fatalf("decoded %+v, want %+v", decoded.Spec, want)
		}
	})
}

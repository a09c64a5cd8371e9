package karpenter

import (
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/internal/rules/resting"
	"gleaner.dev/gleaner/internal/stored"
)

func TestWhatANodePoolAllows(t *testing.T) {
	noon := time.Date(2026, time.March, 4, 12, 0, 0, 0, time.UTC)
	all, onlyDrift := resting.Rules{RemovesEmpty: true, RemovesUnderutilized: true, ReplacesDrifted: true}, resting.Rules{ReplacesDrifted: true}
	for spec, want := range map[string]resting.Rules{
		`disruption: {consolidateAfter: 0s, budgets: [{nodes: 10%}]}`:                                   all,
		`disruption: {consolidateAfter: 1m, consolidationPolicy: WhenEmpty}`:                            {ConsolidateAfter: time.Minute, RemovesEmpty: true, ReplacesDrifted: true},
		`disruption: {consolidateAfter: Never}`:                                                         onlyDrift,
		`{replicas: 3, disruption: {consolidateAfter: 0s}}`:                                             onlyDrift,
		`disruption: {consolidateAfter: 0s, budgets: [{nodes: "0", reasons: [Empty, Underutilized]}]}`:  onlyDrift,
		`disruption: {consolidateAfter: 0s, budgets: [{nodes: 0%, schedule: 0 9 * * *, duration: 8h}]}`: {},
		`disruption: {consolidateAfter: 0s, budgets: [{nodes: 0%, schedule: 0 9 * * *, duration: 2h}]}`: all,
		`disruption: 7`: {},
	} {
		encoded, err := yaml.YAMLToJSON([]byte(spec))
		if got := rulesOf(&stored.Object{Spec: encoded}, noon); err != nil || got != want {
			t.Errorf("%s: got %+v (%v), want %+v", spec, got, err, want)
		}
	}
}

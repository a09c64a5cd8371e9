package kube

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/internal/agent/state"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func TestAnUndecodableObjectStopsNothingElse(t *testing.T) {
	object := func(text string) *stored.Object {
		parsed := &stored.Object{}
		if err := yaml.Unmarshal([]byte(text), parsed); err != nil {
			t.Fatal(err)
		}
		return parsed
	}
	for _, quantity := range []string{"1e1.5", "1e-999999999"} {
		outbox := NewOutbox(nil, nil)
		c := NewCluster(state.Checkpoint{}, outbox)
		c.SetNode(&corev1.Node{}, true)
		c.decodePolicy(object("spec: {settings: {enableReclaim: true}}"))
		c.MarkSynced()
		c.decodePolicy(object(`spec: {nodePools: [{name: a, settings: {reservedResourceForReport: {cpu: "` + quantity + `"}}}], paused: true}`))
		if p := c.View().Policy; !p.Paused || !*p.Settings.EnableReclaim || p.Invalid == nil || !strings.Contains(p.Invalid.Error(), "reservedResourceForReport.cpu") {
			t.Errorf("with %s the policy is %+v", quantity, p)
		}

		outbox.Report(&v1alpha1.NodeHeadroomStatus{}, "")
		outbox.Take()
		if outbox.ResendIfChanged(object(`status: {cpuBudget: "` + quantity + `"}`)); !outbox.Take().Unsent {
			t.Errorf("a report with %s is not repaired", quantity)
		}
	}
}

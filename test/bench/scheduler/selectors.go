package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const selectorShapes = 50

// withSelectors repeats the identical bursts beside a backlog of many shapes, each of which selects one node that is full.
// Every other node has room for them, so their size alone never says that a report is of no use to them.
func (b *bench) withSelectors(ctx context.Context) error {
	if b.size < 2*selectorShapes {
		return fmt.Errorf("--nodes must be at least %d", 2*selectorShapes)
	}
	residents := make([]*corev1.Pod, selectorShapes)
	for i := range residents {
		residents[i] = b.pod("resident", reclaimed.Resources{CPU: offerCPU, Memory: 1 << 30})
		residents[i].Spec.NodeName = nodeName(i)
	}
	if err := b.create(ctx, residents...); err != nil {
		return err
	}
	backlog := make([]*corev1.Pod, b.backlog)
	for i := range backlog {
		backlog[i] = b.selectingPod(i % selectorShapes)
	}
	c, err := b.start(ctx, gleaner)
	if err != nil {
		return err
	}
	defer c.Kill()
	_, err = b.againstControl(ctx, c, "selectors", backlog)
	return err
}

// selectingPod asks for more CPU than a report ever adds to an offer. Half of the shapes select by affinity.
func (b *bench) selectingPod(shape int) *corev1.Pod {
	pod := b.pod("backlog", reclaimed.Resources{CPU: int64(2000 + 250*shape), Memory: int64(1+shape%8) << 30})
	if shape%2 == 0 {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: nodeName(shape)}
		return pod
	}
	onNode := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{nodeName(shape)}}
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{onNode}}},
		},
	}}
	return pod
}

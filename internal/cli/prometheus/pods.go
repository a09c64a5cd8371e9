package prometheus

import (
	"context"
	"strings"

	"github.com/prometheus/common/model"

	"gleaner.dev/gleaner/internal/cli/choice"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func podName(m model.Metric) string { return string(m["namespace"] + "/" + m["pod"]) }

// workloadOf names a service's workload as the agent does. It is empty for a pod without one.
func workloadOf(m model.Metric) string {
	kind, name := ownerOf(m)
	if kind == "" || kind == "Node" {
		return ""
	}
	// A Deployment's ReplicaSets, which end in a hash, are one workload.
	if hash := strings.LastIndexByte(name, '-'); kind == "ReplicaSet" && hash > 0 {
		name = name[:hash]
	}
	return string(m["namespace"]) + "/" + kind + "/" + name
}

func ownerOf(m model.Metric) (kind, name string) {
	if m["created_by_name"] == "" || m["created_by_name"] == "<none>" {
		return "", ""
	}
	return string(m["created_by_kind"]), string(m["created_by_name"])
}

// traits are what other series than kube_pod_info say of a span's pods.
type traits struct {
	labels             map[string]choice.Exported
	devices, reclaimed map[string]bool
}

func (p *reader) readTraits(ctx context.Context, during span) (*traits, error) {
	t := &traits{labels: map[string]choice.Exported{}}
	var err error
	if t.devices, err = p.podsWith(ctx, during, "kube_pod_container_resource_requests", `resource!~"cpu|memory|ephemeral_storage|gleaner_dev_.*"`); err != nil {
		return nil, err
	}
	if t.reclaimed, err = p.reclaimedPods(ctx, during, ""); err != nil || !p.scope.HasRules() {
		return t, err
	}
	labelled, err := p.at(ctx, during.over("max_over_time", p.series("kube_pod_labels", `pod!=""`)), during.end)
	for _, series := range labelled {
		t.labels[podName(series.Metric)] = exportedOf(series.Metric, nil)
		p.podLabels = exportedOf(series.Metric, p.podLabels)
	}
	return t, err
}

func (s *Server) podsWith(ctx context.Context, during span, metric, matchers string) (map[string]bool, error) {
	matrix, err := s.at(ctx, "max by (namespace, pod) ("+during.over("max_over_time", s.series(metric, matchers))+") > 0", during.end)
	pods := make(map[string]bool, len(matrix))
	for _, series := range matrix {
		pods[podName(series.Metric)] = true
	}
	return pods, err
}

// reclaimedPods goes by what kube-state-metrics exports unasked: a shipped priority class or, for a pod with a class of its own, Gleaner's scheduler.
func (s *Server) reclaimedPods(ctx context.Context, during span, onNode string) (map[string]bool, error) {
	seen := func(metric, matchers string) string { return during.over("max_over_time", s.series(metric, matchers)) }
	// An online pod may name the scheduler too, and it requests CPU or memory.
	matrix, err := s.at(ctx, "max by (namespace, pod) ("+seen("kube_pod_info", `priority_class=~"`+v1alpha1.PriorityClassReclaimed+`.*"`+onNode)+" or "+
		seen("kube_pod_labels", `label_gleaner_dev_reclaimed="true"`)+" or ("+seen("kube_pod_scheduler", `name="`+v1alpha1.SchedulerName+`"`)+
		" unless on (namespace, pod) "+seen("kube_pod_container_resource_requests", cpuOrMemory+onNode)+" > 0))", during.end)
	pods := make(map[string]bool, len(matrix))
	for _, series := range matrix {
		pods[podName(series.Metric)] = true
	}
	return pods, err
}

// podOf reads a kube_pod_info.
func (t *traits) podOf(m model.Metric) *choice.Pod {
	name := podName(m)
	pod := &choice.Pod{
		Namespace: string(m["namespace"]), PriorityClass: string(m["priority_class"]), HostNetwork: m["host_network"] == "true",
		Labels: t.labels[name], HasDevice: t.devices[name], Reclaimed: t.reclaimed[name],
	}
	pod.OwnerKind, pod.OwnerName = ownerOf(m)
	return pod
}

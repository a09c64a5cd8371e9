package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const fixPolicy = "kubectl edit reclaimpolicy " + v1alpha1.PolicyName

func (e *examination) checkPolicy(ctx context.Context) error {
	if e.snapshot == nil {
		return nil
	}
	stored, unreadable, err := inspect.ExaminePolicy(ctx, e)
	if errors.Is(err, inspect.ErrNoPolicy) {
		e.report(Error, err.Error(), inspect.HowToOpen(v1alpha1.ReasonNoPolicy))
		return nil
	} else if err != nil {
		return err
	}
	if unreadable != "" {
		e.report(Error, unreadable, fixPolicy)
	}
	nodes := make([]corev1.Node, len(e.snapshot.Nodes))
	for i, node := range e.snapshot.Nodes {
		nodes[i] = node.Node
	}
	warnings, faults := policy.Review(nil, &stored.Spec, nodes)
	for _, fault := range faults {
		e.report(Error, fault.Error(), fixPolicy)
	}
	for _, warning := range warnings {
		e.report(Warning, warning, fixPolicy)
	}
	if policy.Draining(stored) {
		e.report(Warning, "the cluster was drained: it gets no new reclaimed pods", inspect.HowToOpen(v1alpha1.ReasonDraining))
	}
	if stored.Spec.Paused {
		e.report(Warning, "the cluster is paused: it gets no new reclaimed pods", "kubectl gleaner resume")
	}
	e.passIfSilent(fmt.Sprintf("generation %d is valid", stored.Generation))
	return nil
}

func (e *examination) checkNodes(context.Context) error {
	if e.snapshot == nil {
		return nil
	}
	var agentNodes nodeaffinity.RequiredNodeAffinity
	if e.agents != nil {
		agentNodes = nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: e.agents.Spec.Template.Spec})
	}
	found := groups{}
	for _, node := range e.snapshot.Nodes {
		if wanted, _ := agentNodes.Match(&node.Node); !wanted && node.State == inspect.StateNoReport {
			found.add(Finding{Severity: OK, Message: "not selected by the agent's DaemonSet"}, node.Name)
			continue
		}
		for _, finding := range e.examineNode(node) {
			found.add(finding, node.Name)
		}
	}
	e.reportGroups(found)
	e.passIfSilent("there are no nodes")
	return nil
}

func (e *examination) examineNode(node *inspect.Node) []Finding {
	fix := e.snapshot.Remedy(node)
	switch node.State {
	case inspect.StateNoReport:
		return []Finding{{Severity: Error, Message: "no report", Fix: fix}}
	case inspect.StateUnreadable:
		return []Finding{{Severity: Error, Message: "unreadable report: " + node.Unreadable, Fix: fix}}
	}
	var findings []Finding
	if status := node.Status; status.CgroupVersion != 0 {
		findings = append(findings, examineSetup(status.CgroupVersion, status.CgroupDriver, status.IsolationMode, status.IsolationReason))
	}
	switch node.State {
	case inspect.StateOutdated:
		message := fmt.Sprintf("stale report: older than maxReportAge, %s", e.scheduler.Args.MaxReportAge.Duration)
		if e.snapshot.ClockIsBehind(node) {
			message += ", by the node's clock"
		}
		return append(findings, Finding{Severity: Error, Message: message, Fix: fix})
	case v1alpha1.ReasonLending:
		findings = append(findings, Finding{Severity: OK, Message: "lending, with a fresh report"})
	case v1alpha1.ReasonDisabled, v1alpha1.ReasonDryRun, v1alpha1.ReasonResting:
		findings = append(findings, Finding{Severity: Note, Message: "not lending: " + node.State, Fix: fix})
	default:
		findings = append(findings, Finding{Severity: Warning, Message: "not lending: " + node.State, Fix: fix})
	}
	for _, p := range node.Status.Protections {
		// The conditions below speak for CPU and memory.
		if p.Resource != v1alpha1.ProtectionCPU && p.Resource != v1alpha1.ProtectionMemory && p.State == v1alpha1.ProtectionUnavailable {
			findings = append(findings, Finding{Severity: Note, Message: "its " + p.Resource + " protection is unavailable: " + p.Reason, Fix: p.Message})
		}
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1alpha1.ConditionLending || condition.Status == metav1.ConditionTrue {
			continue
		}
		finding := Finding{Severity: Error, Message: fmt.Sprintf("%s is %s: %s", condition.Type, condition.Status, condition.Message), Fix: inspect.HowToOpen(condition.Reason)}
		if condition.Type == v1alpha1.ConditionPolicyValid {
			finding.Fix = fixPolicy
		}
		findings = append(findings, finding)
	}
	return findings
}

func examineSetup(cgroupVersion int32, driver string, mode v1alpha1.IsolationMode, reason string) Finding {
	const better = "Pool mode protects online pods better: "
	setup := fmt.Sprintf("cgroup v%d, %s driver, %s mode", cgroupVersion, driver, mode)
	switch reason {
	case v1alpha1.ReasonRuntimeIsCRIO:
		return Finding{Severity: Note, Message: setup + ", because CRI-O has no statistics for pooled containers",
			Fix: better + "set isolationMode to Pool, if you can do without reclaimed containers' statistics"}
	case v1alpha1.ReasonTetragon:
		return Finding{Severity: Note, Message: setup + ", because Tetragon's policies would miss pooled containers",
			Fix: better + "turn on Tetragon's runtime hooks, and then set isolationMode to Pool"}
	case v1alpha1.ReasonConfigured:
		return Finding{Severity: Note, Message: setup + ", as the policy asks", Fix: better + "leave isolationMode at Auto"}
	case v1alpha1.ReasonNoNRI:
		return Finding{Severity: Note, Message: setup, Fix: better + "enable NRI in the container runtime, and leave isolationMode at Auto"}
	default:
		return Finding{Severity: OK, Message: setup}
	}
}

// groups holds findings by their message, so that one which is true of many objects is reported once.
type groups map[string]*Finding

func (g groups) add(finding Finding, object string) {
	g[finding.Message] = cmp.Or(g[finding.Message], &finding)
	g[finding.Message].Objects = append(g[finding.Message].Objects, object)
}

func (e *examination) reportGroups(g groups) {
	var findings []*Finding
	for _, finding := range g {
		slices.Sort(finding.Objects)
		findings = append(findings, finding)
	}
	rank := func(f *Finding) int { return slices.Index([]Severity{OK, Note, Warning, Error}, f.Severity) }
	slices.SortFunc(findings, func(a, b *Finding) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Message, b.Message))
	})
	for _, f := range findings {
		e.report(f.Severity, f.Message, f.Fix, f.Objects...)
	}
}

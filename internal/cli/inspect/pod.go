package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/adoption"
	"gleaner.dev/gleaner/internal/rules/boost"
	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// PodExplanation says why a pod is waiting, slow or gone.
type PodExplanation struct {
	Pod string `json:"pod"`
	// State is Pending, Running, Suppressed, Evicted, Finished, Deleted or Online.
	State   string      `json:"state"`
	Summary string      `json:"summary"`
	Details []string    `json:"details,omitempty"`
	Nearest []Candidate `json:"nearestNodes,omitempty"`
	Advice  []string    `json:"advice,omitempty"`
}

func (e *PodExplanation) conclude(state, format string, args ...any) {
	e.State, e.Summary = state, "Pod "+e.Pod+" "+fmt.Sprintf(format, args...)
}

func (e *PodExplanation) detail(format string, args ...any) {
	e.Details = append(e.Details, fmt.Sprintf(format, args...))
}

func (e *PodExplanation) advise(advice string) {
	if !slices.Contains(e.Advice, advice) {
		e.Advice = append(e.Advice, advice)
	}
}

// ExplainPod reads what it needs for a pod in this state, and no more. A pod that is gone is explained by its events.
func ExplainPod(ctx context.Context, c client.Reader, now time.Time, key client.ObjectKey) (*PodExplanation, error) {
	e, pod := &PodExplanation{Pod: key.String()}, &corev1.Pod{}
	missing := c.Get(ctx, key, pod)
	if missing != nil && !apierrors.IsNotFound(missing) {
		return nil, missing
	}
	past, err := readHistory(ctx, c, now, key, pod.UID)
	switch {
	case missing != nil && len(past.events) == 0:
		return nil, cmp.Or(err, fmt.Errorf("%w in namespace %s, and no events of it are left", missing, key.Namespace))
	case err != nil:
		e.detail("Its events cannot be read: %v", err)
	}

	switch {
	case past.explainEviction(e, pod):
	case missing != nil:
		e.conclude("Deleted", "is gone, and no event says that it was evicted or preempted.")
	case reclaimed.Finished(pod):
		e.conclude("Finished", "has finished (%s), and was not evicted.", pod.Status.Phase)
	case !reclaimed.Is(pod):
		explainOnline(e, pod, now)
		explainUnadopted(ctx, c, e, pod)
	default:
		if err := explainReclaimed(ctx, c, now, e, pod); err != nil {
			return nil, err
		}
	}
	past.explainTroubles(e, pod)
	explainWarnings(ctx, c, e, pod)
	return e, nil
}

// explainWarnings repeats what admission told the pod's controller. An autoscaler may have come since.
func explainWarnings(ctx context.Context, c client.Reader, e *PodExplanation, pod *corev1.Pod) {
	warnings := reclaimed.Warnings(pod)
	var autoscalers autoscalingv2.HorizontalPodAutoscalerList
	if reclaimed.Is(pod) && len(pod.OwnerReferences) > 0 {
		_ = c.List(ctx, &autoscalers, client.InNamespace(pod.Namespace)) // the rest of the answer holds without them
	}
	for _, autoscaler := range autoscalers.Items {
		if why := reclaimed.WhyCannotScale(&autoscaler); why != "" && reclaimed.Scales(&autoscaler, pod) && !slices.Contains(warnings, why) {
			warnings = append(warnings, why)
		}
	}
	for _, warning := range warnings {
		e.detail("Warning: %s.", warning)
	}
}

func explainReclaimed(ctx context.Context, c client.Reader, now time.Time, e *PodExplanation, pod *corev1.Pod) error {
	if why := reclaimed.WhyUnconfined(pod); why != "" {
		e.detail("It runs on lent resources, but can escape its limits: %s.", why)
	}
	defer explainLoan(e, pod)
	s, err := readAsAllowed(ctx, c, now, pod.Spec.NodeName)
	if err != nil {
		return err
	}
	if pod.Spec.NodeName == "" {
		s.explainPending(e, pod)
		s.explainTurn(e, pod)
		together, err := gangOf(ctx, c, pod)
		if err != nil {
			return err
		}
		explainDeadline(e, pod, together, now)
		return explainGang(ctx, c, e, pod, together)
	}
	if s.reportsHidden {
		explainUnseen(e, pod)
		return nil
	}
	node := s.Nodes[0]
	stored, unreadable, err := ExaminePolicy(ctx, c)
	if unreadable != "" {
		e.detail("The settings may be others, since %s.", unreadable)
	} else if err != nil {
		e.detail("The default settings are assumed: %v.", err)
		stored = &v1alpha1.ReclaimPolicy{}
	}
	settings, _ := policy.Resolve(&stored.Spec, node.Labels)
	s.explainPlaced(e, pod, node, &settings)
	return nil
}

func explainOnline(e *PodExplanation, pod *corev1.Pod, now time.Time) {
	e.conclude("Online", "is online: it does not run on lent resources, and Gleaner neither throttles nor evicts it.")
	if pod.Spec.NodeName == "" {
		explainScheduler(e, pod)
	}
	if milli, starting := boost.Starting(pod, now); starting {
		e.detail("It is starting with a boost, for which %s CPU is held.", Cores(milli))
	}
	switch {
	case pod.Labels[v1alpha1.LabelClass] == v1alpha1.ClassOnline:
		e.detail("Its label %s: %s keeps it from being converted.", v1alpha1.LabelClass, v1alpha1.ClassOnline)
	case reclaimed.KeptOrdinary(pod):
		e.detail("It opted in, but Gleaner cannot confine it: %s.", reclaimed.WhyUnconfined(pod))
		e.advise("remove that from the pod or, if you trust it not to harm services, set allowUnconfined: true in the policy")
	case reclaimed.FellBack(pod):
		e.detail("It replaces a reclaimed pod that found no room within its %s.", v1alpha1.AnnotationFallbackAfter)
	case reclaimed.IsDriver(pod):
		e.detail("A Spark driver or a Ray head is not converted unless it is labelled %s: %s.", v1alpha1.LabelClass, v1alpha1.ClassReclaimed)
	case pod.Spec.SchedulerName == v1alpha1.SchedulerName:
		e.detail("It names Gleaner's scheduler, but admission did not convert it.")
		e.advise("check the webhooks with kubectl gleaner doctor, then create the pod again")
	}
}

// explainUnadopted is for the causes of which admission leaves no record, since they are not the pod's.
func explainUnadopted(ctx context.Context, c client.Reader, e *PodExplanation, pod *corev1.Pod) {
	namespace := &corev1.Namespace{}
	if len(reclaimed.Warnings(pod)) > 0 || adoption.OptsOut(pod) || c.Get(ctx, client.ObjectKey{Name: pod.Namespace}, namespace) != nil {
		return
	}
	stored, err := ReadPolicy(ctx, c)
	if err != nil {
		return
	}
	delete(namespace.Annotations, v1alpha1.AnnotationDraining) // no rule matches while it is there
	switch rule := adoption.RuleFor(stored.Spec.Adopt, namespace, ReadScheduler(ctx, c).Namespace, pod, adoption.Owner{}); {
	case rule == nil:
	case !adoption.Chosen(rule, pod):
		e.detail("Rule %s matches it, but its workload is not among the rule's percent.", rule.Name)
	default:
		e.detail("Rule %s matches it. When it was created, no node was lending, its namespace was drained, the controller was down, or the rule was not there yet.", rule.Name)
	}
}

// explainPlaced says how much CPU a pod on a node can count on.
func (s *Snapshot) explainPlaced(e *PodExplanation, pod *corev1.Pod, node *Node, settings *v1alpha1.Settings) {
	tenant, lent, budget := placement.TenantOf(pod), node.Occupancy.Lent.CPU, node.Report.CPUBudget
	switch {
	case pod.Status.Phase == corev1.PodPending:
		e.conclude("Pending", "is placed on node %s, and has not started yet.", node.Name)
	case !node.HasReport() || node.State == StateOutdated:
		e.conclude("Running", "runs on node %s, whose CPU budget is unknown: %s.", node.Name, s.WhyClosed(node))
		e.advise(s.remedyByName(node))
	case lent > budget && !usesItsBudget(node):
		e.conclude("Running", "is not suppressed: the reclaimed pods on node %s use %s of the %s CPU that they may.",
			node.Name, Cores(reclaimed.MilliValue(node.Status.CPU.ReclaimedUse)), Cores(budget))
	case lent > budget:
		e.conclude("Suppressed", "is suppressed on node %s: it can count on %s of the %s CPU that it is lent.",
			node.Name, Cores(reclaimed.Scale(tenant.Lent.CPU, float64(budget)/float64(lent))), Cores(tenant.Lent.CPU))
		e.advise("wait for online use to fall, or run fewer reclaimed pods there; see kubectl gleaner explain node/" + node.Name)
	default:
		e.conclude("Running", "is not suppressed: node %s has the CPU that its reclaimed pods are lent.", node.Name)
	}
	if node.HasReport() {
		e.detail("Reclaimed pods there are lent %s CPU on a budget of %s: a suppression rate of %s, as of %s ago.",
			Cores(lent), Cores(budget), RateText(node.Rate()), Age(s.Now, node.Report.Time))
		if terms := node.Status.CPU; terms != nil {
			e.detail("Online pods and the system use %s of the node's %s CPU, and always run first. Reclaimed pods use %s.",
				Cores(reclaimed.MilliValue(terms.OnlineUse)), Cores(reclaimed.MilliValue(terms.Capacity)), Cores(reclaimed.MilliValue(terms.ReclaimedUse)))
		}
		explainTolerance(e, tenant, node, settings)
		explainHeld(e, pod, node)
	}
	explainLimits(e, pod, settings)
}

// usesItsBudget reports whether the budget is what holds a node's reclaimed pods back. It is true where their use is not reported.
func usesItsBudget(node *Node) bool {
	return node.Status.CPU == nil || reclaimed.MilliValue(node.Status.CPU.ReclaimedUse) >= node.Report.CPUBudget/10*9
}

func explainHeld(e *PodExplanation, pod *corev1.Pod, node *Node) {
	for _, p := range node.Status.Protections {
		if slices.Contains(p.HeldPods, pod.UID) {
			e.detail("It is slowed by a limit on its %s use: %s.", strings.ToLower(p.Resource), p.Message)
		}
	}
}

func explainTolerance(e *PodExplanation, tenant placement.Tenant, node *Node, settings *v1alpha1.Settings) {
	tolerance := min(tenant.Tolerance, node.Report.MaxRate)
	switch {
	case tenant.Lent.CPU > 0 && tolerance.Exceeded(node.Occupancy.Lent.CPU, node.Report.CPUBudget):
		e.detail("The rate is above its tolerance of %s. If that lasts %s, it can be evicted.",
			RateText(float64(tolerance)), settings.Thresholds.MinSuppressionToleranceDuration.Duration)
	case tolerance != reclaimed.AnyRate:
		e.detail("It tolerates a rate of up to %s.", RateText(float64(tolerance)))
	}
}

func explainLimits(e *PodExplanation, pod *corev1.Pod, settings *v1alpha1.Settings) {
	original, err := reclaimed.OriginalResources(pod)
	if err != nil {
		e.detail("Its limits cannot be read: %v.", err)
		return
	}
	limits := original.PodLimits(pod, settings.MemoryHeadroom.MaxLimitRatio.Float())
	if limits.CPU != reclaimed.Saturated {
		e.detail("Its own limit holds it to %s CPU, however idle the node is.", Cores(limits.CPU))
	}
	switch limits.Memory {
	case reclaimed.Saturated:
		e.detail("It has no memory limit of its own, so it may use what the node can lend. Above what it is lent, it is among the first to be evicted.")
	case original.PodLimits(pod, 0).Memory:
		e.detail("Its memory limit is %s.", Bytes(limits.Memory))
	default:
		e.detail("Its memory limit is %s (maxLimitRatio %s).", Bytes(limits.Memory), settings.MemoryHeadroom.MaxLimitRatio)
	}
}

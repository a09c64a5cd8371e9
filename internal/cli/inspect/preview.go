package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/adoption"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/rules/sizing"
	"gleaner.dev/gleaner/internal/stored/surroundings"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Prospect is what a rule would do with one workload's next pods.
type Prospect struct {
	Rule      string `json:"rule"`
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	// Requested is that of one pod.
	Requested Amount `json:"requested"`
	Adopted   bool   `json:"adopted"`
	WhyNot    string `json:"whyNot,omitempty"`
}

type preview struct {
	client.Reader
	spec       *v1alpha1.ReclaimPolicySpec
	scheduler  Scheduler
	room       adoption.Room
	namespaces map[string]*corev1.Namespace
	around     map[string]*adoption.Surroundings
	found      map[string]Prospect
	err        error
}

// Preview judges each workload that a rule matches, as the webhook would once the nodes lend and no pod waits.
func Preview(ctx context.Context, c client.Reader, now time.Time, spec *v1alpha1.ReclaimPolicySpec) ([]Prospect, error) {
	p := &preview{
		Reader: c, spec: spec, scheduler: ReadScheduler(ctx, c),
		namespaces: map[string]*corev1.Namespace{}, around: map[string]*adoption.Surroundings{}, found: map[string]Prospect{},
	}
	if err := errors.Join(p.readRoom(ctx, now), EachPage(ctx, c, func(page *corev1.NamespaceList) {
		for _, namespace := range page.Items {
			p.namespaces[namespace.Name] = &namespace
		}
	})); err != nil {
		return nil, err
	}
	err := errors.Join(
		EachWorkload(ctx, c, func(w Workload) {
			if !Derived(w.ObjectMeta) {
				p.judge(ctx, adoption.PodOf(w.Kind, w.ObjectMeta, w.Template), w.asOwner())
			}
		}),
		EachPod(ctx, c, "", func(pod *corev1.Pod) {
			if !Derived(&pod.ObjectMeta) {
				p.judgeAnother(ctx, pod.DeepCopy())
			}
		}),
	)
	return slices.SortedFunc(maps.Values(p.found), func(a, b Prospect) int {
		return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Workload, b.Workload))
	}), errors.Join(err, p.err)
}

// readRoom takes what each node would offer or, where no agent has said, all that it has.
func (p *preview) readRoom(ctx context.Context, now time.Time) error {
	s, err := ReadReports(ctx, p, now, "")
	if meta.IsNoMatchError(err) { // Gleaner is not installed yet
		err = EachPage(ctx, p, func(page *corev1.NodeList) {
			for _, node := range page.Items {
				s.Add(node, nil)
			}
		})
	}
	var nodes []corev1.Node
	offers := map[string]reclaimed.Resources{}
	for _, node := range s.Nodes {
		switch nodes = append(nodes, node.Node); {
		case node.Lends():
			offers[node.Name] = node.Report.Offered
		case node.Status.CPU != nil && node.Status.Memory != nil:
			offers[node.Name] = reclaimed.Resources{CPU: reclaimed.MilliValue(node.Status.CPU.Offer), Memory: reclaimed.Value(node.Status.Memory.Offer)}
		default:
			offers[node.Name] = reclaimed.FromList(node.Node.Status.Allocatable)
		}
	}
	p.room = adoption.NewRoom(now, nodes, offers, nil)
	return err
}

// asOwner gives a CronJob's next Job the rule that admission would.
func (w Workload) asOwner() (owner adoption.Owner) {
	if w.Job != nil {
		owner.Job = &batchv1.Job{Spec: *w.Job}
	}
	if w.Kind == "CronJob" {
		owner.Job.OwnerReferences = []metav1.OwnerReference{{Kind: w.Kind, Controller: new(true)}}
		reclaimed.KeepRetries(&owner.Job.Spec, w.Job.PodReplacementPolicy != nil)
	}
	return owner
}

// judgeAnother takes an engine's or an operator's pod for a sample of its next.
func (p *preview) judgeAnother(ctx context.Context, pod *corev1.Pod) {
	namespace := p.namespaces[pod.Namespace]
	if namespace == nil || adoption.RuleFor(p.spec.Adopt, namespace, p.scheduler.Namespace, pod, adoption.Owner{}) == nil {
		return
	}
	owner, _ := surroundings.ReadOwner(ctx, p, pod) // as in the webhook, one that cannot be read has no retries
	if _, adopted := adoption.Unmark(pod); adopted {
		pod.Spec.SchedulerName = corev1.DefaultSchedulerName
	}
	pod.Spec.NodeName = ""
	p.judge(ctx, pod, owner)
}

func (p *preview) judge(ctx context.Context, pod *corev1.Pod, owner adoption.Owner) {
	namespace := p.namespaces[pod.Namespace]
	if namespace == nil || slices.Contains(p.scheduler.Names, pod.Spec.SchedulerName) {
		return
	}
	rule := adoption.RuleFor(p.spec.Adopt, namespace, p.scheduler.Namespace, pod, owner)
	if rule == nil {
		return
	}
	if p.around[pod.Namespace] == nil {
		around, err := surroundings.Read(ctx, p, pod.Namespace)
		p.around[pod.Namespace], p.err = around, cmp.Or(p.err, err)
	}
	requested, _ := reclaimed.Requested(pod)
	prospect := Prospect{Rule: rule.Name, Namespace: pod.Namespace, Workload: sizing.Workload(pod), Requested: Amount{requested.CPU, requested.Memory}}
	switch {
	case pod.Labels[v1alpha1.LabelClass] == v1alpha1.ClassOnline:
		prospect.WhyNot = "it opts out, by its label " + v1alpha1.LabelClass
	case !adoption.Chosen(rule, pod):
		prospect.WhyNot = fmt.Sprintf("it is not among the rule's %d%%", *rule.Percent)
	default:
		prospect.WhyNot = adoption.WhyNot(p.spec, rule, pod, owner, p.around[pod.Namespace])
		adoption.Mark(pod, rule)
		prospect.WhyNot = cmp.Or(prospect.WhyNot, p.room.WhyNone(pod, requested))
	}
	prospect.Adopted = prospect.WhyNot == ""
	// A retry stays ordinary, and says nothing of its workload's first attempts.
	if key := pod.Namespace + "/" + prospect.Workload; !p.found[key].Adopted {
		p.found[key] = prospect
	}
}

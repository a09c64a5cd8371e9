// Package inspect reads a cluster and explains it, with the scheduler's and the agent's own functions.
package inspect

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/internal/stored/live"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// The states of a node that its agent cannot report.
const (
	StateNoReport   = "NoReport"
	StateOutdated   = "Outdated"
	StateUnreadable = "Unreadable"
)

// Snapshot is the cluster as the scheduler sees it.
type Snapshot struct {
	Now       time.Time
	Scheduler Scheduler
	Nodes     []*Node // by name

	teams placement.Teams
	batch []placement.Pod // the reclaimed pods
	// What the caller may not read.
	reportsHidden, nodesHidden, podsHidden bool
}

// Node is a node with its report and its pods.
type Node struct {
	corev1.Node
	Status    v1alpha1.NodeHeadroomStatus // empty without a report
	Report    placement.Report
	Occupancy placement.Occupancy
	// State is the reason of the Lending condition, or one of the states above.
	State string
	// Unreadable says why its report cannot be decoded, if so.
	Unreadable string
	// received is when the API server took the report, by its own clock.
	received time.Time
}

// Read takes a snapshot of every node or, given a name, of that one.
func Read(ctx context.Context, c client.Reader, now time.Time, only string) (*Snapshot, error) {
	s, err := ReadReports(ctx, c, now, only)
	if err != nil {
		return nil, err
	}
	return s, EachPod(ctx, c, only, s.addPod)
}

func (s *Snapshot) addPod(pod *corev1.Pod) {
	if read, counts := placement.Counted(pod); counts {
		s.batch = append(s.batch, read)
	}
	if node := s.Node(pod.Spec.NodeName); node != nil {
		node.Occupancy.Add(placement.TenantOf(pod))
	}
}

// ReadReports is Read without the pods, so that every node looks vacant.
func ReadReports(ctx context.Context, c client.Reader, now time.Time, only string) (*Snapshot, error) {
	s := &Snapshot{Now: now, Scheduler: ReadScheduler(ctx, c)}
	return s, s.readNodes(ctx, c, only, false)
}

// readNodes can make do with the reports, where the caller may not read the Nodes.
func (s *Snapshot) readNodes(ctx context.Context, c client.Reader, only string, makeDo bool) error {
	var named []client.ListOption
	if only != "" {
		named = append(named, client.MatchingFields{metav1.ObjectNameField: only})
	}
	objects, err := live.List(ctx, c, stored.ReportKind(), named...)
	if err != nil {
		return err
	}
	reports, faults := map[string]*v1alpha1.NodeHeadroom{}, map[string]error{}
	for _, object := range objects {
		reports[object.Name], faults[object.Name] = stored.Report(object)
	}
	add := func(page *corev1.NodeList) {
		for _, node := range page.Items {
			if n := s.Add(node, reports[node.Name]); faults[node.Name] != nil {
				n.State, n.Report.Unreadable, n.Unreadable = StateUnreadable, true, faults[node.Name].Error()
			}
		}
	}
	err = EachPage(ctx, c, add, named...)
	if makeDo && apierrors.IsForbidden(err) {
		s.nodesHidden, err = true, nil
		add(nodesNamed(append(slices.Collect(maps.Keys(reports)), only)))
	}
	if err == nil && only != "" && len(s.Nodes) == 0 {
		return apierrors.NewNotFound(corev1.Resource("nodes"), only)
	}
	slices.SortFunc(s.Nodes, func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
	return err
}

// Add appends a vacant node, whose report may be nil.
func (s *Snapshot) Add(node corev1.Node, headroom *v1alpha1.NodeHeadroom) *Node {
	slots := int(node.Status.Allocatable.Pods().Value())
	n := &Node{
		Node:      node,
		Report:    placement.ReportOf(headroom),
		Occupancy: placement.Vacant(slots, placement.ReservedSlots(slots, s.Scheduler.Args.ReservedPodSlots)),
	}
	if headroom != nil {
		n.Status = headroom.Status
		undated := v1alpha1.NodeHeadroom{ObjectMeta: headroom.ObjectMeta, Status: v1alpha1.NodeHeadroomStatus{UpdateTime: metav1.NewTime(s.Now)}}
		n.received = placement.ReportOf(&undated).Time
	}
	switch n.Report.Closed(s.freshSince()) {
	case placement.NoReport:
		n.State = StateNoReport
	case placement.OutdatedReport:
		n.State = StateOutdated
	case placement.NotLending:
		n.State = cmp.Or(n.lendingCondition().Reason, "NotLending")
	default:
		n.State = v1alpha1.ReasonLending
	}
	s.Nodes = append(s.Nodes, n)
	return n
}

// Node returns the node of this name, or nil.
func (s *Snapshot) Node(name string) *Node {
	i, found := slices.BinarySearchFunc(s.Nodes, name, func(n *Node, name string) int { return cmp.Compare(n.Name, name) })
	if !found {
		return nil
	}
	return s.Nodes[i]
}

func (s *Snapshot) freshSince() time.Time { return s.Now.Add(-s.Scheduler.Args.MaxReportAge.Duration) }

// Lends reports whether the scheduler places reclaimed pods by this node's offer.
func (n *Node) Lends() bool { return n.State == v1alpha1.ReasonLending }

// HasReport reports whether the node has a report that can be read, however old.
func (n *Node) HasReport() bool { return n.State != StateNoReport && n.State != StateUnreadable }

// Rate is the node's suppression rate. It is infinite for requests on a budget of zero.
func (n *Node) Rate() float64 { return RateOf(n.Occupancy.Lent.CPU, n.Report.CPUBudget) }

// RateOf divides reclaimed CPU requests by a budget.
func RateOf(requests, budget int64) float64 {
	if requests == 0 {
		return 0
	}
	return float64(requests) / float64(budget)
}

func (n *Node) lendingCondition() metav1.Condition {
	return *cmp.Or(meta.FindStatusCondition(n.Status.Conditions, v1alpha1.ConditionLending), &metav1.Condition{})
}

// EachPod visits the pods that have not finished: those on one node or, if that is "", all.
func EachPod(ctx context.Context, c client.Reader, node string, visit func(*corev1.Pod), options ...client.ListOption) error {
	selector := fields.AndSelectors(
		fields.OneTermNotEqualSelector("status.phase", string(corev1.PodSucceeded)),
		fields.OneTermNotEqualSelector("status.phase", string(corev1.PodFailed)))
	if node != "" {
		selector = fields.AndSelectors(selector, fields.OneTermEqualSelector("spec.nodeName", node))
	}
	return EachPage(ctx, c, func(page *corev1.PodList) {
		for i := range page.Items {
			visit(&page.Items[i])
		}
	}, append(options, client.MatchingFieldsSelector{Selector: selector})...)
}

// ReclaimedPods returns the reclaimed pods among those of EachPod.
func ReclaimedPods(ctx context.Context, c client.Reader, node string, options ...client.ListOption) ([]corev1.Pod, error) {
	var pods []corev1.Pod
	err := EachPod(ctx, c, node, func(pod *corev1.Pod) {
		if reclaimed.Is(pod) {
			pods = append(pods, *pod)
		}
	}, options...)
	return pods, err
}

// EachPage lists in pages, so that a large cluster costs neither the API server nor the caller much memory.
func EachPage[L any, P interface {
	*L
	client.ObjectList
}](ctx context.Context, c client.Reader, visit func(P), options ...client.ListOption) error {
	// For each page the API server goes through all that follows it, so small ones are slow in a large cluster.
	const pageSize = 2500
	for next := ""; ; {
		page := P(new(L))
		if err := c.List(ctx, page, append(options, client.Limit(pageSize), client.Continue(next))...); err != nil {
			return err
		}
		visit(page)
		if next = page.GetContinue(); next == "" {
			return nil
		}
	}
}

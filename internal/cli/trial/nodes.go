package trial

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/internal/stored/live"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Cluster holds the nodes that a selector picks, those that join during the trial too.
type Cluster struct {
	client   client.Client
	selector labels.Selector
	held     sets.Set[string]
}

// Open checks all that a trial will do, and changes nothing.
func Open(ctx context.Context, c client.Client, selector labels.Selector, now time.Time) (*Cluster, error) {
	cluster := &Cluster{client: c, selector: selector}
	nodes, err := cluster.list(ctx)
	if err != nil {
		return nil, err
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("no node has the labels %q", selector)
	}
	for _, node := range nodes {
		if until, _ := policy.HeldUntil(&corev1.Node{ObjectMeta: node.ObjectMeta}); until.After(now) {
			return nil, fmt.Errorf("node %s is held until %s, perhaps by another trial: wait, or remove its annotation %s", node.Name, until.Format(time.RFC3339), v1alpha1.AnnotationHeldUntil)
		}
	}
	if err := annotate(ctx, client.NewDryRunClient(c), namesOf(nodes), timeText(now)); err != nil {
		return nil, fmt.Errorf("a trial must be able to patch nodes: %w", err)
	}
	_, err = cluster.Batch(ctx)
	return cluster, err
}

func (c *Cluster) list(ctx context.Context) ([]metav1.PartialObjectMetadata, error) {
	nodes := &metav1.PartialObjectMetadataList{}
	nodes.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("NodeList"))
	err := c.client.List(ctx, nodes, client.MatchingLabelsSelector{Selector: c.selector})
	return nodes.Items, err
}

func namesOf(nodes []metav1.PartialObjectMetadata) sets.Set[string] {
	names := sets.New[string]()
	for i := range nodes {
		names.Insert(nodes[i].Name)
	}
	return names
}

// Hold may leave some nodes held after an error. Lift undoes that too.
func (c *Cluster) Hold(ctx context.Context, until time.Time) error {
	nodes, err := c.list(ctx)
	if err != nil {
		return err
	}
	c.held = namesOf(nodes).Union(c.held)
	return annotate(ctx, c.client, c.held, timeText(until))
}

// Lift removes every hold that Hold has set.
func (c *Cluster) Lift(ctx context.Context) error {
	if err := annotate(ctx, c.client, c.held, "null"); err != nil {
		return fmt.Errorf("lifting the hold, which ends by itself soon after its slot: %w", err)
	}
	c.held = nil
	return nil
}

func timeText(at time.Time) string { return `"` + at.UTC().Format(time.RFC3339) + `"` }

func annotate(ctx context.Context, c client.Client, nodes sets.Set[string], value string) error {
	const atOnce = 16
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, v1alpha1.AnnotationHeldUntil, value))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for name := range nodes {
		group.Go(func() error {
			// A patch that is given up on may still land, after the one that was to lift it.
			patching, cancel := context.WithTimeout(context.WithoutCancel(ctx), liftTimeout)
			defer cancel()
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return client.IgnoreNotFound(c.Patch(patching, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, patch))
		})
	}
	return group.Wait()
}

// Batch reads the nodes' reports.
func (c *Cluster) Batch(ctx context.Context) (Batch, error) {
	nodes, err := c.list(ctx)
	reports, reportsErr := live.List(ctx, c.client, stored.ReportKind())
	if err := errors.Join(err, reportsErr); err != nil {
		return Batch{}, err
	}
	batch, names := Batch{Nodes: len(nodes)}, namesOf(nodes)
	unconfined, err := c.unconfinedPods(ctx)
	if err != nil {
		return Batch{}, err
	}
	for _, object := range reports {
		if !names.Has(object.Name) {
			continue
		}
		if report, err := stored.Report(object); err == nil {
			batch.add(time.Now(), report, unconfined[report.Name])
		} else {
			batch.addUnheld(object.Name, "has a report that cannot be read")
		}
	}
	return batch, nil
}

// unconfinedPods names, for each node that has any, one reclaimed pod that can escape a hold. A trial needs no right to list pods.
func (c *Cluster) unconfinedPods(ctx context.Context) (map[string]string, error) {
	byNode := map[string]string{}
	err := inspect.EachPod(ctx, c.client, "", func(pod *corev1.Pod) {
		if reclaimed.WhyUnconfined(pod) != "" {
			byNode[pod.Spec.NodeName] = pod.Namespace + "/" + pod.Name
		}
	}, client.HasLabels{v1alpha1.LabelReclaimed})
	if apierrors.IsForbidden(err) {
		return byNode, nil
	}
	return byNode, err
}

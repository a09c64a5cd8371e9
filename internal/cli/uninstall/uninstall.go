// Package uninstall undoes what deleting Gleaner's manifests would leave behind: reclaimed pods, boosts and cgroups.
package uninstall

import (
	"context"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/drain"
	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/controller/unboost"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

const pollInterval = time.Second

type installation struct {
	client.Client
	agents *appsv1.DaemonSet
	report func(string)
}

// Prepare makes it safe to delete the installation in a namespace. The agents are the last to stop, so that no reclaimed
// pod ever runs without limits. After an error it can be run again, and goes on from where it was.
func Prepare(ctx context.Context, c client.Client, namespace string, report func(string)) error {
	in := installation{Client: c, agents: &appsv1.DaemonSet{}, report: report}
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "gleaner-agent"}, in.agents); err != nil {
		return fmt.Errorf("looking for Gleaner in namespace %s: %w", namespace, err)
	}
	for _, step := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"stopping conversions, boosts and scheduling", in.stopIntake},
		{"evicting reclaimed pods", in.evictReclaimed},
		{"ending startup boosts", func(ctx context.Context) error { return unboost.All(ctx, c) }},
		{"stopping the agents", in.stopAgents},
		{"restoring the nodes' cgroups", in.cleanNodes},
	} {
		report(step.name)
		if err := step.run(ctx); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return nil
}

func (in installation) stopIntake(ctx context.Context) error {
	for _, object := range []client.Object{
		&admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: installed.MutatingWebhooks}},
		&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: in.agents.Namespace, Name: "gleaner-scheduler"}},
	} {
		if err := in.Delete(ctx, object); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return in.waitUntilGone(ctx, "scheduler")
}

func (in installation) evictReclaimed(ctx context.Context) error {
	pods, err := in.reachablePods(ctx, reclaimed.Is)
	if err != nil {
		return err
	}
	return drain.Pods(ctx, in.Client, pods, drain.Options{Report: in.report})
}

// reachablePods returns the unfinished pods that match, but for those on nodes that are down, which would never end.
func (in installation) reachablePods(ctx context.Context, matches func(*corev1.Pod) bool, options ...client.ListOption) ([]corev1.Pod, error) {
	ready, err := in.readyNodes(ctx)
	if err != nil {
		return nil, err
	}
	var found []corev1.Pod
	err = inspect.EachPod(ctx, in, "", func(pod *corev1.Pod) {
		if matches(pod) && (pod.Spec.NodeName == "" || ready.Has(pod.Spec.NodeName)) {
			found = append(found, *pod)
		}
	}, options...)
	return found, err
}

func (in installation) readyNodes(ctx context.Context) (sets.Set[string], error) {
	var nodes corev1.NodeList
	if err := in.List(ctx, &nodes); err != nil {
		return nil, err
	}
	ready := sets.New[string]()
	for _, node := range nodes.Items {
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
				ready.Insert(node.Name)
			}
		}
	}
	return ready, nil
}

func (in installation) podsOf(component string) []client.ListOption {
	return []client.ListOption{client.InNamespace(in.agents.Namespace), client.MatchingLabels(installed.Labels(component))}
}

func (in installation) waitUntilGone(ctx context.Context, component string) error {
	var left []corev1.Pod
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		pods, err := in.reachablePods(ctx, func(*corev1.Pod) bool { return true }, in.podsOf(component)...)
		if err == nil {
			left = pods
		}
		return len(pods) == 0, err
	})
	if err != nil && len(left) > 0 {
		return fmt.Errorf("pod %s has not ended: %w", left[0].Name, err)
	}
	return err
}

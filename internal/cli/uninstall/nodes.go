package uninstall

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const cleanupComponent = "cleanup"

// stopAgents has the DaemonSet select no node. Deleting it would lose the template that a second run needs.
func (in installation) stopAgents(ctx context.Context) error {
	const patch = `{"spec": {"template": {"spec": {"nodeSelector": {"gleaner.dev/uninstalling": "true"}}}}}`
	if err := in.Patch(ctx, in.agents, client.RawPatch(types.MergePatchType, []byte(patch))); err != nil {
		return err
	}
	return in.waitUntilGone(ctx, "agent")
}

// cleanNodes runs `agent cleanup` on every node that has a report, and deletes the report once the node is clean.
func (in installation) cleanNodes(ctx context.Context) error {
	ready, err := in.readyNodes(ctx)
	if err != nil {
		return err
	}
	var reports metav1.PartialObjectMetadataList
	reports.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("NodeHeadroomList"))
	if err := in.List(ctx, &reports); err != nil {
		return err
	}
	running := sets.New[string]()
	for _, report := range reports.Items {
		if !ready.Has(report.Name) {
			in.report(fmt.Sprintf("warning: node %s is not Ready and is skipped; its limits last until it reboots", report.Name))
			continue
		}
		pod := cleanupPod(in.agents, report.Name)
		if err := in.Create(ctx, pod); err != nil {
			return err
		}
		running.Insert(pod.Name)
	}

	var failures []error
	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		var pods corev1.PodList
		if err := in.List(ctx, &pods, in.podsOf(cleanupComponent)...); err != nil {
			return false, err
		}
		for _, pod := range pods.Items {
			if running.Has(pod.Name) && (pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed) {
				running.Delete(pod.Name)
				failures = append(failures, in.collect(ctx, &pod))
			}
		}
		return running.Len() == 0, nil
	})
	if err != nil {
		err = fmt.Errorf("pods %v have not finished: %w", sets.List(running), err)
	}
	return errors.Join(append(failures, err)...)
}

// collect deletes a cleanup pod that has succeeded, and its node's report. One that has failed stays, for its log.
func (in installation) collect(ctx context.Context, pod *corev1.Pod) error {
	node := pod.Spec.NodeName
	if pod.Status.Phase == corev1.PodFailed {
		why := pod.Status.Message
		for _, status := range pod.Status.ContainerStatuses {
			if status.State.Terminated != nil {
				why += status.State.Terminated.Message
			}
		}
		return fmt.Errorf("pod %s failed on node %s: %s", pod.Name, node, strings.TrimSpace(why))
	}
	in.report("node " + node + " is clean")
	return errors.Join(
		client.IgnoreNotFound(in.Delete(ctx, &v1alpha1.NodeHeadroom{ObjectMeta: metav1.ObjectMeta{Name: node}})),
		client.IgnoreNotFound(in.Delete(ctx, pod)))
}

// cleanupPod is the agent's pod, with the same flags and mounts, run once as `agent cleanup`.
func cleanupPod(agents *appsv1.DaemonSet, node string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:    agents.Namespace,
			GenerateName: "gleaner-cleanup-",
			Labels:       installed.Labels(cleanupComponent),
			Annotations:  agents.Spec.Template.Annotations,
			// So that one which stays goes with the installation.
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: agents.Name, UID: agents.UID}},
		},
		Spec: *agents.Spec.Template.Spec.DeepCopy(),
	}
	pod.Spec.NodeName, pod.Spec.NodeSelector, pod.Spec.Affinity = node, nil, nil
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	agent := &pod.Spec.Containers[0]
	agent.Args = slices.Insert(agent.Args, 0, "cleanup")
	agent.LivenessProbe, agent.ReadinessProbe, agent.StartupProbe = nil, nil, nil
	// With no requests, the kubelet evicts nothing to make room for it.
	agent.Resources = corev1.ResourceRequirements{}
	agent.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	return pod
}

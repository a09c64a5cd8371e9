package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/version"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// The Kubernetes releases that Gleaner supports: the chart's oldest, and the one that the scheduler is built on.
const (
	oldestKubernetes = "1.34"
	newestKubernetes = "1.37"
)

// component is an installed Deployment or DaemonSet.
type component struct {
	name, namespace string
	pod             corev1.PodSpec
}

func (e *examination) component(name string) *component {
	if i := slices.IndexFunc(e.components, func(c component) bool { return c.name == name }); i >= 0 {
		return &e.components[i]
	}
	return nil
}

func (e *examination) checkCRDs(ctx context.Context) error {
	missing, err := e.unserved(ctx, v1alpha1.GroupVersion.String(), "reclaimpolicies", "reclaimpolicies/status", "nodeheadrooms", "nodeheadrooms/status")
	if err != nil {
		return err
	}
	if len(missing) > 0 {
		e.report(Error, v1alpha1.GroupVersion.String()+" is not served in full", fixCRDs, missing...)
		return nil
	}
	e.report(OK, "ReclaimPolicy and NodeHeadroom are served", "")
	if e.snapshot, err = inspect.ReadReports(ctx, e, e.now, ""); err != nil {
		e.snapshot = nil
		return err
	}
	if missing, err = e.unserved(ctx, podgroup.SchemeGroupVersion.String(), "podgroups"); len(missing) > 0 {
		e.report(Note, "PodGroup is not served, so there are no gangs", "to use gangs, install the CRD podgroups."+podgroup.SchemeGroupVersion.Group)
	}
	return err
}

func (e *examination) unserved(ctx context.Context, groupVersion string, resources ...string) ([]string, error) {
	served, err := e.server.ServerResourcesForGroupVersionWithContext(ctx, groupVersion)
	if apierrors.IsNotFound(err) {
		return resources, nil
	} else if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(resources, func(name string) bool {
		return slices.ContainsFunc(served.APIResources, func(resource metav1.APIResource) bool { return resource.Name == name })
	}), nil
}

func (e *examination) checkComponents(ctx context.Context) error {
	for _, name := range []string{"scheduler", "controller"} {
		var deployments appsv1.DeploymentList
		if err := e.List(ctx, &deployments, client.MatchingLabels(installed.Labels(name))); err != nil {
			return err
		}
		if len(deployments.Items) == 0 {
			e.report(Error, "the "+name+" is not installed", fixReinstall)
		}
		for _, d := range deployments.Items {
			e.checkReady(component{name, d.Namespace, d.Spec.Template.Spec}, d.Status.ReadyReplicas, ptr.Deref(d.Spec.Replicas, 1))
		}
	}
	var daemonSets appsv1.DaemonSetList
	if err := e.List(ctx, &daemonSets, client.MatchingLabels(installed.Labels("agent"))); err != nil {
		return err
	}
	if len(daemonSets.Items) == 0 {
		e.report(Error, "the agent is not installed", fixReinstall)
	}
	for _, d := range daemonSets.Items {
		e.agents = &d
		e.checkReady(component{"agent", d.Namespace, d.Spec.Template.Spec}, d.Status.NumberReady, d.Status.DesiredNumberScheduled)
	}
	for _, name := range []string{v1alpha1.PriorityClassReclaimed, v1alpha1.PriorityClassReclaimedHigh, v1alpha1.PriorityClassReclaimedLow} {
		if err := e.require(ctx, "PriorityClass", name, &schedulingv1.PriorityClass{}); err != nil {
			return err
		}
	}
	return nil
}

func (e *examination) checkReady(c component, ready, wanted int32) {
	e.components = append(e.components, c)
	message := fmt.Sprintf("%s: %d of %d pods are ready", c.name, ready, wanted)
	fix := fmt.Sprintf("see why: kubectl describe pods -n %s -l app.kubernetes.io/component=%s", c.namespace, c.name)
	switch {
	case wanted == 0:
		e.report(Error, message, "give it at least one replica, or a node selector that some node matches")
	case ready == 0:
		e.report(Error, message, fix)
	case ready < wanted:
		e.report(Warning, message, fix)
	default:
		e.report(OK, message, "")
	}
}

// require reads a cluster-scoped object of the installation, and reports it if it is missing.
func (e *examination) require(ctx context.Context, kind, name string, into client.Object) error {
	err := e.Get(ctx, client.ObjectKey{Name: name}, into)
	if apierrors.IsNotFound(err) {
		e.report(Error, kind+" "+name+" is missing", fixReinstall)
		return nil
	}
	return err
}

func (e *examination) checkVersions(server string) error {
	parsed, err := utilversion.ParseGeneric(server)
	if err != nil {
		return err
	}
	message := fmt.Sprintf("Kubernetes %s, kubectl gleaner %s", server, version.String())
	switch minor := utilversion.MajorMinor(parsed.Major(), parsed.Minor()); {
	case parsed.Major() == 0: // built from source, without a version
		e.report(OK, message, "")
	case minor.LessThan(utilversion.MustParseGeneric(oldestKubernetes)):
		e.report(Error, message, "upgrade Kubernetes to "+oldestKubernetes+" or later")
	case minor.GreaterThan(utilversion.MustParseGeneric(newestKubernetes)):
		e.report(Warning, message, "upgrade Gleaner: its scheduler is built on Kubernetes "+newestKubernetes)
	default:
		e.report(OK, message, "")
	}

	images, agents := sets.New[string](), map[string]int{}
	for _, c := range e.components {
		images.Insert(c.pod.Containers[0].Image)
	}
	if e.snapshot != nil {
		for _, node := range e.snapshot.Nodes {
			if node.Status.AgentVersion != "" {
				agents[node.Status.AgentVersion]++
			}
		}
	}
	var running []string
	for _, v := range slices.Sorted(maps.Keys(agents)) {
		running = append(running, fmt.Sprintf("%s on %s", v, inspect.Count(agents[v], "node")))
	}
	e.requireOne("image", sets.List(images))
	e.requireOne("agent version", running)
	return nil
}

func (e *examination) requireOne(what string, found []string) {
	if len(found) == 1 {
		e.report(OK, what+" "+found[0], "")
	} else if len(found) > 1 {
		e.report(Warning, fmt.Sprintf("more than one %s: %s", what, strings.Join(found, ", ")), "let the upgrade finish, or give every component the same image")
	}
}

package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/drain"
	"gleaner.dev/gleaner/internal/cli/inspect"
)

// agentPatience is how long drain waits for agents to withdraw their offers.
const agentPatience = 10 * time.Second

func newDrainCommand(a *app) *cobra.Command {
	var timeout time.Duration
	var gracePeriod int64
	cmd := &cobra.Command{
		Use:   "drain (NODE... | --selector LABELS | --all | -n NAMESPACE)",
		Short: "Stop lending, and evict the reclaimed pods",
		Long: `Stop lending on the nodes, or with --all in the cluster, then evict the reclaimed pods there and
wait until they are gone. Until then the agents go on protecting services from them. Disruption
budgets are respected. Online pods are left alone, and can still be scheduled there. The nodes
then lend nothing until kubectl gleaner resume, even if this command is interrupted.

With -n, evict the reclaimed pods of that namespace instead, also those that wait. Its new pods run
as ordinary ones, whether they opt in or a rule matches them, until kubectl gleaner resume -n.`,
		Example: `  kubectl gleaner drain node-1
  kubectl gleaner drain --all --dry-run`,
		ValidArgsFunction: a.completeNodes,
	}
	s := addScopeFlags(cmd, true)
	cmd.Flags().DurationVar(&timeout, "timeout", 10*time.Minute, "How long to wait for the pods to go; 0 waits for ever")
	cmd.Flags().Int64Var(&gracePeriod, "grace-period", -1, "Seconds that each pod gets to end; a negative number means its own")
	cmd.RunE = a.withCluster(func(ctx context.Context, c client.Client, args []string) error {
		if len(args) == 0 && s.selector.Empty() && !s.all && !s.namespace {
			return errors.New("name the nodes to drain, or give --selector, --all or --namespace")
		}
		if err := checkTimeout(timeout); err != nil {
			return err
		}
		victims, err := a.stopLending(ctx, c, s, args)
		if err != nil {
			return err
		}
		if s.dryRun {
			pods, err := victims(ctx)
			for _, pod := range pods {
				say(a.Out, "pod %s/%s evicted (dry run)", pod.Namespace, pod.Name)
			}
			return err
		}
		options := drain.Options{Report: func(line string) { say(a.Out, "%s", line) }}
		if gracePeriod >= 0 {
			options.GracePeriod = &gracePeriod
		}
		ctx, cancel := withTimeout(ctx, timeout)
		defer cancel()
		return a.evictAll(ctx, c, victims, options)
	})
	return cmd
}

type podLister = func(context.Context) ([]corev1.Pod, error)

// stopLending throws the scope's switch, and returns how to find the pods that must go.
func (a *app) stopLending(ctx context.Context, c client.Client, s *scope, args []string) (podLister, error) {
	if s.namespace {
		name, err := a.switchNamespace(ctx, c, true, s.dryRun)
		return func(ctx context.Context) ([]corev1.Pod, error) {
			return inspect.ReclaimedPods(ctx, c, "", client.InNamespace(name))
		}, err
	}
	nodes, err := s.nodes(ctx, c, args)
	if err != nil {
		return nil, err
	}
	// Without a policy nothing is lent, but reclaimed pods may be left.
	if err := throw(ctx, c, nodes, draining(), s.dryRun, a.Out); err != nil && !errors.Is(err, inspect.ErrNoPolicy) {
		return nil, err
	}
	if !s.dryRun {
		a.waitForWithdrawal(ctx, c, nodes)
	}
	return func(ctx context.Context) ([]corev1.Pod, error) { return reclaimedPodsOn(ctx, c, nodes) }, nil
}

// waitForWithdrawal keeps the victims' replacements from coming straight back.
func (a *app) waitForWithdrawal(ctx context.Context, c client.Client, nodes []string) {
	var lending []string
	named := sets.New(nodes...)
	err := wait.PollUntilContextTimeout(ctx, time.Second/2, agentPatience, true, func(context.Context) (bool, error) {
		s, err := inspect.ReadReports(ctx, c, a.now(), soleNode(nodes))
		if err != nil {
			return false, err
		}
		lending = nil
		for _, node := range s.Nodes {
			if node.Lends() && (len(nodes) == 0 || named.Has(node.Name)) {
				lending = append(lending, node.Name)
			}
		}
		return len(lending) == 0, nil
	})
	if len(lending) > 0 {
		say(a.ErrOut, "warning: the agents of these nodes have not withdrawn their offers, so new pods may yet land there: %s", strings.Join(lending, " "))
	} else if err != nil {
		say(a.ErrOut, "warning: cannot tell whether lending has stopped: %v", err)
	}
}

// evictAll looks again after each round, for pods that were being bound meanwhile.
func (a *app) evictAll(ctx context.Context, c client.Client, victims podLister, options drain.Options) error {
	for evicted := 0; ; {
		pods, err := victims(ctx)
		if err != nil {
			return err
		}
		if len(pods) == 0 {
			say(a.Out, "drained: %s evicted", inspect.Count(evicted, "reclaimed pod"))
			return nil
		}
		if err := drain.Pods(ctx, c, pods, options); err != nil {
			return errors.Join(err, errors.New("the drain is not complete: run it again. Lending stays stopped until kubectl gleaner resume, and services stay protected"))
		}
		evicted += len(pods)
	}
}

// reclaimedPodsOn returns those that are bound to the nodes or, given none, to any.
func reclaimedPodsOn(ctx context.Context, c client.Client, nodes []string) ([]corev1.Pod, error) {
	pods, err := inspect.ReclaimedPods(ctx, c, soleNode(nodes))
	named := sets.New(nodes...)
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
		return pod.Spec.NodeName == "" || len(nodes) > 0 && !named.Has(pod.Spec.NodeName)
	}), err
}

// soleNode narrows a read to one node, where there is just one.
func soleNode(nodes []string) string {
	if len(nodes) == 1 {
		return nodes[0]
	}
	return ""
}

// Package webhookmatch has the API server send the pods that opt in through --compat or --scheduler-names, or that a rule may adopt, and no others.
// They get entries of their own, so that the controller and the installer never write the same field.
package webhookmatch

import (
	"context"
	"slices"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	registration "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/controller/writes"
	"gleaner.dev/gleaner/internal/rules/dialect"
)

const (
	shippedWebhook = "convert.gleaner.dev"
	flagsWebhook   = "convert-by-flags.gleaner.dev"
)

// Register brings the webhook configuration up to date, and adds the job that keeps it so to the manager.
func Register(ctx context.Context, mgr manager.Manager, schedulerNames []string, dialects dialect.Dialects, policies *watched.Objects, home string) error {
	update := func(ctx context.Context, configuration *registration.MutatingWebhookConfiguration, wanted []registration.MutatingWebhook) error {
		wanted = withFlagsWebhook(wanted, schedulerNames, dialects)
		if equality.Semantic.DeepEqual(wanted, configuration.Webhooks) {
			return nil
		}
		configuration.Webhooks = wanted
		return mgr.GetClient().Update(ctx, configuration, client.FieldOwner(installed.Controller))
	}
	// Once before serving, so that no such pod slips by while this replica waits for the lease.
	var existing registration.MutatingWebhookConfigurationList
	err := mgr.GetAPIReader().List(ctx, &existing)
	for i := 0; i < len(existing.Items) && err == nil; i++ {
		err = update(ctx, &existing.Items[i], existing.Items[i].Webhooks)
	}
	if err != nil {
		mgr.GetLogger().Error(err, "The webhook configuration does not match the flags yet")
	}
	ours := func(context.Context, client.Object) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: installed.MutatingWebhooks}}}
	}
	return builder.ControllerManagedBy(mgr).Named("webhook-match").For(&registration.MutatingWebhookConfiguration{}).
		WatchesRawSource(&source.Informer{Informer: policies.SharedIndexInformer, Handler: handler.EnqueueRequestsFromMapFunc(ours)}).
		Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			configuration := &registration.MutatingWebhookConfiguration{}
			if err := mgr.GetClient().Get(ctx, request.NamespacedName, configuration); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			spec, _, err := watched.Policy(ctx, policies)
			if err != nil {
				return reconcile.Result{}, err
			}
			return writes.RetryIfStale(update(ctx, configuration, withAdoptionWebhooks(configuration.Webhooks, spec.Adopt, home)))
		}))
}

// withFlagsWebhook puts a copy of the shipped entry after it, for the pods that it misses, if there are any.
func withFlagsWebhook(entries []registration.MutatingWebhook, schedulerNames []string, dialects dialect.Dialects) []registration.MutatingWebhook {
	entries = slices.DeleteFunc(slices.Clone(entries), func(entry registration.MutatingWebhook) bool { return entry.Name == flagsWebhook })
	at := slices.IndexFunc(entries, func(entry registration.MutatingWebhook) bool { return entry.Name == shippedWebhook })
	if at < 0 {
		return entries
	}
	entry := *entries[at].DeepCopy()
	missed := slices.DeleteFunc(slices.Clone(schedulerNames), func(name string) bool { return sends(entry.MatchConditions, name) })
	conditions := dialects.MatchConditions()
	if len(missed) > 0 {
		conditions = append(conditions, "object.spec.schedulerName in "+dialect.CELList(missed))
	}
	if len(conditions) == 0 {
		return entries
	}
	entry.Name = flagsWebhook
	entry.MatchConditions = []registration.MatchCondition{{Name: "opts-in", Expression: strings.Join(conditions, " ||\n")}}
	return slices.Insert(entries, at+1, entry)
}

// sends reports whether the conditions hold for a pod that only names the scheduler. One that cannot be judged does not.
func sends(conditions []registration.MatchCondition, schedulerName string) bool {
	env, err := cel.NewEnv(cel.Variable("object", cel.DynType), cel.OptionalTypes())
	pod := map[string]any{"metadata": map[string]any{}, "spec": map[string]any{"schedulerName": schedulerName}}
	return err == nil && !slices.ContainsFunc(conditions, func(condition registration.MatchCondition) bool {
		ast, issues := env.Compile(condition.Expression)
		if issues.Err() != nil {
			return true
		}
		program, err := env.Program(ast)
		if err != nil {
			return true
		}
		result, _, _ := program.Eval(map[string]any{"object": pod})
		return result != types.True
	})
}

// Package controller wires up the webhooks and the controller's jobs, each of which is a package below this one.
package controller

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/controller/accounts"
	"gleaner.dev/gleaner/internal/controller/admission"
	"gleaner.dev/gleaner/internal/controller/boosts"
	"gleaner.dev/gleaner/internal/controller/certificate"
	"gleaner.dev/gleaner/internal/controller/deadlines"
	"gleaner.dev/gleaner/internal/controller/gangrelease"
	"gleaner.dev/gleaner/internal/controller/gangstatus"
	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/controller/karpenter"
	"gleaner.dev/gleaner/internal/controller/kueue"
	"gleaner.dev/gleaner/internal/controller/lenders"
	"gleaner.dev/gleaner/internal/controller/peergangs"
	"gleaner.dev/gleaner/internal/controller/podformat"
	"gleaner.dev/gleaner/internal/controller/policystatus"
	"gleaner.dev/gleaner/internal/controller/reports"
	"gleaner.dev/gleaner/internal/controller/sizes"
	"gleaner.dev/gleaner/internal/controller/ticket"
	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/controller/webhookmatch"
	"gleaner.dev/gleaner/internal/stored"
)

// Run runs the controller until the context ends or it loses its lease. A process can run it once.
func Run(ctx context.Context, config *rest.Config, options Options) error {
	webhooks, err := options.webhooks()
	if err != nil {
		return err
	}
	serverOptions, err := options.webhookServer()
	if err != nil {
		return err
	}
	mgr, err := newManager(config, options)
	if err != nil {
		return fmt.Errorf("connecting to the API server: %w", err)
	}
	if options.RotateCerts {
		current, err := certificate.Rotate(ctx, mgr, options.Namespace, options.CertDir)
		if err != nil {
			return fmt.Errorf("setting up certificate rotation: %w", err)
		}
		serverOptions.TLSOpts = []func(*tls.Config){func(config *tls.Config) { config.GetCertificate = current }}
	}
	webhooks.Tickets = ticket.Office{Live: mgr.GetAPIReader(), Writer: mgr.GetClient(), Namespace: options.Namespace}
	webhooks.Policies, err = watched.Watch(mgr, watched.OnAll, stored.PolicyKind(), "reclaimpolicies", stored.Undecoded)
	if err != nil {
		return err
	}
	schedulers, err := podformat.Watch(mgr, options.Namespace)
	if err != nil {
		return err
	}
	if err := errors.Join(
		serveWebhooks(ctx, mgr, webhook.NewServer(serverOptions), webhooks, schedulers),
		registerJobs(ctx, mgr, webhooks, options),
		mgr.AddHealthzCheck("ping", healthz.Ping),
	); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

// registerJobs adds what the leader does, and what keeps the webhooks' knowledge up to date.
func registerJobs(ctx context.Context, mgr manager.Manager, webhooks *admission.Webhooks, options Options) error {
	pods, podsErr := newPodCaches(mgr)
	nodes, nodesErr := reports.Watch(mgr)
	groups, groupsErr := watched.Watch(mgr, watched.OnLeader, stored.PodGroupKind(), "podgroups", stored.Undecoded)
	if err := errors.Join(podsErr, nodesErr, groupsErr); err != nil {
		return err
	}
	teams, err := accounts.Register(mgr, pods.reclaimed, nodes, options.Namespace)
	var sizesErr, lendersErr error
	webhooks.Sizes, sizesErr = sizes.Register(mgr, nodes, options.Namespace)
	webhooks.Lenders, lendersErr = lenders.Register(mgr, pods.reclaimed, nodes, webhooks.Policies)
	if err := errors.Join(err, sizesErr, lendersErr); err != nil {
		return err
	}
	return errors.Join(
		webhookmatch.Register(ctx, mgr, webhooks.SchedulerNames, webhooks.Dialects, webhooks.Policies, options.Namespace),
		boosts.Register(mgr, pods.boosted, pods.unbound, webhooks.MaxBoostCPU),
		deadlines.Register(mgr, pods.reclaimed, webhooks.Tickets, webhooks.Policies, teams.NoteFallback),
		policystatus.Register(mgr, webhooks.Policies, nodes),
		gangstatus.Register(mgr, groups),
		gangrelease.Register(mgr, groups, options.GangReleaseAfter),
		peergangs.Register(mgr, webhooks.Dialects),
		kueue.Register(mgr, nodes),
		karpenter.Register(mgr, pods.reclaimed, nodes),
	)
}

func newManager(config *rest.Config, options Options) (manager.Manager, error) {
	scheme := runtime.NewScheme()
	inGang, err := labels.Parse(podgroup.PodGroupLabel)
	isTicket, ticketErr := labels.Parse(ticket.LabelOwner)
	if err := errors.Join(err, ticketErr, clientscheme.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	return manager.New(config, manager.Options{
		Scheme: scheme,
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject: map[client.Object]cache.ByObject{
				&corev1.Pod{}:           {Label: inGang}, // the others are in podCaches
				&corev1.Node{}:          {Transform: trimNode},
				&coordinationv1.Lease{}: {Namespaces: map[string]cache.Config{options.Namespace: {}}, Label: isTicket},
				&corev1.Secret{}: {
					Namespaces: map[string]cache.Config{options.Namespace: {}},
					Field:      fields.OneTermEqualSelector(metav1.ObjectNameField, installed.WebhookSecret),
				},
			},
		},
		Metrics:                       metricsserver.Options{BindAddress: options.MetricsBindAddress},
		HealthProbeBindAddress:        options.HealthProbeBindAddress,
		LeaderElection:                options.LeaderElect,
		LeaderElectionID:              installed.Controller,
		LeaderElectionNamespace:       options.Namespace,
		LeaderElectionReleaseOnCancel: true,
	})
}

func serveWebhooks(ctx context.Context, mgr manager.Manager, server webhook.Server, webhooks *admission.Webhooks, schedulers *podformat.Schedulers) (err error) {
	webhooks.Cache, webhooks.Live = mgr.GetCache(), mgr.GetAPIReader()
	webhooks.EarlierScheduler = schedulers.Earlier
	webhooks.Events = mgr.GetEventRecorder(installed.Controller)
	if webhooks.CanResize, err = canResize(mgr); err != nil {
		return fmt.Errorf("asking the API server for pods/resize: %w", err)
	}
	// Every replica fills its cache before it is Ready, so that no pod waits for that.
	for _, object := range []client.Object{
		&corev1.Namespace{}, &corev1.LimitRange{}, &corev1.ResourceQuota{}, &corev1.Node{}, &coordinationv1.Lease{},
		&autoscalingv2.HorizontalPodAutoscaler{}, &policyv1.PodDisruptionBudget{}, &schedulingv1.PriorityClass{},
	} {
		if _, err := mgr.GetCache().GetInformer(ctx, object); err != nil && !meta.IsNoMatchError(err) {
			return err
		}
	}
	synced := func(request *http.Request) error {
		if !mgr.GetCache().WaitForCacheSync(request.Context()) || !webhooks.Policies.HasSynced() || !schedulers.HasSynced() {
			return errors.New("the caches are not filled yet")
		}
		return nil
	}
	return errors.Join(
		webhooks.Register(server, metrics.Registry),
		mgr.Add(server),
		mgr.AddReadyzCheck("webhooks", server.StartedChecker()),
		mgr.AddReadyzCheck("caches", synced),
	)
}

func canResize(mgr manager.Manager) (bool, error) {
	api, err := discovery.NewDiscoveryClientForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return false, err
	}
	core, err := api.ServerResourcesForGroupVersion(corev1.SchemeGroupVersion.String())
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(core.APIResources, func(resource metav1.APIResource) bool { return resource.Name == "pods/resize" }), nil
}

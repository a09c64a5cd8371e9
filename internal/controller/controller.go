// Package controller runs the webhooks, ends startup boosts, keeps deadlines and the teams' accounts, and writes statuses.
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

	"gleaner.dev/gleaner/internal/controller/admission"
	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/controller/ticket"
	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/stored"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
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
		certificate, err := rotateCertificate(ctx, mgr, options)
		if err != nil {
			return fmt.Errorf("setting up certificate rotation: %w", err)
		}
		serverOptions.TLSOpts = []func(*tls.Config){func(config *tls.Config) { config.GetCertificate = certificate }}
	}
	webhooks.Tickets = ticket.Office{Live: mgr.GetAPIReader(), Writer: mgr.GetClient(), Namespace: options.Namespace}
	policies, policiesErr := watched.Watch(mgr, watched.OnAll, stored.PolicyKind(), "reclaimpolicies", stored.Undecoded)
	groups, groupsErr := watched.Watch(mgr, watched.OnLeader, stored.PodGroupKind(), "podgroups", stored.Undecoded)
	reports, reportsErr := watchReports(mgr)
	if err := errors.Join(policiesErr, groupsErr, reportsErr); err != nil {
		return err
	}
	webhooks.Policies = policies
	if err := errors.Join(
		serveWebhooks(ctx, mgr, webhook.NewServer(serverOptions), webhooks),
		matchFlags(ctx, mgr, webhooks),
		keepBoosts(mgr, webhooks.MaxBoostCPU),
		reportPolicyStatus(mgr, policies, reports),
		reportPodGroupStatus(mgr, groups),
		keepPeerQuorums(mgr, webhooks.Dialects),
		releaseShortGangs(mgr, groups, options.GangReleaseAfter),
		serveTeams(mgr, reports, webhooks.Tickets),
		provideCapacity(mgr, reports),
		mgr.AddHealthzCheck("ping", healthz.Ping),
	); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func serveTeams(mgr manager.Manager, reports *nodeReports, tickets ticket.Office) error {
	pods, err := podCache(mgr, v1alpha1.LabelReclaimed, nil, trimReclaimed)
	if err != nil {
		return err
	}
	accounts, err := keepAccounts(mgr, pods, reports, tickets.Namespace)
	return errors.Join(err, keepDeadlines(mgr, pods, tickets, accounts))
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
				&corev1.Pod{}:           {Label: inGang}, // boosted pods have a cache of their own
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
		LeaderElectionID:              component,
		LeaderElectionNamespace:       options.Namespace,
		LeaderElectionReleaseOnCancel: true,
	})
}

// trimNode keeps what the policy and boosts are judged by. A whole Node is tens of kilobytes.
func trimNode(object any) (any, error) {
	node, isNode := object.(*corev1.Node)
	if !isNode {
		return object, nil
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion, Labels: node.Labels},
		Status:     corev1.NodeStatus{Capacity: node.Status.Capacity, Allocatable: node.Status.Allocatable},
	}, nil
}

func serveWebhooks(ctx context.Context, mgr manager.Manager, server webhook.Server, webhooks *admission.Webhooks) (err error) {
	webhooks.Cache, webhooks.Live = mgr.GetCache(), mgr.GetAPIReader()
	webhooks.Events = mgr.GetEventRecorder(component)
	if webhooks.CanResize, err = canResize(mgr); err != nil {
		return fmt.Errorf("asking the API server for pods/resize: %w", err)
	}
	// Every replica fills its cache before it is Ready, so that no pod waits for that.
	for _, object := range []client.Object{
		&corev1.Namespace{}, &corev1.LimitRange{}, &corev1.Node{},
		&autoscalingv2.HorizontalPodAutoscaler{}, &schedulingv1.PriorityClass{},
	} {
		if _, err := mgr.GetCache().GetInformer(ctx, object); err != nil && !meta.IsNoMatchError(err) {
			return err
		}
	}
	synced := func(request *http.Request) error {
		if !mgr.GetCache().WaitForCacheSync(request.Context()) || !webhooks.Policies.HasSynced() {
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

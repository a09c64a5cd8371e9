package scheduler

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/events"
	"k8s.io/component-base/featuregate"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/runtime"
)

const discoveryTimeout, discoveryRetry = 10 * time.Second, time.Second

// matchAPIServer turns off the features whose API is not served. It waits until the server answers.
func matchAPIServer(ctx context.Context, opts *options.Options, plugins runtime.Registry) error {
	logger := klog.FromContext(ctx)
	settings := opts.ComponentConfig
	opts.ApplyDeprecated()
	if opts.ConfigFile != "" {
		var err error
		if settings, err = options.LoadConfigFromFile(logger, opts.ConfigFile); err != nil {
			return err
		}
	}
	connection, err := clientcmd.BuildConfigFromFlags(opts.Master, settings.ClientConnection.Kubeconfig)
	if err != nil {
		return err
	}
	connection.Timeout = discoveryTimeout
	client, err := kubernetes.NewForConfig(connection)
	if err != nil {
		return err
	}
	// A mistake in the configuration should not have to wait for the server to be told.
	check := sync.OnceValue(func() error { return checkProfiles(ctx, client, connection, settings, plugins) })
	for {
		err := turnOffUnserved(logger, client.Discovery(), utilfeature.DefaultMutableFeatureGate)
		if err == nil {
			return nil
		}
		if err := check(); err != nil {
			return err
		}
		logger.Error(err, "Waiting for the API server")
		select {
		case <-ctx.Done():
			return err
		case <-time.After(discoveryRetry):
		}
	}
}

// turnOffUnserved looks after the one default feature that watches a resource which some supported API server does not
// serve. With it on, the scheduler would wait for that watch for ever.
func turnOffUnserved(logger klog.Logger, server discovery.ServerResourcesInterface, gates featuregate.MutableFeatureGate) error {
	const feature, resource = features.DRADeviceTaintRules, "devicetaintrules" // v1 since 1.37
	// A copy, since a gate warns of changes to what has been read.
	if !gates.DeepCopy().Enabled(feature) {
		return nil
	}
	apiVersion := resourcev1.SchemeGroupVersion.String()
	list, err := server.ServerResourcesForGroupVersion(apiVersion)
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("asking which APIs are served: %w", err)
	}
	if err == nil && slices.ContainsFunc(list.APIResources, func(served metav1.APIResource) bool { return served.Name == resource }) {
		return nil
	}
	logger.Info("Turning off a feature whose API the server does not serve", "feature", feature, "resource", resource, "apiVersion", apiVersion)
	return gates.SetFromMap(map[string]bool{string(feature): false})
}

// checkProfiles builds a scheduler that never runs.
func checkProfiles(ctx context.Context, client kubernetes.Interface, connection *rest.Config, settings *config.KubeSchedulerConfiguration, plugins runtime.Registry) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err := scheduler.New(ctx, client, scheduler.NewInformerFactory(client, 0, nil), nil,
		func(string) events.EventRecorderLogger { return &events.FakeRecorder{} },
		scheduler.WithKubeConfig(connection),
		scheduler.WithProfiles(settings.Profiles...),
		scheduler.WithFrameworkOutOfTreeRegistry(plugins))
	return err
}

package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// connect returns a client of the cluster that kubectl's flags name. It sends nothing yet.
func (a *app) connect() (client.WithWatch, error) {
	a.connected = true
	config, err := a.kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	config.QPS = -1 // the server's priority and fairness paces us
	config.WarningHandler = rest.NewWarningWriter(a.ErrOut, rest.WarningWriterOptions{Deduplicate: true})
	log.SetLogger(klog.Background())
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	// Flux undoes the changes of any manager whose name begins with kubectl, and would lift a pause.
	return client.NewWithWatch(config, client.Options{Scheme: scheme, FieldOwner: "gleaner-cli"})
}

// withCluster makes a command's RunE of a function that needs the cluster.
func (a *app) withCluster(run func(ctx context.Context, c client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.connect()
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, args)
	}
}

// namespace is that of -n, or else of the kubeconfig's context.
func (a *app) namespace() (string, error) {
	a.readNamespace = true
	namespace, _, err := a.kube.ToRawKubeConfigLoader().Namespace()
	return namespace, err
}

// nodeName accepts kubectl's node/NAME too.
func nodeName(argument string) string {
	if kind, name, found := strings.Cut(argument, "/"); found && isNodeKind(kind) {
		return name
	}
	return argument
}

func isNodeKind(kind string) bool { return isKind(kind, "node", "nodes", "no") }

func isKind(kind string, spellings ...string) bool {
	return slices.Contains(spellings, strings.ToLower(kind))
}

// complete offers the names of a core kind's objects, each after a prefix.
func (a *app) complete(ctx context.Context, kind, namespace, prefix string) []cobra.Completion {
	const patience = 5 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind + "List"))
	if c, err := a.connect(); err != nil || c.List(ctx, list, client.InNamespace(namespace)) != nil {
		return nil
	}
	names := make([]cobra.Completion, len(list.Items))
	for i, item := range list.Items {
		names[i] = prefix + item.Name
	}
	return names
}

func (a *app) completeNodes(cmd *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return a.complete(cmd.Context(), "Node", "", ""), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeNamespaces(cmd *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return a.complete(cmd.Context(), "Namespace", "", ""), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completePodsAndNodes(cmd *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	namespace, err := a.namespace()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return append(a.complete(cmd.Context(), "Pod", namespace, ""), a.complete(cmd.Context(), "Node", "", "node/")...), cobra.ShellCompDirectiveNoFileComp
}

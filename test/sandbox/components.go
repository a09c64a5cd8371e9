package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// SchedulerOptions adjust a scheduler. The zero value runs Gleaner's as shipped, without leader election.
type SchedulerOptions struct {
	// Config is a KubeSchedulerConfiguration in place of manifests/scheduler-config.yaml.
	Config []byte
	// Args follow the sandbox's own, and so override them.
	Args []string
	// Binary is another scheduler to run.
	Binary string
	// Identity replaces the shipped ServiceAccount.
	Identity *rest.Config
	// NoWait returns without waiting for readiness.
	NoWait bool
}

// StartScheduler runs a scheduler.
func (c *Cluster) StartScheduler(ctx context.Context, options SchedulerOptions) (_ *Process, err error) {
	if options.Binary == "" {
		if options.Binary, err = build(ctx, SchedulerPackage, os.Getenv(RaceVariable) != ""); err != nil {
			return nil, err
		}
	}
	if options.Identity == nil {
		if options.Identity, err = c.ServiceAccountConfig(ctx, SchedulerAccount); err != nil {
			return nil, err
		}
	}
	kubeconfig, err := c.WriteKubeconfig(options.Identity)
	if err != nil {
		return nil, err
	}
	config, err := c.writeSchedulerConfig(options.Config, kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("writing the scheduler's configuration: %w", err)
	}
	address, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	process := c.NewProcess("scheduler", options.Binary, slices.Concat(c.servingArgs(address), []string{
		"--config=" + config,
		"--authentication-kubeconfig=" + kubeconfig,
		"--authorization-kubeconfig=" + kubeconfig,
		"--leader-elect=false",
	}, options.Args)...)
	process.ReadyURL, process.MetricsURL = "https://"+address+"/readyz", "https://"+address+"/metrics"
	process.NoWait = options.NoWait
	return process, process.Start(ctx)
}

// writeSchedulerConfig adds the credentials, because a scheduler with a configuration file ignores --kubeconfig.
func (c *Cluster) writeSchedulerConfig(content []byte, kubeconfig string) (_ string, err error) {
	if content == nil {
		if content, err = os.ReadFile(Path("manifests", "scheduler-config.yaml")); err != nil {
			return "", err
		}
	}
	var config unstructured.Unstructured
	if err := yaml.Unmarshal(content, &config); err != nil {
		return "", err
	}
	if err := unstructured.SetNestedField(config.Object, kubeconfig, "clientConnection", "kubeconfig"); err != nil {
		return "", err
	}
	if content, err = yaml.Marshal(&config); err != nil {
		return "", err
	}
	return c.writeNewFile("scheduler-config-", content)
}

// StartController installs the webhooks, runs the controller, and waits until the API server can call it.
// The args follow the sandbox's own, and so override them.
func (c *Cluster) StartController(ctx context.Context, args ...string) (*Process, error) {
	process, err := c.NewController(ctx, args...)
	if err != nil {
		return nil, err
	}
	if err := c.InstallWebhooks(ctx); err != nil {
		return nil, err
	}
	if err := process.Start(ctx); err != nil {
		return process, err
	}
	return process, c.WaitForWebhook(ctx)
}

// NewController prepares a controller, and routes the webhooks' Service to it.
func (c *Cluster) NewController(ctx context.Context, args ...string) (*Process, error) {
	identity, err := c.ServiceAccountConfig(ctx, ControllerAccount)
	if err != nil {
		return nil, err
	}
	process, err := c.newComponent(ctx, "controller", ControllerPackage, identity)
	if err != nil {
		return nil, err
	}
	address, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	certDir, err := c.mountCertificate()
	if err != nil {
		return nil, err
	}
	c.Route(WebhookService+"."+Namespace, address)
	process.Env = []string{"POD_NAMESPACE=" + Namespace}
	process.Args = slices.Concat(process.Args, []string{"--webhook-bind-address=" + address, "--cert-dir=" + certDir, "--leader-elect=false"}, args)
	return process, nil
}

// RouteWebhooks sends each new connection to the webhooks' Service to the first of these controllers that takes it.
func (c *Cluster) RouteWebhooks(replicas ...*Process) {
	var addresses []string
	for _, replica := range replicas {
		addresses = append(addresses, replica.Flag("webhook-bind-address"))
	}
	c.Route(WebhookService+"."+Namespace, addresses...)
}

// WaitForWebhook waits until the controller has a say in the admission of a pod that opts in.
func (c *Cluster) WaitForWebhook(ctx context.Context) error {
	return Poll(ctx, func() error {
		pod := Pod("default", "webhook-probe", "1", "1Gi")
		pod.Spec.SchedulerName = v1alpha1.SchedulerName
		switch err := c.Client.Create(ctx, pod, client.DryRunAll); {
		case err != nil && strings.Contains(err.Error(), "denied the request"):
			return nil
		case err != nil:
			return err
		case pod.Spec.SchedulerName == v1alpha1.SchedulerName && !pod.Spec.Containers[0].Resources.Requests.Cpu().IsZero():
			return errors.New("the API server does not call the webhook")
		}
		return nil
	})
}

// StartAgent runs a node's agent on the cgroups under cgroupRoot, with NRI and systemd off.
// It does not wait for readiness. The args follow the sandbox's own, and so override them.
func (c *Cluster) StartAgent(ctx context.Context, node, cgroupRoot string, args ...string) (*Process, error) {
	process, err := c.NewAgent(ctx, node, cgroupRoot, args...)
	if err != nil {
		return nil, err
	}
	return process, process.Start(ctx)
}

// NewAgent prepares what StartAgent runs.
func (c *Cluster) NewAgent(ctx context.Context, node, cgroupRoot string, args ...string) (*Process, error) {
	identity, err := c.AgentConfig(ctx, node)
	if err != nil {
		return nil, err
	}
	process, err := c.newComponent(ctx, "agent", AgentPackage, identity)
	if err != nil {
		return nil, err
	}
	stateDir, err := os.MkdirTemp(c.Dir, "agent-state-")
	if err != nil {
		return nil, err
	}
	process.Args = slices.Concat(process.Args, []string{
		"--node-name=" + node,
		"--cgroup-root=" + cgroupRoot,
		"--state-dir=" + stateDir,
		"--nri-socket=",
		"--systemd-socket=",
	}, args)
	process.NoWait = true
	return process, nil
}

// newComponent prepares a process with the flags that the controller and the agent share.
func (c *Cluster) newComponent(ctx context.Context, name, pkg string, identity *rest.Config) (*Process, error) {
	binary, err := Build(ctx, pkg)
	if err != nil {
		return nil, err
	}
	kubeconfig, kubeconfigErr := c.WriteKubeconfig(identity)
	metrics, metricsErr := FreeAddress()
	health, healthErr := FreeAddress()
	if err := errors.Join(kubeconfigErr, metricsErr, healthErr); err != nil {
		return nil, err
	}
	process := c.NewProcess(name, binary, "--kubeconfig="+kubeconfig, "--metrics-bind-address="+metrics, "--health-probe-bind-address="+health)
	process.ReadyURL, process.MetricsURL = "http://"+health+"/readyz", "http://"+metrics+"/metrics"
	return process, nil
}

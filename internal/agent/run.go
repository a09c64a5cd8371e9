package agent

import (
	"context"
	"errors"
	"net/http"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/isolate"
	"gleaner.dev/gleaner/internal/agent/kube"
	"gleaner.dev/gleaner/internal/agent/network"
	"gleaner.dev/gleaner/internal/agent/state"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Run runs the agent until ctx ends. It leaves every limit in force.
func Run(ctx context.Context, config *rest.Config, o Options) error {
	if o.NodeName == "" {
		return errors.New("--node-name is required")
	}
	if err := os.MkdirAll(o.StateDir, 0o700); err != nil {
		klog.ErrorS(err, "The agent protects the node, but will remember nothing after a restart")
	}
	api, err := kube.NewClients(config)
	if err != nil {
		return err
	}
	if err := lockProgram(); err != nil {
		klog.ErrorS(err, "The agent may be slow to act when the node is short of memory")
	}
	a := newAgent(o, clock.RealClock{})

	go keepServing(ctx, o.MetricsAddress, a.metrics.handler())
	go keepServing(ctx, o.ProbeAddress, a.probes.handler())
	go a.cluster.Watch(ctx, api, o.NodeName)
	go a.outbox.Deliver(ctx, api, o.NodeName, a.cluster.SetReport)
	if o.NodeIP != "" {
		go a.cluster.WatchKubelet(ctx, config, o.NodeIP)
	}
	if o.NRISocket != "" {
		go a.plugin.Connect(ctx, o.NRISocket)
	}
	return a.run(ctx)
}

// Cleanup restores every cgroup value that an agent changed, and removes its queues, its pool and its files. It needs no API server.
// The agent must have stopped, since a running one puts its limits back.
func Cleanup(o Options) error {
	tree, writer, err := o.openCgroups()
	if err != nil {
		return err
	}
	store := state.Store(o.StateDir)
	for _, pod := range store.LoadCheckpoint().Pods {
		if reclaimed.Is(pod) {
			inherit(tree, writer, pod)
		}
	}
	// Without the right to enter pods' namespaces, no agent made a queue.
	var queuesErr error
	if node, err := o.openNetwork(); err == nil {
		queuesErr = isolate.RemoveQueues(tree, node)
	}
	if err := errors.Join(queuesErr, writer.Cleanup()); err != nil {
		return err
	}
	return store.Remove()
}

func (o *Options) openCgroups() (*cgroup.Tree, *cgroup.Writer, error) {
	tree, err := cgroup.Open(o.Cgroups)
	if err != nil {
		return nil, nil, err
	}
	return tree, cgroup.NewWriter(tree, o.StateDir, o.SystemdSocket), nil
}

func (o *Options) openNetwork() (*network.Node, error) {
	return network.OpenNode(o.Cgroups.ProcRoot, o.NetworkPID)
}

// keepServing tries again after any failure. A port that is taken is no reason to stop protecting the node.
func keepServing(ctx context.Context, address string, handler http.Handler) {
	if address == "0" {
		return
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		server := &http.Server{Addr: address, Handler: handler, ReadHeaderTimeout: 10 * time.Second}
		defer context.AfterFunc(ctx, func() { server.Close() })()
		if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
			klog.ErrorS(err, "Cannot serve", "address", address)
		}
	}, 10*time.Second)
}

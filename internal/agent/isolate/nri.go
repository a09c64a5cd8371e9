package isolate

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// placementWait is half of NRI's default timeout. A container that gets no answer starts outside the pool.
	placementWait = time.Second
	// The runtime creates one container at a time, so a service can be next in line. After a wait
	// has run out, the following ones are short.
	shortWait, shortWaitsFor = 50 * time.Millisecond, 30 * time.Second
	// The stub waits for ever on a runtime that dies during the handshake.
	handshakeTimeout = 30 * time.Second
)

// Plugin is the agent's NRI plugin. It never returns an error, which would fail the container.
type Plugin struct {
	Connected atomic.Bool
	timedOut  atomic.Pointer[time.Time]
	// Asked gets a value when there is a request to Answer.
	Asked chan struct{}

	mu      sync.Mutex
	waiting []*Request
}

// Request asks where a reclaimed pod's container should be created.
type Request struct {
	Pod         types.UID
	container   string
	cgroupPath  string
	limits      reclaimed.Resources // those that it has already
	mayBePooled bool
	reply       chan *Placement
	// inPlace is the answer if the pool is not ready in time.
	inPlace atomic.Pointer[Placement]
}

// Placement is a container's limits, and its cgroup in the pool. Without a cgroup it stays in the kubelet's.
type Placement struct {
	cgroupPath string
	limits     reclaimed.Resources
}

// NewPlugin returns a plugin that is not connected.
func NewPlugin() *Plugin { return &Plugin{Asked: make(chan struct{}, 1)} }

// Connect stays registered with the runtime, across its restarts, until ctx ends.
func (p *Plugin) Connect(ctx context.Context, socket string) {
	var lastFailure string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := p.serve(ctx, socket)
		if wasConnected := p.Connected.Swap(false); ctx.Err() == nil && (wasConnected || err != nil && err.Error() != lastFailure) {
			lastFailure = fmt.Sprint(err)
			klog.InfoS("No NRI connection: new reclaimed containers are limited in place", "socket", socket, "cause", err)
		}
	}, time.Second)
}

func (p *Plugin) serve(ctx context.Context, socket string) error {
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	registration, err := stub.New(p, stub.WithPluginName("gleaner"), stub.WithPluginIdx("50"), stub.WithConnection(conn))
	if err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- registration.Run(ctx) }()
	select {
	case err := <-ended:
		return err
	case <-time.After(handshakeTimeout):
		if !p.Connected.Load() {
			return errors.New("the runtime did not finish the handshake")
		}
		return <-ended
	}
}

// Synchronize is the runtime's last step before it starts to ask.
func (p *Plugin) Synchronize(context.Context, []*api.PodSandbox, []*api.Container) ([]*api.ContainerUpdate, error) {
	p.Connected.Store(true)
	return nil, nil
}

// CreateContainer gives a reclaimed pod's container its limits, and moves it into the pool if the node uses one.
func (p *Plugin) CreateContainer(ctx context.Context, pod *api.PodSandbox, container *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	if pod.GetLabels()[v1alpha1.LabelReclaimed] != "true" {
		return nil, nil, nil
	}
	request := &Request{
		Pod: types.UID(pod.GetUid()), container: container.GetName(), cgroupPath: container.GetLinux().GetCgroupsPath(),
		limits: presentLimits(container.GetLinux().GetResources()), reply: make(chan *Placement, 1),
		// Other runtimes, such as gVisor and Kata, run the whole pod in the sandbox's cgroup.
		mayBePooled: slices.Contains([]string{"", "runc", "crun", "nvidia"}, pod.GetRuntimeHandler()),
	}
	place := p.ask(ctx, request)
	if place == nil {
		return nil, nil, nil
	}
	adjustment := &api.ContainerAdjustment{}
	if place.cgroupPath != "" {
		adjustment.SetLinuxCgroupsPath(place.cgroupPath)
	}
	if place.limits.CPU < request.limits.CPU {
		adjustment.SetLinuxCPUPeriod(cgroup.QuotaPeriod)
		adjustment.SetLinuxCPUQuota(place.limits.CPU * cgroup.QuotaPeriod / 1000)
	}
	if place.limits.Memory < request.limits.Memory {
		adjustment.SetLinuxMemoryLimit(place.limits.Memory)
	}
	return adjustment, nil, nil
}

func presentLimits(resources *api.LinuxResources) reclaimed.Resources {
	limits := reclaimed.Resources{CPU: cgroup.Unlimited, Memory: cgroup.Unlimited}
	if quota, period := resources.GetCpu().GetQuota().GetValue(), resources.GetCpu().GetPeriod().GetValue(); quota > 0 && period > 0 {
		limits.CPU = quota * 1000 / int64(period)
	}
	if limit := resources.GetMemory().GetLimit().GetValue(); limit > 0 {
		limits.Memory = limit
	}
	return limits
}

func (p *Plugin) ask(ctx context.Context, request *Request) *Placement {
	p.mu.Lock()
	p.waiting = append(p.waiting, request)
	p.mu.Unlock()
	select {
	case p.Asked <- struct{}{}:
	default:
	}
	patience := placementWait
	if last := p.timedOut.Load(); last != nil && time.Since(*last) < shortWaitsFor {
		patience = shortWait
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case place := <-request.reply:
		return place
	case <-ctx.Done():
		if patience == placementWait {
			p.timedOut.Store(new(time.Now()))
		}
		klog.InfoS("The agent was not ready for a container, which is limited in place", "podUID", request.Pod, "container", request.container)
		p.Answer(func(r *Request) (*Placement, bool) { return nil, r == request })
		return request.inPlace.Load()
	}
}

// Answer offers each waiting request to place. Those that it does not answer wait on.
func (p *Plugin) Answer(place func(*Request) (*Placement, bool)) {
	p.mu.Lock()
	requests := slices.Clone(p.waiting)
	p.mu.Unlock()
	for _, request := range requests {
		if reply, answered := place(request); answered {
			p.mu.Lock()
			if i := slices.Index(p.waiting, request); i >= 0 {
				p.waiting = slices.Delete(p.waiting, i, i+1)
				request.reply <- reply
			}
			p.mu.Unlock()
		}
	}
}

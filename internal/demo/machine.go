package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

const (
	machineName = "this-machine"
	systemGroup = "/system.slice"
	// The demo takes no more of the machine than this, and so looks the same on any.
	maxCores = 2
	// So many clients keep the service's one core busy, even if they are slow to get their own turn.
	clients = 16
	// window is how long CPU use is measured for.
	window = 2 * time.Second
)

// machine is a node made of real cgroups and processes, under the real agent. The demo is its kubelet.
type machine struct {
	cluster *sandbox.Cluster
	cgroups *sandbox.Cgroups
	cores   int

	service    *corev1.Pod
	serviceURL string
	batch      []*corev1.Pod
	objects    []client.Object
	processes  []*sandbox.Process
}

// reading is the machine's state, in cores.
type reading struct{ service, quota, batch float64 }

func runOnThisMachine(ctx context.Context, cluster *sandbox.Cluster, out console) (err error) {
	cgroups, err := sandbox.NewCgroups()
	if err != nil {
		out.say("\n2. This machine: skipped, because the demo cannot create cgroups here:\n   %v", err)
		return nil
	}
	m := &machine{cluster: cluster, cgroups: cgroups, cores: min(runtime.GOMAXPROCS(0), maxCores)}
	defer func() { err = errors.Join(err, m.close(context.WithoutCancel(ctx))) }()
	out.say("\n2. This machine: the real agent on %d cores of cgroup v%d, with a web service and two busy batch pods\n", m.cores, cgroups.Version)
	if err := m.start(ctx); err != nil {
		return err
	}
	out.say("   %-16s  %11s  %11s  %9s", "In cores", "Service use", "Batch quota", "Batch use")
	show := func(phase string, expectation string, met func(reading) bool) error {
		r, err := m.await(ctx, met)
		if err != nil {
			return fmt.Errorf("%s: %w", expectation, err)
		}
		out.say("   %-16s  %11.2f  %11.2f  %9.2f", phase, r.service, r.quota, r.batch)
		return nil
	}

	// The agent leaves batch pods nine tenths of the node, less what the service uses.
	cores := float64(m.cores)
	generous := func(r reading) bool { return r.quota > 0.8*cores && r.quota <= cores && r.batch > 0 }
	if err := show("Service quiet", "batch pods did not get a quota of most of the node", generous); err != nil {
		return err
	}
	load, stopLoad := context.WithCancel(ctx)
	for range clients {
		go keepBusy(load, m.serviceURL)
	}
	err = show("Service busy", "the batch quota did not fall", func(r reading) bool {
		return r.service > 0.1*cores && r.quota < min(0.8*cores, cores-r.service) && r.batch < 1.1*r.quota+0.05
	})
	if stopLoad(); err != nil {
		return err
	}
	return show("Quiet again", "the batch quota did not rise again", generous)
}

func (m *machine) start(ctx context.Context) error {
	// A node has its cores to itself, whatever else this machine is doing.
	if err := errors.Join(m.cgroups.Weigh("/", 20_000), m.cgroups.Add(systemGroup, 1000)); err != nil {
		return err
	}
	node := sandbox.Node(machineName, fmt.Sprint(m.cores), "1Gi")
	if err := m.cluster.AddNode(ctx, node); err != nil {
		return err
	}
	m.objects = append(m.objects, node, &v1alpha1.NodeHeadroom{ObjectMeta: metav1.ObjectMeta{Name: machineName}})
	quarter := fmt.Sprintf("%dm", m.cores*250)
	if err := m.startService(ctx, quarter); err != nil {
		return err
	}
	agent, err := m.cluster.StartAgent(ctx, machineName, m.cgroups.Root)
	if err != nil {
		return err
	}
	m.processes = append(m.processes, agent)
	if err := errors.Join(m.cgroups.Enter(systemGroup, agent.PID()), agent.WaitReady(ctx)); err != nil {
		return err
	}
	for _, name := range []string{"busy-1", "busy-2"} {
		pod := sandbox.Pod(batchNamespace, name, quarter, "")
		pod.Spec.SchedulerName = v1alpha1.SchedulerName
		if err := m.runPod(ctx, pod, m.cluster.NewProcess(name, "sh", "-c", "while :; do :; done")); err != nil {
			return err
		}
		m.batch = append(m.batch, pod)
	}
	return nil
}

func (m *machine) startService(ctx context.Context, cpu string) error {
	self, selfErr := os.Executable()
	address, addressErr := sandbox.FreeAddress()
	if err := errors.Join(selfErr, addressErr); err != nil {
		return err
	}
	m.service, m.serviceURL = sandbox.Pod(serviceNamespace, "web", cpu, ""), "http://"+address
	process := m.cluster.NewProcess("service", self, ServeCommand, address)
	process.ReadyURL = m.serviceURL
	return m.runPod(ctx, m.service, process)
}

// runPod creates a pod on the node, and runs a process as its container. The tree has no memory controller,
// so the node offers no memory, and the scheduler would place no batch pod here.
func (m *machine) runPod(ctx context.Context, pod *corev1.Pod, process *sandbox.Process) error {
	pod.Spec.NodeName = machineName
	if err := m.cluster.CreatePod(ctx, pod); err != nil {
		return err
	}
	m.objects, m.processes = append(m.objects, pod), append(m.processes, process)
	if err := process.Start(ctx); err != nil {
		return err
	}
	return m.cgroups.AddPod(pod, process.PID())
}

// await returns a reading that meets a condition, as did the one before it: the first may span a change.
func (m *machine) await(ctx context.Context, met func(reading) bool) (r reading, err error) {
	err = sandbox.Poll(ctx, func() error {
		for range 2 {
			if r, err = m.read(ctx); err != nil {
				return err
			}
			if !met(r) {
				return fmt.Errorf("the service uses %.2f cores, and batch pods use %.2f on a quota of %.2f", r.service, r.batch, r.quota)
			}
		}
		return nil
	})
	return r, err
}

// read measures use over a window, and the quota at its end, from the kernel's own files.
func (m *machine) read(ctx context.Context) (reading, error) {
	before, err := m.counters()
	if err != nil {
		return reading{}, err
	}
	began := time.Now()
	select {
	case <-ctx.Done():
		return reading{}, ctx.Err()
	case <-time.After(window):
	}
	after, err := m.counters()
	seconds := time.Since(began).Seconds()
	return reading{service: (after.service - before.service) / seconds, batch: (after.batch - before.batch) / seconds, quota: after.quota}, err
}

// counters returns a reading whose uses are CPU seconds so far.
func (m *machine) counters() (reading, error) {
	service, err := m.cgroups.CPUTime(sandbox.PodGroup(m.service))
	r := reading{service: service.Seconds()}
	for _, pod := range m.batch {
		used, useErr := m.cgroups.CPUTime(sandbox.PodGroup(pod))
		quota, quotaErr := m.cgroups.Quota(sandbox.PodGroup(pod))
		r.batch, r.quota, err = r.batch+used.Seconds(), r.quota+quota, errors.Join(err, useErr, quotaErr)
	}
	return r, err
}

func (m *machine) close(ctx context.Context) error {
	for _, process := range m.processes {
		process.Kill()
	}
	err := m.cgroups.Close()
	for _, object := range m.objects {
		err = errors.Join(err, client.IgnoreNotFound(m.cluster.Client.Delete(ctx, object, client.GracePeriodSeconds(0))))
	}
	return err
}

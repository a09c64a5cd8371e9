//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

const (
	nodeName  = "bench"
	namespace = "default"
)

// rig is this machine as a node: a kubelet's tree of cgroups, an API server and the agent. It plays kubelet and runtime.
type rig struct {
	cluster    *sandbox.Cluster
	cgroups    *sandbox.Cgroups
	link       *sandbox.Link
	tree       *cgroup.Tree
	agent      *sandbox.Process
	agentGroup string
	cores      int
}

func newRig(ctx context.Context) (r *rig, err error) {
	r = &rig{cores: runtime.NumCPU()}
	if r.cgroups, err = sandbox.NewCgroups(); err != nil {
		return nil, fmt.Errorf("cannot create cgroups: %w", err)
	}
	if err := r.start(ctx); err != nil {
		return nil, errors.Join(err, r.close())
	}
	return r, nil
}

func (r *rig) start(ctx context.Context) (err error) {
	if r.tree, err = cgroup.Open(cgroup.Options{Root: r.cgroups.Root}); err != nil {
		return err
	}
	for _, group := range []string{"/", "/kubepods", "/kubepods/burstable"} {
		if err := r.cgroups.Weigh(group, int64(r.cores)*1000); err != nil {
			return err
		}
	}
	if r.cluster, err = sandbox.Start(ctx, sandbox.Options{}); err != nil {
		return err
	}
	if err := r.cluster.AddNode(ctx, sandbox.Node(nodeName, fmt.Sprint(r.cores), "256Gi")); err != nil {
		return err
	}
	if r.link, err = sandbox.NewLink(); err != nil {
		return err
	}
	holder, err := r.hold(ctx, r.link.Node)
	if err != nil {
		return err
	}
	if r.agent, err = r.cluster.StartAgent(ctx, nodeName, r.cgroups.Root, fmt.Sprint("--network-pid=", holder)); err != nil {
		return err
	}
	// The agent is a pod too, with the request that the chart gives it.
	if r.agentGroup, err = r.addPod(ctx, sandbox.Pod(namespace, "agent", "50m", "")); err != nil {
		return err
	}
	return errors.Join(r.cgroups.Enter(r.agentGroup, r.agent.PID()), r.agent.WaitReady(ctx))
}

// replaceAgent starts one that has learned nothing.
func (r *rig) replaceAgent(ctx context.Context) error {
	r.agent.Kill()
	if err := os.RemoveAll(filepath.Join(r.agent.Flag("state-dir"), "findings.json")); err != nil {
		return err
	}
	if err := r.agent.Start(ctx); err != nil {
		return err
	}
	return errors.Join(r.cgroups.Enter(r.agentGroup, r.agent.PID()), r.agent.WaitReady(ctx))
}

// hold starts a process in a network namespace, as a pod's sandbox is.
func (r *rig) hold(ctx context.Context, namespace string) (pid int, err error) {
	process := r.cluster.NewProcess("holder", "ip", "netns", "exec", namespace, "sleep", "86400")
	if err := process.Start(ctx); err != nil {
		return 0, err
	}
	return process.PID(), nil
}

func (r *rig) close() (err error) {
	if r.cluster != nil {
		err = r.cluster.Close()
	}
	if r.link != nil {
		err = errors.Join(err, r.link.Close())
	}
	return errors.Join(err, r.cgroups.Close())
}

func (r *rig) setCeiling(ctx context.Context, percent v1alpha1.Percent) error {
	policy := &v1alpha1.ReclaimPolicy{}
	if err := r.cluster.Client.Get(ctx, client.ObjectKey{Name: v1alpha1.PolicyName}, policy); err != nil {
		return err
	}
	policy.Spec.Settings = v1alpha1.Settings{EnableReclaim: new(true)}
	if percent != 0 {
		policy.Spec.Settings.Thresholds.CPUSuppressPercent = &percent
	}
	return r.cluster.Client.Update(ctx, policy)
}

func (r *rig) bind(ctx context.Context, pod *corev1.Pod) error {
	pod.Spec.NodeName = nodeName
	if err := r.cluster.CreatePod(ctx, pod); err != nil {
		return err
	}
	pod.Status.Phase = corev1.PodRunning
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "main", ContainerID: "containerd://" + sandbox.ContainerID(pod, "main"), State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
	}}
	return r.cluster.Client.Status().Update(ctx, pod)
}

// addPod returns the cgroup of the pod's container, where the kubelet would have it.
func (r *rig) addPod(ctx context.Context, pod *corev1.Pod) (string, error) {
	if err := r.bind(ctx, pod); err != nil {
		return "", err
	}
	return sandbox.ContainerGroup(pod, "main"), r.cgroups.AddPod(pod)
}

// addPooledPod returns the cgroup of the pod's container, where the agent's answer over NRI would have it.
func (r *rig) addPooledPod(ctx context.Context, pod *corev1.Pod) (string, error) {
	if err := r.bind(ctx, pod); err != nil {
		return "", err
	}
	container, err := r.tree.PooledPath(pod.UID, sandbox.ContainerGroup(pod, "main"))
	if err != nil {
		return "", err
	}
	// With NRI off the agent removes empty parts of the pool, and can do so between two of these steps.
	err = sandbox.Poll(ctx, func() error {
		for _, group := range []string{string(r.tree.Pool()), path.Dir(container), container} {
			if !r.tree.Exists(cgroup.Group(group)) {
				if err := r.cgroups.Add(group, 0); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return container, errors.Join(err, r.cgroups.Add(sandbox.PodGroup(pod), 0))
}

// removePod ends the pod's processes too.
func (r *rig) removePod(ctx context.Context, pod *corev1.Pod) error {
	return errors.Join(
		r.cgroups.Remove(sandbox.PodGroup(pod)), r.cgroups.Remove(string(r.tree.PooledPod(pod.UID))),
		r.cluster.Client.Delete(ctx, pod, client.GracePeriodSeconds(0)),
	)
}

// burn starts busy loops in a cgroup.
func (r *rig) burn(ctx context.Context, group string, loops int) error {
	for range loops {
		process := r.cluster.NewProcess("loop", "sh", "-c", "while :; do :; done")
		if err := process.Start(ctx); err != nil {
			return err
		}
		if err := r.cgroups.Enter(group, process.PID()); err != nil {
			return err
		}
	}
	return nil
}

// startSelf runs this program in a cgroup. finish waits for it to end, and returns what it printed.
func (r *rig) startSelf(ctx context.Context, group string, args ...string) (finish func() ([]byte, error), err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	var output bytes.Buffer
	command := exec.CommandContext(ctx, self, args...)
	command.Stdout, command.Stderr, command.Env = &output, os.Stderr, append(os.Environ(), "GODEBUG=asyncpreemptoff=1")
	if err := command.Start(); err != nil {
		return nil, err
	}
	return func() ([]byte, error) {
		err := command.Wait()
		return output.Bytes(), err
	}, r.cgroups.Enter(group, command.Process.Pid)
}

// Package demo runs Gleaner's whole loop on a sandbox: first on simulated nodes, then on this machine.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

const (
	serviceNamespace = "services"
	batchNamespace   = "batch"
)

// Options are the demo's flags.
type Options struct {
	Trace        string // a directory, or "" for generated usage
	Nodes, Hours int
	Seed         uint64
	Keep         bool
}

// console prints the demo's story. There is nobody to tell if that fails.
type console struct{ io.Writer }

func (c console) say(format string, args ...any) { _, _ = fmt.Fprintf(c, format+"\n", args...) }

func (c console) note(notes []string) {
	for _, note := range notes {
		c.say("   Note: %s", note)
	}
}

// Run tells the story on w, and returns an error if any part of the loop did not work. It leaves nothing behind.
func Run(ctx context.Context, options Options, w io.Writer) (err error) {
	klog.SetLogger(logr.Discard())
	out := console{w}
	usage, err := loadUsage(options)
	if err != nil {
		return err
	}
	for _, pkg := range []string{sandbox.APIServerPackage, sandbox.SchedulerPackage, sandbox.ControllerPackage, sandbox.AgentPackage} {
		if _, err := sandbox.Build(ctx, pkg); err != nil {
			return err
		}
	}

	began := time.Now()
	out.say("Starting etcd, kube-apiserver, and Gleaner's scheduler and webhook, on loopback.")
	cluster, err := sandbox.Start(ctx, sandbox.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	if err := startGleaner(ctx, cluster); err != nil {
		return err
	}

	sim, err := newSimulation(ctx, cluster, usage, options.Seed)
	if err != nil {
		return err
	}
	if err := sim.run(ctx, out); err != nil {
		return withLogs(err, cluster)
	}
	sim.results.print(out)
	if err := sim.results.check(); err != nil {
		return withLogs(err, cluster)
	}
	if err := sim.windDown(ctx); err != nil {
		return err
	}
	if err := runOnThisMachine(ctx, cluster, out); err != nil {
		return withLogs(err, cluster)
	}
	out.say("\nThe loop works. That took %s.", time.Since(began).Round(time.Second))
	if !options.Keep {
		return nil
	}
	if err := showAsReady(ctx, cluster, len(sim.nodes)); err != nil {
		return err
	}
	sim.idle(ctx, func() {
		out.say("\nThe cluster stays up until you press Ctrl-C. In another terminal:\n\n  export KUBECONFIG=%s\n  kubectl get nodeheadrooms", cluster.Kubeconfig)
	})
	return nil
}

func startGleaner(ctx context.Context, cluster *sandbox.Cluster) error {
	cluster.RunKubelets(ctx)
	// The shipped policy only reports what it would lend.
	policy := &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PolicyName}}
	if err := cluster.Client.Patch(ctx, policy, mergePatch(`{"spec":{"settings":{"dryRun":false}}}`)); err != nil {
		return fmt.Errorf("ending the dry run: %w", err)
	}
	for _, name := range []string{serviceNamespace, batchNamespace} {
		if err := cluster.AddNamespace(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}); err != nil {
			return err
		}
	}
	for _, team := range teams() {
		weight := map[string]string{v1alpha1.AnnotationShareWeight: fmt.Sprint(team.weight)}
		if err := cluster.AddNamespace(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: team.name, Annotations: weight}}); err != nil {
			return err
		}
	}
	scheduler, err := cluster.StartScheduler(ctx, sandbox.SchedulerOptions{NoWait: true})
	if err != nil {
		return err
	}
	if _, err := cluster.StartController(ctx); err != nil {
		return err
	}
	return scheduler.WaitReady(ctx)
}

// showAsReady stands in for the controller manager, and counts what runs here as the installed workloads' pods:
// one scheduler, one controller, and an agent for each node.
func showAsReady(ctx context.Context, cluster *sandbox.Cluster, nodes int) (err error) {
	for _, name := range []string{"gleaner-scheduler", "gleaner-controller"} {
		deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: name}}
		one := mergePatch(`{"spec":{"replicas":1},"status":{"replicas":1,"updatedReplicas":1,"readyReplicas":1,"availableReplicas":1}}`)
		err = errors.Join(err, cluster.Client.Patch(ctx, deployment, one), cluster.Client.Status().Patch(ctx, deployment, one))
	}
	agents := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: "gleaner-agent"}}
	return errors.Join(err, cluster.Client.Status().Patch(ctx, agents, mergePatch(fmt.Sprintf(
		`{"status":{"desiredNumberScheduled":%d,"currentNumberScheduled":%[1]d,"updatedNumberScheduled":%[1]d,"numberReady":%[1]d,"numberAvailable":%[1]d}}`, nodes))))
}

func mergePatch(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }

// withLogs adds what Gleaner's components last said, since their logs go with the cluster.
func withLogs(err error, cluster *sandbox.Cluster) error {
	for _, process := range cluster.Processes() {
		if tail := process.LogTail(); tail != "" && process != cluster.APIServer {
			err = fmt.Errorf("%w\n\nThe log of the %s ends:\n%s", err, process.Name, tail)
		}
	}
	return err
}

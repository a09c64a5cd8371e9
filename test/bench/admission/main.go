// Command admission measures what adoption adds to the creation of a pod, and the controller's memory for many workloads.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"regexp"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/rules/sizing"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

const (
	podsPerSecond = 200
	podsPerJob    = 10
	measuredPods  = 3000
	workloads     = 20_000
	runsPerReport = 32
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	c, err := sandbox.Start(ctx, sandbox.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	controller, err := c.StartController(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(c.AddNode(ctx, sandbox.Node("node", "64", "256Gi")), learn(ctx, c, controller)); err != nil {
		return err
	}
	const rule = `{"spec": {"adopt": [{"name": "all", "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "adopted"}}}]}}`
	if err := c.Client.Patch(ctx, &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PolicyName}}, client.RawPatch(types.MergePatchType, []byte(rule))); err != nil {
		return err
	}
	for _, namespace := range []string{"unmatched", "adopted"} {
		if err := createPods(ctx, c, namespace); err != nil {
			return err
		}
	}
	return nil
}

// learn reports a run of each workload, and waits until the controller has stored them all.
func learn(ctx context.Context, c *sandbox.Cluster, controller *sandbox.Process) error {
	before, err := residentMiB(ctx, controller)
	for first := 0; first < workloads && err == nil; first += runsPerReport {
		status := sandbox.Offer("32", "128Gi")
		for i := first; i < first+runsPerReport; i++ {
			status.Runs = append(status.Runs, v1alpha1.Run{ID: strconv.Itoa(i), Namespace: fmt.Sprint("team-", i%200), Workload: strconv.Itoa(i), CPU: 300, Memory: 400})
		}
		err = c.Report(ctx, "node", status)
	}
	for stored := 0; stored < workloads && err == nil; time.Sleep(time.Second) {
		var configMap corev1.ConfigMap
		err = c.Client.Get(ctx, client.ObjectKey{Namespace: sandbox.Namespace, Name: installed.SizesConfigMap}, &configMap)
		records, _ := sizing.Decode(configMap.BinaryData["records"])
		stored = len(records)
	}
	after, afterErr := residentMiB(ctx, controller)
	fmt.Printf("the controller holds %.0f MiB with no workloads, and %.0f MiB once it has stored %d\n", before, after, workloads)
	return errors.Join(err, afterErr)
}

func residentMiB(ctx context.Context, process *sandbox.Process) (float64, error) {
	metrics, err := process.Metrics(ctx)
	found := regexp.MustCompile(`\nprocess_resident_memory_bytes (\S+)`).FindStringSubmatch(metrics)
	if found == nil {
		return 0, errors.Join(err, errors.New("the controller does not tell its memory"))
	}
	bytes, err := strconv.ParseFloat(found[1], 64)
	return bytes / (1 << 20), err
}

// createPods sends at a steady rate, whether or not the earlier answers have come.
func createPods(ctx context.Context, c *sandbox.Cluster, namespace string) error {
	template := sandbox.Pod(namespace, "", "1", "1Gi")
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	err := errors.Join(c.AddNamespace(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}), c.Report(ctx, "node", sandbox.Offer("32", "128Gi")))
	time.Sleep(2 * time.Second) // for the controller's view of the offer
	var pods []*corev1.Pod
	for i := 0; len(pods) < measuredPods && err == nil; i++ {
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("job-", i)}}
		job.Spec.Template.Spec = template.Spec
		err = c.Client.Create(ctx, job)
		for range podsPerJob {
			pod := template.DeepCopy()
			pod.Name, pod.OwnerReferences = fmt.Sprint("pod-", len(pods)), []metav1.OwnerReference{*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))}
			pods = append(pods, pod)
		}
	}
	if err != nil {
		return err
	}
	var senders errgroup.Group
	took, ticks := make([]time.Duration, len(pods)), time.Tick(time.Second/podsPerSecond)
	for i, pod := range pods {
		<-ticks
		senders.Go(func() error {
			start := time.Now()
			defer func() { took[i] = time.Since(start) }()
			return c.Clientset.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Body(pod).Do(ctx).Into(pod)
		})
	}
	err = senders.Wait()
	slices.Sort(took)
	adopted := slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod.Labels[v1alpha1.LabelAdoptedBy] == "" })
	fmt.Printf("%-9s %d of %d pods adopted; creation takes %s at p50, %s at p90 and %s at p99\n", namespace, len(adopted), len(took),
		took[len(took)/2].Round(10*time.Microsecond), took[len(took)*9/10].Round(10*time.Microsecond), took[len(took)*99/100].Round(10*time.Microsecond))
	return err
}

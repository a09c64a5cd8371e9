package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

const (
	// An urgent job, which may preempt the others, comes this often.
	urgentEvery = time.Hour
)

// team is a namespace that always has more work than room.
type team struct {
	name            string
	weight, backlog int
}

// teams has one that floods the queue, and gains nothing by it.
func teams() []team { return []team{{"flood", 1, 12}, {"reports", 1, 6}, {"research", 2, 6}} }

// job is one batch pod's life.
type job struct {
	team      string
	work      float64 // millicore-hours left to do
	submitted time.Time
	placed    bool
	refusal   string // the scheduler's latest
}

// queue is an endless supply of batch pods.
type queue struct {
	cluster    *sandbox.Cluster
	random     *rand.Rand
	unit       reclaimed.Resources // pods request one, two or four of these
	jobs       map[string]*job     // by namespace/name
	submitted  int
	lastUrgent time.Time
	results    *results
}

func keyOf(pod *corev1.Pod) string { return client.ObjectKeyFromObject(pod).String() }

// waiting counts one team's pods or, given "", all.
func (q *queue) waiting(team string) (count int) {
	for _, job := range q.jobs {
		if !job.placed && (team == "" || job.team == team) {
			count++
		}
	}
	return count
}

// refill submits pods until each backlog is full, and an urgent one if it is due.
func (q *queue) refill(ctx context.Context, now time.Time) error {
	if now.Sub(q.lastUrgent) >= urgentEvery {
		q.lastUrgent = now
		if err := q.submit(ctx, now, "research", "urgent", 4, 30*time.Minute); err != nil {
			return err
		}
	}
	// One pod of each team at a time, or the first would have the empty cluster to itself.
	for short := true; short; {
		short = false
		for _, team := range teams() {
			if q.waiting(team.name) >= team.backlog {
				continue
			}
			short = true
			if err := q.submit(ctx, now, team.name, "job", 1<<q.random.IntN(3), time.Duration(60+q.random.IntN(180))*time.Minute); err != nil {
				return err
			}
		}
	}
	return nil
}

// submit creates a pod as a user would write it, with ordinary requests.
func (q *queue) submit(ctx context.Context, now time.Time, team, kind string, units int64, length time.Duration) error {
	q.submitted++
	requests := reclaimed.Resources{CPU: units * q.unit.CPU, Memory: units * q.unit.Memory}
	pod := sandbox.Pod(team, fmt.Sprintf("%s-%d", kind, q.submitted), "", "")
	pod.Spec.Containers[0].Resources.Requests = requests.List()
	pod.Spec.SchedulerName = v1alpha1.SchedulerName
	if kind == "urgent" {
		pod.Spec.PriorityClassName = v1alpha1.PriorityClassReclaimedHigh
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationSuppressionTolerance, "1.5")
	}
	if err := q.cluster.Client.Create(ctx, pod); err != nil {
		return err
	}
	if got, _ := reclaimed.Requested(pod); got != requests || !reclaimed.Is(pod) {
		return fmt.Errorf("the webhook has not converted pod %s as written: it has requests of %v, not %v", pod.Name, got, requests)
	}
	q.jobs[keyOf(pod)] = &job{team: team, work: batchCPUShare * float64(requests.CPU) * length.Hours(), submitted: now}
	return nil
}

// review notes what the scheduler has done.
func (q *queue) review(now time.Time, pods []corev1.Pod) {
	present := map[string]*corev1.Pod{}
	for i := range pods {
		present[keyOf(&pods[i])] = &pods[i]
	}
	for key, job := range q.jobs {
		pod := present[key]
		if !job.placed && (pod == nil || pod.Spec.NodeName != "") {
			job.placed = true
			q.results.notePlaced(key, now.Sub(job.submitted), job.refusal)
		}
		if pod == nil { // only the scheduler deletes a pod without this queue's knowledge
			q.results.preempted++
			delete(q.jobs, key)
		} else if message := sandbox.WhyWaiting(pod); message != "" {
			job.refusal, _, _ = strings.Cut(message, ". ") // the rest is about its team
		}
	}
}

// work gives a pod CPU for a while, and removes it if that completes its job.
func (q *queue) work(ctx context.Context, pod *corev1.Pod, millicores int64, elapsed time.Duration) error {
	job := q.jobs[keyOf(pod)]
	if job == nil {
		return nil
	}
	if job.work -= float64(millicores) * elapsed.Hours(); job.work > 0 {
		return nil
	}
	q.results.finished++
	delete(q.jobs, keyOf(pod))
	return client.IgnoreNotFound(q.cluster.Client.Delete(ctx, pod, client.GracePeriodSeconds(0)))
}

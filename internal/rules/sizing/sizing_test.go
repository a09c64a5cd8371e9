package sizing

import (
	"fmt"
	"maps"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const gi = 1 << 30

func fourCores() *Ask {
	return &Ask{
		Requested: reclaimed.Resources{CPU: 4000, Memory: 8 * gi}, LargestOffer: reclaimed.Resources{CPU: 16_000, Memory: 20 * gi},
		Limits: reclaimed.Resources{CPU: reclaimed.Saturated, Memory: reclaimed.Saturated},
	}
}

func TestSize(t *testing.T) {
	quarter := v1alpha1.Run{CPU: 250, Memory: 250}
	five := []v1alpha1.Run{quarter, quarter, quarter, quarter, quarter}
	for name, c := range map[string]struct {
		runs        []v1alpha1.Run
		edit        func(*Ask)
		cpu, memory int64 // in millicores and MiB
	}{
		"an unknown workload":        {cpu: 4000, memory: 8192},
		"four runs":                  {runs: five[:4], cpu: 4000, memory: 8192},
		"five runs":                  {runs: five, cpu: 1040, memory: 2560},
		"and one that was cut short": {runs: append(five[:4:4], v1alpha1.Run{Memory: 1, Ending: v1alpha1.RunInterrupted}), cpu: 4000, memory: 8192},
		"an eviction for its memory": {runs: append(five[:5:5], v1alpha1.Run{Memory: 400, Ending: v1alpha1.RunOutgrown}), cpu: 1040, memory: 8192},
		"more than it requests":      {runs: []v1alpha1.Run{{CPU: 3000, Memory: 1500}}, cpu: 4000, memory: 14336},
		"more than any node lends":   {runs: []v1alpha1.Run{{Memory: 9000}}, cpu: 4000, memory: 18432},
		"more than its limit":        {runs: []v1alpha1.Run{{Memory: 1500}}, edit: func(a *Ask) { a.Limits.Memory = 9 * gi }, cpu: 4000, memory: 9216},
		"CPU that it does not state": {
			runs: []v1alpha1.Run{{CPU: 9600}, {CPU: 9600}, {CPU: 9600}, {CPU: 9600}, {CPU: 9600}},
			edit: func(a *Ask) { a.Requested.CPU, a.Unstated = 100, true }, cpu: 960, memory: 32,
		},
	} {
		var record Record
		for _, run := range c.runs {
			record.Learn(&run)
		}
		ask := fourCores()
		if c.edit != nil {
			c.edit(ask)
		}
		if got := record.Size(ask); got.CPU != c.cpu || got.Memory>>20 != c.memory {
			t.Errorf("%s: lent %dm and %dMi, want %dm and %dMi", name, got.CPU, got.Memory>>20, c.cpu, c.memory)
		}
	}
}

// play has a pod of four cores and 8Gi run for ten minutes, and returns what its node reports.
func play(use func(second int, pod *lending.ReclaimedPod), end func(*corev1.Pod)) (runs []v1alpha1.Run, urgent bool) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "team", UID: "uid"}}
	pod.Spec.Containers = []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Requests: fourCores().Requested.List()}}}
	SourceFor(pod).WriteTo(pod)
	var journal Journal
	now := time.Unix(1e9, 0)
	for second := range 600 {
		now = now.Add(time.Second)
		sample := lending.ReclaimedPod{Pod: reclaimed.Pod{UID: pod.UID}, Use: reclaimed.Resources{CPU: 2000, Memory: gi}}
		use(second, &sample)
		journal.Observe(now, []lending.ReclaimedPod{sample}, func(types.UID) *corev1.Pod { return pod })
	}
	pod.Status.Phase = corev1.PodSucceeded
	end(pod)
	urgent = journal.Ended(now, pod)
	return journal.Recent(now), urgent
}

func TestWhatARunTells(t *testing.T) {
	steady, succeeds := func(int, *lending.ReclaimedPod) {}, func(*corev1.Pod) {}
	for name, c := range map[string]struct {
		use         func(int, *lending.ReclaimedPod)
		end         func(*corev1.Pod)
		cpu, memory int32
		ending      v1alpha1.RunEnding
	}{
		"a steady one": {steady, succeeds, 500, 125, v1alpha1.RunWhole},
		"a peak in the last minute": {func(second int, pod *lending.ReclaimedPod) {
			if second > 590 {
				pod.Use.Memory = 6 * gi
			}
		}, succeeds, 500, 750, v1alpha1.RunWhole},
		"suppression is not taken for need": {func(second int, pod *lending.ReclaimedPod) {
			if second > 300 {
				pod.Use.CPU, pod.Throttled = 100, true
			}
		}, succeeds, 500, 125, v1alpha1.RunWhole},
		"a failure": {steady, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed }, 500, 125, v1alpha1.RunInterrupted},
		"a kill for memory": {steady, func(pod *corev1.Pod) {
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "OOMKilled"}}}}
		}, 500, 125, v1alpha1.RunOutgrown},
	} {
		runs, urgent := play(c.use, c.end)
		if len(runs) != 1 || runs[0].CPU != c.cpu || runs[0].Memory != c.memory || runs[0].Ending != c.ending || urgent != (c.ending == v1alpha1.RunOutgrown) {
			t.Errorf("%s: the runs are %+v, and urgent is %t", name, runs, urgent)
		}
	}
}

func TestRecordsAreBoundedAndExpire(t *testing.T) {
	now, records := time.Unix(1e9, 0), Records{}
	records.Learn(now, &v1alpha1.Run{Namespace: "quiet", Workload: "nightly", CPU: 1})
	for i := range MaxRecords + 1000 {
		records.Learn(now.Add(time.Hour), &v1alpha1.Run{Namespace: "flood", Workload: fmt.Sprint(i)})
	}
	if len(records) > MaxRecords || records.Of(now, "quiet", "nightly").Runs != 1 || records.Of(now.AddDate(0, 2, 0), "quiet", "nightly").Runs != 0 {
		t.Errorf("there are %d records, and the quiet team's is %+v", len(records), records.Of(now, "quiet", "nightly"))
	}
	encoded := records.Encode()
	if decoded, err := Decode(encoded); err != nil || !maps.Equal(decoded, records) || len(encoded)/len(records)*MaxRecords >= 1<<20 {
		t.Errorf("%d bytes decode to %d records, %v", len(encoded), len(decoded), err)
	}
	if _, err := Decode(encoded[:100]); err == nil {
		t.Error("damaged records were read")
	}
}

func TestOpensStoredRecords(t *testing.T) {
	stored, err := os.ReadFile("testdata/records-1")
	if err != nil {
		t.Fatal(err)
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1alpha1.LabelWorkload: "report"}}}
	records, err := Decode(stored)
	want := Record{Runs: 7, InWindow: 7, CPU: 0.25, Spread: 0.125, Memory: [2]float32{0.5, 0.75}, Growth: [2]float32{1.5, 1}, Seen: 30_000_000}
	if got := records.Of(time.Unix(60*30_000_000, 0), "team", SourceFor(pod).Key); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRunsOfOneWorkloadHaveOneName(t *testing.T) {
	for want, meta := range map[string]metav1.ObjectMeta{
		"mine":            {Labels: map[string]string{v1alpha1.LabelWorkload: "mine", "dag_id": "a", "task_id": "b"}},
		"CronJob/nightly": {OwnerReferences: []metav1.OwnerReference{{Kind: "Job", Name: "nightly-29979480", Controller: new(true)}}},
		"Job/shard-12":    {OwnerReferences: []metav1.OwnerReference{{Kind: "Job", Name: "shard-12", Controller: new(true)}}},
		"Deployment/web": {
			Labels: map[string]string{"pod-template-hash": "5d9"}, OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "web-5d9", Controller: new(true)}},
		},
		"Airflow/etl/load": {Labels: map[string]string{"dag_id": "etl", "task_id": "load"}},
		"Argo/train.fit": {
			Labels:      map[string]string{"workflows.argoproj.io/workflow": "train-x7k2p"},
			Annotations: map[string]string{"workflows.argoproj.io/node-name": "train-x7k2p[1].fit(3:a)(0)"},
		},
	} {
		if got := Workload(&corev1.Pod{ObjectMeta: meta}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestALimitRatioGoesByTheRequestAndNotByTheLoan(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1alpha1.LabelReclaimed: "true"}}}
	pod.Spec.Containers = []corev1.Container{{Name: "main"}}
	SourceFor(pod).WriteTo(pod)
	reclaimed.WriteLent(pod, reclaimed.Resources{CPU: 1000, Memory: gi})
	original := reclaimed.Original{"main": {Requests: fourCores().Requested.List()}}
	if got := original.PodLimits(pod, 2).Memory; got != 16*gi {
		t.Errorf("a pod that requests 8Gi is limited to %dMi", got>>20)
	}
}

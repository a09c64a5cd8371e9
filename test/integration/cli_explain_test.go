package integration

import (
	"fmt"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/rules/lending/evictions"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

func testExplainNode(t *testing.T, c cluster) {
	ns := c.fresh(t)
	c.lendOnBatchNodePool(t)
	c.reportAsAgent(t, ns, "n1", map[string]string{"pool": "batch"})
	c.placedPod(t, ns, "job", "n1", "4", "20Gi")
	late := sandbox.Pod(ns, "late", "2", "4Gi")
	late.Spec.NodeName = "n1"
	c.create(t, late)
	c.gleaner(t, "explain", "node/n1").says(t, 0,
		"Node n1 offers 12.1 CPU", `for node pool "batch"`, "capacity 32 128Gi", "ceiling 24 108.8Gi cpuSuppressPercent 75 (node pool batch), memoryEvictLowerPercent 85",
		"reserved 1 2Gi reservedResourceForAllocate (cpu: spec.settings, memory: spec.settings)", "budget 19", "online forecast 12", "new pods 8", "recent low 19", "is held for online pods that the agent has not watched",
		"online expected 12", "stretched 12.1", "acceptedSlowdown 1.1", "offer 12.1", "firm 11", "arrived 2 4Gi", "lent 4 20Gi", "free 6.1")

	c.reportAsAgent(t, ns, "n2", nil)
	c.editPolicy(t, func(spec *v1alpha1.ReclaimPolicySpec) { spec.NodePools = nil })
	c.gleaner(t, "explain", "node", "n2").says(t, 0, "not lending (DryRun)", "offer 17.38", "offered 0", "set dryRun: false", "The figures follow generation")
	c.lendingNode(t, "bare-report", "8", "16Gi")
	c.gleaner(t, "explain", "node/bare-report").says(t, 0, "ceiling - -", "offered 8 16Gi")
	c.addNode(t, "silent", "8", "8Gi")
	c.gleaner(t, "explain", "node/silent", "-o", "yaml").says(t, 0, "state: NoReport")
	c.addNode(t, "behind", "8", "8Gi")
	c.report(t, "behind", outdatedOffer("4", "4Gi"))
	c.gleaner(t, "explain", "node/behind").says(t, 0, "set the node's clock right")
	c.gleaner(t, "explain", "node/absent").says(t, 1, "not found")
	c.gleaner(t, "explain", "batch/web").says(t, 1, "takes a pod, its owner or node/NAME")
}

func testExplainPod(t *testing.T, c cluster) {
	t.Run("before a scheduler has seen it", func(t *testing.T) {
		ns := c.fresh(t)
		c.lendingNode(t, "n1", "4", "8Gi")
		c.addNode(t, "stale", "64", "256Gi")
		c.report(t, "stale", outdatedOffer("32", "64Gi"))
		c.create(t, sandbox.ReclaimedPod(ns, "job", "1", "1Gi"))
		c.gleaner(t, "explain", "-n", ns, "job").says(t, 0, "would fit on 1 node", "has said nothing of it yet", "kubectl gleaner doctor",
			"stale: its report is 20m old, and maxReportAge is 3m", "the node's clock is behind")
	})
	c.installGangCRD(t)
	c.scheduler(t)

	t.Run("the advised request is the most that the scheduler admits", func(t *testing.T) {
		ns := c.fresh(t)
		c.lendingNode(t, "far", "1", "64Gi")
		c.lendingNode(t, "near", "8", "64Gi")
		c.addNode(t, "silent", "64", "256Gi")
		tainted := sandbox.Node("tainted", "64", "256Gi")
		tainted.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
		c.addNodeObject(t, tainted)
		c.report(t, "tainted", sandbox.Offer("32", "64Gi"))
		c.placedPod(t, ns, "resident", "near", "5500m", "1Gi")
		job := sandbox.ReclaimedPod(ns, "job", "4", "2Gi")
		c.create(t, job)
		c.waitUnschedulable(t, job)
		c.gleaner(t, "explain", "-n", ns, "pod/job").says(t, 0,
			"no node can lend it 4 CPU and 2Gi of memory", "2 of 4: Insufficient gleaner.dev/millicpu", "1 of 4: node(s) had untolerated taint(s)",
			"near: short of 1.5 CPU", "far: short of 3 CPU", "silent: it has no report",
			"request at most 2.5 CPU and 2Gi of memory", "a priority above -1000")
		var e inspect.PodExplanation
		c.gleaner(t, "explain", "-n", ns, "job", "-o", "json").says(t, 0).decode(t, &e)
		if nearest := e.Nearest[0]; nearest.Node != "near" || nearest.Shortfall.Cpu().MilliValue() != 1500 {
			t.Errorf("the nearest node is %+v", nearest)
		}

		tooLarge, advised := sandbox.ReclaimedPod(ns, "too-large", "2501m", "2Gi"), sandbox.ReclaimedPod(ns, "advised", "2500m", "2Gi")
		c.create(t, tooLarge)
		c.waitUnschedulable(t, tooLarge)
		c.create(t, advised)
		c.waitBound(t, advised)
	})

	t.Run("the advised tolerance is one that the scheduler admits", func(t *testing.T) {
		ns := c.fresh(t)
		status := sandbox.Offer("8", "16Gi")
		status.CPUBudget = new(resource.MustParse("3"))
		c.addNode(t, "busy", "64", "256Gi")
		c.report(t, "busy", status)
		strict, advised := sandbox.ReclaimedPod(ns, "strict", "4", "1Gi"), sandbox.ReclaimedPod(ns, "advised", "4", "1Gi")
		withSuppressionTolerance("1.2")(strict)
		withSuppressionTolerance("1.34")(advised)
		c.create(t, strict)
		c.waitUnschedulable(t, strict)
		c.gleaner(t, "explain", "-n", ns, "strict").says(t, 0, "rate would be 1.33", "allow a rate of 1.34", "remove gleaner.dev/suppression-tolerance", "wait for online use")
		c.create(t, advised)
		c.waitBound(t, advised)
	})

	t.Run("a gang that is short of members", func(t *testing.T) {
		ns := c.fresh(t)
		c.lendingNode(t, "n1", "8", "16Gi")
		member := sandbox.ReclaimedPod(ns, "member", "1", "1Gi")
		member.Labels[podgroup.PodGroupLabel] = "train"
		c.create(t, member)
		c.gleaner(t, "explain", "-n", ns, "member").says(t, 0, "PodGroup train, which does not exist")
		c.create(t, &podgroup.PodGroup{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "train"}, Spec: podgroup.PodGroupSpec{MinMember: 3}})
		c.gleaner(t, "explain", "-n", ns, "member").says(t, 0, "None is bound until 3 can be", "create 2 more pods")
	})

	t.Run("slow, and then evicted", func(t *testing.T) {
		ns := c.fresh(t)
		c.lendingNode(t, "n1", "8", "16Gi")
		job := c.placedPod(t, ns, "job", "n1", "2", "1Gi", withSuppressionTolerance("2"))
		other := c.placedPod(t, ns, "other", "n1", "6", "1Gi", func(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/keep"} })
		c.gleaner(t, "explain", "-n", ns, "job").says(t, 0, "is not suppressed", "tolerates a rate of up to 2", "no memory limit of its own")
		c.report(t, "n1", sandbox.Offer("2", "16Gi"))
		c.gleaner(t, "explain", "-n", ns, "job").says(t, 0, "count on 500m of the 2 CPU", "suppression rate of 4", "above its tolerance of 2. If that lasts 5m0s")

		c.create(t, &eventsv1.Event{
			ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "job.1"}, EventTime: metav1.NowMicro(), Type: corev1.EventTypeWarning,
			Regarding: corev1.ObjectReference{Kind: "Pod", Namespace: ns, Name: job.Name, UID: job.UID}, Action: "Evict",
			Reason: v1alpha1.EventEvictedForSuppression, Note: "the agent's figures", ReportingController: "gleaner.dev/agent", ReportingInstance: "n1",
		})
		c.remove(t, job)
		c.gleaner(t, "explain", "-n", ns, "job").says(t, 0, "was evicted because it was suppressed past its tolerance", "the agent's figures")
		c.placedPod(t, ns, "job", "n1", "100m", "1Gi")
		c.gleaner(t, "explain", "-n", ns, "job", "-o", "json").says(t, 0, `"state": "Suppressed"`)

		must(t, c.Client.SubResource("eviction").Create(t.Context(), other, &policyv1.Eviction{}))
		c.gleaner(t, "explain", "-n", ns, "other").says(t, 0, "it may have been drained", "EvictionByEvictionAPI")
		c.update(t, other, func() { other.Finalizers = nil })
	})

	t.Run("a Job's story, and each eviction's real cause", func(t *testing.T) {
		ns := c.fresh(t)
		template := sandbox.Pod(ns, "", "1", "3Gi")
		template.Spec.RestartPolicy, template.Spec.SchedulerName = corev1.RestartPolicyOnFailure, v1alpha1.SchedulerName
		job := &batchv1.Job{
			ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "train"},
			Spec:       batchv1.JobSpec{BackoffLimit: new(int32(1)), Template: corev1.PodTemplateSpec{Spec: template.Spec}},
		}
		c.create(t, job)
		for i, event := range [][3]string{
			{"train-aaaaa", v1alpha1.EventSuppressed, "for 5 minutes"},
			{"train-aaaaa", v1alpha1.EventEvictedForMemory, "this pod holds 1024Mi and is lent 3072Mi: " + string(evictions.OthersNeed)},
			{"train-bbbbb", reclaimed.EventFellBack, "No lent room came"},
			{"train-1-ccccc", v1alpha1.EventEvictedForMemory, "another Job's: " + string(evictions.OwnGrowth)},
		} {
			c.create(t, &eventsv1.Event{
				ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: fmt.Sprint("event.", i)}, EventTime: metav1.NowMicro(), Type: corev1.EventTypeWarning, Action: "Reclaim",
				Regarding: corev1.ObjectReference{Kind: "Pod", Namespace: ns, Name: event[0]}, Reason: event[1], Note: event[2], ReportingController: "gleaner.dev/agent", ReportingInstance: "n1",
			})
		}
		job.Status = batchv1.JobStatus{Failed: 2, StartTime: new(metav1.Now())}
		for _, kind := range []batchv1.JobConditionType{batchv1.JobFailureTarget, batchv1.JobFailed} {
			job.Status.Conditions = append(job.Status.Conditions, batchv1.JobCondition{Type: kind, Status: corev1.ConditionTrue, Reason: batchv1.JobReasonBackoffLimitExceeded, Message: "too often"})
		}
		must(t, c.Client.Status().Update(t.Context(), job))
		story := c.gleaner(t, "explain", "-n", ns, "job/train").says(t, 0, "has failed, and has no pods now", "BackoffLimitExceeded", "2 failures counted against its backoffLimit of 1",
			"1 eviction, 1 fallback and 1 pod suppressed", "Pod train-aaaaa was suppressed. for 5 minutes", "its requests are not at fault", "restartPolicy: Never")
		if story.lacks("really uses") == nil || story.lacks("ask again") == nil {
			t.Error("the advice is another's")
		}
		c.gleaner(t, "explain", "-n", ns, "train-aaaaa").says(t, 0, "its requests are not at fault")
		c.gleaner(t, "explain", "-n", ns, "train-1-ccccc").says(t, 0, "request the memory that the pod really uses")
	})

	t.Run("online and unknown pods", func(t *testing.T) {
		ns := c.fresh(t)
		c.create(t, sandbox.Pod(ns, "web", "1", "1Gi"))
		c.gleaner(t, "explain", "-n", ns, "web").says(t, 0, "is online")
		c.gleaner(t, "explain", "-n", ns, "absent").says(t, 1, `pods "absent" not found in namespace `+ns)
	})
}

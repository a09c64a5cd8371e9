package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

const (
	// A fifth of a node's pods are reclaimed.
	podsOnANode, reclaimedOnANode = 20, 4
	teams                         = 100
)

// fill adds nodes, their pods, and for each team a Job that has one pod waiting too.
func fill(ctx context.Context, c *sandbox.Cluster, nodes int) (err error) {
	encoder := scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), corev1.SchemeGroupVersion)
	objects := map[string][]byte{}
	add := func(resource string, object client.Object) {
		object.SetUID(types.UID(object.GetName()))
		object.SetCreationTimestamp(metav1.Now())
		encoded, encodeErr := runtime.Encode(encoder, object)
		objects[strings.ReplaceAll(resource+"/"+object.GetNamespace()+"/"+object.GetName(), "//", "/")], err = encoded, errors.Join(err, encodeErr)
	}
	var jobs []metav1.OwnerReference
	for team := range min(teams, nodes) {
		namespace := fmt.Sprint("team-", team)
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("job-", team)}}
		job.Spec.Template.Spec = sandbox.Pod("", "", "1", "1Gi").Spec
		job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
		err = errors.Join(err, c.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}), c.Client.Create(ctx, job))
		jobs = append(jobs, *metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job")))
		add("pods", fleshedOut(sandbox.ReclaimedPod(namespace, job.Name+"-waits", "20", "1Gi"), "", jobs[team]))
	}
	for i := 0; i < nodes && err == nil; i++ {
		node, team := fmt.Sprint("node-", i), i%teams
		add("minions", sandbox.Node(node, "32", "128Gi"))
		for p := range podsOnANode {
			namespace := fmt.Sprint("team-", team)
			if p < reclaimedOnANode {
				add("pods", fleshedOut(sandbox.ReclaimedPod(namespace, fmt.Sprintf("job-%d-%d%04d", team, p, i), "1", "1Gi"), node, jobs[team]))
				continue
			}
			set := fmt.Sprintf("web-%d-5d9c", p)
			owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: set, UID: types.UID(namespace + set), Controller: new(true)}
			add("pods", fleshedOut(sandbox.Pod(namespace, fmt.Sprintf("%s-%05d", set, i), "1", "4Gi"), node, owner))
		}
		err = errors.Join(err, c.Store(ctx, objects))
		clear(objects)
	}
	if err != nil {
		return err
	}
	// A list waits for the API server's cache to catch up.
	return sandbox.Poll(ctx, func() error {
		return c.Client.List(ctx, &corev1.PodList{}, client.MatchingFields{"spec.nodeName": "node-0"})
	})
}

// fleshedOut makes a pod about as large as real ones are, which is 5 KB.
func fleshedOut(pod *corev1.Pod, node string, owner metav1.OwnerReference) *corev1.Pod {
	pod.Spec.NodeName, pod.OwnerReferences, pod.Status.Phase = node, []metav1.OwnerReference{owner}, corev1.PodPending
	for i := range 20 {
		pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: strings.Repeat("v", 40)})
	}
	fields := fmt.Appendf(nil, `{"f:spec":{"f:%s":{}}}`, strings.Repeat("x", 3000))
	pod.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kube-controller-manager", Operation: "Update", APIVersion: "v1", FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(string(fields))}}
	if node != "" {
		pod.Status.Phase = corev1.PodRunning
		for _, kind := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
			pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()})
		}
	}
	return pod
}

// storeReports writes them anew if they are about to be outdated.
func storeReports(ctx context.Context, c *sandbox.Cluster, nodes int) error {
	var first v1alpha1.NodeHeadroom
	if c.Client.Get(ctx, client.ObjectKey{Name: "node-0"}, &first) == nil && time.Since(first.Status.UpdateTime.Time) < time.Minute {
		return nil
	}
	for i := range nodes {
		report := v1alpha1.NodeHeadroom{
			TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "NodeHeadroom"},
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", i), UID: types.UID(fmt.Sprint("report-", i))}, Status: sandbox.Offer("12", "48Gi"),
		}
		report.Status.OnlineRequests, report.Status.CPU, report.Status.Memory = sandbox.Resources("16", "64Gi"), &v1alpha1.Terms{}, &v1alpha1.Terms{}
		encoded, err := json.Marshal(report)
		if err = errors.Join(err, c.Store(ctx, map[string][]byte{"gleaner.dev/nodeheadrooms/" + report.Name: encoded})); err != nil {
			return err
		}
	}
	return sandbox.Poll(ctx, func() error { return c.Client.List(ctx, &v1alpha1.NodeHeadroomList{}, client.Limit(1)) })
}

package admission

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"
	"k8s.io/utils/ptr"
	"pgregory.net/rapid"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// anyPod has up to four containers of any kind. The pod and each of those may have a request and a limit for each resource.
func anyPod(t *rapid.T) *corev1.Pod {
	pod := &corev1.Pod{}
	for i := range rapid.IntRange(1, 4).Draw(t, "containers") {
		container := corev1.Container{Name: fmt.Sprint("c", i)}
		ensureLists(&container.Resources)
		for _, l := range lendables() {
			request := rapid.Int64Range(1, 1<<40).Draw(t, "request")
			if rapid.Bool().Draw(t, "has a request") {
				container.Resources.Requests[l.native] = l.quantity(request)
			}
			if rapid.Bool().Draw(t, "has a limit") {
				container.Resources.Limits[l.native] = l.quantity(request * rapid.Int64Range(1, 4).Draw(t, "ratio"))
			}
		}
		switch kind := rapid.SampledFrom([]string{"regular", "init", "sidecar"}).Draw(t, "kind"); {
		case i == 0 || kind == "regular":
			pod.Spec.Containers = append(pod.Spec.Containers, container)
		case kind == "sidecar":
			container.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			fallthrough
		default:
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, container)
		}
	}
	if rapid.Bool().Draw(t, "has an overhead") {
		pod.Spec.Overhead = reclaimed.Resources{CPU: 250, Memory: 120 << 20}.List()
	}
	shared := &corev1.ResourceRequirements{}
	ensureLists(shared)
	for _, l := range lendables() {
		// The API server wants these to be no less than the containers'.
		request := rapid.Int64Range(1<<44, 1<<45).Draw(t, "pod-level request")
		if rapid.IntRange(0, 3).Draw(t, "has a pod-level request") == 0 {
			shared.Requests[l.native] = l.quantity(request)
		}
		if rapid.IntRange(0, 3).Draw(t, "has a pod-level limit") == 0 {
			shared.Limits[l.native] = l.quantity(2 * request)
		}
	}
	if hasNative(shared) {
		pod.Spec.Resources = shared
	}
	return pod
}

// asKubernetes returns what Kubernetes would reserve for the pod and limit it to, if a request that nothing states were Gleaner's default.
func asKubernetes(pod *corev1.Pod) (requests, limits reclaimed.Resources) {
	pod = pod.DeepCopy()
	shared := ptr.Deref(pod.Spec.Resources, corev1.ResourceRequirements{})
	for _, l := range lendables() {
		_, podRequests := shared.Requests[l.native]
		podLimit, podLimits := shared.Limits[l.native]
		anyRequests := false
		for container := range reclaimed.Containers(pod) {
			own := &container.Resources
			limit, limited := own.Limits[l.native]
			_, requested := own.Requests[l.native]
			switch {
			case requested:
			case limited:
				own.Requests[l.native] = limit
			case !podRequests && !podLimits:
				own.Requests[l.native] = l.quantity(l.fallback)
			}
			anyRequests = anyRequests || requested || limited
			// The kubelet limits a pod only if it limits each container.
			if !limited {
				own.Limits[l.native] = l.quantity(reclaimed.Saturated)
			}
		}
		if podLimits && !podRequests && !anyRequests {
			shared.Requests[l.native] = podLimit
		}
	}
	options := resourcehelper.PodResourcesOptions{}
	return reclaimed.FromList(resourcehelper.PodRequests(pod, options)), reclaimed.FromList(resourcehelper.PodLimits(pod, options))
}

func TestAnyPodBorrowsAndIsLimitedToWhatKubernetesWouldGiveIt(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1") // the same cases on every run, unless another seed is asked for
	}
	rapid.Check(t, func(t *rapid.T) {
		after := func(pod *corev1.Pod, step func(*corev1.Pod) error) *corev1.Pod {
			pod = pod.DeepCopy()
			if err := step(pod); err != nil {
				t.Fatal(err)
			}
			return pod
		}
		written, byName := anyPod(t), rapid.Bool().Draw(t, "by name")
		conversion := func(pod *corev1.Pod) error {
			_, err := convert(pod, terms{byName: byName})
			return err
		}
		lent := after(written, conversion)
		if qos.ComputePodQOS(lent) != corev1.PodQOSBestEffort || reclaimed.ByName(lent) != byName || !equality.Semantic.DeepEqual(after(lent, conversion), lent) {
			t.Fatalf("the pod is not BestEffort, has the wrong form, or changes in a second pass: %v", lent)
		}
		original, _ := reclaimed.OriginalResources(lent)
		if requests, limits := asKubernetes(written); reclaimed.Requests(lent) != requests || original.PodLimits(lent, 0) != limits {
			t.Fatalf("it is lent %v and limited to %v, want %v and %v", reclaimed.Requests(lent), original.PodLimits(lent, 0), requests, limits)
		}
		restored := after(lent, passThrough)
		if reclaimed.Is(restored) || len(restored.Labels)+len(restored.Annotations) > 0 {
			t.Fatalf("the inverse of %v is %v", lent, restored)
		}
		same := func(a, b *corev1.Container) bool { return equality.Semantic.DeepEqual(a.Resources, b.Resources) }
		if !byName && (!equality.Semantic.DeepEqual(restored.Spec.Resources, written.Spec.Resources) ||
			!slices.EqualFunc(slices.Collect(reclaimed.Containers(restored)), slices.Collect(reclaimed.Containers(written)), same)) {
			t.Fatalf("%v came back as %v", written.Spec, restored.Spec)
		}
	})
}

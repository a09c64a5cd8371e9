package admission

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"
	"pgregory.net/rapid"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// anyPod has up to four containers of any kind, each with or without a request and a limit for each resource.
func anyPod(t *rapid.T) *corev1.Pod {
	pod := &corev1.Pod{}
	for i := range rapid.IntRange(1, 4).Draw(t, "containers") {
		container := corev1.Container{Name: fmt.Sprint("c", i)}
		ensureLists(&container.Resources)
		for _, l := range lendables() {
			request := rapid.Int64Range(0, 1<<40).Draw(t, "request")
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
	return pod
}

func TestAnyConversionKeepsWhatWasWrittenAndCanBeUndone(t *testing.T) {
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
		conversion := func(pod *corev1.Pod) error {
			_, err := convert(pod, 2)
			return err
		}
		written := anyPod(t)
		lent := after(written, conversion)
		restored := after(lent, passThrough)
		if qos.ComputePodQOS(lent) != corev1.PodQOSBestEffort || !equality.Semantic.DeepEqual(after(lent, conversion), lent) {
			t.Fatalf("the pod is not BestEffort, or a second pass changes it: %v", lent)
		}
		if reclaimed.Is(restored) || len(restored.Labels)+len(restored.Annotations) > 0 || reclaimed.OnlineRequests(restored) != reclaimed.Requests(lent) {
			t.Fatalf("the inverse of %v is %v", lent, restored)
		}
		lents, restoreds := slices.Collect(reclaimed.Containers(lent)), slices.Collect(reclaimed.Containers(restored))
		for i, container := range slices.Collect(reclaimed.Containers(written)) {
			requests, limits := reclaimed.FromList(container.Resources.Requests), reclaimed.FromList(container.Resources.Limits)
			want := reclaimed.Resources{CPU: cmp.Or(requests.CPU, limits.CPU, 100), Memory: cmp.Or(requests.Memory, limits.Memory, 128<<20)}
			back := restoreds[i].Resources
			if reclaimed.ContainerRequests(lents[i]) != want || reclaimed.FromList(back.Requests) != want || reclaimed.FromList(back.Limits) != limits {
				t.Fatalf("%v became %v, and then %v", container.Resources, lents[i].Resources, back)
			}
		}
	})
}

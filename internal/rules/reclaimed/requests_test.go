package reclaimed

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func lentContainer(name, millicpu, memory string) corev1.Container {
	return corev1.Container{Name: name, Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
		v1alpha1.ResourceMilliCPU: resource.MustParse(millicpu), v1alpha1.ResourceMemory: resource.MustParse(memory),
	}}}
}

func nativeContainer(cpu string) corev1.Container {
	return corev1.Container{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}}}
}

func podOf(containers ...corev1.Container) *corev1.Pod {
	return &corev1.Pod{Spec: corev1.PodSpec{Containers: containers}}
}

func TestRequests(t *testing.T) {
	sidecar, setup, app := lentContainer("sidecar", "200", "0"), lentContainer("setup", "4000", "0"), lentContainer("app", "100", "0")
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	withInit := func(init ...corev1.Container) *corev1.Pod {
		pod := podOf(app)
		pod.Spec.InitContainers, pod.Spec.Overhead = init, corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("250m")}
		return pod
	}
	for name, c := range map[string]struct {
		pod          *corev1.Pod
		lent, online Resources
	}{
		"a sidecar runs beside a later init container": {pod: withInit(sidecar, setup), lent: Resources{CPU: 4450}},
		"but not beside an earlier one":                {pod: withInit(setup, sidecar), lent: Resources{CPU: 4250}},
		"a sum too large saturates":                    {pod: podOf(lentContainer("a", "1", "5Ei"), lentContainer("b", "1", "5Ei")), lent: Resources{2, Saturated}},
		"so does a request too large":                  {pod: podOf(lentContainer("a", "1e30", "0")), lent: Resources{CPU: Saturated}},
		"and one too large in millicores":              {pod: podOf(nativeContainer("1E")), online: Resources{CPU: Saturated}},
		"0.5 is 500m":                                  {pod: podOf(nativeContainer("0.5"), nativeContainer("500m")), online: Resources{CPU: 1000}},
		"a request of zero leaves a pod online":        {pod: podOf(lentContainer("a", "0", "0"), nativeContainer("1")), online: Resources{CPU: 1000}},
		"a reclaimed pod is counted once":              {pod: podOf(app, nativeContainer("1")), lent: Resources{CPU: 100}},
	} {
		t.Run(name, func(t *testing.T) {
			if lent, online := Requests(c.pod), OnlineRequests(c.pod); lent != c.lent || online != c.online {
				t.Errorf("lent %v and online %v, want %v and %v", lent, online, c.lent, c.online)
			}
			if want := c.lent != (Resources{}); Is(c.pod) != want {
				t.Errorf("Is = %v, want %v", !want, want)
			}
		})
	}
}

func TestTolerance(t *testing.T) {
	annotated := func(pod *corev1.Pod, text string) *corev1.Pod {
		pod.Annotations = map[string]string{v1alpha1.AnnotationSuppressionTolerance: text}
		return pod
	}
	batch := func() *corev1.Pod { return podOf(lentContainer("a", "1", "1")) }
	for text, want := range map[string]Rate{"1": 1, "1.5": 1.5, "1e3": 1000} {
		if got, err := Tolerance(annotated(batch(), text)); got != want || err != nil {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "abc", "0.99", "0", "-2", "NaN", "Inf", "1e999", "1,5"} {
		if _, err := Tolerance(annotated(batch(), text)); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
	if got, err := Tolerance(batch()); got != AnyRate || err != nil {
		t.Errorf("no annotation gave %v, %v", got, err)
	}
	if _, err := Tolerance(annotated(podOf(nativeContainer("1")), "2")); err == nil {
		t.Error("a tolerance on an online pod was accepted")
	}
}

func TestRateIsComparedByMultiplying(t *testing.T) {
	for _, c := range []struct {
		rate             Rate
		requests, budget int64
		exceeded         bool
	}{
		{1.15, 115, 100, false}, {1.15, 116, 100, true}, {5, 1, 0, true}, {5, 0, 0, false},
		{AnyRate, Saturated, 0, false}, {1e300, Saturated, 1, false},
	} {
		if got := c.rate.Exceeded(c.requests, c.budget); got != c.exceeded {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestAPodThatRequestsNothingIsReadByItsMarks(t *testing.T) {
	usual := Resources{DefaultCPU, DefaultMemory}
	for lent, want := range map[string]Resources{
		`{"cpu":"500m","memory":"1Gi"}`: {500, 1 << 30}, `{"cpu":2,"memory":0}`: {2000, 0},
		"": usual, "null": usual, "{": usual, `{"cpu":"1"}`: usual, `{"cpu":"0","memory":"-1"}`: usual, `{"cpu":"1e-999999999","memory":"1"}`: usual,
	} {
		pod := podOf(nativeContainer("0"))
		pod.Annotations = map[string]string{v1alpha1.AnnotationLent: lent}
		if Is(pod) || Requests(pod) != (Resources{}) {
			t.Fatal("a pod without the label is reclaimed")
		}
		pod.Labels = map[string]string{v1alpha1.LabelReclaimed: "true"}
		if got := Requests(pod); !Is(pod) || got != want {
			t.Errorf("%s is read as %v, want %v", lent, got, want)
		}
		if pod.Spec.Containers[0] = nativeContainer("1"); Is(pod) {
			t.Fatal("a pod with native requests is reclaimed")
		}
	}
}

func TestLimits(t *testing.T) {
	const gi = 1 << 30
	for name, c := range map[string]struct {
		record string
		want   Resources
	}{
		"nothing recorded":          {"", Resources{Saturated, 4 * gi}},
		"recorded limits add up":    {`{"a":{"limits":{"cpu":"2","memory":"1Gi"}},"b":{"limits":{"cpu":"500m","memory":"1Gi"}}}`, Resources{2500, 2 * gi}},
		"one container without any": {`{"a":{"limits":{"cpu":"2","memory":"1Gi"}},"b":{}}`, Resources{Saturated, 3 * gi}},
		"memory is capped":          {`{"a":{"limits":{"cpu":"1","memory":"1Ei"}},"b":{"limits":{"cpu":"1","memory":"9Gi"}}}`, Resources{2000, 4 * gi}},
	} {
		t.Run(name, func(t *testing.T) {
			pod := podOf(lentContainer("a", "100", "1Gi"), lentContainer("b", "100", "1Gi"))
			if c.record != "" {
				pod.Annotations = map[string]string{v1alpha1.AnnotationOriginalResources: c.record}
			}
			original, err := OriginalResources(pod)
			if got := original.PodLimits(pod, 2); err != nil || got != c.want {
				t.Errorf("got %v, %v, want %v", got, err, c.want)
			}
		})
	}
}

func TestMalformedRecordIsAnError(t *testing.T) {
	for _, text := range []string{
		"", "null", "[]", "{", `{"a":{"limit":{"cpu":"1"}}}`, `{"a":{"limits":{"cpu":"lots"}}}`,
		`{"a":{"limits":{"cpu":"-1"}}}`, `{"a":{"limits":{"cpus":"1"}}}`, `{"a":null}`, `{"a":{"limits":{"cpu":"1e-999999999"}}}`, `{"a":{"limits":{"cpu":null}}}`,
	} {
		pod := podOf()
		pod.Annotations = map[string]string{v1alpha1.AnnotationOriginalResources: text}
		if original, err := OriginalResources(pod); err == nil {
			t.Errorf("%q was read as %v", text, original)
		}
	}
}

func TestRecordHoldsCPUAndMemoryOnly(t *testing.T) {
	container := nativeContainer("500m")
	container.Name = "app"
	container.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi"), "example.com/gpu": resource.MustParse("1")}
	pod, original := podOf(container), Original{}
	original.Record(&container)
	original.WriteTo(pod)
	if got, want := pod.Annotations[v1alpha1.AnnotationOriginalResources], `{"app":{"limits":{"memory":"1Gi"},"requests":{"cpu":"500m"}}}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

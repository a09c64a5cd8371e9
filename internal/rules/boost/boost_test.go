package boost

import (
	"errors"
	"flag"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"
	"pgregory.net/rapid"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// container has this CPU in millicores, where zero is none, and a memory request equal to its limit.
func container(name string, request, limit int64) corev1.Container {
	list := func(milli int64) corev1.ResourceList {
		list := corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")}
		if milli > 0 {
			list[corev1.ResourceCPU] = reclaimed.CPUQuantity(milli)
		}
		return list
	}
	return corev1.Container{Name: name, Resources: corev1.ResourceRequirements{Requests: list(request), Limits: list(limit)}}
}

func asking(amount string, containers ...corev1.Container) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{v1alpha1.AnnotationStartupBoost: amount}},
		Spec:       corev1.PodSpec{Containers: containers},
	}
}

func annotated(pod *corev1.Pod, key, value string) *corev1.Pod {
	pod.Annotations[key] = value
	return pod
}

func edited(pod *corev1.Pod, edit func(*corev1.PodSpec)) *corev1.Pod {
	edit(&pod.Spec)
	return pod
}

func limitOnly(pod *corev1.Pod) *corev1.Pod {
	return annotated(pod, v1alpha1.AnnotationStartupBoostMode, modeLimitOnly)
}

func admitAll(*corev1.Pod) error { return nil }

func apply(t rapid.TB, pod *corev1.Pod, limits Limits) string {
	t.Helper()
	request, err := Requested(pod)
	if err != nil {
		t.Fatal(err)
	}
	warnings, err := request.Apply(pod, limits)
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(warnings, "\n")
}

func TestApply(t *testing.T) {
	app := func(request, limit int64) corev1.Container { return container("app", request, limit) }
	for name, test := range map[string]struct {
		pod     *corev1.Pod
		maxCPU  int64
		want    cpu
		warning string
	}{
		"a factor multiplies":                    {pod: asking("1.5x", app(200, 1000)), want: cpu{300, 1500}},
		"a plus adds":                            {pod: asking(" +1500m ", app(200, 1000)), want: cpu{1700, 2500}},
		"no limit stays no limit":                {pod: asking("+2", app(200, 0)), want: cpu{2200, 0}},
		"LimitOnly leaves the request":           {pod: limitOnly(asking("3x", app(200, 1000))), want: cpu{200, 3000}},
		"Guaranteed stays Guaranteed":            {pod: asking("3x", app(500, 500)), want: cpu{1500, 1500}},
		"Guaranteed does not become pinned":      {pod: asking("2x", app(500, 500)), want: cpu{999, 999}, warning: "pinned"},
		"pinned CPUs are skipped":                {pod: asking("2x", app(2000, 2000)), want: cpu{2000, 2000}, warning: "pinned"},
		"LimitOnly would make Guaranteed burst":  {pod: limitOnly(asking("3x", app(500, 500))), want: cpu{500, 500}, warning: "QoS"},
		"Burstable stays Burstable at the cap":   {pod: asking("2x", app(500, 1000)), maxCPU: 1000, want: cpu{999, 1000}, warning: "QoS"},
		"the cap lowers nothing that was there":  {pod: asking("2x", app(500, 8000)), maxCPU: 750, want: cpu{750, 8000}, warning: "--max-boost-cpu"},
		"no request cannot be given one":         {pod: asking("+1", app(0, 0)), warning: "no CPU request"},
		"LimitOnly needs a limit":                {pod: limitOnly(asking("3x", app(200, 0))), want: cpu{200, 0}, warning: "no CPU limit"},
		"a container that is not listed is left": {pod: annotated(asking("3x", app(200, 0), container("b", 1, 0)), v1alpha1.AnnotationStartupBoostContainers, "b,"), want: cpu{200, 0}},
		"a duration that the timeout cuts short": {pod: annotated(asking("3x", app(200, 0)), v1alpha1.AnnotationStartupBoostDuration, "1h"), want: cpu{600, 0}, warning: "timeout of 10m"},
		"VPA's first form":                       {pod: annotated(asking("3x", app(200, 0)), vpaBoost, "{}"), want: cpu{200, 0}, warning: "another tool"},
		"a pod that VPA sizes":                   {pod: annotated(asking("3x", app(200, 0)), vpaUpdates, ""), want: cpu{200, 0}, warning: "another tool"},
		"kube-startup-cpu-boost":                 {pod: annotated(asking("3x", app(200, 0)), kubeStartupBoost, "{}"), want: cpu{200, 0}, warning: "another tool"},
		"a static pod":                           {pod: annotated(asking("3x", app(200, 0)), corev1.MirrorPodAnnotationKey, ""), want: cpu{200, 0}, warning: "static"},
		"a container that restarts on resize": {want: cpu{200, 0}, warning: "resizePolicy", pod: edited(asking("3x", app(200, 0)), func(spec *corev1.PodSpec) {
			spec.Containers[0].ResizePolicy = []corev1.ContainerResizePolicy{{ResourceName: corev1.ResourceCPU, RestartPolicy: corev1.RestartContainer}}
		})},
		"pod-level resources": {want: cpu{200, 0}, warning: "pod-level", pod: edited(asking("3x", app(200, 0)), func(spec *corev1.PodSpec) {
			spec.Resources = new(app(1000, 1000).Resources)
		})},
	} {
		t.Run(name, func(t *testing.T) {
			warnings := apply(t, test.pod, Limits{MaxCPU: test.maxCPU, Admits: admitAll})
			got := cpuOf(test.pod.Spec.Containers[0].Resources)
			if got != test.want || !strings.Contains(warnings, test.warning) || test.warning == "" && warnings != "" {
				t.Errorf("got %v with warnings %q, want %v with %q", got, warnings, test.want, test.warning)
			}
		})
	}
}

func TestOfInitContainersOnlyAListedSidecarIsBoosted(t *testing.T) {
	pod := annotated(asking("2x", container("app", 100, 0)), v1alpha1.AnnotationStartupBoostContainers, "setup, proxy")
	pod.Spec.InitContainers = []corev1.Container{container("setup", 100, 0), container("proxy", 100, 0)}
	pod.Spec.InitContainers[1].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	warnings := apply(t, pod, Limits{Admits: admitAll})
	const want = `{"cpu":{"proxy":"200m/0"},"duration":"0s","timeout":"10m0s"}`
	if got := pod.Annotations[AnnotationApplied]; got != want || !strings.Contains(warnings, `"setup" skipped`) {
		t.Errorf("recorded %s with warnings %q", got, warnings)
	}
}

func TestAnyBoostKeepsTheClassFitsAndCanBeUndone(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1") // the same cases on every run, unless another seed is asked for
	}
	rapid.Check(t, func(t *rapid.T) {
		pod := asking(rapid.SampledFrom([]string{"1x", "1.1x", "2x", "3x", "+1m", "+500m", "+2"}).Draw(t, "amount"))
		for _, name := range []string{"a", "b", "c"}[:rapid.IntRange(1, 3).Draw(t, "containers")] {
			request := rapid.SampledFrom([]int64{0, 250, 500, 999, 1000}).Draw(t, "request")
			pod.Spec.Containers = append(pod.Spec.Containers, container(name, request, request*rapid.Int64Range(0, 2).Draw(t, "ratio")))
		}
		if rapid.Bool().Draw(t, "limitOnly") {
			limitOnly(pod)
		}
		before := pod.DeepCopy()
		quota := reclaimed.OnlineRequests(pod).CPU + rapid.Int64Range(0, 4000).Draw(t, "quota")
		limits := Limits{MaxCPU: rapid.SampledFrom([]int64{0, 1000, 2000}).Draw(t, "cap"), Admits: func(pod *corev1.Pod) error {
			if reclaimed.OnlineRequests(pod).CPU > quota {
				return errors.New("over quota")
			}
			return nil
		}}
		apply(t, pod, limits)
		if qos.ComputePodQOS(pod) != qos.ComputePodQOS(before) || limits.Admits(pod) != nil {
			t.Fatalf("the boost changed the class or broke the quota: %v", pod.Annotations)
		}
		for _, container := range pod.Spec.Containers {
			if now := cpuOf(container.Resources); now.limit > 0 && now.request > now.limit {
				t.Fatalf("a request is above its limit: %v", now)
			}
		}
		twice := pod.DeepCopy()
		if apply(t, twice, limits); !equality.Semantic.DeepEqual(twice, pod) {
			t.Fatalf("a second pass gave %v, not %v", twice.Annotations, pod.Annotations)
		}
		if Marked(pod) {
			record, err := Recorded(pod)
			if err != nil || !record.Undo(pod) {
				t.Fatalf("the record undoes nothing: %v", err)
			}
		}
		if !equality.Semantic.DeepEqual(pod.Spec, before.Spec) {
			t.Fatalf("the pod ends as %v", pod.Spec.Containers)
		}
	})
}

func TestMalformedRequestsAreRefusedWithAnExample(t *testing.T) {
	for annotation, values := range map[string][]string{
		v1alpha1.AnnotationStartupBoost:           {"", "3", "x", "0.5x", "-2x", "NaNx", "Infx", "1e30x", "+0", "+-1", "++1", "+2Gi", "+1e-999999999", "3x+1"},
		v1alpha1.AnnotationStartupBoostDuration:   {"", "30", "-1s"},
		v1alpha1.AnnotationStartupBoostTimeout:    {"0", "ten minutes"},
		v1alpha1.AnnotationStartupBoostContainers: {"", ",", "app,typo"},
		v1alpha1.AnnotationStartupBoostMode:       {"", "RequestsOnly"},
	} {
		for _, value := range values {
			_, err := Requested(annotated(asking("2x", container("app", 100, 0)), annotation, value))
			if err == nil || !strings.HasPrefix(err.Error(), annotation+" is ") || !strings.Contains(err.Error(), `such as "`) && !strings.Contains(err.Error(), modeLimitOnly) {
				t.Errorf("%s: %q gave %v", annotation, value, err)
			}
		}
	}
}

func TestABadRecordIsAnError(t *testing.T) {
	for name, records := range map[string][2]string{
		"no originals":          {`{}`, `{"cpu":{"app":"1/0"},"timeout":"1m"}`},
		"broken originals":      {`{"app":`, `{"cpu":{"app":"1/0"},"timeout":"1m"}`},
		"originals that rise":   {`{"app":{"requests":{"cpu":"64"}}}`, `{"cpu":{"app":"1/0"},"timeout":"1m"}`},
		"no applied boost":      {`{"app":{"requests":{"cpu":"100m"}}}`, ``},
		"an absurd exponent":    {`{"app":{"requests":{"cpu":"100m"}}}`, `{"cpu":{"app":"1e-999999999/0"},"timeout":"1m"}`},
		"no timeout":            {`{"app":{"requests":{"cpu":"100m"}}}`, `{"cpu":{"app":"1/0"}}`},
		"CPU that is no number": {`{"app":{"requests":{"cpu":"100m"}}}`, `{"cpu":{"app":"much"},"timeout":"1m"}`},
	} {
		pod := annotated(annotated(asking("2x", container("app", 1000, 0)), v1alpha1.AnnotationOriginalResources, records[0]), AnnotationApplied, records[1])
		if record, err := Recorded(pod); err == nil {
			t.Errorf("%s: read %v", name, record)
		}
	}
}

func TestStarting(t *testing.T) {
	start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	plain := func() *corev1.Pod { return asking("3x", container("app", 500, 1000), container("log", 100, 0)) }
	boosted := func(pod *corev1.Pod) *corev1.Pod {
		apply(t, pod, Limits{Admits: admitAll})
		return pod
	}
	ended := boosted(plain())
	record, _ := Recorded(ended)
	record.Undo(ended)
	const vpaRecord = `{"requests":{"cpu":"100m"},"limits":{"cpu":"200m"}}`
	for name, test := range map[string]struct {
		pod  *corev1.Pod
		want int64
	}{
		"asked for, but not applied":      {plain(), 0},
		"ours holds the whole request":    {boosted(plain()), 1800},
		"LimitOnly holds the limit":       {boosted(limitOnly(plain())), 3100},
		"ours, ended":                     {ended, 0},
		"VPA's first form":                {annotated(plain(), vpaBoost, vpaRecord), 600},
		"VPA's form by container":         {annotated(plain(), vpaContainerPrefix+"app", vpaRecord), 600},
		"VPA's, with an absurd exponent":  {annotated(plain(), vpaBoost, `{"limits":{"cpu":1e-999999999}}`), 0},
		"the other's, with one":           {annotated(plain(), kubeStartupBoost, `{"initCPULimits":{"app":"1e-999999999"}}`), 0},
		"VPA without a boost":             {annotated(plain(), vpaUpdates, "resources updated"), 0},
		"VPA's key with other text":       {annotated(plain(), vpaBoost, "true"), 0},
		"kube-startup-cpu-boost":          {annotated(plain(), kubeStartupBoost, `{"initCPURequests":{"app":"100m"}}`), 600},
		"kube-startup-cpu-boost, ended":   {annotated(plain(), kubeStartupBoost, `{"initCPURequests":{"app":"500m"}}`), 0},
		"kube-startup-cpu-boost, says so": {annotated(plain(), kubeStartupBoost, `{"state":"Reverted","initCPURequests":{"app":"100m"}}`), 0},
	} {
		t.Run(name, func(t *testing.T) {
			test.pod.Status.StartTime = &metav1.Time{Time: start}
			if got, starting := Starting(test.pod, start.Add(MaxStarting-time.Second)); got != test.want || starting != (test.want > 0) {
				t.Errorf("got %d and %t, want %d", got, starting, test.want)
			}
			if _, starting := Starting(test.pod, start.Add(MaxStarting)); starting {
				t.Error("it is still starting after the fixed time")
			}
		})
	}
}

func FuzzAnnotations(f *testing.F) {
	f.Add("3x", "30s", `{"cpu":{"app":"1/2"},"timeout":"1m"}`, `{"app":{"requests":{"cpu":"500m"},"limits":{"cpu":"1"}}}`)
	f.Add("+1500m", "0", `{"initCPURequests":{"app":"100m"}}`, `{}`)
	f.Fuzz(func(t *testing.T, amount, duration, applied, original string) {
		pod := annotated(asking(amount, container("app", 1000, 2000)), v1alpha1.AnnotationStartupBoostDuration, duration)
		recorded := annotated(annotated(pod.DeepCopy(), AnnotationApplied, applied), v1alpha1.AnnotationOriginalResources, original)
		Starting(annotated(annotated(recorded.DeepCopy(), kubeStartupBoost, applied), vpaBoost, original), time.Time{})
		if record, err := Recorded(recorded); err == nil {
			record.Undo(recorded)
			if now := cpuOf(recorded.Spec.Containers[0].Resources); now.request <= 0 || now.request > 1000 || now.limit <= 0 || now.limit > 2000 {
				t.Errorf("the boost ended at %v", now)
			}
		}
		if request, _ := Requested(pod); request != nil {
			if raised := request.raise(cpu{1000, 2000}); raised.request < 1000 || raised.limit < raised.request {
				t.Errorf("%q raises to %v", amount, raised)
			}
		}
	})
}

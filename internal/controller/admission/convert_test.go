package admission

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"
	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

func podWith(t *testing.T, spec string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{}
	if err := yaml.UnmarshalStrict([]byte(strings.ReplaceAll(spec, "\t", "")), &pod.Spec); err != nil {
		t.Fatal(err)
	}
	return pod
}

// converted also checks what holds for every pod: it becomes BestEffort, and a second pass changes nothing.
func converted(t *testing.T, pod *corev1.Pod) (warnings string) {
	t.Helper()
	return convertedOn(t, pod, terms{})
}

func convertedOn(t *testing.T, pod *corev1.Pod, on terms) (warnings string) {
	t.Helper()
	on.byName = on.byName || reclaimed.ByName(pod)
	all, err := convert(pod, on)
	if err != nil {
		t.Fatal(err)
	}
	twice := pod.DeepCopy()
	if _, err := convert(twice, on); err != nil || !equality.Semantic.DeepEqual(twice, pod) {
		t.Errorf("a second pass gave %v and\n%v\nfrom\n%v", err, twice, pod)
	}
	if class := qos.ComputePodQOS(pod); class != corev1.PodQOSBestEffort || !reclaimed.Is(pod) {
		t.Errorf("the pod is %s, and requests %v", class, reclaimed.Requests(pod))
	}
	return strings.Join(all, "\n")
}

func TestConvert(t *testing.T) {
	const mi = 1 << 20
	for name, test := range map[string]struct {
		spec            string
		want            reclaimed.Resources
		record, warning string
	}{
		"a limit with no request counts as the request": {
			spec:   `containers: [{name: a, resources: {limits: {cpu: "0.5", memory: 64Mi, nvidia.com/gpu: 1}}}]`,
			want:   reclaimed.Resources{CPU: 500, Memory: 64 * mi},
			record: `{"a":{"limits":{"cpu":"500m","memory":"64Mi"}}}`,
		},
		"init containers and sidecars add up as they did": {
			spec: `{initContainers: [{name: s, restartPolicy: Always, resources: {requests: {cpu: 200m}}}, {name: i, resources: {requests: {cpu: 4}}}],
				containers: [{name: a, resources: {requests: {cpu: 100m, memory: 1Mi}}}, {name: b}], overhead: {cpu: 250m}}`,
			want: reclaimed.Resources{CPU: 4450, Memory: 257 * mi}, warning: `no memory for containers ["s" "i" "b"]`,
			record: `{"a":{"requests":{"cpu":"100m","memory":"1Mi"}},"b":{},"i":{"requests":{"cpu":"4"}},"s":{"requests":{"cpu":"200m"}}}`,
		},
		"a pod that requests nothing gets the defaults": {
			spec:   `containers: [{name: a}, {name: b}]`,
			want:   reclaimed.Resources{CPU: 200, Memory: 256 * mi},
			record: `{"a":{},"b":{}}`, warning: `no cpu for containers ["a" "b"], so each is lent 100m`,
		},
		"CPU and no memory": {
			spec:   `containers: [{name: a, resources: {requests: {cpu: 100u}}}]`,
			want:   reclaimed.Resources{CPU: 1, Memory: 128 * mi},
			record: `{"a":{"requests":{"cpu":"100u"}}}`, warning: "each is lent 128Mi",
		},
		"memory and no CPU": {
			spec:   `containers: [{name: a, resources: {requests: {cpu: 0, memory: 1Mi}}}]`,
			want:   reclaimed.Resources{CPU: 100, Memory: mi},
			record: `{"a":{"requests":{"cpu":"0","memory":"1Mi"}}}`, warning: "no cpu",
		},
		"lent CPU by name and no memory": {
			spec: `containers: [{name: a, resources: {requests: {gleaner.dev/millicpu: 300, gleaner.dev/memory: 0}}}]`,
			want: reclaimed.Resources{CPU: 300, Memory: 128 * mi}, warning: "no memory",
		},
		"pod-level CPU and no memory": {
			spec:   `{resources: {requests: {cpu: 2}}, containers: [{name: a}, {name: b}]}`,
			want:   reclaimed.Resources{CPU: 2000, Memory: 256 * mi},
			record: `{"(pod)":{"requests":{"cpu":"2"}},"a":{},"b":{}}`, warning: `no memory for containers ["a" "b"]`,
		},
		"a memory volume that is too large": {
			spec:   `{containers: [{name: a, resources: {limits: {cpu: 1, memory: 1Mi}}}], volumes: [{name: v, emptyDir: {medium: Memory, sizeLimit: 1Gi}}]}`,
			want:   reclaimed.Resources{CPU: 1000, Memory: mi},
			record: `{"a":{"limits":{"cpu":"1","memory":"1Mi"}}}`, warning: "sizeLimit of 1Gi is lowered to 1Mi",
		},
		"lent requests alone leave nothing to record": {
			spec: `containers: [{name: a, resources: {requests: {gleaner.dev/millicpu: 300, gleaner.dev/memory: 1Mi}}}]`,
			want: reclaimed.Resources{CPU: 300, Memory: mi},
		},
		"a lent request wins over a native default": {
			spec:   `containers: [{name: a, resources: {requests: {gleaner.dev/millicpu: 4000, cpu: 100m, memory: 1Mi}, limits: {cpu: 2}}}]`,
			want:   reclaimed.Resources{CPU: 4000, Memory: mi},
			record: `{"a":{"limits":{"cpu":"4"},"requests":{"cpu":"4","memory":"1Mi"}}}`, warning: "replaces its cpu request of 100m",
		},
		"pod-level resources speak for the containers": {
			spec: `{resources: {requests: {cpu: 2, memory: 64Mi}, limits: {cpu: 3}},
				containers: [{name: a}, {name: b, resources: {requests: {cpu: 500m}}}, {name: c}]}`,
			want:   reclaimed.Resources{CPU: 2000, Memory: 64 * mi},
			record: `{"(pod)":{"limits":{"cpu":"3"},"requests":{"cpu":"2","memory":"64Mi"}},"a":{},"b":{"requests":{"cpu":"500m"}},"c":{}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			pod := podWith(t, test.spec)
			warnings := converted(t, pod)
			got, record := reclaimed.Requests(pod), pod.Annotations[v1alpha1.AnnotationOriginalResources]
			if got != test.want || record != test.record || !strings.Contains(warnings, test.warning) || test.warning == "" && warnings != "" {
				t.Errorf("got %v, record %s and warnings %q", got, record, warnings)
			}
		})
	}
}

func TestARecordDoesNotExcuseAPodFromRequestingMemory(t *testing.T) {
	pod := podWith(t, `containers: [{name: a, resources: {requests: {gleaner.dev/millicpu: 300}}}]`)
	pod.Annotations = map[string]string{v1alpha1.AnnotationOriginalResources: `{"a":{"requests":{"cpu":"300m"}}}`}
	if converted(t, pod); reclaimed.Requests(pod).Memory != 128<<20 {
		t.Errorf("the pod requests %v", reclaimed.Requests(pod))
	}
}

func TestALaterWebhooksResourcesAreConvertedToo(t *testing.T) {
	pod := podWith(t, `containers: [{name: a, resources: {requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 4}}}]`)
	converted(t, pod)
	pod.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = reclaimed.CPUQuantity(2000)
	converted(t, pod)
	const want = `{"a":{"limits":{"cpu":"4"},"requests":{"cpu":"2","memory":"1Gi"}}}`
	if got := pod.Annotations[v1alpha1.AnnotationOriginalResources]; got != want || reclaimed.Requests(pod).CPU != 2000 {
		t.Errorf("recorded %s for %v", got, reclaimed.Requests(pod))
	}
}

func TestTheZerosHideNoInvalidResources(t *testing.T) {
	for resources, want := range map[string]string{
		`{requests: {cpu: -1}}`:                  "negative or too large",
		`{limits: {memory: 5Ei}}`:                "negative or too large",
		`{requests: {cpu: 2}, limits: {cpu: 1}}`: "less than or equal to its limit",
	} {
		if _, err := convert(podWith(t, fmt.Sprintf(`containers: [{name: a, resources: %s}]`, resources)), terms{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", resources, err)
		}
	}
}

func TestWhatDependedOnNativeValuesStaysTrue(t *testing.T) {
	pod := podWith(t, `{containers: [
		{name: a, resources: {requests: {cpu: 1500m, memory: 1Gi}, limits: {cpu: 2500m, memory: 8Gi}}, env: [
			{name: CORES, valueFrom: {resourceFieldRef: {resource: limits.cpu}}},
			{name: MILLI, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m}}},
			{name: CAPPED, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}},
			{name: OTHER, valueFrom: {resourceFieldRef: {containerName: b, resource: limits.memory}}},
			{name: UNLIMITED, valueFrom: {resourceFieldRef: {containerName: b, resource: limits.cpu}}},
			{name: DISK, valueFrom: {resourceFieldRef: {resource: limits.ephemeral-storage}}}]},
		{name: b, resources: {limits: {memory: 1Gi}}}],
		volumes: [
		{name: shm, emptyDir: {medium: Memory}},
		{name: small, emptyDir: {medium: Memory, sizeLimit: 64Mi}},
		{name: disk, emptyDir: {}},
		{name: files, projected: {sources: [{downwardAPI: {items: [{path: cpu, resourceFieldRef: {containerName: a, resource: requests.cpu}}]}}]}}]}`)
	if warnings := convertedOn(t, pod, terms{maxLimitRatio: 2}); !strings.Contains(warnings, "8Gi is capped at 2Gi") {
		t.Errorf("the warnings are %q", warnings)
	}
	want := map[string]string{"CORES": "3", "MILLI": "1500", "CAPPED": "2048", "OTHER": "1073741824"}
	for _, env := range pod.Spec.Containers[0].Env {
		if env.Value != want[env.Name] || (env.ValueFrom == nil) != (env.Value != "") {
			t.Errorf("got %v, want %q", env, want[env.Name])
		}
	}
	volumes := pod.Spec.Volumes
	if got := fmt.Sprint(volumes[0].EmptyDir.SizeLimit, volumes[1].EmptyDir.SizeLimit, volumes[2].EmptyDir.SizeLimit); got != "3Gi 64Mi <nil>" {
		t.Errorf("the size limits are %s", got)
	}
	file := volumes[3].Projected.Sources[0].DownwardAPI.Items[0]
	if file.ResourceFieldRef != nil || file.FieldRef.FieldPath != "metadata.annotations['downward.gleaner.dev/2']" || pod.Annotations["downward.gleaner.dev/2"] != "2" {
		t.Errorf("the file is %v, and the annotations are %v", file, pod.Annotations)
	}
}

func TestABoostIsSkippedWhereNoResizeCouldEndIt(t *testing.T) {
	pod := podWith(t, `containers: [{name: a, resources: {requests: {cpu: 1}}}]`)
	pod.Annotations = map[string]string{v1alpha1.AnnotationStartupBoost: "3x"}
	before := pod.DeepCopy()
	warnings, err := (&Webhooks{CanResize: false}).boostPod(t.Context(), pod)
	if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], "no in-place resize") || !equality.Semantic.DeepEqual(pod, before) {
		t.Errorf("got %v and %q for %v", err, warnings, pod)
	}
}

func TestAHostNetworkPodIsWarnedOf(t *testing.T) {
	for spec, want := range map[string]bool{"{hostNetwork: true, containers: [{name: a}]}": true, "containers: [{name: a}]": false} {
		if warnings := converted(t, podWith(t, spec)); strings.Contains(warnings, "hostNetwork") != want {
			t.Errorf("%s got %q", spec, warnings)
		}
	}
}

func TestOnlyADaemonSetThatRequestsByNameIsWarnedOf(t *testing.T) {
	for _, byName := range []bool{true, false} {
		pod := podWith(t, "containers: [{name: a}]")
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
		if warnings := convertedOn(t, pod, terms{byName: byName}); strings.Contains(warnings, "Karpenter") != byName {
			t.Errorf("with byName %t the warnings are %q", byName, warnings)
		}
	}
}

func TestAPodCannotAskKarpenterToKeepItsNode(t *testing.T) {
	pod := podWith(t, "containers: [{name: a}]")
	pod.Annotations = map[string]string{reclaimed.AnnotationDoNotDisrupt: "true"}
	if warnings := converted(t, pod); !strings.Contains(warnings, "do-not-disrupt is dropped") || pod.Annotations[reclaimed.AnnotationDoNotDisrupt] != "" {
		t.Errorf("the warnings are %q, and the annotations %v", warnings, pod.Annotations)
	}
}

func TestPodLevelLimitsHoldThroughout(t *testing.T) {
	const env = `env: [{name: MI, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}]`
	pod := podWith(t, `{resources: {limits: {cpu: 4, memory: 8Gi}}, containers: [{name: a}, {name: b}, {name: c, `+env+`}]}`)
	warnings, want := converted(t, pod), reclaimed.Resources{CPU: 4000, Memory: 8 << 30}
	original, _ := reclaimed.OriginalResources(pod)
	last := &pod.Spec.Containers[2]
	if warnings != "" || reclaimed.Requests(pod) != want || original.PodLimits(pod, 0) != want || original.ContainerLimits(last, 0) != want || last.Env[0].Value != "8192" {
		t.Errorf("got the warnings %q for %v", warnings, pod)
	}
}

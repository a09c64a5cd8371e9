package adoption

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

type scene struct {
	Pod    corev1.Pod
	Owner  Owner
	Around Surroundings
	Policy v1alpha1.ReclaimPolicySpec
}

// sceneOf lays YAML over a Job's pod that nothing keeps from being adopted.
func sceneOf(t *testing.T, text string) *scene {
	t.Helper()
	s := &scene{}
	for _, layer := range []string{`
pod:
  metadata: {labels: {app: a}, ownerReferences: [{kind: Job, name: job, controller: true}]}
  spec: {containers: [{name: main, resources: {requests: {cpu: "2", memory: 1Gi}}}]}
owner: {job: {}}`, text} {
		if err := yaml.Unmarshal([]byte(layer), s); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func TestWhyAPodStaysOrdinary(t *testing.T) {
	const (
		ignores = `podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}`
		argo    = `pod: {metadata: {ownerReferences: [{kind: Workflow}], annotations: {workflows.argoproj.io/node-name: "w.a(%d)"}}, ` +
			`spec: {initContainers: [{env: [{name: ARGO_TEMPLATE, value: '{"retryStrategy": {"limit": "2", "retryPolicy": "%s"}}'}]}]}}`
	)
	for text, want := range map[string]string{
		`{}`: "",
		`owner: {job: {spec: {parallelism: 50, ` + ignores + `}, status: {failed: 3}}}`: "",
		`owner: {job: {spec: {backoffLimit: 0, ` + ignores + `}}}`:                      "allows no retry",
		`owner: {job: {spec: {backoffLimitPerIndex: 0}}}`:                               "allows no retry",
		`owner: {job: {spec: {parallelism: 4}}}`:                                        "more than half",
		`owner: {job: {status: {failed: 1}}}`:                                           "is a retry",
		`owner: {job: {spec: {activeDeadlineSeconds: 900}}}`:                            "activeDeadlineSeconds",
		`owner: {job: {spec: {podFailurePolicy: {}}}}`:                                  "does not ignore",
		`owner: {job: null}`:                                                                               "cannot be read",
		fmt.Sprintf(argo, 0, "Always"):                                                                     "",
		fmt.Sprintf(argo, 1, "Always"):                                                                     "is a retry",
		fmt.Sprintf(argo, 0, "OnFailure"):                                                                  "retryPolicy",
		`pod: {metadata: {ownerReferences: [{kind: TaskRun}]}}`:                                            "no retries",
		`{pod: {metadata: {ownerReferences: [{kind: TaskRun}]}}, owner: {retries: 1}}`:                     "",
		`{pod: {spec: {hostNetwork: true}}, policy: {allowUnconfined: true}}`:                              "cannot confine",
		`pod: {spec: {schedulerName: volcano}}`:                                                            "volcano",
		`pod: {spec: {nodeName: a}}`:                                                                       "names its node",
		`pod: {metadata: {labels: {spark-role: driver}}}`:                                                  "driver",
		`pod: {metadata: {annotations: {karpenter.sh/do-not-disrupt: "true"}}}`:                            "not to be disrupted",
		`pod: {metadata: {annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}}}`:        "not to be disrupted",
		`pod: {metadata: {annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "true"}}}`:         "",
		`policy: {namespaceSelector: {matchLabels: {a: b}}}`:                                               "namespaceSelector",
		`around: {budgets: {items: [{spec: {selector: {matchLabels: {app: a}}}}]}}`:                        "PodDisruptionBudget",
		`around: {budgets: {items: [{spec: {selector: {matchLabels: {app: b}}}}, {}]}}`:                    "",
		`around: {limitRanges: {items: [{spec: {limits: [{type: Container, min: {cpu: 10m}}]}}]}}`:         "LimitRange",
		`around: {quotas: {items: [{spec: {hard: {pods: 0}, scopes: [BestEffort]}}]}}`:                     "ResourceQuota",
		`around: {quotas: {items: [{spec: {hard: {requests.gleaner.dev/millicpu: 1000}}}]}}`:               "ResourceQuota",
		`around: {quotas: {items: [{spec: {hard: {pods: 9, cpu: 4, requests.gleaner.dev/memory: 1Gi}}}]}}`: "",
	} {
		s := sceneOf(t, text)
		if got := WhyNot(&s.Policy, &v1alpha1.AdoptionRule{}, &s.Pod, s.Owner, &s.Around); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s gives %q, want %q", text, got, want)
		}
	}
}

func TestTheFirstRuleThatMatchesDecides(t *testing.T) {
	const rules = `policy: {adopt: [
  {name: labelled, namespaceSelector: {matchLabels: {tier: batch}}, podSelector: {matchLabels: {app: b}}},
  {name: cron, namespaceSelector: {}, ownerKinds: [CronJob, None]},
  {name: jobs, namespaceSelector: {}}]}
`
	for text, want := range map[string]string{
		"": "jobs",
		"pod: {metadata: {labels: {app: b}}}\naround: {namespace: {metadata: {labels: {tier: batch}}}}": "labelled",
		"owner: {job: {metadata: {ownerReferences: [{kind: CronJob, controller: true}]}}}":              "cron",
		"pod: {metadata: {ownerReferences: []}}":                                                        "cron",
		"pod: {metadata: {ownerReferences: [{kind: ReplicaSet}]}}":                                      "",
		"around: {namespace: {metadata: {name: kube-system}}}":                                          "",
		"around: {namespace: {metadata: {name: home}}}":                                                 "",
		"around: {namespace: {metadata: {annotations: {gleaner.dev/draining: 'true'}}}}":                "",
	} {
		s, got := sceneOf(t, rules+text), ""
		if rule := RuleFor(s.Policy.Adopt, &s.Around.Namespace, "home", &s.Pod, s.Owner); rule != nil {
			got = rule.Name
		}
		if got != want {
			t.Errorf("%s gets rule %q, want %q", text, got, want)
		}
	}
}

func TestAPercentPicksWorkloadsSteadily(t *testing.T) {
	chosen := func(percent v1alpha1.Percent, job string) bool {
		return Chosen(&v1alpha1.AdoptionRule{Percent: &percent}, PodOf("Job", &metav1.ObjectMeta{Name: job}, &corev1.PodTemplateSpec{}))
	}
	count := 0
	for i := range 1000 {
		first, later := fmt.Sprintf("report-%d-29000000", i), fmt.Sprintf("report-%d-29001440", i)
		if chosen(25, first) {
			count++
		}
		if chosen(25, first) != chosen(25, later) || chosen(25, first) && !chosen(50, first) || chosen(0, first) || !chosen(100, first) {
			t.Fatalf("CronJob %d is not chosen steadily", i)
		}
	}
	if count < 200 || count > 300 {
		t.Errorf("25%% of 1000 are %d", count)
	}
}

func TestIgnoredNodeLabelsGoAndComeBack(t *testing.T) {
	pod := &sceneOf(t, `pod: {spec: {nodeSelector: {pool: batch, arch: arm}, affinity: {nodeAffinity: {
  requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}, {matchExpressions: [{key: disk, operator: Exists}]}]},
  preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: pool, operator: Exists}]}}]}}}}`).Pod
	written := pod.DeepCopy()
	Mark(pod, &v1alpha1.AdoptionRule{Name: "rule", IgnoreNodeLabels: []string{"pool"}})
	if fmt.Sprint(pod.Spec.NodeSelector) != "map[arch:arm]" || !equality.Semantic.DeepEqual(pod.Spec.Affinity.NodeAffinity, &corev1.NodeAffinity{}) {
		t.Errorf("the pod keeps %v and %v", pod.Spec.NodeSelector, pod.Spec.Affinity)
	}
	if _, marked := Unmark(pod); !marked || !equality.Semantic.DeepEqual(pod, written) {
		t.Errorf("the pod comes back as %v", pod)
	}
}

func TestAPodWithoutAnOwnerNeedsAmpleRoomAndNoLine(t *testing.T) {
	now, size := time.Unix(1e9, 0), reclaimed.Resources{CPU: 2000, Memory: 1}
	lent := func(node string, cpu int64, age time.Duration) []corev1.Pod {
		pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1alpha1.LabelReclaimed: "true"}, CreationTimestamp: metav1.NewTime(now.Add(-age))}}
		pod.Spec.NodeName = node
		reclaimed.WriteLent(&pod, reclaimed.Resources{CPU: cpu, Memory: 1})
		return []corev1.Pod{pod}
	}
	for name, c := range map[string]struct {
		pods  []corev1.Pod
		ample bool
	}{
		"an empty node":    {nil, true},
		"a pod on its way": {lent("", 100, time.Second), true},
		"a line":           {lent("", 100, time.Minute), false},
		"a fullish node":   {lent("a", 5000, time.Hour), false},
	} {
		room := NewRoom(now, []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "a"}}}, map[string]reclaimed.Resources{"a": {CPU: 8000, Memory: 100}}, c.pods)
		owned := &sceneOf(t, "{}").Pod
		if (room.WhyNone(&corev1.Pod{}, size) == "") != c.ample || room.WhyNone(owned, size) != "" || room.WhyNone(owned, reclaimed.Resources{CPU: 9000}) == "" {
			t.Errorf("%s: the room is %+v", name, room)
		}
		if room.WhyNone(&sceneOf(t, `pod: {spec: {containers: [{resources: {requests: {example.com/gpu: 1}}}]}}`).Pod, size) == "" {
			t.Errorf("%s: a pod counts on a GPU that no node has", name)
		}
	}
}

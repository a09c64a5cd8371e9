package scheduler

import (
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func podOf(job string) *corev1.Pod {
	list := func() corev1.ResourceList { return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")} }
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Labels: map[string]string{"job": job}, Annotations: map[string]string{"a": "b"},
			OwnerReferences: []metav1.OwnerReference{{Name: job, Controller: new(true)}},
		},
		Spec: corev1.PodSpec{
			Tolerations: []corev1.Toleration{{Key: "k", TolerationSeconds: new(int64(1))}},
			Containers:  []corev1.Container{{Env: []corev1.EnvVar{{Name: "N"}}, Resources: corev1.ResourceRequirements{Requests: list(), Limits: list()}}},
		},
	}
}

func mount(pod *corev1.Pod, name string, source corev1.VolumeSource) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name})
}

func TestAJobsPodsShareWhatIsAlike(t *testing.T) {
	slimmer, first, second := newPodSlimmer(), podOf("a"), podOf("a")
	second.ManagedFields = []metav1.ManagedFieldsEntry{{}}
	mount(first, "kube-api-access-aaaaa", corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{}})
	mount(second, "kube-api-access-bbbbb", corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{}})
	for _, pod := range []*corev1.Pod{first, podOf("b"), second} {
		_, _ = slimmer.slim(pod)
	}
	if reflect.ValueOf(first.Labels).Pointer() != reflect.ValueOf(second.Labels).Pointer() || &first.Spec.Containers[0] != &second.Spec.Containers[0] {
		t.Error("the pods share nothing")
	}
	if second.ManagedFields != nil || second.Spec.Volumes != nil {
		t.Error("the managed fields or the token are still there")
	}
}

func TestSharingChangesNoPod(t *testing.T) {
	for name, edit := range map[string]func(*corev1.Pod){
		"nothing":     func(*corev1.Pod) {},
		"label":       func(p *corev1.Pod) { p.Labels["index"] = "2" },
		"annotations": func(p *corev1.Pod) { p.Annotations = nil },
		"toleration":  func(p *corev1.Pod) { *p.Spec.Tolerations[0].TolerationSeconds = 2 },
		"request":     func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Requests["cpu"] = resource.MustParse("1m") },
		"limit":       func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Limits["memory"] = resource.MustParse("1") },
		"variable":    func(p *corev1.Pod) { p.Spec.Containers[0].Env[0].Value = "v" },
		"claim": func(p *corev1.Pod) {
			mount(p, "kube-api-access-mine", corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}})
		},
		"containers": func(p *corev1.Pod) { p.Spec.Containers = append(p.Spec.Containers, corev1.Container{}) },
	} {
		slimmer, edited := newPodSlimmer(), podOf("a")
		edit(edited)
		for _, pod := range []*corev1.Pod{podOf("a"), edited, podOf("a")} {
			want := pod.DeepCopy()
			if _, err := slimmer.slim(pod); err != nil || !cmp.Equal(want, pod) {
				t.Errorf("with another %s: %v %s", name, err, cmp.Diff(want, pod))
			}
		}
	}
}

package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Services are v1alpha1.Services as numbers.
type Services struct {
	Pods, OtherPods int32
	Requests        reclaimed.Resources
	Pinned          bool
}

// Add counts an online pod with these requests.
func (s *Services) Add(pod *corev1.Pod, requests reclaimed.Resources) {
	s.Pinned = s.Pinned || pod.Annotations[reclaimed.AnnotationDoNotDisrupt] == "true"
	owner := metav1.GetControllerOfNoCopy(pod)
	if pod.DeletionTimestamp != nil || reclaimed.IsMirror(pod) || owner != nil && owner.Kind == "DaemonSet" {
		s.OtherPods++
		return
	}
	s.Pods++
	s.Requests = s.Requests.Add(requests)
}

func (s *Services) api() *v1alpha1.Services {
	return &v1alpha1.Services{Pods: s.Pods, OtherPods: s.OtherPods, Requests: s.Requests.List(), Pinned: s.Pinned}
}

// Overuse lists the namespaces whose pods hold most beyond what they are lent, the most first.
func Overuse(pods []lending.ReclaimedPod) (list []v1alpha1.Overuse) {
	above := map[string]int64{}
	for i := range pods {
		namespace, _, _ := strings.Cut(pods[i].Name, "/")
		if !pods[i].Terminating {
			above[namespace] += pods[i].Held() - pods[i].Requests.Memory
		}
	}
	maps.DeleteFunc(above, func(_ string, bytes int64) bool { return bytes < memoryStep })
	namespaces := slices.SortedFunc(maps.Keys(above), func(a, b string) int { return cmp.Or(cmp.Compare(above[b], above[a]), cmp.Compare(a, b)) })
	for _, namespace := range namespaces[:min(len(namespaces), v1alpha1.MaxOveruse)] {
		list = append(list, v1alpha1.Overuse{Namespace: namespace, Memory: reclaimed.MemoryQuantity(above[namespace] / memoryStep * memoryStep)})
	}
	return list
}

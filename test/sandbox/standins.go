package sandbox

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/renameio/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/rules/boost"
)

// follow calls handle with each selected object of a core resource when it changes, until the context or the cluster
// ends. It also does so every two seconds, so handle need not retry what failed.
func follow[T runtime.Object](ctx context.Context, c *Cluster, resource string, selector fields.Selector, handle func(context.Context, T)) {
	ctx, cancel := context.WithCancel(logr.NewContext(ctx, logr.Discard()))
	context.AfterFunc(c.lifetime, cancel)
	var kind T
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		Logger:        new(logr.Discard()),
		ListerWatcher: cache.NewListWatchFromClient(c.Clientset.CoreV1().RESTClient(), resource, metav1.NamespaceAll, selector),
		ObjectType:    kind,
		ResyncPeriod:  2 * time.Second,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { handle(ctx, object.(T)) },
			UpdateFunc: func(_, object any) { handle(ctx, object.(T)) },
		},
	})
	go informer.RunWithContext(ctx)
}

// FollowPods calls handle with each version of each pod, in the background, until the context ends.
// It repeats versions, and carries on when the API server restarts.
func (c *Cluster) FollowPods(ctx context.Context, handle func(*corev1.Pod)) {
	follow(ctx, c, "pods", fields.Everything(), func(_ context.Context, pod *corev1.Pod) { handle(pod) })
}

// runServiceAccountController gives each namespace the default ServiceAccount, without which it takes no pods.
func (c *Cluster) runServiceAccountController() {
	done := map[string]bool{}
	follow(c.lifetime, c, "namespaces", fields.Everything(), func(ctx context.Context, namespace *corev1.Namespace) {
		if !done[string(namespace.UID)] {
			done[string(namespace.UID)] = c.addDefaultAccount(ctx, namespace.Name) == nil
		}
	})
}

func (c *Cluster) addDefaultAccount(ctx context.Context, namespace string) error {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "default"}}
	return client.IgnoreAlreadyExists(c.Client.Create(ctx, account))
}

// mountCertificate keeps the webhook's Secret in a new directory, as a kubelet would, and returns the directory.
func (c *Cluster) mountCertificate() (string, error) {
	dir, err := os.MkdirTemp(c.Dir, "certs-")
	if err != nil {
		return "", err
	}
	var mounted string
	follow(c.lifetime, c, "secrets", fields.OneTermEqualSelector("metadata.namespace", Namespace), func(_ context.Context, secret *corev1.Secret) {
		if len(secret.Data[corev1.TLSCertKey]) == 0 || secret.ResourceVersion == mounted {
			return
		}
		// The certificate comes last, since its presence is taken to mean that the key is there.
		for _, name := range []string{corev1.TLSPrivateKeyKey, corev1.TLSCertKey} {
			if renameio.WriteFile(filepath.Join(dir, name), secret.Data[name], 0o600) != nil {
				return
			}
		}
		mounted = secret.ResourceVersion
	})
	return dir, nil
}

// RunKubelets stands in for every node's kubelet until the context ends, in the background:
// a bound pod becomes Running and Ready, a boosted one follows its resizes, and a deleted one goes at once.
func (c *Cluster) RunKubelets(ctx context.Context) {
	follow(ctx, c, "pods", fields.OneTermNotEqualSelector("spec.nodeName", ""), func(ctx context.Context, pod *corev1.Pod) {
		switch {
		case pod.DeletionTimestamp != nil:
			_ = c.Client.Delete(ctx, pod.DeepCopy(), client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})
		case pod.Status.Phase == corev1.PodPending:
			_ = c.Client.Status().Update(ctx, resized(started(pod.DeepCopy())))
		case boost.Marked(pod):
			if next := resized(pod.DeepCopy()); !equality.Semantic.DeepEqual(next.Status, pod.Status) {
				_ = c.Client.Status().Update(ctx, next)
			}
		}
	})
}

// resized shows a boosted pod's resources in its status. The API server refuses to resize a running pod without them.
func resized(pod *corev1.Pod) *corev1.Pod {
	if statuses := pod.Status.ContainerStatuses; boost.Marked(pod) && len(statuses) == len(pod.Spec.Containers) {
		for i := range statuses {
			statuses[i].Resources = &pod.Spec.Containers[i].Resources
		}
	}
	return pod
}

func started(pod *corev1.Pod) *corev1.Pod {
	now := metav1.Now()
	pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, &now
	for _, kind := range []corev1.PodConditionType{corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	for _, container := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name:        container.Name,
			Image:       container.Image,
			ContainerID: "containerd://" + ContainerID(pod, container.Name),
			Ready:       true,
			Started:     new(true),
			State:       corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		})
	}
	return pod
}

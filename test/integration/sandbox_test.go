package integration

import (
	"fmt"
	"slices"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/test/sandbox"
)

// The other tests prove little unless the sandbox behaves like a cluster in these ways.
func TestSandbox(t *testing.T) {
	t.Parallel()
	c := newCluster(t)

	t.Run("an agent's token names its node and is held to RBAC", func(t *testing.T) {
		c.fresh(t)
		c.lendingNode(t, "one", "1", "1Gi")
		config, err := c.AgentConfig(t.Context(), "one")
		must(t, err)
		agent := kubernetes.NewForConfigOrDie(config)
		review, err := agent.AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		must(t, err)
		if got := review.Status.UserInfo.Extra["authentication.kubernetes.io/node-name"]; !slices.Equal(got, []string{"one"}) {
			t.Errorf("the token names node %q", got)
		}
		if _, err := agent.CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("listing Secrets: got %v, want Forbidden", err)
		}
	})

	t.Run("pods start, outlive the API server and go", func(t *testing.T) {
		pod := sandbox.ReclaimedPod(c.fresh(t), "job", "1", "1Gi")
		pod.Spec.NodeName = c.addNode(t, "one", "4", "4Gi").Name
		c.kubelets(t)
		c.create(t, pod)
		eventually(t, func() error {
			if c.get(t, pod); pod.Status.Phase != corev1.PodRunning {
				return fmt.Errorf("the pod is %s", pod.Status.Phase)
			}
			return nil
		})
		c.APIServer.Kill()
		must(t, c.APIServer.Start(t.Context()))
		must(t, c.Client.Delete(t.Context(), pod))
		eventually(t, func() error {
			if err := c.Client.Get(t.Context(), client.ObjectKeyFromObject(pod), pod); !apierrors.IsNotFound(err) {
				return fmt.Errorf("the pod is still there: %w", err)
			}
			return nil
		})
	})
}

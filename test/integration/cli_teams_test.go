package integration

import (
	"errors"
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// aggregateView does what the controller manager would for the role view.
func (c cluster) aggregateView(t *testing.T) {
	var parts rbacv1.ClusterRoleList
	must(t, c.Client.List(t.Context(), &parts, client.MatchingLabels{"rbac.authorization.k8s.io/aggregate-to-view": "true"}))
	view := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "view"}}
	c.update(t, view, func() {
		for _, part := range parts.Items {
			view.Rules = append(view.Rules, part.Rules...)
		}
	})
}

func TestATeamCanHelpItself(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.installGangCRD(t)
	c.scheduler(t)
	c.controller(t)
	c.kubelets(t)
	c.aggregateView(t)
	s := c.flooded(t, 4)
	other := s.team("3", "science")
	other.batches("job", 4, "1")
	other.expectRunning("job", 0, 4)
	replicas := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{
		Namespace: s.ns, Name: "workers-1", OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "Deployment", Name: "workers", UID: "workers"}},
	}}
	replicas.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "workers"}}
	replicas.Spec.Template.Labels, replicas.Spec.Template.Spec = replicas.Spec.Selector.MatchLabels, sandbox.Pod("", "", "", "").Spec
	c.create(t, replicas)
	late := s.batch("late", "1", func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: replicas.Name, UID: replicas.UID}}
	})
	s.expectRefusal(late, "waiting for its turn")

	t.Run("an administrator sees every team", func(t *testing.T) {
		c.gleaner(t, "explain", "-n", s.ns, "late").says(t, 0, "of weight 1, has 100% of the offer and a fair share of 25%")
		c.gleaner(t, "top", "teams").says(t, 0, "science 3 75% 0% 0 0 4", s.ns+" 1 25% 100% 4 256Mi 5")
		eventually(t, func() error {
			var got struct{ Teams []inspect.TeamUsage }
			c.gleaner(t, "top", "teams", "-o", "json", "-l", corev1.LabelMetadataName+"="+s.ns).decode(t, &got)
			if len(got.Teams) != 1 || got.Teams[0].Totals == nil || got.Teams[0].Totals.CoreSeconds < 4 {
				return fmt.Errorf("the teams are %+v", got.Teams)
			}
			return nil
		})
		c.gleaner(t, "explain", "-n", s.ns, "job/absent").says(t, 1, "not found")
	})

	config, err := c.UserConfig("member")
	must(t, err)
	kubeconfig, err := c.WriteKubeconfig(config)
	must(t, err)
	subjects := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "member"}}
	sees := func(t *testing.T, command []string, phrases ...string) {
		t.Helper()
		eventually(t, func() error { // authorization reads a cache
			result := c.gleaner(t, append(command, "--kubeconfig", kubeconfig, "-n", s.ns)...)
			if result.status != 0 {
				return errors.New(result.stderr)
			}
			return result.lacks(phrases...)
		})
	}

	t.Run("with view in its namespace", func(t *testing.T) {
		c.create(t, &rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: "view"}, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"}})
		sees(t, []string{"explain", "late"}, "is Pending", "Insufficient gleaner.dev/millicpu", "has about 100% of the offer and a fair share of 25%", "gleaner-view")
		sees(t, []string{"explain", "flood0"}, "runs on node", "which lends it 1 CPU")
		sees(t, []string{"explain", "deploy/workers"}, "has 1 pod: 1 Pending", "waiting for its turn")
		sees(t, []string{"top", "pods"}, "flood0 Running", "late Pending")
	})

	t.Run("with the reports too", func(t *testing.T) {
		c.create(t, &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: "member"}, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "gleaner-view"}})
		offer := func(use string) {
			s.offer("a", "4", func(status *v1alpha1.NodeHeadroomStatus) {
				status.CPUBudget = new(resource.MustParse("2"))
				status.CPU, status.Memory = &v1alpha1.Terms{ReclaimedRequests: resource.MustParse("4"), ReclaimedUse: resource.MustParse(use)}, &v1alpha1.Terms{}
			})
		}
		offer("1")
		sees(t, []string{"explain", "flood0"}, "is not suppressed", "use 1 of the 2 CPU that they may")
		offer("2")
		sees(t, []string{"explain", "late"}, "short of 1 CPU", "waiting for its turn")
		sees(t, []string{"explain", "flood0"}, "is suppressed", "500m of the 1 CPU")
		sees(t, []string{"top", "pods"}, "64Mi - 2 any")
	})
}

package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"gleaner.dev/gleaner/internal/cli"
	"gleaner.dev/gleaner/internal/cli/trial"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
	"gleaner.dev/gleaner/test/sandbox/promserver"
)

func testTrial(t *testing.T, c cluster) {
	prometheus, stop, err := promserver.Start(t.Context(), t.TempDir(), "", "")
	if errors.Is(err, promserver.ErrNotInstalled) {
		t.Skip(err)
	}
	must(t, err)
	defer stop()
	chosen, other := sandbox.Node("on-trial", "4", "8Gi"), sandbox.Node("not-on-trial", "4", "8Gi")
	chosen.Labels["trial"] = "yes"
	for _, node := range []*corev1.Node{chosen, other} {
		defer func() { must(t, c.Client.Delete(t.Context(), node)) }()
		c.addNodeObject(t, node)
	}
	held := func(name string) bool {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
		c.get(t, node)
		return node.Annotations[v1alpha1.AnnotationHeldUntil] != ""
	}
	args := func(more ...string) []string {
		return append([]string{"trial", "--prometheus", prometheus, "--query", "vector(1)", "-l", "trial=yes", "--slot=2s"}, more...)
	}

	c.gleaner(t, args("--query", `vector(1) or label_replace(vector(2), "route", "/cart", "", "")`)...).says(t, 1, "2 series, which differ in [route]")
	c.gleaner(t, args("-l", "trial=no")...).says(t, 1, "no node has the labels")
	c.create(t, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "onlooker"}, Rules: []rbacv1.PolicyRule{{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"list"}}}})
	c.create(t, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "onlooker"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "onlooker"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "onlooker"}},
	})
	eventually(t, func() error { return c.gleaner(t, args("--as=onlooker")...).lacks("must be able to patch nodes") })
	c.gleaner(t, args("--slot=1s", "--duration=4s")...).says(t, 1, "slot 4 of 4", "The trial cannot tell", "no node reported the hold")

	report := sandbox.Offer("1", "1Gi")
	report.CPU = &v1alpha1.Terms{ReclaimedUse: resource.MustParse("1"), Budget: resource.MustParse("1")}
	report.Protections = []v1alpha1.Protection{
		{Resource: v1alpha1.ProtectionCPU, State: v1alpha1.ProtectionLimiting, Reason: v1alpha1.ReasonHeld},
		{Resource: v1alpha1.ProtectionNetwork, State: v1alpha1.ProtectionUnavailable, Reason: v1alpha1.ReasonNotMeasured},
	}
	c.report(t, chosen.Name, report)
	defer c.remove(t, &v1alpha1.NodeHeadroom{ObjectMeta: metav1.ObjectMeta{Name: chosen.Name}})
	c.gleaner(t, args("--slot=1s", "--duration=4s")...).says(t, 1, "The trial cannot tell", "node on-trial had its Network protection Unavailable")
	report.Protections[1] = v1alpha1.Protection{Resource: v1alpha1.ProtectionNetwork, State: v1alpha1.ProtectionReady}
	c.report(t, chosen.Name, report)
	c.gleaner(t, args("--slot=1s", "--duration=4s")...).says(t, 0, "No harm was found", "Lending ÷ held is 1.000")
	onHost := c.placedPod(t, c.namespace(t), "on-host", chosen.Name, "1", "1Gi", func(pod *corev1.Pod) { pod.Spec.HostNetwork = true })
	c.gleaner(t, args("--slot=1s", "--duration=4s")...).says(t, 1, "The trial cannot tell", "on-host, which can escape its limits")
	c.remove(t, onHost)

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var stdout bytes.Buffer
	status := make(chan int)
	go func() {
		status <- cli.Run(ctx, args("--kubeconfig", c.Kubeconfig, "-o", "json"), genericiooptions.IOStreams{Out: &stdout, ErrOut: t.Output()})
	}()
	eventually(t, func() error {
		if !held(chosen.Name) || held(other.Name) {
			return fmt.Errorf("%s is not the one node that is held", chosen.Name)
		}
		return nil
	})
	interrupt()
	var result trial.Result
	if <-status != 1 || json.Unmarshal(stdout.Bytes(), &result) != nil || held(chosen.Name) {
		t.Errorf("after an interrupt the node is held (%t), or there is no report: %s", held(chosen.Name), &stdout)
	}
}

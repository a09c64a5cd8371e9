package integration

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

// helmFor returns a function that runs Helm on the chart. Building Helm takes minutes, so `make test` does without.
func helmFor(t *testing.T, kubeconfig string) func(verb string, args ...string) (string, error) {
	command := strings.Fields(os.Getenv("GLEANER_HELM"))
	if len(command) == 0 {
		t.Skip("`make test-chart` runs this, with Helm")
	}
	return func(verb string, args ...string) (string, error) {
		if verb != "rollback" {
			args = append([]string{"manifests/chart"}, args...)
		}
		cmd := exec.Command(command[0], slices.Concat(command[1:],
			[]string{verb, "gleaner", "--namespace=" + sandbox.Namespace, "--kubeconfig=" + kubeconfig}, args)...)
		cmd.Dir = sandbox.Path()
		output, err := cmd.CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("%w: %s", err, output)
		}
		return string(output), nil
	}
}

func TestChartValues(t *testing.T) {
	helm := helmFor(t, os.DevNull)
	for values, want := range map[string][]string{
		"image.repository=r.example/g,image.tag=v2,image.pullSecrets={key}": {"image: r.example/g:v2", `- name: "key"`},
		"image.digest=sha256:" + strings.Repeat("a", 64):                    {"image: gleaner.dev/gleaner@sha256:aaaa"},
		"victimOrder={MemoryRequest}":                                       {"          - MemoryRequest\n        name: HeadroomPreemption", "victimOrder:\n    - MemoryRequest"},
		"scheduler.pluginArgs.Headroom.reservedPodSlots=0":                  {"maxReportAge: 3m\n          reservedPodSlots: 0"},
		"scheduler.percentageOfNodesToScore=0":                              {"- percentageOfNodesToScore: 0\n"},
		"policy.spec.settings.dryRun=false":                                 {"dryRun: false\n    enableReclaim: true"},
		"controller.compat={katalyst,volcano},controller.maxBoostCPU=4":     {"--compat=katalyst,volcano", "--max-boost-cpu=4"},
		"controller.ports.webhook=10250,controller.hostNetwork=true":        {"targetPort: 10250}", "-address=:10250", "containerPort: 10250}", "-address=:8081", "hostNetwork: true"},
		"agent.seLinuxType=super_t":                                         {"{type: super_t}", "targetPort: 9443}", "kind: ResourceQuota"},
		"openShift=true,criticalPodsQuota=false":                            {"system:openshift:scc:privileged", "runAsNonRoot: true\n            allowPrivilegeEscalation"},
		"scheduler.replaceDefault=true":                                     {"priorityClassName: system-cluster-critical"},
		"agent.nriSocket=":                                                  {"--nri-socket=\n"},
		"certManager.enabled=true":                                          {"kind: Issuer", "kind: Certificate", "inject-ca-from: gleaner-system/gleaner-webhook", "--rotate-certs=false"},
		"serviceMonitor.enabled=true,serviceMonitor.labels.release=prom":    {"kind: ServiceMonitor", "\n    release: prom"},
	} {
		rendered, err := helm("template", "--set="+values)
		must(t, err)
		_, err = sandbox.Decode([]byte(rendered))
		must(t, err)
		for _, text := range want {
			if !strings.Contains(rendered, text) {
				t.Errorf("with %s the manifests lack %q", values, text)
			}
		}
	}
	for values, want := range map[string][]string{
		"agent.hostPID=auto":                           {"hostPID: true", "KILL", "NET_ADMIN", "SYS_ADMIN", "SYS_PTRACE", "Unconfined"},
		"agent.limitNetwork=false":                     nil,
		"agent.limitNetwork=false,agent.hostPID=false": nil,
		"agent.limitNetwork=false,agent.hostPID=true":  {"hostPID: true", "KILL"},
	} {
		rendered, err := helm("template", "--set="+values)
		must(t, err)
		for _, right := range []string{"hostPID: true", "KILL", "NET_ADMIN", "SYS_ADMIN", "SYS_PTRACE", "Unconfined"} {
			if has := regexp.MustCompile(`(?m)[ {]` + right + `}?$`).MatchString(rendered); has != slices.Contains(want, right) {
				t.Errorf("with %s, having %s must be %t", values, right, !has)
			}
		}
	}
	for values, field := range map[string]string{
		"scheduler.replica=1":         "replica",
		"agent.hostPID=false":         "agent.limitNetwork needs",
		"controller.ports=null":       "ports",
		"criticalPodsQuota=null":      "criticalPodsQuota",
		"victimOrder={Size}":          "victimOrder",
		"controller.compat={crane}":   "compat",
		"policy.spec.dryRun=false":    "dryRun",
		"agent.nriSocket=nri.sock":    "nriSocket",
		"controller.maxBoostCPU=lots": "maxBoostCPU",
	} {
		_, err := helm("template", "--set="+values)
		must(t, refusedWith(err, field))
	}
}

// Only the agent may preempt, since reclaimed pods would otherwise be left without one in an upgrade.
func TestChartsDeploymentsPreemptNoService(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	var deployments appsv1.DeploymentList
	if must(t, c.Client.List(t.Context(), &deployments)); len(deployments.Items) != 2 {
		t.Fatalf("there are %d Deployments", len(deployments.Items))
	}
	for _, deployment := range deployments.Items {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: deployment.Name}, Spec: deployment.Spec.Template.Spec}
		if c.create(t, pod); *pod.Spec.PreemptionPolicy != corev1.PreemptNever {
			t.Errorf("%s may preempt", pod.Name)
		}
	}
}

func TestChartInstalls(t *testing.T) {
	helmFor(t, os.DevNull)
	c := newClusterWith(t, sandbox.Options{Bare: true})
	helm := helmFor(t, c.Kubeconfig)
	notes, err := helm("install", "--create-namespace", "--set=scheduler.replaceDefault=true")
	must(t, err)

	t.Run("the notes say where it is a dry run", func(t *testing.T) {
		if !strings.Contains(notes, "lends nothing") {
			t.Errorf("the first install says:\n%s", notes)
		}
		notes, err := helm("upgrade", "--reuse-values", `--set-json=policy.spec.nodePools=[
			{"name": "off", "nodeSelector": {"matchLabels": {"pool": "off"}}, "settings": {"enableReclaim": false}},
			{"name": "trial", "nodeSelector": {"matchLabels": {"pool": "trial"}}, "settings": {"dryRun": false}}]`)
		must(t, err)
		if !strings.Contains(notes, "except on these node pools: trial.") {
			t.Errorf("an upgrade that turns a pool on says:\n%s", notes)
		}
	})

	t.Run("an upgrade changes the policy in place, and does not lift a pause", func(t *testing.T) {
		policy := &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PolicyName}}
		c.gleaner(t, "pause").says(t, 0)
		c.gleaner(t, "drain", "--all").says(t, 0)
		c.get(t, policy)
		uid := policy.UID
		_, err := helm("upgrade", "--reuse-values", "--force-conflicts", "--set=policy.spec.settings.dryRun=false,policy.spec.paused=false")
		must(t, err)
		c.get(t, policy)
		if policy.UID != uid || !policy.Spec.Paused || *policy.Spec.Settings.DryRun {
			t.Errorf("the policy is %+v", policy)
		}
	})

	t.Run("a rollback to the first revision restores its policy, and does not lift a pause", func(t *testing.T) {
		_, err := helm("rollback", "1")
		must(t, err)
		policy := &v1alpha1.ReclaimPolicy{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PolicyName}}
		if c.get(t, policy); !*policy.Spec.Settings.DryRun || len(policy.Spec.NodePools) > 0 {
			t.Errorf("the policy is %+v", policy)
		}
		c.requirePaused(t, "cluster")
		c.requireDrained(t, "cluster")
		_, err = helm("upgrade", "--reuse-values", "--set=policy.spec.settings.dryRun=false")
		must(t, err)
		c.requirePaused(t, "cluster")
		c.gleaner(t, "resume").says(t, 0)
	})

	t.Run("an upgrade that cannot honour hostPID is refused", func(t *testing.T) {
		_, err := helm("upgrade", "--reuse-values", "--set=agent.hostPID=false")
		must(t, refusedWith(err, "agent.limitNetwork needs"))
	})

	t.Run("as the only scheduler it places both kinds of pod, under kube-scheduler's lease", func(t *testing.T) {
		config := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: "gleaner-scheduler"}}
		c.get(t, config)
		// No controller runs here.
		must(t, c.Clientset.AdmissionregistrationV1().MutatingWebhookConfigurations().Delete(t.Context(), "zz-gleaner", metav1.DeleteOptions{}))
		must(t, c.Clientset.AdmissionregistrationV1().ValidatingWebhookConfigurations().Delete(t.Context(), "gleaner", metav1.DeleteOptions{}))
		c.schedulerWith(t, sandbox.SchedulerOptions{Config: []byte(config.Data["config.yaml"]), Args: []string{"--leader-elect=true"}})
		c.lendingNode(t, "node", "8", "16Gi")
		ns := c.namespace(t)
		for _, pod := range []*corev1.Pod{sandbox.Pod(ns, "service", "1", ""), sandbox.ReclaimedPod(ns, "batch", "1", "")} {
			c.create(t, pod)
			c.waitBound(t, pod)
		}
		_, err := c.Clientset.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), "kube-scheduler", metav1.GetOptions{})
		must(t, err)
	})
}

func TestChartFindsThePlatform(t *testing.T) {
	helm := helmFor(t, os.DevNull)
	expect := func(rendered string, err error) func(want map[string]bool) {
		must(t, err)
		return func(want map[string]bool) {
			t.Helper()
			for text, present := range want {
				if strings.Contains(rendered, text) != present {
					t.Errorf("having %q must be %t", text, present)
				}
			}
		}
	}
	const scc, operator = "system:openshift:scc:privileged", "--api-versions=monitoring.coreos.com/v1/ServiceMonitor"
	expect(helm("template"))(map[string]bool{scc: false, "kind: ServiceMonitor": false, "targetPort: 9443}": true, "{type: spc_t}": true})
	expect(helm("template", "--api-versions=security.openshift.io/v1"))(map[string]bool{scc: true, "runAsUser: 65532": false})
	expect(helm("template", "--api-versions=security.openshift.io/v1", operator, "--set=openShift=false,serviceMonitor.enabled=false"))(
		map[string]bool{scc: false, "kind: ServiceMonitor": false, "gleaner.json": true})
	expect(helm("template", "--kube-version=v1.35.1-gke.1200"))(map[string]bool{"targetPort: 10250}": true, "-address=:10250": true})

	c := newClusterWith(t, sandbox.Options{Bare: true})
	for _, kind := range []string{"Prometheus", "ServiceMonitor", "PrometheusRule"} {
		objects, err := sandbox.Decode(fmt.Appendf(nil, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s.monitoring.coreos.com},
  spec: {group: monitoring.coreos.com, scope: Namespaced, names: {kind: %s, plural: %[1]s},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, strings.ToLower(kind)+"s", kind))
		must(t, err)
		c.create(t, objects[0])
	}
	objects, err := sandbox.Decode([]byte(`apiVersion: monitoring.coreos.com/v1
kind: Prometheus
metadata: {name: main, namespace: default}
spec: {serviceMonitorSelector: {matchLabels: {release: monitors}}, ruleSelector: {matchLabels: {release: rules}}}`))
	must(t, err)
	eventually(t, func() error { return c.Client.Create(t.Context(), objects[0]) })
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}
	node.Status.NodeInfo.OSImage = "Bottlerocket OS 1.50.0 (aws-k8s-1.35)"
	c.create(t, node)
	helm = helmFor(t, c.Kubeconfig)
	_, err = helm("install", "--create-namespace", "--set=controller.ports.webhook=9444")
	must(t, err)
	expect(helm("upgrade", "--reset-values", "--dry-run=server"))(map[string]bool{
		"{type: super_t}": true, "release: monitors": true, "release: rules": true, "targetPort: 9444}": true, "gleaner.json": true,
	})
}

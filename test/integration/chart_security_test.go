package integration

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/test/sandbox"
)

// grants holds the last column of the list of rights, by the first two.
type grants map[[2]string][]string

func (g grants) add(holder, may string, on ...string) {
	for _, item := range on {
		key := [2]string{holder, may}
		g[key] = append(g[key], item)
	}
}

func (g grants) table() string {
	var rows []string
	for key, on := range g {
		rows = append(rows, fmt.Sprintf("%s may %s: %s\n", key[0], key[1], strings.Join(on, ", ")))
	}
	slices.Sort(rows)
	return strings.Join(rows, "")
}

func TestChartGrantsOnlyTheListedRights(t *testing.T) {
	rendered, err := helmFor(t, os.DevNull)("template")
	must(t, err)
	objects, err := sandbox.Decode([]byte(rendered))
	must(t, err)
	granted := grants{}
	for _, object := range objects {
		granted.addObject(t, object)
	}
	list, err := os.ReadFile(sandbox.Path("manifests", "rights.txt"))
	must(t, err)
	if !strings.HasSuffix(string(list), granted.table()) {
		t.Errorf("docs/concepts/security.md must explain what has changed, and manifests/rights.txt must end with this:\n\n%s", granted.table())
	}
}

func (g grants) addObject(t *testing.T, object *unstructured.Unstructured) {
	t.Helper()
	var parts struct {
		Rules    []rbacv1.PolicyRule `json:"rules"`
		RoleRef  rbacv1.RoleRef      `json:"roleRef"`
		Subjects []rbacv1.Subject    `json:"subjects"`
		Spec     struct {
			Template corev1.PodTemplateSpec `json:"template"`
		} `json:"spec"`
	}
	must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &parts))
	holder := fmt.Sprintf("%s %s", object.GetKind(), object.GetName())
	for _, rule := range parts.Rules {
		g.addRule(holder, rule)
	}
	for _, subject := range parts.Subjects {
		g.add(fmt.Sprintf("%s %s", subject.Kind, subject.Name), "use the "+parts.RoleRef.Kind, parts.RoleRef.Name)
	}
	g.addPod(holder, &parts.Spec.Template.Spec)
}

func (g grants) addRule(holder string, rule rbacv1.PolicyRule) {
	may := strings.Join(rule.Verbs, ", ")
	g.add(holder, may, rule.NonResourceURLs...)
	for _, group := range rule.APIGroups {
		for _, resource := range rule.Resources {
			kind, subresource, _ := strings.Cut(resource, "/")
			name := path.Join(strings.TrimSuffix(kind+"."+group, "."), subresource)
			g.add(holder, may, strings.Join(append([]string{name}, rule.ResourceNames...), " "))
		}
	}
}

func (g grants) addPod(holder string, pod *corev1.PodSpec) {
	addIf := func(condition bool, what string) {
		if condition {
			g.add(holder, "have", what)
		}
	}
	addIf(pod.HostPID, "hostPID")
	addIf(pod.HostIPC, "hostIPC")
	addIf(pod.HostNetwork, "hostNetwork")
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		security := ptr.Deref(container.SecurityContext, corev1.SecurityContext{})
		addIf(ptr.Deref(security.Privileged, false), "privileged")
		addIf(!ptr.Deref(security.RunAsNonRoot, false), "user 0")
		addIf(!ptr.Deref(security.ReadOnlyRootFilesystem, false), "a writable root")
		addIf(security.AppArmorProfile != nil && security.AppArmorProfile.Type == corev1.AppArmorProfileTypeUnconfined, "AppArmor Unconfined")
		addIf(security.SeccompProfile == nil || security.SeccompProfile.Type == corev1.SeccompProfileTypeUnconfined, "seccomp Unconfined")
		for _, capability := range ptr.Deref(security.Capabilities, corev1.Capabilities{}).Add {
			g.add(holder, "have", "CAP_"+string(capability))
		}
		for _, mount := range container.VolumeMounts {
			g.addMount(holder, pod, mount)
		}
	}
}

func (g grants) addMount(holder string, pod *corev1.PodSpec, mount corev1.VolumeMount) {
	may := "mount"
	if mount.ReadOnly {
		may = "mount read-only"
	}
	for _, volume := range pod.Volumes {
		if volume.Name == mount.Name && volume.HostPath != nil {
			g.add(holder, may, volume.HostPath.Path)
		}
	}
}

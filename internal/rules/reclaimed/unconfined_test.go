package reclaimed

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestWhyUnconfined(t *testing.T) {
	mounting := func(hostPath, options string) string {
		return fmt.Sprintf("{volumes: [{name: v, hostPath: {path: %s}}], containers: [{name: a, volumeMounts: [{name: v, %s}]}]}", hostPath, options)
	}
	for spec, want := range map[string]string{
		"containers: [{name: a}]": "",
		"hostNetwork: true":       "hostNetwork",
		"containers: [{name: a}, {name: b, securityContext: {privileged: true}}]":          `"b" is privileged`,
		"initContainers: [{name: i, securityContext: {privileged: true}}]":                 `"i" is privileged`,
		"ephemeralContainers: [{name: e, securityContext: {privileged: true}}]":            `"e" is privileged`,
		"containers: [{name: a, securityContext: {privileged: false}}]":                    "",
		"containers: [{name: a, securityContext: {capabilities: {add: [CAP_SYS_ADMIN]}}}]": "SYS_ADMIN",
		"containers: [{name: a, securityContext: {capabilities: {add: [all]}}}]":           "ALL",
		"containers: [{name: a, securityContext: {capabilities: {add: [NET_ADMIN]}}}]":     "",
		"containers: [{name: a, securityContext: {capabilities: {drop: [ALL]}}}]":          "",
		"volumes: [{name: unmounted, hostPath: {path: /run/docker.sock}}]":                 "",

		mounting("/var/run/docker.sock", "readOnly: true"):            "/var/run/docker.sock",
		mounting("/run/containerd/", ""):                              "/run/containerd",
		mounting("/var/run", ""):                                      "/var/run",
		mounting("/", "readOnly: true"):                               "node's /",
		mounting("/", "subPath: data"):                                "",
		mounting("/var", "subPath: run/crio"):                         "/var/run/crio",
		mounting("/var/snap/microk8s/common/run/containerd.sock", ""): "containerd.sock",
		mounting("/sys", ""):                                          "/sys",
		mounting("/sys/fs/cgroup/system.slice", ""):                   "/sys/fs/cgroup",
		mounting("/sys/fs/cgroup", "readOnly: true"):                  "",
		mounting("/var/run/datadog", ""):                              "",
		mounting("/run/contain", ""):                                  "",
		mounting("/data/private", ""):                                 "",
	} {
		var pod corev1.Pod
		if err := yaml.UnmarshalStrict([]byte(spec), &pod.Spec); err != nil {
			t.Fatal(err)
		}
		if got := WhyUnconfined(&pod); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q, want %q", spec, got, want)
		}
	}
}

package reclaimed

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// EventUnconfined is the reason of the event that the controller leaves on the owner of a pod that it does not convert.
const EventUnconfined = "Unconfined"

// WhyUnconfined says how the pod could use the node beyond the reach of the agent's limits. It is empty if it could not.
func WhyUnconfined(pod *corev1.Pod) string {
	if pod.Spec.HostNetwork {
		return "it has hostNetwork"
	}
	containers := slices.Collect(Containers(pod))
	for _, ephemeral := range pod.Spec.EphemeralContainers {
		containers = append(containers, new(corev1.Container(ephemeral.EphemeralContainerCommon)))
	}
	for _, container := range containers {
		if why := whyPrivileged(container.SecurityContext); why != "" {
			return fmt.Sprintf("container %q %s", container.Name, why)
		}
		for _, mount := range container.VolumeMounts {
			if mounted := hostPathOf(pod, mount); mounted != "" && leadsOut(mounted, mount.ReadOnly) {
				return fmt.Sprintf("container %q mounts the node's %.100s", container.Name, mounted)
			}
		}
	}
	return ""
}

// KeptOrdinary reports whether admission has left the pod an ordinary one, because it cannot be confined.
func KeptOrdinary(pod *corev1.Pod) bool {
	return metav1.HasAnnotation(pod.ObjectMeta, v1alpha1.AnnotationUnconfined) && !Is(pod) && WhyUnconfined(pod) != ""
}

// whyPrivileged lets NET_ADMIN pass. Service meshes give it to every pod, and the agent repairs a network limit that is removed.
func whyPrivileged(security *corev1.SecurityContext) string {
	if security == nil {
		return ""
	}
	if ptr.Deref(security.Privileged, false) {
		return "is privileged"
	}
	for _, capability := range ptr.Deref(security.Capabilities, corev1.Capabilities{}).Add {
		// With SYS_ADMIN a container can mount the cgroup file system. Runtimes differ in the spellings that they take.
		name := strings.TrimPrefix(strings.ToUpper(string(capability)), "CAP_")
		if name == "SYS_ADMIN" || name == "ALL" {
			return "adds the capability " + name
		}
	}
	return ""
}

// hostPathOf returns the node's path that the mount shows, or "" for another kind of volume.
func hostPathOf(pod *corev1.Pod, mount corev1.VolumeMount) string {
	for _, volume := range pod.Spec.Volumes {
		if volume.Name == mount.Name && volume.HostPath != nil {
			return path.Join("/", volume.HostPath.Path, mount.SubPath)
		}
	}
	return ""
}

// leadsOut reports whether a mount of the node's path lets a container start work outside its own cgroup.
func leadsOut(mounted string, readOnly bool) bool {
	const cgroups = "/sys/fs/cgroup"
	if !readOnly && (isWithin(cgroups, mounted) || isWithin(mounted, cgroups)) {
		return true
	}
	// /var/run is a link to /run.
	if isWithin(mounted, "/var/run") {
		mounted = strings.TrimPrefix(mounted, "/var")
	}
	// A socket works on a read-only mount too, and distributions put some of these in folders of their own.
	return slices.ContainsFunc(runtimeSockets(), func(socket string) bool {
		return isWithin(socket, mounted) || path.Ext(socket) == ".sock" && path.Base(socket) == path.Base(mounted)
	})
}

// runtimeSockets belong to the daemons that start processes for whoever calls them.
func runtimeSockets() []string {
	return []string{
		"/run/docker.sock", "/run/dockershim.sock", "/run/cri-dockerd.sock",
		"/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock", "/run/crio/crio.sock",
		"/run/podman/podman.sock", "/run/buildkit/buildkitd.sock",
		"/run/systemd/private", "/run/dbus/system_bus_socket",
	}
}

func isWithin(file, folder string) bool {
	return file == folder || strings.HasPrefix(file, strings.TrimSuffix(folder, "/")+"/")
}

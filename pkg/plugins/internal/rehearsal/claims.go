package rehearsal

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/placement"
)

// A claim that waits for its first consumer is made for the first member's node, and until then kube-scheduler keeps
// every other user to that node, or off all. So the others are rehearsed without it, and go to their seats once it is made.

func volumeKey(volume *corev1.Volume) string {
	if volume.PersistentVolumeClaim == nil {
		return ""
	}
	return "volume/" + volume.PersistentVolumeClaim.ClaimName
}

func deviceKey(claim *corev1.PodResourceClaim) string {
	if claim.ResourceClaimName == nil {
		return ""
	}
	return "device/" + *claim.ResourceClaimName
}

// noteClaims notes those of a placed member's claims that are still to be made.
func (j *Judge) noteClaims(pod *corev1.Pod) {
	volumes := j.whole.SharedInformerFactory().Core().V1().PersistentVolumeClaims().Lister().PersistentVolumeClaims(pod.Namespace)
	for _, volume := range pod.Spec.Volumes {
		if key := volumeKey(&volume); key != "" {
			if claim, err := volumes.Get(volume.PersistentVolumeClaim.ClaimName); err == nil && claim.Spec.VolumeName == "" {
				j.claims[key] = pod.Spec.NodeName
			}
		}
	}
	for _, device := range pod.Spec.ResourceClaims {
		if key := deviceKey(&device); key != "" {
			if claim, err := j.whole.SharedDRAManager().ResourceClaims().Get(pod.Namespace, *device.ResourceClaimName); err == nil && claim.Status.Allocation == nil {
				j.claims[key] = pod.Spec.NodeName
			}
		}
	}
}

// hideSharedClaims takes out of the candidate's pod the claims that an earlier member will have made.
// Only a volume that many nodes may mount lets it run on another node than that member.
func (j *Judge) hideSharedClaims(c *candidate) {
	if len(j.claims) == 0 {
		return
	}
	pod := *c.pod
	volumes := j.whole.SharedInformerFactory().Core().V1().PersistentVolumeClaims().Lister().PersistentVolumeClaims(pod.Namespace)
	pod.Spec.Volumes = slices.DeleteFunc(slices.Clone(pod.Spec.Volumes), func(volume corev1.Volume) bool {
		node, shared := j.claims[volumeKey(&volume)]
		if !shared {
			return false
		}
		c.cue = placement.AfterClaims
		claim, err := volumes.Get(volume.PersistentVolumeClaim.ClaimName)
		if err != nil || !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany) && !slices.Contains(claim.Spec.AccessModes, corev1.ReadOnlyMany) {
			c.only = node
		}
		return true
	})
	pod.Spec.ResourceClaims = slices.DeleteFunc(slices.Clone(pod.Spec.ResourceClaims), func(device corev1.PodResourceClaim) bool {
		node, shared := j.claims[deviceKey(&device)]
		if shared {
			c.cue, c.only = placement.AfterClaims, node
		}
		return shared
	})
	c.pod = &pod
}

package integration

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
)

func testSharedClaims(t *testing.T, c cluster) {
	for name, test := range map[string]struct {
		offers []string
		want   map[string]int
	}{
		"on one node":  {[]string{"3"}, map[string]int{"a": 3}},
		"across nodes": {[]string{"1", "1", "1"}, map[string]int{"a": 1, "b": 1, "c": 1}},
	} {
		t.Run("a gang that shares a claim which waits for its first consumer starts "+name, func(t *testing.T) {
			s := c.scene(t)
			s.lend(test.offers...)
			claim := s.sharedClaim()
			s.sync()
			s.batches("job", 3, "1", s.gang("job", 3), func(pod *corev1.Pod) {
				source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}}
				pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}}
			})
			s.provision(claim)
			s.expect("job", test.want)
		})
	}
}

// sharedClaim creates a ReadWriteMany claim, whose volume is made only once a pod has chosen a node.
func (s scene) sharedClaim() *corev1.PersistentVolumeClaim {
	class := &storagev1.StorageClass{
		ObjectMeta:        metav1.ObjectMeta{Name: s.ns},
		Provisioner:       "example.com/files",
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: "shared"}, Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: &class.Name,
		AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany},
		Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}
	s.create(s.t, class, claim)
	return claim
}

// provision waits until the scheduler asks for the claim's volume, and then does a provisioner's and the volume controller's work.
func (s scene) provision(claim *corev1.PersistentVolumeClaim) {
	s.t.Helper()
	claim = claim.DeepCopy()
	eventually(s.t, func() error {
		s.get(s.t, claim)
		if claim.Annotations[volume.AnnSelectedNode] == "" {
			return errors.New("the scheduler has not chosen a node for the claim")
		}
		return nil
	})
	made := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: s.ns}, Spec: corev1.PersistentVolumeSpec{
		StorageClassName:       *claim.Spec.StorageClassName,
		AccessModes:            claim.Spec.AccessModes,
		Capacity:               claim.Spec.Resources.Requests,
		ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
		PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data"}},
	}}
	s.create(s.t, made)
	s.update(s.t, claim, func() {
		claim.Spec.VolumeName = made.Name
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnBindCompleted, "yes")
	})
}

package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestCgroupsHoldAProcessAndLeaveNothing(t *testing.T) {
	tree, err := NewCgroups()
	if err != nil {
		t.Skipf("cannot create cgroups: %v", err)
	}
	defer tree.Close()
	spinner, err := launch(exec.Command("sh", "-c", "while :; do :; done"))
	if err != nil {
		t.Fatal(err)
	}
	defer spinner.signal(syscall.SIGKILL)
	pod := Pod("default", "service", "1", "")
	pod.UID, pod.Status.QOSClass = "1234", corev1.PodQOSBurstable
	if err := tree.AddPod(pod, spinner.cmd.Process.Pid); err != nil {
		t.Fatal(err)
	}

	if quota, err := tree.Quota(PodGroup(pod)); err != nil || !math.IsInf(quota, 1) {
		t.Errorf("a new pod has quota %v, %v", quota, err)
	}
	err = Poll(t.Context(), func() error {
		if used, err := tree.CPUTime("/kubepods/burstable"); err != nil || used < 10*time.Millisecond {
			return errors.Join(fmt.Errorf("the pod has used %s", used), err)
		}
		return nil
	})
	if err := errors.Join(err, tree.Close()); err != nil {
		t.Fatal(err)
	}
	<-spinner.exited
	for _, dir := range append(tree.folders, tree.Root) {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s is still there", dir)
		}
	}
}

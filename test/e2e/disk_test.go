//go:build e2e

package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	sharedDisk = "/dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_shared"
	otherDisk  = "/dev/vdb"

	// The arguments of load.
	database    = "-file " + sharedDisk + "-part1 -log /mnt/log database"
	directReads = "-file /dev/mapper/scratch -size 1024 read"
	cached      = "-file " + sharedDisk + "-part1 cached"
	scan        = "-file " + otherDisk + " -size 2048 scan"
)

// attachVolumes divides the shared disk into a service's data, a file system at /mnt, and a device-mapper volume.
func (s *scene) attachVolumes(t *testing.T) (detach func()) {
	s.sh(t, "disk="+sharedDisk+`
		if [ ! -e $disk-part3 ]; then
			printf ',256M\n,4G\n,2G\n' | sfdisk --quiet $disk; udevadm settle
			mke2fs -q -t ext4 -J size=16 -E nodiscard,assume_storage_prezeroed=1 $disk-part2
		fi
		mount $disk-part2 /mnt; dmsetup create scratch --table "0 4194304 linear $disk-part3 0"`)
	return func() {
		s.sh(t, "pkill -x load || true; while pgrep -x load; do sleep 1; done; umount /mnt; dmsetup remove --retry scratch")
	}
}

// fillMemory leaves the node so many MiB that are free or cache.
func (s *scene) fillMemory(t *testing.T, leave int) (empty func()) {
	s.sh(t, fmt.Sprintf(`sync; echo 3 >/proc/sys/vm/drop_caches; mkdir -p /run/ballast; mount -t tmpfs -o size=100%% ballast /run/ballast
		fallocate -l $(($(awk '/MemFree/ { print int($2 / 1024) }' /proc/meminfo) - %d))M /run/ballast/file`, leave))
	return func() { s.sh(t, "umount /run/ballast") }
}

// play starts load in a pod's container. It ends with the pod.
func (s *scene) play(t *testing.T, pod *corev1.Pod, arguments string) {
	s.sh(t, "setsid /payload/load -cgroup "+s.containerCgroup(t, pod)+" "+arguments+" >/dev/null 2>&1 &")
}

func (s *scene) waitForProtection(t *testing.T, resource, state string) {
	t.Helper()
	eventually(t, resource+" is "+state, func() error {
		got := s.kubectl(t, "get", "nodeheadroom", nodeName, "-o", `jsonpath={.status.protections[?(@.resource=="`+resource+`")]['state', 'message']}`)
		return expect(strings.HasPrefix(got, state), "it is %s", got)
	})
}

// rise returns by how much a second a number grows, which a shell command prints.
func (s *scene) rise(t *testing.T, command string) float64 {
	return check(strconv.ParseFloat(s.sh(t, "before=$("+command+"); sleep 5; echo $((($("+command+") - before) / 5))"), 64))(t)
}

// pause stops the agent's process, so that it repairs nothing. It must be resumed before its liveness probe gives up.
func (s *scene) pause(t *testing.T) (resume func()) {
	s.sh(t, "pkill -STOP -x agent")
	return func() { s.sh(t, "pkill -CONT -x agent || true") }
}

// protect turns one lever off, or back to its default. Turning it off makes the agent forget what it has found.
func (s *scene) protect(t *testing.T, lever, resource string, on bool) {
	value, state := "false", v1alpha1.ProtectionOff
	if on {
		value, state = "null", ""
	}
	s.patchPolicy(t, types.MergePatchType, fmt.Sprintf(`{"spec": {"settings": {"protect": {%q: %s}}}}`, lever, value))
	s.waitForProtection(t, resource, state)
}

func (s *scene) cleanUpBesideTheAgent(t *testing.T) {
	s.sh(t, "cp /proc/$(pgrep -x agent)/exe /tmp/agent; /tmp/agent cleanup --node-name="+nodeName)
}

// removeInTime fails unless a pod ends by its own handler, and so within its grace.
func (s *scene) removeInTime(t *testing.T, pod *corev1.Pod) {
	began := s.sh(t, "date +%s")
	s.remove(t, pod)
	if s.sh(t, fmt.Sprintf("echo $(($(date +%%s) - %s < %d))", began, *pod.Spec.TerminationGracePeriodSeconds)) != "1" {
		t.Error("the pod used all its grace")
	}
}

func holdsTheDisk(t *testing.T, s *scene) {
	service, pod := s.onlinePod("database", "200m", "64Mi", idle), probed(s.batchPod("reader", "200m", "64Mi", serveProbes+idle+" & wait"))
	s.start(t, service, pod)
	defer s.attachVolumes(t)()
	waited := "sed -n '1s/.*total=//p' " + s.containerCgroup(t, service) + "/io.pressure"
	limited := s.budgetCgroup(t, pod)

	s.protect(t, "disk", v1alpha1.ProtectionDisk, false)
	s.play(t, service, database)
	s.play(t, pod, directReads)
	unprotected := s.rise(t, waited) / 1e6
	eventually(t, "the agent exports the service's stall", func() error {
		metrics := s.sh(t, `nsenter -n -t $(pgrep -x agent) bash -c 'exec 3<>/dev/tcp/127.0.0.1/8080; printf "GET /metrics HTTP/1.0\r\n\r\n" >&3; grep service_stall <&3'`)
		return expect(strings.Contains(metrics, `{resource="io",workload="`+service.Namespace+`/Pod/database"}`), "it exports %s", metrics)
	})
	s.protect(t, "disk", v1alpha1.ProtectionDisk, true)
	s.waitForProtection(t, v1alpha1.ProtectionDisk, v1alpha1.ProtectionLimiting)
	eventually(t, "the service waits less than half as much, and the pod still reads", func() error {
		now, read := s.rise(t, waited)/1e6, s.rise(t, "sed -n 's/^read_bytes: //p' /proc/$(pgrep -f '^/payload/load .* read$')/io")/(1<<20)
		t.Logf("the service waits %.2f of the time, from %.2f, and the pod reads %.1f MiB/s under\n%s", now, unprotected, read, s.read(t, limited, "io.max"))
		return expect(now < unprotected/2 && read > 5, "not yet")
	})
	if explained := s.gleaner(t, "explain", "-n", s.namespace, pod.Name); !strings.Contains(explained, "limit on its disk") {
		t.Errorf("explain says:\n%s", explained)
	}

	s.sh(t, "cd "+limited+`; for device in $(cut -d' ' -f1 io.max); do echo $device rbps=max riops=max >io.max; done`)
	eventually(t, "the limit is repaired", func() error { return expect(s.read(t, limited, "io.max") != "", "there is none") })
	s.checkAlive(t, service, pod)

	// What was found stands for a pod that starts later, and for its writes, under an agent that has restarted.
	s.sh(t, "cp /proc/$(pgrep -x agent)/exe /tmp/agent")
	s.removeInTime(t, pod)
	s.stopAgent(t, "KILL")()
	s.waitForComponents(t)
	later := s.batchPod("writer", "200m", "64Mi", idle)
	s.start(t, later)
	limited = s.budgetCgroup(t, later)
	device := s.sh(t, "cat /sys/block/$(basename $(readlink -f "+sharedDisk+"))/dev")
	isLimited := func() error {
		limits := s.read(t, limited, "io.max")
		return expect(strings.Contains(limits, device+" ") && !strings.Contains(limits, "max"), "its limits are %q", limits)
	}
	eventually(t, "a later pod is limited before it uses the disk", isLimited)

	restart := s.stopAgent(t, "KILL")
	s.sh(t, "systemctl daemon-reload")
	s.start(t, s.onlinePod("sibling", "", "", idle))
	must(t, isLimited())
	if s.mode == v1alpha1.IsolationInPlace {
		s.sh(t, "/tmp/agent cleanup --node-name="+nodeName)
		must(t, expect(s.read(t, limited, "io.max") == "", "cleanup left a limit"))
	}
	restart()
	s.waitForComponents(t)
	s.protect(t, "disk", v1alpha1.ProtectionDisk, false)
}

func sparesThePageCache(t *testing.T, s *scene) {
	service := s.onlinePod("cached", "200m", "200Mi", idle)
	pod := s.batchPod("scanner", "200m", "800Mi", awaitSignal("grow")+"; "+holdMemory(200, "grown"))
	s.start(t, service, pod)
	defer s.fillMemory(t, 900)()
	defer s.attachVolumes(t)()
	// The service reads too seldom for the kernel to favour its pages.
	s.play(t, service, "-ready /run/signals/cached -size 256 "+cached)
	s.waitForSignal(t, "cached")
	lost := "sed -n 's/^workingset_refault_file //p' " + s.containerCgroup(t, service) + "/memory.stat"
	before := s.sh(t, lost)

	s.play(t, pod, scan)
	s.waitForProtection(t, v1alpha1.ProtectionPageCache, v1alpha1.ProtectionLimiting)
	eventually(t, "the pod has read more than the node has free", func() error {
		read := check(strconv.Atoi(s.sh(t, "sed -n 's/^read_bytes: //p' /proc/$(pgrep -f '^/payload/load .* scan$')/io")))(t) >> 20
		return expect(read > 1200, "it has read %d MiB", read)
	})
	// systemd clears it for a moment with each change of the quota.
	eventually(t, "the pod has a bound", func() error {
		return expect(s.read(t, s.budgetCgroup(t, pod), "memory.high") != "max", "it has none")
	})
	s.raise(t, "grow")
	s.waitForSignal(t, "grown")
	if after := s.sh(t, lost); after != before {
		t.Errorf("the pages that the service has had to read again went from %s to %s", before, after)
	}
	s.checkAlive(t, service, pod)
}

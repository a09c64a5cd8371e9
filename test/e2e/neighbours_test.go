//go:build e2e

package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

var (
	rounds = flag.Int("rounds", 3, "how often TestNeighbours measures each arm")
	// A cut's first later rise begins after about 65 s.
	duration = flag.Duration("duration", 80*time.Second, "how long each of those measurements lasts")
	burst    = flag.Duration("burst", 100*time.Millisecond, "how much unused time the service's volume saves up")
	only     = flag.String("neighbours", "", "a regular expression that picks the neighbours")
)

const (
	// The service runs alone for headStart, and the neighbour's first settling is not measured.
	headStart, settling = 2 * time.Second, 3 * time.Second
	// podLife is how long each pod of diskPhases works.
	podLife = 8 * time.Second
)

// guestNeighbour is one kind of batch work, with the service that it is put beside. Both are arguments of load.
type guestNeighbour struct {
	key, service string
	// neighbour has several entries for a Job whose pods take turns.
	neighbour []string
	settling  time.Duration
	// swamps is how long the BestEffort arm lasts. After that the service would only fall further behind.
	swamps time.Duration
	// innocent marks a neighbour that does no harm, beside a service that its own CPU limit holds up.
	innocent bool
}

// guestNeighbours returns the neighbours of each guest. Guests run side by side, since each goes by its own clock.
func guestNeighbours() [][]guestNeighbour {
	const (
		database = "-file /dev/nbd0p1 -log /mnt/log database"
		reads    = "-file /dev/nbd0p3 -size 1024 read"
		writes   = "-file /mnt/spill -size 256 write"
	)
	return [][]guestNeighbour{{
		{key: "diskRead", service: database, neighbour: []string{reads}, settling: settling, swamps: podLife},
		{key: "diskWrite", service: database, neighbour: []string{writes}, settling: settling, swamps: 2 * podLife},
	}, {
		{key: "diskPhases", service: database, neighbour: []string{reads, writes}, settling: settling, swamps: 2 * podLife},
		{key: "diskAsync", service: "-file /dev/nbd0p1 async", neighbour: []string{reads}, settling: settling, swamps: podLife},
	}, {
		{key: "cache", service: "-cold /dev/cold -file /dev/nbd0p1 -size 256 cached", neighbour: []string{"-file /dev/other -size 2048 scan"}, swamps: 3 * podLife},
	}, {
		{key: "innocent", service: "-compute 400us " + database, neighbour: []string{"-file /dev/other -size 1024 read"}, settling: settling, innocent: true},
	}}
}

type trial struct{ P99, Throughput float64 }

// TestNeighbours is the part of `make bench-neighbours` that needs a node of its own. It only measures.
func TestNeighbours(t *testing.T) {
	var results sync.Map
	t.Cleanup(func() {
		trials := map[string]any{}
		for key, ways := range results.Range {
			trials[key.(string)] = ways
		}
		must(t, os.WriteFile(sandbox.Path("out", "neighbours-guest.json"), check(json.Marshal(trials))(t), 0o644))
	})
	for _, neighbours := range guestNeighbours() {
		chosen := slices.DeleteFunc(neighbours, func(n guestNeighbour) bool { return !regexp.MustCompile(*only).MatchString(n.key) })
		if len(chosen) == 0 {
			continue
		}
		t.Run(chosen[0].key, func(t *testing.T) {
			t.Parallel()
			b := newNeighbourBench(t)
			defer b.fillMemory(t, 900)()
			for _, n := range chosen {
				results.Store(n.key, b.measure(t, &n))
			}
		})
	}
}

// neighbourBench is a node with idle pods, in whose cgroups load runs.
type neighbourBench struct {
	*scene

	service, capped *corev1.Pod
	batch           map[string][]*corev1.Pod // by the way in which they run
	// alone has the trials of a service with no neighbour, by its arguments.
	alone map[string][]trial
}

func newNeighbourBench(t *testing.T) *neighbourBench {
	s := newScene(t, startNode(t, "cgroupfs", oneNanosecond))
	s.mode = v1alpha1.IsolationPool
	s.install(t)
	s.patchPolicy(t, types.JSONPatchType, `[{"op": "replace", "path": "/spec", "value": {"settings": {"enableReclaim": true}}}]`)
	s.waitForLending(t, s.mode)
	b := &neighbourBench{
		scene: s, service: s.onlinePod("service", "300m", "200Mi", idle), capped: limited(s.onlinePod("capped", "20m", "64Mi", idle), "20m", ""),
		batch: map[string][]*corev1.Pod{
			"bestEffort": {s.onlinePod("besteffort", "", "", idle)},
			"gleaner":    {s.batchPod("first", "50m", "500Mi", idle), s.batchPod("second", "50m", "200Mi", idle), s.batchPod("third", "50m", "200Mi", idle)},
		},
		alone: map[string][]trial{},
	}
	// A new service counts at its request, which would leave this small node nothing to offer.
	s.start(t, b.batch["gleaner"]...)
	s.start(t, b.service, b.capped, b.batch["bestEffort"][0])
	s.makeDrives(t)
	return b
}

// makeDrives makes capped volumes inside the guest. QEMU's own caps go by the host's clock, and not the guest's.
func (s *scene) makeDrives(t *testing.T) {
	s.sh(t, `modprobe nbd; setsid /payload/volume -burst `+burst.String()+` /dev/nbd0 >/run/volume.log 2>&1 &
		modprobe null_blk nr_devices=0; mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
		cd /sys/kernel/config/nullb; mkdir other cold
		for setting in size=4096 irqmode=2 completion_nsec=500000 max_sectors=256 mbps=100 power=1; do echo ${setting#*=} >other/${setting%=*}; done
		for setting in size=1024 irqmode=0 power=1; do echo ${setting#*=} >cold/${setting%=*}; done
		timeout 30 sh -c 'until [ -e /sys/block/nbd0/pid ]; do sleep 1; done'; udevadm settle
		printf ',256M\n,320M\n,2G\n' | sfdisk --quiet /dev/nbd0; udevadm settle
		dd if=/dev/zero of=/dev/nbd0p2 bs=1M count=320 oflag=direct status=none # so that the drive takes its memory now
		mke2fs -q -t ext4 -J size=16 -E nodiscard,assume_storage_prezeroed=1 /dev/nbd0p2; mount /dev/nbd0p2 /mnt`)
}

func (b *neighbourBench) measure(t *testing.T, n *guestNeighbour) map[string][]trial {
	trials := map[string][]trial{}
	for round := range *rounds {
		if len(b.alone[n.service]) == round {
			b.alone[n.service] = append(b.alone[n.service], b.try(t, n, "alone", round))
		}
		for _, way := range []string{"bestEffort", "gleaner"} {
			trials[way] = append(trials[way], b.try(t, n, way, round))
		}
	}
	trials["alone"] = b.alone[n.service]
	return trials
}

func (b *neighbourBench) try(t *testing.T, n *guestNeighbour, way string, round int) (result trial) {
	length, service := *duration, b.containerCgroup(t, b.service)
	if n.innocent {
		service = b.containerCgroup(t, b.capped)
	} else if way == "bestEffort" {
		length = min(length, n.swamps)
	}
	// So that no trial starts with what the agent learned in the last.
	for _, protect := range []string{`{"disk": false, "pageCache": false}`, "null"} {
		b.patchPolicy(t, types.MergePatchType, `{"spec": {"settings": {"protect": `+protect+`}}}`)
		b.sh(t, "sleep 0.5")
	}
	throttled := "sed -n 's/^nr_throttled //p' " + service + "/cpu.stat"
	script := fmt.Sprintf(`rm -f /run/ready; mkfifo /run/ready; throttled=$(%s)
		/payload/load -seed %d -cgroup %s -ready /run/ready -warm-up %s -duration %s %s >/run/p99 & service=$!
		cat /run/ready; sleep %d; (%s) >/run/throughput; wait $service
		cat /run/p99 /run/throughput; echo $(($(%[1]s) - throttled)); rm -f /mnt/spill; sync`,
		throttled, round, service, headStart+n.settling, length, n.service, headStart/time.Second, b.neighbourScript(t, n, way, length))
	var throttles int
	var slowestAt float64
	check(fmt.Sscan(b.quietly(t, script), &slowestAt, &result.P99, &result.Throughput, &throttles))(t)
	t.Logf("%s, %s: %+v, slowest at %.1f s, throttled in %d periods", n.key, way, result, slowestAt, throttles)
	if periods := int(length / (100 * time.Millisecond)); n.innocent && throttles < periods/20 {
		t.Errorf("the service reached its CPU limit in only %d of %d periods", throttles, periods)
	}
	return result
}

// neighbourScript prints the neighbour's MiB a second.
func (b *neighbourBench) neighbourScript(t *testing.T, n *guestNeighbour, way string, length time.Duration) string {
	var groups []string
	for _, pod := range b.batch[way] {
		groups = append(groups, b.containerCgroup(t, pod))
	}
	if len(groups) == 0 {
		return "echo 0"
	}
	if len(n.neighbour) == 1 {
		return fmt.Sprintf("/payload/load -cgroup %s -warm-up %s -duration %s %s", groups[0], n.settling, length, n.neighbour[0])
	}
	// A pod ends with writes still to be made, so the volume's own count stands for the Job's work.
	var script strings.Builder
	const sectors = "awk '{ print $3 + $7 }' /sys/block/nbd0/stat"
	fmt.Fprintf(&script, "(sleep %d; before=$(%s); sleep %d; awk \"BEGIN { print ($(%[2]s) - $before) / 2048 / %[3]d }\") &\n",
		n.settling/time.Second, sectors, length/time.Second)
	for turn, left := 0, n.settling+length; left > 0; turn, left = turn+1, left-podLife {
		work := n.neighbour[turn%len(n.neighbour)]
		if strings.Contains(work, "/mnt/spill") {
			script.WriteString("rm -f /mnt/spill\n")
		}
		fmt.Fprintf(&script, "/payload/load -cgroup %s -duration %s %s >/dev/null\n", groups[turn%len(groups)], min(podLife, left), work)
	}
	return script.String() + "wait"
}

// quietly runs a script while the kubelet and the runtime are stopped. On one CPU their work would be all of a service's tail.
func (s *scene) quietly(t *testing.T, script string) string {
	const daemons = " -x 'kubelet|containerd'"
	s.sh(t, "pkill -STOP"+daemons)
	defer s.sh(t, "pkill -CONT"+daemons)
	return s.sh(t, script)
}

//go:build e2e

package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"regexp"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
	"gleaner.dev/gleaner/test/sandbox"
)

var (
	rounds   = flag.Int("rounds", 3, "how often TestNeighbours measures each arm")
	duration = flag.Duration("duration", 20*time.Second, "how long each of those measurements lasts")
	only     = flag.String("neighbours", "", "a regular expression that picks the neighbours")
)

// TestNeighbours is the part of `make bench-neighbours` that needs a node of its own. It only measures.
func TestNeighbours(t *testing.T) {
	s := newScene(t, startNode(t, "cgroupfs", true))
	s.mode = v1alpha1.IsolationPool
	s.lend(t, s.mode)
	service, cappedService := s.onlinePod("service", "500m", "200Mi", idle), limited(s.onlinePod("capped", "100m", "64Mi", idle), "100m", "")
	ways := []string{"alone", "burstable", "bestEffort", "gleaner"}
	pods := map[string]*corev1.Pod{
		"burstable": s.onlinePod("burstable", "200m", "64Mi", idle), "bestEffort": s.onlinePod("besteffort", "", "", idle), "gleaner": s.batchPod("reclaimed", "200m", "800Mi", idle),
	}
	s.start(t, service, cappedService, pods["burstable"], pods["bestEffort"], pods["gleaner"])
	defer s.fillMemory(t, 900)()
	defer s.attachVolumes(t)()

	type trial struct{ P99, Throughput float64 }
	trials := map[string]map[string][]trial{}
	for _, n := range []struct {
		key, service, neighbour string
		pod                     *corev1.Pod
		warmUp                  time.Duration
	}{
		{"diskRead", database, directReads, service, 2 * time.Second},
		{"diskWrite", database, "-file /mnt/spill -size 3072 write", service, 8 * time.Second},
		{"cache", cached, scan, service, 12 * time.Second},
		{"innocent", database, "-file " + otherDisk + " -size 1024 read", cappedService, 2 * time.Second},
	} {
		if !regexp.MustCompile(*only).MatchString(n.key) {
			continue
		}
		trials[n.key] = map[string][]trial{}
		for round := range *rounds {
			for i := range ways {
				way := ways[(i+round)%len(ways)]
				run := fmt.Sprintf("/payload/load -seed %d -duration %s -cgroup ", round, *duration)
				neighbour := "echo 0"
				if way != "alone" {
					neighbour = fmt.Sprintf("%s%s -warm-up %s %s", run, s.containerCgroup(t, pods[way]), n.warmUp, n.neighbour)
				}
				// The service has a head start, in which to fill its cache.
				const headStart = 4 * time.Second
				warmUp := n.warmUp + headStart
				if n.service == cached {
					warmUp = n.warmUp
				}
				serve := fmt.Sprintf("%s%s -warm-up %s %s", run, s.containerCgroup(t, n.pod), warmUp, n.service)
				var result trial
				check(fmt.Sscan(s.quietly(t, fmt.Sprintf("%s >/run/p99 & sleep %d; %s >/run/throughput; wait $!; cat /run/p99 /run/throughput; rm -f /mnt/spill; sync",
					serve, headStart/time.Second, neighbour)), &result.P99, &result.Throughput))(t)
				t.Logf("%s, %s: %+v", n.key, way, result)
				trials[n.key][way] = append(trials[n.key][way], result)
				// So that no trial starts with what the agent learned in the last.
				for _, on := range []bool{false, true} {
					s.patchPolicy(t, types.MergePatchType, fmt.Sprintf(`{"spec": {"settings": {"protect": {"disk": %t, "pageCache": %[1]t}}}}`, on))
					s.sh(t, "sleep 1")
				}
			}
		}
	}
	must(t, os.WriteFile(sandbox.Path("out", "neighbours-guest.json"), check(json.Marshal(trials))(t), 0o644))
}

// quietly runs a script while the kubelet and the runtime are stopped. On one emulated CPU their work would be all of a service's tail.
func (s *scene) quietly(t *testing.T, script string) string {
	const daemons = " -x 'kubelet|containerd'"
	s.sh(t, "pkill -STOP"+daemons)
	defer s.sh(t, "pkill -CONT"+daemons)
	return s.sh(t, script)
}

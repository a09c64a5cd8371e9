package cgroup

import (
	"os"
	"strconv"
	"strings"
	"time"
)

// DeviceCounters is all that a block device has completed.
type DeviceCounters struct {
	// IO is in the order of a cgroup's. Requests that the kernel has merged count one by one, as they do there.
	IO [4]int64
	// Waited adds up how long each request took.
	Waited time.Duration
}

// Devices returns the counters of every block device, by its major:minor, or nil if they cannot be read.
func (t *Tree) Devices() map[string]DeviceCounters {
	text, err := os.ReadFile(t.procRoot + "/diskstats")
	if err != nil {
		return nil
	}
	const sector = 512
	devices := map[string]DeviceCounters{}
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		if len(fields) < 11 {
			continue
		}
		var counters DeviceCounters
		// After the name come requests, merges, sectors and milliseconds: of reads, and then of writes.
		for way := range 2 {
			var n [4]int64
			for i := range n {
				n[i], _ = strconv.ParseInt(fields[3+4*way+i], 10, 64)
			}
			counters.IO[way], counters.IO[2+way] = n[2]*sector, n[0]+n[1]
			counters.Waited += time.Duration(n[3]) * time.Millisecond
		}
		devices[fields[0]+":"+fields[1]] = counters
	}
	return devices
}

//go:build linux

// Command load plays a service or a neighbour on a disk, inside a container's cgroup, and prints its figures.
// A service's are the second in which its slowest request came, and its 99th-percentile latency in milliseconds.
// A neighbour's is its MiB a second.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const page, mebibyte = 4096, 1 << 20

type load struct {
	file, log, cold  string
	ready            string
	compute          time.Duration
	size             int64
	cgroup           string
	warmUp, duration time.Duration
	seed             uint64
}

func main() {
	var l load
	flag.StringVar(&l.file, "file", "", "what to read or write")
	flag.StringVar(&l.log, "log", "", "where the database syncs")
	flag.StringVar(&l.cold, "cold", "", "what the cached service reads first and never again, so that its cache fills the node")
	flag.StringVar(&l.ready, "ready", "", "a file that a service writes to when it begins to serve")
	flag.DurationVar(&l.compute, "compute", 0, "how long a service computes in each request")
	flag.Int64Var(&l.size, "size", 128, "how many MiB of the file to use")
	flag.StringVar(&l.cgroup, "cgroup", "", "the folder of the cgroup to run in")
	flag.DurationVar(&l.warmUp, "warm-up", 0, "how long to run before measuring")
	flag.DurationVar(&l.duration, "duration", time.Hour, "how long to measure")
	flag.Uint64Var(&l.seed, "seed", 0, "seeds a service's arrivals")
	flag.Parse()
	l.size *= mebibyte
	role, known := map[string]func() float64{"database": l.database, "async": l.async, "cached": l.cached, "read": l.read, "write": l.write, "scan": l.scan}[flag.Arg(0)]
	if !known {
		log.Fatal("usage: load [flags] database|async|cached|read|write|scan")
	}
	fmt.Println(role())
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func open(name string, flags int) *os.File {
	file, err := os.OpenFile(name, flags, 0o600)
	must(err)
	return file
}

// enter comes after open, since a container may not open a device.
func (l *load) enter() {
	must(os.WriteFile(l.cgroup+"/cgroup.procs", []byte(strconv.Itoa(os.Getpid())), 0))
}

// buffer is aligned, as direct reads need.
func buffer(size int) []byte {
	bytes, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	must(err)
	return bytes
}

func readAt(file *os.File, into []byte, offset int64) {
	_, err := file.ReadAt(into, offset)
	must(err)
}

func (l *load) readAnywhere(file *os.File, into []byte) {
	readAt(file, into, rand.Int64N(l.size/int64(len(into)))*int64(len(into)))
}

// database reads a page past the cache for each request, and syncs one to its log.
func (l *load) database() float64 {
	data, journal, bytes := open(l.file, os.O_RDONLY|unix.O_DIRECT), open(l.log, os.O_WRONLY|os.O_CREATE), buffer(page)
	l.enter()
	return l.serve(func() {
		l.readAnywhere(data, bytes)
		_, err := journal.WriteAt(bytes, 0)
		must(errors.Join(err, unix.Fdatasync(int(journal.Fd()))))
	})
}

// kernelReserve is about the free memory below which the guest's kernel reclaims.
const kernelReserve = 116 * mebibyte

func freeMemory() int64 {
	var info unix.Sysinfo_t
	must(unix.Sysinfo(&info))
	return int64(info.Freeram) * int64(info.Unit)
}

// cached reads all its data once, and then a MiB of it in scattered pieces for each request.
func (l *load) cached() float64 {
	data, bytes := open(l.file, os.O_RDONLY), buffer(64<<10)
	cold := open(cmp.Or(l.cold, os.DevNull), os.O_RDONLY)
	defer cold.Close() // a device's cache goes when it is closed
	l.enter()
	for l.cold != "" && freeMemory() > l.size+kernelReserve {
		_, err := cold.Read(bytes)
		must(err)
	}
	for offset := int64(0); offset < l.size; offset += int64(len(bytes)) {
		readAt(data, bytes, offset)
	}
	must(unix.Fadvise(int(data.Fd()), 0, 0, unix.FADV_RANDOM))
	return l.serve(func() {
		for range mebibyte / len(bytes) {
			l.readAnywhere(data, bytes)
		}
	})
}

// serve takes requests that arrive at random, whether or not it has answered the last. It gives up on those still queued at the end.
func (l *load) serve(request func()) float64 {
	const perSecond = 25
	must(os.WriteFile(cmp.Or(l.ready, os.DevNull), nil, 0o600))
	arrivals, start := rand.New(rand.NewPCG(l.seed, 1)), time.Now()
	var latencies, came []time.Duration
	for due := time.Duration(0); due < l.warmUp+l.duration; due += time.Duration(arrivals.ExpFloat64() / perSecond * float64(time.Second)) {
		if time.Sleep(due - time.Since(start)); time.Since(start) < l.warmUp+l.duration {
			request()
			compute(l.compute)
		}
		if due >= l.warmUp {
			latencies = append(latencies, time.Since(start)-due)
			came = append(came, due-l.warmUp)
		}
	}
	fmt.Println(came[slices.Index(latencies, slices.Max(latencies))].Seconds())
	slices.Sort(latencies)
	return latencies[len(latencies)*99/100].Seconds() * 1000
}

// compute uses so much CPU time.
func compute(cpu time.Duration) {
	used := func() time.Duration {
		var now unix.Timespec
		must(unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now))
		return time.Duration(now.Nano())
	}
	for start := used(); used()-start < cpu; {
		runtime.Gosched()
	}
}

func (l *load) read() float64 {
	file := open(l.file, os.O_RDONLY|unix.O_DIRECT)
	return l.flood(8, 256<<10, func(bytes []byte, _ int64) { l.readAnywhere(file, bytes) })
}

func (l *load) scan() float64 {
	file := open(l.file, os.O_RDONLY)
	return l.flood(1, mebibyte, func(bytes []byte, done int64) { readAt(file, bytes, done%l.size) })
}

func (l *load) write() float64 {
	file := open(l.file, os.O_WRONLY|os.O_CREATE)
	return l.flood(1, mebibyte, func(bytes []byte, done int64) {
		_, err := file.WriteAt(bytes, done%l.size)
		must(err)
	})
}

func (l *load) flood(threads, size int, step func(bytes []byte, done int64)) float64 {
	l.enter()
	// On one CPU, Go may never notice that a thread is waiting for a quick disk, and so run only one at a time.
	runtime.GOMAXPROCS(threads + 1)
	var done atomic.Int64
	var all sync.WaitGroup
	end := time.Now().Add(l.warmUp + l.duration)
	for range threads {
		all.Go(func() {
			for bytes := buffer(size); time.Now().Before(end); done.Add(int64(size)) {
				step(bytes, done.Load())
			}
		})
	}
	time.Sleep(l.warmUp)
	before := done.Load()
	all.Wait()
	return float64(done.Load()-before) / mebibyte / l.duration.Seconds()
}

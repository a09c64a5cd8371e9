//go:build linux

package main

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	serviceCommand = "service"

	// Each core's thread is busy 30% of the time.
	arrivalsPerSecond = 600
	workPerRequest    = 500 * time.Microsecond
	echoesPerSecond   = 200
	// A bursty service is at full speed for a part of each second, and otherwise idle.
	shortestBurst, longestBurst = 100 * time.Millisecond, 300 * time.Millisecond
	// warmUp lets the budget settle after the service's start, and is not measured.
	warmUp = 2 * time.Second
)

// arrivals plans one thread's requests, from the service's start.
func arrivals(o *options, thread uint64) (planned []time.Duration) {
	seed, until := o.seed, o.warmUp+o.duration
	random := rand.New(rand.NewPCG(seed, thread))
	fill := func(from, to time.Duration, perSecond float64) {
		for at := from; at < min(to, until); at += time.Duration(random.ExpFloat64() / perSecond * float64(time.Second)) {
			planned = append(planned, at)
		}
	}
	switch {
	case o.namespace != "":
		fill(0, until, echoesPerSecond)
		return planned
	case !o.bursty:
		fill(0, until, arrivalsPerSecond)
		return planned
	}
	bursts := rand.New(rand.NewPCG(seed, math.MaxUint64)) // the same in every thread
	for second := time.Duration(0); second < until; second += time.Second {
		start := second + time.Duration(bursts.Int64N(int64(time.Second/2)))
		fill(start, start+shortestBurst+time.Duration(bursts.Int64N(int64(longestBurst-shortestBurst))), 1/workPerRequest.Seconds())
	}
	return planned
}

// measuredArrivals is how many requests the whole service plans after its warm-up.
func measuredArrivals(o *options) (count int) {
	for thread := range runtime.NumCPU() {
		planned := arrivals(o, uint64(thread))
		early, _ := slices.BinarySearch(planned, o.warmUp)
		count += len(planned) - early
	}
	return count
}

// serve is an open-loop service with one thread for each core. It prints its latencies in milliseconds.
// They run from each request's planned arrival, so a late start counts.
func serve(o *options) error {
	threads := runtime.NumCPU()
	runtime.GOMAXPROCS(threads + 1)
	debug.SetGCPercent(-1)
	latencies := make([][]float64, threads)
	var group errgroup.Group
	for thread := range threads {
		request, err := newRequest(o)
		if err != nil {
			return err
		}
		group.Go(func() error {
			runtime.LockOSThread()
			planned, start := arrivals(o, uint64(thread)), clockTime(unix.CLOCK_MONOTONIC)
			for _, after := range planned {
				arrival := start + after
				sleepUntil(arrival)
				// An echo is timed by itself, and one that is overdue is not sent: a full queue would hold them all up.
				if now := clockTime(unix.CLOCK_MONOTONIC); o.namespace != "" {
					if now-arrival > time.Second/echoesPerSecond {
						continue
					}
					arrival = now
				}
				if err := request(); err != nil {
					return err
				}
				if after >= o.warmUp {
					latencies[thread] = append(latencies[thread], (clockTime(unix.CLOCK_MONOTONIC)-arrival).Seconds()*1000)
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(slices.Concat(latencies...))
}

// These are raw system calls, so that Go's scheduler plays no part in the latency.

func clockTime(clock uintptr) time.Duration {
	var now unix.Timespec
	unix.RawSyscallNoError(unix.SYS_CLOCK_GETTIME, clock, uintptr(unsafe.Pointer(&now)), 0)
	return time.Duration(now.Nano())
}

func sleepUntil(when time.Duration) {
	deadline := unix.NsecToTimespec(int64(when))
	for errno := unix.EINTR; errno == unix.EINTR; {
		_, _, errno = unix.RawSyscall6(unix.SYS_CLOCK_NANOSLEEP, unix.CLOCK_MONOTONIC, unix.TIMER_ABSTIME, uintptr(unsafe.Pointer(&deadline)), 0, 0, 0)
	}
}

// spin stays in user space for a few microseconds. Reading a thread's CPU time also runs the kernel's
// scheduler accounting, which a real request would not do all the time.
func spin() {
	for start := time.Now(); time.Since(start) < 10*time.Microsecond; {
		continue
	}
}

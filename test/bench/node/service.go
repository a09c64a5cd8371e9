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
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	serviceCommand = "service"

	// Each core's thread is busy 30% of the time.
	arrivalsPerSecond = 600
	workPerRequest    = 500 * time.Microsecond
	// A bursty service is at full speed for a part of each second, and otherwise idle.
	shortestBurst, longestBurst = 100 * time.Millisecond, 300 * time.Millisecond
	// warmUp lets the budget settle after the service's start, and is not measured.
	warmUp = 2 * time.Second
)

// arrivals plans one thread's requests, from the service's start.
func arrivals(seed, thread uint64, bursty bool, until time.Duration) (planned []time.Duration) {
	random := rand.New(rand.NewPCG(seed, thread))
	fill := func(from, to time.Duration, perSecond float64) {
		for at := from; at < min(to, until); at += time.Duration(random.ExpFloat64() / perSecond * float64(time.Second)) {
			planned = append(planned, at)
		}
	}
	if !bursty {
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

// serve is an open-loop service with one thread for each core. It prints its latencies in milliseconds.
// They run from each request's planned arrival, so a late start counts.
func serve(seed uint64, bursty bool, duration time.Duration) error {
	threads := runtime.NumCPU()
	runtime.GOMAXPROCS(threads + 1)
	debug.SetGCPercent(-1)
	latencies := make([][]float64, threads)
	var group sync.WaitGroup
	for thread := range threads {
		group.Go(func() {
			runtime.LockOSThread()
			planned, start := arrivals(seed, uint64(thread), bursty, warmUp+duration), clockTime(unix.CLOCK_MONOTONIC)
			for _, after := range planned {
				arrival := start + after
				sleepUntil(arrival)
				for done := clockTime(unix.CLOCK_THREAD_CPUTIME_ID) + workPerRequest; clockTime(unix.CLOCK_THREAD_CPUTIME_ID) < done; {
					spin()
				}
				if arrival >= start+warmUp {
					latencies[thread] = append(latencies[thread], (clockTime(unix.CLOCK_MONOTONIC)-arrival).Seconds()*1000)
				}
			}
		})
	}
	group.Wait()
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

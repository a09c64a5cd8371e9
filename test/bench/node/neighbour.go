//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gleaner.dev/gleaner/test/sandbox"
)

const neighbourCommand = "neighbour"

// neighbour is one kind of batch work. Each of its threads runs work, which counts what it gets done.
type neighbour struct {
	key     string
	threads int
	work    func(namespace string, done *atomic.Int64) error

	// onNetwork is how long one that uses the network is measured under Gleaner, which is enough to hold the agent's
	// later rises. It is 0 for the others.
	onNetwork time.Duration
	// The link drops in place of queueing, or has a third of its rate for the middle third of the measurement.
	policed, linkSlows bool
}

func (n *neighbour) network() bool { return n.onNetwork > 0 }

func neighbours() []neighbour {
	cores := runtime.NumCPU()
	forever := func(step func() error) func(string, *atomic.Int64) error {
		return func(_ string, done *atomic.Int64) (err error) {
			for ; err == nil; err = step() {
				done.Add(1)
			}
			return err
		}
	}
	stream := func(address string, kind byte) func(string, *atomic.Int64) error {
		return func(namespace string, done *atomic.Int64) error {
			conn, err := sandbox.DialFar(namespace, address, kind)
			if err == nil {
				sandbox.Stream(conn, kind, done)
			}
			return err
		}
	}
	return []neighbour{
		{key: "spin", threads: 2 * cores, work: forever(func() error { compute(100 * time.Microsecond); return nil })},
		{key: "wake", threads: 32, work: forever(func() error {
			compute(200 * time.Microsecond)
			sleepUntil(clockTime(unix.CLOCK_MONOTONIC) + rand.N(2*time.Millisecond))
			return nil
		})},
		{key: "fork", threads: 2 * cores, work: forever(func() error { return exec.Command("true").Run() })},
		{key: "stream", threads: cores, work: func(_ string, done *atomic.Int64) error {
			const cacheLine, page = 64, 4096
			for memory := make([]byte, 128<<20); ; runtime.Gosched() { // or the collector would wait for ever to stop this loop
				for i := 0; i < len(memory); i += cacheLine {
					if memory[i]++; i%(256*page) == 0 {
						done.Add(1)
					}
				}
			}
		}},
		{key: "upload", threads: 4, work: stream(sandbox.FarIPv4, sandbox.Upload), onNetwork: 20 * time.Second},
		{key: "download", threads: 4, work: stream(sandbox.FarIPv4, sandbox.Download), onNetwork: 20 * time.Second},
		{key: "policed", threads: 4, work: stream(sandbox.FarIPv4, sandbox.Upload), onNetwork: 33 * time.Second, policed: true},
		{key: "linkSlows", threads: 4, work: stream(sandbox.FarIPv4, sandbox.Upload), onNetwork: 45 * time.Second, linkSlows: true},
		{key: "farBottleneck", threads: 4, work: stream(sandbox.RemoteIPv4, sandbox.Upload), onNetwork: 10 * time.Second},
	}
}

// compute uses so much CPU time.
func compute(cpu time.Duration) {
	for done := clockTime(unix.CLOCK_THREAD_CPUTIME_ID) + cpu; clockTime(unix.CLOCK_THREAD_CPUTIME_ID) < done; {
		spin()
	}
}

// run prints what the neighbour gets done in a second, after the warm-up.
func (n *neighbour) run(o *options) error {
	runtime.GOMAXPROCS(n.threads + 1)
	var done atomic.Int64
	failed := make(chan error, n.threads)
	for range n.threads {
		go func() {
			runtime.LockOSThread()
			failed <- n.work(o.namespace, &done)
		}()
	}
	time.Sleep(o.warmUp)
	start, before := time.Now(), done.Load()
	select {
	case err := <-failed:
		return fmt.Errorf("%s ended early: %w", n.key, err)
	case <-time.After(o.duration):
		fmt.Println(float64(done.Load()-before) / time.Since(start).Seconds())
		return nil
	}
}

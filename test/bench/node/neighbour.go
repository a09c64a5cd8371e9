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
	network bool
	work    func(namespace string, done *atomic.Int64) error
}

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
	stream := func(kind byte) func(string, *atomic.Int64) error {
		return func(namespace string, done *atomic.Int64) error {
			conn, err := sandbox.DialFar(namespace, sandbox.FarIPv4, kind)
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
		{key: "upload", threads: 4, network: true, work: stream(sandbox.Upload)},
		{key: "download", threads: 4, network: true, work: stream(sandbox.Download)},
	}
}

// compute uses so much CPU time.
func compute(cpu time.Duration) {
	for done := clockTime(unix.CLOCK_THREAD_CPUTIME_ID) + cpu; clockTime(unix.CLOCK_THREAD_CPUTIME_ID) < done; {
		spin()
	}
}

// run prints what the neighbour gets done in a second, after the warm-up.
func (n *neighbour) run(namespace string, duration time.Duration) error {
	runtime.GOMAXPROCS(n.threads + 1)
	var done atomic.Int64
	failed := make(chan error, n.threads)
	for range n.threads {
		go func() {
			runtime.LockOSThread()
			failed <- n.work(namespace, &done)
		}()
	}
	time.Sleep(warmUp)
	start, before := time.Now(), done.Load()
	select {
	case err := <-failed:
		return fmt.Errorf("%s ended early: %w", n.key, err)
	case <-time.After(duration):
		fmt.Println(float64(done.Load()-before) / time.Since(start).Seconds())
		return nil
	}
}

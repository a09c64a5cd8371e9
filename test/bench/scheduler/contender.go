package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/client-go/rest"

	"gleaner.dev/gleaner/test/sandbox"
)

const gleaner, stock, stockTuned = "gleaner", "stock", "stock-tuned"

// stockConfig is kube-scheduler's default, but for the profile's name and the same rate limit as Gleaner's.
const stockConfig = `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {qps: 500, burst: 1000}
profiles:
- schedulerName: gleaner
`

// tuning is each of the settings that Gleaner ships for speed, and that stock can have too.
const tuning = `  percentageOfNodesToScore: 5
  pluginConfig: [{name: PodTopologySpread, args: {defaultingType: List}}]
enableContentionProfiling: false
`

// contender is a running scheduler.
type contender struct {
	*sandbox.Process
	proc procfs.Proc
}

// start runs a scheduler, and waits until it has read the cluster and gone quiet.
func (b *bench) start(ctx context.Context, name string, args ...string) (_ *contender, err error) {
	options := sandbox.SchedulerOptions{Args: args}
	b.byName = name != gleaner
	switch name {
	case gleaner:
		options.Config, err = os.ReadFile(sandbox.Path("manifests", "scheduler-config.yaml"))
		// Only the parts with a backlog have heartbeats.
		options.Config = bytes.Replace(options.Config, []byte("maxReportAge: 3m"), []byte("maxReportAge: 24h"), 1)
	case stock, stockTuned:
		options.Binary, err = sandbox.Build(ctx, "k8s.io/kubernetes/cmd/kube-scheduler")
		if options.Config = []byte(stockConfig); name == stockTuned {
			options.Config = append(options.Config, tuning...)
		}
	default:
		err = fmt.Errorf("--schedulers has an unknown scheduler, %q", name)
	}
	if err != nil {
		return nil, err
	}
	process, err := b.StartScheduler(ctx, options)
	if err != nil {
		return nil, err
	}
	c := &contender{Process: process}
	if c.proc, err = procfs.NewProc(process.PID()); err != nil {
		return nil, err
	}
	c.settle()
	return c, nil
}

// cpu returns the process's user and system time, or zero once it has ended.
func (c *contender) cpu() time.Duration {
	stat, _ := c.proc.Stat()
	return time.Duration(stat.CPUTime() * float64(time.Second))
}

func (c *contender) peakMemory() float64 {
	status, _ := c.proc.NewStatus()
	return float64(status.VmHWM) / (1 << 20)
}

// settle waits until the scheduler is all but idle, so that what trails a burst, such as its events, is counted.
func (c *contender) settle() {
	for last := -time.Second; c.cpu()-last > 30*time.Millisecond; time.Sleep(200 * time.Millisecond) {
		last = c.cpu()
	}
}

// counter sums the series of a metric that have this label.
func (c *contender) counter(ctx context.Context, metric, label string) (sum float64, err error) {
	text, err := c.Metrics(ctx)
	for _, match := range regexp.MustCompile(`(?m)^`+metric+`\{.*`+label+`.* (\S+)$`).FindAllStringSubmatch(text, -1) {
		value, err := strconv.ParseFloat(match[1], 64)
		if err != nil {
			return 0, err
		}
		sum += value
	}
	return sum, err
}

func (c *contender) failures(ctx context.Context) (float64, error) {
	return c.counter(ctx, "scheduler_schedule_attempts_total", `result="unschedulable"`)
}

// profile starts a CPU and a heap profile if --profiles asks for them, and returns a function that waits for them.
func (b *bench) profile(c *contender, name string) (wait func() error) {
	done := make(chan error, 1)
	if b.profiles == "" {
		close(done)
	} else {
		go func() {
			file := filepath.Join(b.profiles, fmt.Sprintf("%s-%d", name, b.size))
			done <- errors.Join(b.saveProfile(c, "profile?seconds=10", file+".pprof"), b.saveProfile(c, "heap", file+"-heap.pprof"))
		}()
	}
	return func() error { return <-done }
}

func (b *bench) saveProfile(c *contender, kind, path string) error {
	caller, err := rest.HTTPClientFor(b.Config)
	if err != nil {
		return err
	}
	response, err := caller.Get(strings.Replace(c.MetricsURL, "/metrics", "/debug/pprof/"+kind, 1))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o644)
}

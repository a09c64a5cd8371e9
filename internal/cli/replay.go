package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/cli/prometheus"
	"gleaner.dev/gleaner/internal/cli/replay"
	"gleaner.dev/gleaner/internal/cli/trace"
)

const (
	maxReplayDays  = 366
	progressPeriod = 2 * time.Second
)

type replayCommand struct {
	*app
	files               []string
	report, predictions string
	prometheus          string
	days                int
	output              *output
}

func newReplayCommand(a *app) *cobra.Command {
	c := &replayCommand{app: a}
	cmd := &cobra.Command{
		Use:   "replay (DIR | --prometheus URL)",
		Short: "Show what Gleaner would have lent, from recorded usage",
		Long: `Runs the agent's forecast and offer over recorded usage, and prints the cores and GiB gained,
the share captured and the violations, beside the peers' formulas. It needs no cluster.

DIR holds two CSV files, plain or gzipped, in seconds, millicores and MiB:
  nodes.csv  node,cpu,memory
  usage.csv  time,node,pod,cpu_request,cpu_usage,memory_request,memory_usage[,workload]

Reclaim is on unless the policy sets enableReclaim to false. dryRun and paused are ignored.`,
		Example: `  kubectl gleaner replay --prometheus http://localhost:9090 --days 14 --report replay.html
  kubectl gleaner replay trace/ -f policy.yaml --predictions predictions.csv`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case (len(args) == 1) == (c.prometheus != ""):
				return errors.New("give either a trace directory or --prometheus URL")
			case len(args) == 1 && cmd.Flags().Changed("days"):
				return errors.New("--days goes with --prometheus; a directory is replayed whole")
			case c.days < 1 || c.days > maxReplayDays:
				return fmt.Errorf("--days must be from 1 to %d", maxReplayDays)
			case c.report != "" && filepath.Clean(c.report) == filepath.Clean(c.predictions):
				return errors.New("--report and --predictions name the same file")
			}
			return c.run(cmd.Context(), args)
		},
	}
	addFilesFlag(cmd, &c.files, "The ReclaimPolicy to replay in place of the defaults")
	cmd.Flags().StringVar(&c.report, "report", "", "Write a self-contained HTML page with plots to this `file`")
	cmd.Flags().StringVar(&c.predictions, "predictions", "", "Write time,node,cpu_peak,memory_peak for every node and step to this `file`")
	cmd.Flags().StringVar(&c.prometheus, "prometheus", "", "Read cAdvisor's and kube-state-metrics' series from the Prometheus at this `URL`")
	cmd.Flags().IntVar(&c.days, "days", 7, "How many days to read from Prometheus")
	c.output = addOutputFlag(cmd, "", formatJSON, formatYAML)
	return cmd
}

func (c *replayCommand) run(ctx context.Context, args []string) (err error) {
	opts := replay.Options{Progress: c.progress()}
	if len(c.files) > 0 {
		var nodes []corev1.Node
		if opts.Policy, nodes, err = c.readPolicy(c.files); err != nil {
			return err
		}
		for _, node := range nodes {
			say(c.ErrOut, "skipped: Node %q: replay knows only the trace's nodes", node.Name)
		}
	}
	var result *replay.Result
	// Both files are opened first, so that a wrong path does not waste a long run.
	err = replaceFile(c.report, func(report io.Writer) error {
		return replaceFile(c.predictions, func(predictions io.Writer) error {
			usage, source, err := c.open(ctx, args)
			if err != nil {
				return err
			}
			opts.Predictions = predictions
			if result, err = replay.Run(ctx, usage, opts); err != nil || report == nil {
				return err
			}
			return result.WriteReport(report, source)
		})
	})
	if err != nil {
		return err
	}
	return c.print(result)
}

// open returns the trace, and a name for it that holds no password.
func (c *replayCommand) open(ctx context.Context, args []string) (*trace.Trace, string, error) {
	if len(args) == 1 {
		slow := time.AfterFunc(progressPeriod, func() { say(c.ErrOut, "checking %s", args[0]) })
		defer slow.Stop()
		usage, err := trace.Open(args[0])
		return usage, filepath.Base(args[0]), err
	}
	address, err := url.Parse(c.prometheus)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, "", errors.New("--prometheus must be a URL such as http://localhost:9090")
	}
	usage, err := prometheus.Read(ctx, address, c.now(), time.Duration(c.days)*24*time.Hour)
	return usage, address.Host, err
}

// progress says nothing on a short run.
func (c *replayCommand) progress() func(float64) {
	last := c.now()
	return func(done float64) {
		if now := c.now(); now.Sub(last) >= progressPeriod {
			last = now
			say(c.ErrOut, "replayed %.0f%%", 100*done)
		}
	}
}

func (c *replayCommand) print(result *replay.Result) error {
	if c.output.structured() {
		return c.output.encode(c.Out, result)
	}
	for _, note := range result.Notes {
		say(c.ErrOut, "note: %s", note)
	}
	say(c.Out, "%s", result.Summary())
	if result.ScoredSteps == 0 {
		return nil
	}
	say(c.Out, "")
	if err := printTable(c.Out, result.Table()); err != nil {
		return err
	}
	say(c.Out, "")
	for _, line := range result.Legend() {
		say(c.Out, "%s", line)
	}
	return nil
}

// replaceFile gives the file its new content only if write succeeds. With no path, write receives nil.
func replaceFile(path string, write func(io.Writer) error) error {
	if path == "" {
		return write(nil)
	}
	target := path + ".partial"
	// A rename would replace a link, a pipe or /dev/stdout itself.
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		target = path
	}
	file, err := os.Create(target)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriter(file)
	err = errors.Join(write(buffer), buffer.Flush(), file.Close())
	switch {
	case target == path:
		return err
	case err != nil:
		return errors.Join(err, os.Remove(target))
	}
	return os.Rename(target, path)
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"gleaner.dev/gleaner/internal/cli/prometheus"
	"gleaner.dev/gleaner/internal/cli/replay"
	"gleaner.dev/gleaner/internal/cli/trace"
)

const (
	maxReplayDays  = 366
	maxCopies      = 10_000
	maxPrice       = 1e9
	progressPeriod = 2 * time.Second
)

type replayCommand struct {
	*app
	files               []string
	report, predictions string
	access              *prometheus.Access
	scope               prometheus.Scope
	selector            func() (labels.Selector, error)
	days                int
	jobs                string
	options             replay.Options
	output              *output
}

func newReplayCommand(a *app) *cobra.Command {
	c := &replayCommand{app: a}
	cmd := &cobra.Command{
		Use:   "replay (DIR | --prometheus URL)",
		Short: "Show what Gleaner would have lent, from recorded usage",
		Long: `Runs the agent's forecast and offer over recorded usage, and prints the cores and GiB gained,
the share captured and the violations, beside the peers' formulas. It needs no cluster.
Given batch jobs, it also places, slows and evicts them as the scheduler and the agents would.

DIR holds two CSV files, plain or gzipped, in seconds, millicores and MiB:
  nodes.csv  node,cpu,memory
  usage.csv  time,node,pod,cpu_request,cpu_usage,memory_request,memory_usage[,workload]
The file of --jobs is the same kind, with the columns submit,duration,cpu,memory[,team].

Reclaim is on unless the policy sets enableReclaim to false. dryRun and paused are ignored.`,
		Example: `  kubectl gleaner replay --prometheus http://localhost:9090 --days 14 --report replay.html
  kubectl gleaner replay trace/ -f policy.yaml --jobs jobs.csv --core-hour-price 0.03 --gib-hour-price 0.004`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			a.warnOfIgnoredFlags(cmd)
			if err := c.checkFlags(cmd.Flags(), len(args) == 1); err != nil {
				return err
			}
			return c.run(cmd.Context(), args)
		},
	}
	addFilesFlag(cmd, &c.files, "The ReclaimPolicy to replay in place of the defaults")
	cmd.Flags().StringVar(&c.report, "report", "", "Write a self-contained HTML page with plots to this `file`")
	cmd.Flags().StringVar(&c.predictions, "predictions", "", "Write time,node,cpu_peak,memory_peak for every node and step to this `file`")
	c.access = addPrometheusFlags(cmd, "Read cAdvisor's and kube-state-metrics' series from the Prometheus at this `URL`")
	c.selector = addNodeSelectorFlag(cmd, "Replay only the nodes that have these `labels`")
	cmd.Flags().IntVar(&c.days, "days", 7, "How many days to read from Prometheus")
	cmd.Flags().StringArrayVar(&c.scope.Match, "match", nil, "Read only the series that have these `matchers`, such as 'cluster=\"a\"'")
	cmd.Flags().StringSliceVar(&c.scope.BatchNamespaces, "batch-namespaces", nil, "Take the pods of these `namespaces` in Prometheus for batch jobs, not services")
	cmd.Flags().StringSliceVar(&c.scope.BatchOwnerKinds, "batch-owner-kinds", []string{"Job"}, "The same for pods whose owner is of these `kinds`")
	cmd.Flags().StringVar(&c.jobs, "jobs", "", "Run the batch jobs in this CSV `file`, in place of any from Prometheus")
	cmd.Flags().IntVar(&c.options.Copies, "jobs-repeat", 1, "Submit each job this many times")
	cmd.Flags().Float64Var(&c.options.Prices.CoreHour, "core-hour-price", 0, "The `price` of a core for an hour, to put the gain in money")
	cmd.Flags().Float64Var(&c.options.Prices.GiBHour, "gib-hour-price", 0, "The `price` of a GiB for an hour")
	c.output = addOutputFlag(cmd, "", formatJSON, formatYAML)
	return cmd
}

func (c *replayCommand) checkFlags(flags *pflag.FlagSet, directory bool) (err error) {
	isPrice := func(price float64) bool { return price >= 0 && price <= maxPrice }
	switch {
	case directory == (c.access.URL != ""):
		return errors.New("give either a trace directory or --prometheus URL")
	case c.days < 1 || c.days > maxReplayDays:
		return fmt.Errorf("--days must be from 1 to %d", maxReplayDays)
	case c.options.Copies < 1 || c.options.Copies > maxCopies:
		return fmt.Errorf("--jobs-repeat must be from 1 to %d", maxCopies)
	case !isPrice(c.options.Prices.CoreHour) || !isPrice(c.options.Prices.GiBHour):
		return fmt.Errorf("a price must be from 0 to %.0f", maxPrice)
	case c.report != "" && filepath.Clean(c.report) == filepath.Clean(c.predictions):
		return errors.New("--report and --predictions name the same file")
	case c.jobs != "" && slices.Contains([]string{filepath.Clean(c.report), filepath.Clean(c.predictions)}, filepath.Clean(c.jobs)):
		return errors.New("--jobs names a file that would be overwritten")
	}
	flags.Visit(func(flag *pflag.Flag) {
		if name := flag.Name; directory && (name == "days" || name == "match" || strings.HasPrefix(name, "batch-") || strings.HasPrefix(name, "prometheus-")) {
			err = errors.Join(err, fmt.Errorf("--%s goes with --prometheus, not with a directory", name))
		}
	})
	return err
}

func (c *replayCommand) run(ctx context.Context, args []string) (err error) {
	opts := c.options
	opts.Progress = c.progress()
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

// open returns the trace with its jobs, and a name for it that holds no password.
func (c *replayCommand) open(ctx context.Context, args []string) (usage *trace.Trace, name string, err error) {
	var jobs []trace.Job
	if c.jobs != "" {
		if jobs, err = trace.ReadJobs(c.jobs); err != nil {
			return nil, "", err
		}
	}
	selector, err := c.selector()
	if err != nil {
		return nil, "", err
	}
	slow := time.AfterFunc(progressPeriod, func() { say(c.ErrOut, "checking the usage") })
	defer slow.Stop()
	if len(args) == 1 {
		usage, name, err = openDirectory(args[0], selector)
	} else {
		usage, name, err = c.openPrometheus(ctx, selector)
	}
	if err == nil && jobs != nil {
		err = usage.SetJobs(jobs)
	}
	if err == nil && len(usage.Jobs) == 0 && c.options.Copies > 1 {
		say(c.ErrOut, "warning: --jobs-repeat has no effect, since there are no jobs")
	}
	return usage, name, err
}

func openDirectory(dir string, selector labels.Selector) (*trace.Trace, string, error) {
	usage, err := trace.Open(dir)
	if err != nil || selector.Empty() {
		return usage, filepath.Base(dir), err
	}
	usage = trace.Only(usage, func(node string) bool { return selector.Matches(labels.Set{corev1.LabelHostname: node}) })
	if len(usage.Nodes) == 0 {
		err = fmt.Errorf("no node has the labels %s: a directory's have only %s", selector, corev1.LabelHostname)
	}
	return usage, filepath.Base(dir), err
}

func (c *replayCommand) openPrometheus(ctx context.Context, selector labels.Selector) (*trace.Trace, string, error) {
	server, err := prometheus.Connect(c.access)
	if err != nil {
		return nil, "", err
	}
	if c.scope.SkipJobs = c.jobs != ""; !selector.Empty() {
		c.scope.Nodes = selector
	}
	usage, err := server.Read(ctx, &c.scope, c.now(), time.Duration(c.days)*24*time.Hour)
	return usage, server.Host, err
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
	sayEach(c.ErrOut, "note", result.Notes)
	say(c.Out, "%s", result.Summary())
	if result.ScoredSteps == 0 {
		return nil
	}
	paragraph := func(lines []string) {
		for _, line := range append([]string{""}, lines...) {
			say(c.Out, "%s", line)
		}
	}
	explained := func(table [][]string, legend []string) error {
		paragraph(nil)
		defer paragraph(legend)
		return printTable(c.Out, table)
	}
	paragraph(append([]string{result.Headline()}, result.Findings()...))
	if result.Batch != nil {
		if err := explained(result.BatchTable(), result.BatchLegend()); err != nil {
			return err
		}
	}
	return explained(result.Table(), result.Legend())
}

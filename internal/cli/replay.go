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
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"

	"gleaner.dev/gleaner/internal/cli/choice"
	"gleaner.dev/gleaner/internal/cli/prometheus"
	"gleaner.dev/gleaner/internal/cli/replay"
	"gleaner.dev/gleaner/internal/cli/trace"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	maxReplayDays  = 366
	maxCopies      = 10_000
	progressPeriod = 2 * time.Second
)

type replayCommand struct {
	*app
	files               []string
	report, predictions string
	access              *prometheus.Access
	choice              choice.Choice
	systemUse           map[string]string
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
		Short: "Estimate what Gleaner would save, from recorded usage",
		Long: `Runs the agent's and the scheduler's rules over recorded usage. It prints the bill before and after,
the nodes that could go, and what would become of each team's jobs. It needs no cluster.

DIR holds two CSV files, plain or gzipped, in seconds, millicores and MiB:
  nodes.csv  node,cpu,memory
  usage.csv  time,node,pod,cpu_request,cpu_usage,memory_request,memory_usage[,workload]
The file of --jobs has submit,duration,cpu,memory[,cpu_usage,memory_usage,team,workload].`,
		Example: `  kubectl gleaner replay --prometheus http://localhost:9090 --core-hour-price 0.03 --gib-hour-price 0.004 --report replay.html
  kubectl gleaner replay trace/ -f policy.yaml --jobs jobs.csv`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			a.warnOfIgnoredFlags(cmd)
			if err := c.checkFlags(cmd.Flags(), len(args) == 1); err != nil {
				return err
			}
			return c.run(cmd.Context(), args)
		},
	}
	flags := cmd.Flags()
	addFilesFlag(cmd, &c.files, "The ReclaimPolicy to replay, and any Namespaces and Nodes whose labels it needs")
	flags.StringVar(&c.report, "report", "", "Write a self-contained HTML page with plots to this `file`")
	flags.BoolVar(&c.options.Compare, "compare", false, "Also score the forecast on each node, beside models of Koordinator and Katalyst")
	flags.StringVar(&c.predictions, "predictions", "", "Write time,node,cpu_peak,memory_peak for every node and step to this `file`")
	c.access = addClusterSeriesFlags(cmd, "Read the usage from the Prometheus at this `URL`")
	c.selector = addNodeSelectorFlag(cmd, "Lend only from the nodes that have these `labels`")
	flags.IntVar(&c.days, "days", 7, "How many days to read from Prometheus")
	flags.StringSliceVar(&c.choice.BatchNamespaces, "batch-namespaces", nil, "Take the pods of these `namespaces` in Prometheus for batch jobs, not services")
	flags.StringSliceVar(&c.choice.BatchOwnerKinds, "batch-owner-kinds", []string{"Job"}, "The same for pods whose owner is of these `kinds`")
	flags.StringToStringVar(&c.systemUse, "system-use", nil, "What a node uses outside pods, if Prometheus does not have that, as in `cpu=500m,memory=1Gi`")
	flags.StringVar(&c.jobs, "jobs", "", "Run the batch jobs in this CSV `file`, in place of any from Prometheus")
	flags.IntVar(&c.options.Copies, "jobs-repeat", 1, "Submit each job this many times")
	addPriceFlags(cmd, &c.options.Prices)
	c.output = addOutputFlag(cmd, "", formatJSON, formatYAML)
	return cmd
}

func (c *replayCommand) checkFlags(flags *pflag.FlagSet, directory bool) (err error) {
	switch {
	case directory == (c.access.URL != ""):
		return errors.New("give either a trace directory or --prometheus URL")
	case c.days < 1 || c.days > maxReplayDays:
		return fmt.Errorf("--days must be from 1 to %d", maxReplayDays)
	case c.options.Copies < 1 || c.options.Copies > maxCopies:
		return fmt.Errorf("--jobs-repeat must be from 1 to %d", maxCopies)
	case c.report != "" && filepath.Clean(c.report) == filepath.Clean(c.predictions):
		return errors.New("--report and --predictions name the same file")
	case c.jobs != "" && slices.Contains([]string{filepath.Clean(c.report), filepath.Clean(c.predictions)}, filepath.Clean(c.jobs)):
		return errors.New("--jobs names a file that would be overwritten")
	}
	flags.Visit(func(flag *pflag.Flag) {
		if name := flag.Name; directory && (name == "days" || name == "match" || name == "system-use" || strings.HasPrefix(name, "batch-") || strings.HasPrefix(name, "prometheus-")) {
			err = errors.Join(err, fmt.Errorf("--%s goes with --prometheus, not with a directory", name))
		}
	})
	return errors.Join(err, checkPrices(c.options.Prices))
}

func (c *replayCommand) run(ctx context.Context, args []string) (err error) {
	opts := c.options
	opts.Progress = c.progress()
	// A program that reads the JSON can pick what it wants.
	opts.Compare = opts.Compare || c.output.structured()
	if opts.Policy, err = c.readFiles(); err != nil {
		return err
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
			switch result, err = replay.Run(ctx, usage, opts); {
			case err == nil && len(args) == 0 && !result.Answers():
				return errors.New("there is too little history in Prometheus for a bill: it takes an hour and a half at the least, and a week to be of use")
			case err != nil || report == nil:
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

// readFiles takes files that have only labels too.
func (c *replayCommand) readFiles() (spec *v1alpha1.ReclaimPolicySpec, err error) {
	if len(c.files) == 0 {
		return nil, nil
	}
	in, err := c.readInputs(c.files)
	if err != nil {
		return nil, err
	}
	c.choice.Nodes, c.choice.Namespaces, in.namespaces = in.nodes, in.namespaces, nil
	if c.nameUnread(in, in.configs); len(in.policies) == 0 && len(in.configs) == 0 && len(in.nodes)+len(c.choice.Namespaces) > 0 {
		return nil, nil
	}
	if spec, err = in.policy(); err == nil {
		c.choice.Policy = *spec
	}
	return spec, err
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
	if !selector.Empty() {
		c.choice.Lenders = selector
	}
	slow := time.AfterFunc(progressPeriod, func() { say(c.ErrOut, "checking the usage") })
	defer slow.Stop()
	if len(args) == 1 {
		usage, name, err = c.openDirectory(args[0])
	} else {
		usage, name, err = c.openPrometheus(ctx)
	}
	if err == nil && jobs != nil {
		err = errors.Join(c.choice.Apply(jobs), usage.SetJobs(jobs))
	}
	if err == nil && len(usage.Jobs) == 0 && c.options.Copies > 1 {
		say(c.ErrOut, "warning: --jobs-repeat has no effect, since there are no jobs")
	}
	return usage, name, err
}

func (c *replayCommand) openDirectory(dir string) (*trace.Trace, string, error) {
	usage, err := trace.Open(dir)
	if err != nil {
		return nil, "", err
	}
	if c.jobs == "" {
		c.choice.Policy.Adopt = nil // they need no labels
	}
	if err := c.choice.Label(usage, nil, nil); err != nil {
		return nil, "", err
	}
	if lenders := c.choice.Lenders; lenders != nil {
		usage = trace.Only(usage, func(node *trace.Node) bool { return lenders.Matches(labels.Set(node.Labels)) })
	}
	return usage, filepath.Base(dir), nil
}

func (c *replayCommand) openPrometheus(ctx context.Context) (*trace.Trace, string, error) {
	scope := &prometheus.Scope{Choice: &c.choice, SkipJobs: c.jobs != ""}
	if c.systemUse != nil {
		cpu, cpuErr := resource.ParseQuantity(c.systemUse["cpu"])
		memory, memoryErr := resource.ParseQuantity(c.systemUse["memory"])
		if cpuErr != nil || memoryErr != nil || len(c.systemUse) != 2 || cpu.Sign() < 0 || memory.Sign() < 0 {
			return nil, "", errors.New("--system-use must be like cpu=500m,memory=1Gi")
		}
		scope.SystemUse = &trace.Resources{CPU: reclaimed.MilliValue(cpu), Memory: reclaimed.Value(memory)}
	}
	server, err := prometheus.Connect(c.access)
	if err != nil {
		return nil, "", err
	}
	usage, err := server.Read(ctx, scope, c.now(), time.Duration(c.days)*24*time.Hour)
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
	if !result.Answers() {
		say(c.Out, "%s", result.Summary())
		return nil
	}
	say(c.Out, "%s", result.Headline())
	say(c.Out, "%s", result.Summary())
	for _, section := range result.Sections() {
		say(c.Out, "\n%s:", section.Title)
		if err := printTable(c.Out, section.Table); err != nil {
			return err
		}
		for _, line := range section.Legend {
			say(c.Out, "%s", line)
		}
	}
	return nil
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"gleaner.dev/gleaner/internal/cli/prometheus"
	"gleaner.dev/gleaner/internal/cli/trial"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

type trialCommand struct {
	*app
	access         *prometheus.Access
	query, report  string
	selector       func() (labels.Selector, error)
	slot, duration time.Duration
	output         *output
}

func newTrialCommand(a *app) *cobra.Command {
	c := &trialCommand{app: a}
	cmd := &cobra.Command{
		Use:   "trial --prometheus URL --query PROMQL",
		Short: "Measure whether services notice the batch pods beside them",
		Long: `Cuts the time into pairs of slots. In one slot of each pair, chosen at random, it holds the nodes'
reclaimed pods to a tenth of their budgets. It then compares a query, such as a service's latency,
between the two kinds of slot. The query must give one series, in which higher is worse.

A hold changes no offer and evicts nothing. It is the Node annotation ` + v1alpha1.AnnotationHeldUntil + `,
and ends by itself if this command dies. Ctrl-C lifts it, and reports on the slots so far.

The exit status is 1 if the trial cannot tell, as when a node did not hold its pods back.`,
		Example: `  kubectl gleaner trial --prometheus http://localhost:9090 -l pool=trial --report trial.html \
    --query 'histogram_quantile(0.99, sum by (le) (rate(http_request_duration_seconds_bucket{job="shop"}[1m])))'`,
		Args: cobra.NoArgs,
	}
	c.access = addPrometheusFlags(cmd, "Read the query from the Prometheus at this `URL`")
	c.selector = addNodeSelectorFlag(cmd, "Hold only the nodes that have these `labels`")
	cmd.Flags().StringVar(&c.query, "query", "", "The `PromQL` to compare")
	cmd.Flags().DurationVar(&c.slot, "slot", 5*time.Minute, "How long each slot lasts")
	cmd.Flags().DurationVar(&c.duration, "duration", 2*time.Hour, "How long the trial lasts")
	cmd.Flags().StringVar(&c.report, "report", "", "Write a self-contained HTML page with plots to this `file`")
	c.output = addOutputFlag(cmd, "", formatJSON, formatYAML)
	cmd.PreRunE = func(*cobra.Command, []string) error { return refuseNamespace(cmd) }
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster client.Client, _ []string) error {
		ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		return c.run(ctx, cluster)
	})
	return cmd
}

// prepare finds every fault that it can before anything is held.
func (c *trialCommand) prepare(ctx context.Context, cluster client.Client) (*trial.Trial, error) {
	if c.access.URL == "" || c.query == "" {
		return nil, errors.New("give --prometheus URL and --query PROMQL")
	}
	server, serverErr := prometheus.Connect(c.access)
	plan, planErr := trial.NewPlan(c.slot, c.duration, prometheus.Window(c.query))
	selector, selectorErr := c.selector()
	if err := errors.Join(serverErr, planErr, selectorErr); err != nil {
		return nil, err
	}
	t := &trial.Trial{Plan: plan, Random: rand.New(rand.NewPCG(rand.Uint64(), 0))}
	t.Read = func(ctx context.Context, from, to time.Time) (float64, error) {
		return server.Mean(ctx, c.query, from, to)
	}
	t.Progress = func(done []trial.Slot, held bool) {
		// Said at once, so that nobody waits hours for a trial that cannot tell.
		if n := len(done); n > 0 && done[n-1].Gap() != "" {
			say(c.ErrOut, "warning: in slot %d, %s", n, done[n-1].Gap())
		}
		say(c.ErrOut, "slot %d of %d: %s; %s left", len(done)+1, 2*plan.Pairs,
			map[bool]string{false: "lending", true: "held"}[held], time.Duration(2*plan.Pairs-len(done))*plan.Slot)
	}
	if _, err := t.Read(ctx, c.now().Add(plan.Settle-plan.Slot), c.now()); err != nil {
		return nil, fmt.Errorf("--query: %w", err)
	}
	var err error
	t.Nodes, err = trial.Open(ctx, cluster, selector, c.now())
	return t, err
}

func (c *trialCommand) run(ctx context.Context, cluster client.Client) error {
	t, err := c.prepare(ctx, cluster)
	if err != nil {
		return err
	}
	var stopped error
	err = replaceFile(c.report, func(report io.Writer) error {
		var slots []trial.Slot
		slots, stopped = t.Run(ctx)
		result := trial.Judge(slots)
		if len(slots) < 2*t.Pairs {
			result.Notes = append(result.Notes, fmt.Sprintf("The trial was stopped after %d of its %d slots.", len(slots), 2*t.Pairs))
		}
		stopped = errors.Join(stopped, c.print(result))
		if !result.Conclusive {
			stopped = errors.Join(stopped, errors.New("the trial cannot tell whether the services noticed"))
		}
		if report == nil {
			return nil
		}
		return result.WriteReport(report, c.query)
	})
	return errors.Join(stopped, err)
}

func (c *trialCommand) print(result *trial.Result) error {
	if c.output.structured() {
		return c.output.encode(c.Out, result)
	}
	sayEach(c.ErrOut, "note", result.Notes)
	for _, line := range append([]string{result.Verdict}, result.Findings()...) {
		say(c.Out, "%s", line)
	}
	return nil
}

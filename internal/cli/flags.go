package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"

	"gleaner.dev/gleaner/internal/cli/prometheus"
	"gleaner.dev/gleaner/internal/cli/replay"
)

func addPrometheusFlags(cmd *cobra.Command, usage string) *prometheus.Access {
	access, flags := &prometheus.Access{}, cmd.Flags()
	flags.StringVar(&access.URL, "prometheus", "", usage)
	flags.StringVar(&access.Token, "prometheus-token", "", "Send Prometheus this bearer `token`")
	flags.StringVar(&access.TokenFile, "prometheus-token-file", "", "Send Prometheus the bearer token in this `file`")
	flags.StringVar(&access.CAFile, "prometheus-ca-file", "", "Trust the CA in this `file` for Prometheus")
	flags.StringArrayVar(&access.Headers, "prometheus-header", nil, "Send Prometheus this `header`, such as 'X-Scope-OrgID: tenant'")
	flags.StringVar(&access.ConfigFile, "prometheus-config", "", "Read other settings, such as OAuth2, sigv4 or a client certificate, from this http_config `file`")
	cmd.MarkFlagsMutuallyExclusive("prometheus-token", "prometheus-token-file")
	return access
}

// addClusterSeriesFlags is for a command that writes its own queries.
func addClusterSeriesFlags(cmd *cobra.Command, usage string) *prometheus.Access {
	access := addPrometheusFlags(cmd, usage)
	cmd.Flags().StringArrayVar(&access.Match, "match", nil, "Read only the series that have these `matchers`, such as 'cluster=\"a\"'")
	return access
}

func addPriceFlags(cmd *cobra.Command, prices *replay.Prices) {
	cmd.Flags().Float64Var(&prices.CoreHour, "core-hour-price", 0, "The `price` of a core for an hour")
	cmd.Flags().Float64Var(&prices.GiBHour, "gib-hour-price", 0, "The `price` of a GiB for an hour")
}

func checkPrices(prices replay.Prices) error {
	const highest = 1e9
	if isPrice := func(price float64) bool { return price >= 0 && price <= highest }; !isPrice(prices.CoreHour) || !isPrice(prices.GiBHour) {
		return fmt.Errorf("a price must be from 0 to %.0f", highest)
	}
	return nil
}

// addNodeSelectorFlag returns the function that parses it. Given more than once, every selector must match.
func addNodeSelectorFlag(cmd *cobra.Command, usage string) func() (labels.Selector, error) {
	texts := cmd.Flags().StringArrayP("selector", "l", nil, usage)
	return func() (labels.Selector, error) {
		// An unset shell variable must not widen a command to the whole cluster.
		if slices.ContainsFunc(*texts, isBlank) {
			return nil, errors.New("--selector is empty")
		}
		selector, err := labels.Parse(strings.Join(*texts, ","))
		if err != nil {
			return nil, fmt.Errorf("--selector: %w", err)
		}
		return selector, nil
	}
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }

// refuseNamespace is for a command that changes whole nodes. Whoever gives it -n expects other namespaces to be spared.
func refuseNamespace(cmd *cobra.Command) error {
	if !cmd.Flags().Changed("namespace") {
		return nil
	}
	return fmt.Errorf("%s does not take --namespace, because it acts on the reclaimed pods of every namespace: choose nodes instead", cmd.Name())
}

// withTimeout takes zero for no limit, as kubectl does.
func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}

func checkTimeout(timeout time.Duration) error {
	if timeout < 0 {
		return errors.New("--timeout must not be negative")
	}
	return nil
}

// warnOfIgnoredFlags names each of kubectl's flags that was given and has not been read. It speaks once, after
// a command has run, unless a long one calls it sooner.
// A command that changes the cluster must refuse such a flag instead.
func (a *app) warnOfIgnoredFlags(cmd *cobra.Command) {
	if a.warned {
		return
	}
	a.warned = true
	instead := map[string]string{"namespace": "batch-namespaces", "token": "prometheus-token", "certificate-authority": "prometheus-ca-file"}
	cmd.InheritedFlags().VisitAll(func(flag *pflag.Flag) {
		if read := flag.Name == "namespace" && a.readNamespace || flag.Name != "namespace" && a.connected; read || !flag.Changed {
			return
		}
		warning := fmt.Sprintf("warning: --%s has no effect on this command", flag.Name)
		if own := cmd.Flags().Lookup(instead[flag.Name]); own != nil {
			warning += "; see --" + own.Name
		}
		say(a.ErrOut, "%s", warning)
	})
}

package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"

	"gleaner.dev/gleaner/internal/cli/prometheus"
)

func addPrometheusFlags(cmd *cobra.Command, usage string) *prometheus.Access {
	access, flags := &prometheus.Access{}, cmd.Flags()
	flags.StringVar(&access.URL, "prometheus", "", usage)
	flags.StringVar(&access.Token, "prometheus-token", "", "Send Prometheus this bearer `token`")
	flags.StringVar(&access.TokenFile, "prometheus-token-file", "", "Send Prometheus the bearer token in this `file`")
	flags.StringVar(&access.CAFile, "prometheus-ca-file", "", "Trust the CA in this `file` for Prometheus")
	flags.StringArrayVar(&access.Headers, "prometheus-header", nil, "Send Prometheus this `header`, such as 'X-Scope-OrgID: tenant'")
	flags.StringVar(&access.ConfigFile, "prometheus-config", "", "Read other settings, such as OAuth2 or a client certificate, from this http_config `file`")
	cmd.MarkFlagsMutuallyExclusive("prometheus-token", "prometheus-token-file")
	return access
}

// addNodeSelectorFlag returns the function that parses it.
func addNodeSelectorFlag(cmd *cobra.Command, usage string) func() (labels.Selector, error) {
	text := cmd.Flags().StringP("selector", "l", "", usage)
	return func() (labels.Selector, error) {
		// An unset shell variable must not widen a command to the whole cluster.
		if cmd.Flags().Changed("selector") && strings.TrimSpace(*text) == "" {
			return nil, errors.New("--selector is empty")
		}
		selector, err := labels.Parse(*text)
		if err != nil {
			return nil, fmt.Errorf("--selector: %w", err)
		}
		return selector, nil
	}
}

// warnOfIgnoredFlags names each of kubectl's flags that was given and has not been read. It speaks once, after
// a command has run, unless a long one calls it sooner.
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

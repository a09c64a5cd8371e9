package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"gleaner.dev/gleaner/internal/agent"
	"gleaner.dev/gleaner/internal/cli"
	"gleaner.dev/gleaner/internal/controller"
)

// commandLines describes the plugin's commands and the components' flags.
func commandLines() (parts, error) {
	// It would change the default of the controller's --namespace.
	if err := os.Unsetenv("POD_NAMESPACE"); err != nil {
		return nil, err
	}
	return parts{
		"commands":         table(commandRows(cli.NewCommand(genericiooptions.IOStreams{})), "Command", "What it is for"),
		"agent-flags":      flagTable(new(agent.Options).AddFlags),
		"controller-flags": flagTable(new(controller.DefaultOptions()).AddFlags),
	}, nil
}

// commandRows has a row for each command below parent, but for those that only repeat another.
func commandRows(parent *cobra.Command) (rows [][]string) {
	for _, cmd := range parent.Commands() {
		if cmd.Long != "" {
			rows = append(append(rows, []string{code(strings.TrimPrefix(cmd.CommandPath(), "kubectl gleaner ")), cmd.Short}), commandRows(cmd)...)
		}
	}
	return rows
}

func flagTable(add func(*pflag.FlagSet)) string {
	flags := pflag.NewFlagSet("", pflag.PanicOnError)
	add(flags)
	var rows [][]string
	flags.VisitAll(func(flag *pflag.Flag) {
		rows = append(rows, []string{code("--" + flag.Name), code(strings.Trim(flag.DefValue, "[]")), flag.Usage})
	})
	return table(rows, "Flag", "Default", "Meaning")
}

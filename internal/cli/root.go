// Package cli is kubectl gleaner. Each command has a file of its own.
package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"

	"gleaner.dev/gleaner/internal/version"
)

// app is what every command receives.
type app struct {
	genericiooptions.IOStreams
	kube *genericclioptions.ConfigFlags
	now  func() time.Time
	// These tell which of kubectl's flags a command has read.
	connected, readNamespace, warned bool
}

// usageTemplate leaves out kubectl's two dozen flags, which would bury a command's own.
const usageTemplate = `Usage:
  {{if .Runnable}}{{.UseLine}}{{else}}{{.CommandPath}} COMMAND{{end}}
{{- if .HasExample}}

Examples:
{{.Example}}{{end}}
{{- if .HasAvailableSubCommands}}

Commands:{{range .Commands}}{{if .IsAvailableCommand}}
  {{rpad .Name .NamePadding}} {{.Short}}{{end}}{{end}}{{end}}
{{- if .HasAvailableLocalFlags}}

Flags:
{{.LocalFlags.FlagUsages | trimTrailingWhitespaces}}{{end}}
{{- if .HasParent}}

kubectl's flags, such as --kubeconfig, --context and -n, work where a cluster is read: see kubectl gleaner --help.{{end}}
`

// Run runs one command line, and returns its exit status: 0 or 1.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	root := NewCommand(streams)
	root.SetArgs(args)
	if err := root.ExecuteContext(ctx); err != nil {
		if meta.IsNoMatchError(err) {
			err = fmt.Errorf("the cluster lacks Gleaner's CRDs; is Gleaner installed? (%w)", err)
		}
		sayEach(streams.ErrOut, "error", messagesOf(err))
		return 1
	}
	return 0
}

// NewCommand returns the tree of commands.
func NewCommand(streams genericiooptions.IOStreams) *cobra.Command {
	a := &app{IOStreams: streams, kube: genericclioptions.NewConfigFlags(true), now: time.Now}
	root := &cobra.Command{
		Use:               "kubectl-gleaner",
		Short:             "See, explain and control what Gleaner lends",
		Version:           version.String(),
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl gleaner"},
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPostRun: func(cmd *cobra.Command, _ []string) { a.warnOfIgnoredFlags(cmd) },
	}
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.ErrOut)
	a.kube.AddFlags(root.PersistentFlags())
	runtime.Must(root.RegisterFlagCompletionFunc("namespace", a.completeNamespaces))
	root.SetUsageTemplate(usageTemplate)
	root.AddCommand(
		newTopCommand(a),
		newExplainCommand(a),
		newDoctorCommand(a),
		newPauseCommand(a),
		newResumeCommand(a),
		newDrainCommand(a),
		newVersionCommand(a),
		newCheckCommand(a),
		newPreviewCommand(a),
		newSettingsCommand(a),
		newReplayCommand(a),
		newTrialCommand(a),
		newImportCommand(a),
		newPrepareUninstallCommand(a),
	)
	return root
}

// say writes one line. Names and messages come from files and clusters, so they must not steer the terminal.
func say(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, printers.EscapeTerminal(fmt.Sprintf(format, args...)))
}

func sayEach(w io.Writer, label string, messages []string) {
	for _, message := range messages {
		say(w, "%s: %s", label, message)
	}
}

// messagesOf returns the messages that errors.Join has joined.
func messagesOf(err error) []string {
	if err == nil {
		return nil
	}
	var lines []string
	for line := range strings.Lines(err.Error()) {
		// An indented line goes on from the one before, as in the YAML parser's messages.
		if text := strings.TrimSpace(line); len(lines) > 0 && strings.HasPrefix(line, " ") {
			lines[len(lines)-1] += " " + text
		} else {
			lines = append(lines, text)
		}
	}
	return lines
}

package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"gleaner.dev/gleaner/internal/cli/importer"
	"gleaner.dev/gleaner/internal/rules/policy"
)

// checkResult is the structured output of check.
type checkResult struct {
	Valid    bool     `json:"valid"`
	Checked  []string `json:"checked"`
	Skipped  []string `json:"skipped,omitempty"`
	Errors   []string `json:"errors"`
	Warnings []string `json:"warnings"`
}

func newCheckCommand(a *app) *cobra.Command {
	var files []string
	cmd := &cobra.Command{
		Use:   "check -f FILE...",
		Short: "Check a policy, or a peer's configuration, without a cluster",
		Long: `Check a ReclaimPolicy, Koordinator's ConfigMap or Katalyst's AdminQoSConfigurations, without
a cluster. Every fault is reported with its file and field. Nodes in the same files join the
overlap check. Every other object is named, and a peer's comes with what to do instead.

The exit status is 1 if there is a fault or nothing to check. Warnings leave it 0.`,
		Example: `  # Check a policy against the nodes of a cluster
  kubectl get nodes -o yaml | kubectl gleaner check -f policy.yaml -f -`,
	}
	addFilesFlag(cmd, &files, "What to check")
	out := addOutputFlag(cmd, "", formatJSON, formatYAML)
	cmd.RunE = func(_ *cobra.Command, moreFiles []string) error {
		result := check(a.readInputs(append(files, moreFiles...)))
		if out.structured() {
			if err := out.encode(a.Out, result); err != nil {
				return err
			}
		} else {
			sayEach(a.ErrOut, "warning", result.Warnings)
			sayEach(a.Out, "skipped", result.Skipped)
			if result.Valid {
				sayEach(a.Out, "valid", result.Checked)
			}
		}
		return errorOf(result.Errors)
	}
	return cmd
}

// check judges what could be read, even if more could not.
func check(in *inputs, unreadable error) checkResult {
	result := checkResult{Checked: []string{}, Errors: append([]string{}, messagesOf(unreadable)...), Warnings: append([]string{}, in.lost...), Skipped: in.skipped}
	for i, object := range in.policies {
		decoded, unread := decodePolicy(object)
		warnings, faults := policy.Review(nil, &decoded.Spec, in.nodes)
		result.Checked = append(result.Checked, object.String())
		result.Errors = append(result.Errors, messagesOf(faultsOf(object, unread.with(faults)))...)
		for _, warning := range warnings {
			result.Warnings = append(result.Warnings, fmt.Sprintf("%s: %s", object, warning))
		}
		if i > 0 && in.policies[i-1].File == object.File {
			result.Errors = append(result.Errors, fmt.Sprintf("%s: the file holds another ReclaimPolicy, and a cluster has only one; use nodePools", object))
		}
	}
	for _, object := range in.configs {
		result.Checked = append(result.Checked, object.String())
	}
	for _, translation := range importer.Check(in.configs, in.nodes) {
		result.Errors = slices.Concat(result.Errors, translation.Faults, translation.Flaws)
		result.Warnings = append(result.Warnings, translation.Warnings...)
	}
	if len(result.Checked)+len(result.Errors) == 0 {
		result.Errors = []string{in.nothingFound("a ReclaimPolicy, " + peerConfigurations).Error()}
	}
	result.Valid = len(result.Errors) == 0
	return result
}

// errorOf returns an error that Run prints as a line for each message, or nil.
func errorOf(messages []string) error {
	errs := make([]error, len(messages))
	for i, message := range messages {
		errs[i] = errors.New(message)
	}
	return errors.Join(errs...)
}

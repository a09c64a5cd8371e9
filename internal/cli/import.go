package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"gleaner.dev/gleaner/internal/cli/importer"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const peerConfigurations = "a ConfigMap with resource-threshold-config or colocation-config, a ClusterColocationProfile, or an AdminQoSConfiguration"

func newImportCommand(a *app) *cobra.Command {
	var files []string
	cmd := &cobra.Command{
		Use:   "import -f FILE...",
		Short: "Turn Koordinator's or Katalyst's configuration into a ReclaimPolicy",
		Long: `Print the ReclaimPolicy that gives each node the strategy it had under Koordinator or Katalyst.
ClusterColocationProfiles become adoption rules.
It needs no cluster. Standard error names every object and field that is not carried over, and
every default that differs from the peer's. If anything cannot be read, no policy is printed.`,
		Example: `  kubectl get configmap -n koordinator-system slo-controller-config -o yaml | kubectl gleaner import -f - > policy.yaml
  kubectl get adminqosconfigurations -A -o yaml | kubectl gleaner import -f - > policy.yaml`,
	}
	addFilesFlag(cmd, &files, "The peer's configuration")
	out := addOutputFlag(cmd, formatYAML, formatJSON, formatYAML)
	cmd.RunE = func(_ *cobra.Command, moreFiles []string) error {
		in, err := a.readInputs(append(files, moreFiles...))
		if err != nil {
			return err
		}
		if a.nameUnread(in, in.policies); len(in.configs) == 0 {
			return in.nothingFound(peerConfigurations)
		}
		translation := importer.Import(in.configs, in.nodes)
		if len(translation.Faults) > 0 {
			return errorOf(translation.Faults)
		}
		sayEach(a.ErrOut, "warning", slices.Concat(translation.Flaws, translation.Warnings))
		sayEach(a.ErrOut, "note", translation.Notes)
		imported := v1alpha1.ReclaimPolicy{Spec: translation.Spec}
		imported.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(policyKind))
		imported.Name = v1alpha1.PolicyName
		return out.encode(a.Out, imported)
	}
	return cmd
}

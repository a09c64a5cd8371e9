// Command gendocs fills the generated parts of the pages that it is given: the commands' reference, and the peers' fields.
package main

import (
	"fmt"
	"log"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"gleaner.dev/gleaner/internal/cli"
	"gleaner.dev/gleaner/internal/cli/importer"
)

var generatedPart = regexp.MustCompile(`(?s)(<!-- generated: (\S+) -->\n).*?(<!-- end -->)`)

func main() {
	parts := importer.FieldTables()
	parts["commands"] = reference(cli.NewCommand(genericiooptions.IOStreams{}))
	for _, page := range os.Args[1:] {
		text, err := os.ReadFile(page)
		if err != nil {
			log.Fatal(err)
		}
		filled := generatedPart.ReplaceAllStringFunc(string(text), func(part string) string {
			match := generatedPart.FindStringSubmatch(part)
			if parts[match[2]] == "" {
				log.Fatalf("%s: there is no part named %s", page, match[2])
			}
			return match[1] + parts[match[2]] + match[3]
		})
		if err := os.WriteFile(page, []byte(filled), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// reference describes the commands below parent, but for those that only repeat another.
func reference(parent *cobra.Command) string {
	var text strings.Builder
	for _, cmd := range parent.Commands() {
		if cmd.Long == "" {
			continue
		}
		fmt.Fprintf(&text, "\n### %s\n\n```text\n%s\n\n%s\n", strings.TrimPrefix(cmd.CommandPath(), "kubectl gleaner "), strings.TrimSuffix(cmd.UseLine(), " [flags]"), cmd.Long)
		if cmd.HasExample() {
			fmt.Fprintf(&text, "\nExamples:\n%s\n", cmd.Example)
		}
		if cmd.HasAvailableLocalFlags() {
			fmt.Fprintf(&text, "\nFlags:\n%s", cmd.LocalFlags().FlagUsages())
		}
		text.WriteString("```\n" + reference(cmd))
	}
	return text.String()
}

package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/yaml"
)

// The values of -o. Without the flag, a command prints text for people.
const (
	formatJSON = "json"
	formatYAML = "yaml"
	formatWide = "wide"
	formatCSV  = "csv"
)

// output is the -o flag.
type output struct {
	format  string
	choices []string
}

func addOutputFlag(cmd *cobra.Command, byDefault string, choices ...string) *output {
	o := &output{format: byDefault, choices: choices}
	cmd.Flags().VarP(o, "output", "o", "Output format: "+strings.Join(choices, ", "))
	runtime.Must(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
	return o
}

func (o *output) String() string { return o.format }

func (o *output) Type() string { return "format" }

func (o *output) Set(format string) error {
	if o.format = strings.ToLower(format); !slices.Contains(o.choices, o.format) {
		return fmt.Errorf("must be one of %s", strings.Join(o.choices, ", "))
	}
	return nil
}

// structured reports whether the output is for programs, and so goes through encode.
func (o *output) structured() bool { return o.format == formatJSON || o.format == formatYAML }

func (o *output) wide() bool { return o.format == formatWide }

func (o *output) encode(w io.Writer, value any) error {
	if o.format == formatJSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	encoded, err := yaml.Marshal(value)
	if err != nil {
		return err
	}
	_, err = w.Write(encoded)
	return err
}

// printTable aligns rows as kubectl does.
func printTable(w io.Writer, rows [][]string) error {
	const padding = 3
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, padding, ' ', 0)
	oneCell := strings.NewReplacer("\t", " ", "\n", " ", "\f", " ", "\v", " ")
	for _, row := range rows {
		cells := make([]string, len(row))
		for i := range row {
			cells[i] = oneCell.Replace(row[i])
		}
		say(table, "%s", strings.Join(cells, "\t"))
	}
	err := table.Flush()
	for line := range strings.Lines(aligned.String()) {
		if err == nil {
			_, err = fmt.Fprintln(w, strings.TrimRight(line, " \n"))
		}
	}
	return err
}

// replaceFile gives the file its new content only if write succeeds. With no path, write receives nil.
func replaceFile(path string, write func(io.Writer) error) error {
	if path == "" {
		return write(nil)
	}
	target := path + ".partial"
	// A rename would replace a link, a pipe or /dev/stdout itself.
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		target = path
	}
	file, err := os.Create(target)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriter(file)
	err = errors.Join(write(buffer), buffer.Flush(), file.Close())
	switch {
	case target == path:
		return err
	case err != nil:
		return errors.Join(err, os.Remove(target))
	}
	return os.Rename(target, path)
}

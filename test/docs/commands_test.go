package docs

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/internal/cli"
)

// words splits a command as a shell does, as far as the manual needs: quotes group, and are dropped.
func words(line string) (all []string) {
	for _, word := range captures(`((?:'[^']*'|"[^"]*"|[^\s'"])+)`, line) {
		all = append(all, strings.NewReplacer(`'`, "", `"`, "").Replace(word))
	}
	return all
}

// commandsIn returns each command of some shell text that starts with the program, from that word on.
func commandsIn(script, program string) (found []string) {
	const quotedOrPlain = `(?:'[^'\n]*'|"[^"\n]*"|[^'"|&;>#\n])*`
	for _, command := range captures(`(?m)(?:^|[|&;$]) *(?:bin/)?(`+program+` `+quotedOrPlain+`)`, strings.ReplaceAll(script, "\\\n", " ")) {
		found = append(found, strings.TrimSpace(command))
	}
	return found
}

// toRun returns the commands in a page's blocks, which a reader runs as they stand.
func toRun(program string) func(page) []string {
	return func(p page) (found []string) {
		for _, b := range p.blocks {
			if b.language == "sh" || b.language == "console" {
				found = append(found, commandsIn(b.text, program)...)
			} else if _, examples, ok := strings.Cut(b.text, "\nExamples:\n"); ok {
				found = append(found, commandsIn(examples, program)...)
			}
		}
		return found
	}
}

// mentioned returns those, and the commands in a page's sentences, which may leave out what is required.
func mentioned(program string) func(page) []string {
	return func(p page) []string {
		found := toRun(program)(p)
		for _, span := range captures("`([^`]+)`", p.prose) {
			found = append(found, commandsIn(strings.ReplaceAll(span, "\n", " "), program)...)
		}
		return found
	}
}

// parsePlugin parses a command line with the plugin's own commands and flags, and runs nothing.
func parsePlugin(line string, whole bool) error {
	root := cli.NewCommand(genericiooptions.IOStreams{Out: io.Discard, ErrOut: io.Discard})
	root.InitDefaultCompletionCmd()
	cmd, rest, err := root.Find(words(strings.Replace(line, "kubectl gleaner", "kubectl-gleaner", 1))[1:])
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	if err := cmd.ParseFlags(rest); err != nil {
		return err
	}
	if args := cmd.Flags().Args(); whole || len(args) > 0 {
		err = cmd.ValidateArgs(args)
	}
	if whole {
		err = errors.Join(err, cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
	}
	return err
}

func TestPluginCommandsParse(t *testing.T) {
	const plugin = "kubectl[ -]gleaner"
	checkAll(t, toRun(plugin), func(_ page, line string) error { return parsePlugin(line, true) }, 25,
		"kubectl gleaner explain", "kubectl gleaner drain --all -l pool=a")
	checkAll(t, mentioned(plugin), func(_ page, line string) error { return parsePlugin(line, false) }, 40,
		"kubectl gleaner tops", "kubectl gleaner top --wide", "kubectl gleaner trial --slot soon", "kubectl gleaner doctor now", "kubectl gleaner top -o table")
}

func TestMakeTargetsAndVariablesExist(t *testing.T) {
	var makefiles string
	for _, file := range append(filesIn(t, []string{"make"}, ".mk"), "Makefile") {
		makefiles += read(t, file)
	}
	targets, variables := captures(`(?m)^([\w-]+):`, makefiles), captures(`\$[($](\w+)`, makefiles)
	variables = append(variables, captures(`(?m)^export (\w+)`, makefiles)...)
	checkAll(t, mentioned("make"), func(_ page, line string) error {
		for _, word := range words(line)[1:] {
			if name, _, assigns := strings.Cut(word, "="); assigns && !slices.Contains(variables, name) || !assigns && !slices.Contains(targets, name) {
				return fmt.Errorf("the makefiles have no %s", name)
			}
		}
		return nil
	}, 25, "make absent", "make demo ABSENT=1")
}

func TestHelmSetsValuesThatTheChartAccepts(t *testing.T) {
	chart := chartSchema(t)
	assignments := func(p page) (found []string) {
		for _, line := range mentioned("helm")(p) {
			found = append(found, captures(`--set[ =](\S+)`, strings.Join(words(line), " "))...)
		}
		return found
	}
	checkAll(t, assignments, func(_ page, assignment string) error {
		key, text, _ := strings.Cut(assignment, "=")
		var value any
		if err := yaml.Unmarshal([]byte(strings.NewReplacer("{", "[", "}", "]").Replace(text)), &value); err != nil {
			return err
		}
		return checkValue(t, chart, key, value)
	}, 1, "dashboard.enable=true", "dashboard.enabled=1", "controller.compat={crane}", "policy.spec.settings.dryRn=false")
}

func TestSentencesNameValuesThatTheChartHas(t *testing.T) {
	chart := chartSchema(t)
	// These begin with a group of values, and are not one.
	file := regexp.MustCompile(`\.(yaml|json|go|tar)$`)
	values := func(p page) []string {
		return slices.DeleteFunc(captures("`(\\w+\\.[\\w.]+(?:: [^`]+)?)`", p.prose), func(span string) bool {
			group, _, _ := strings.Cut(span, ".")
			return chart.Properties[group] == nil || file.MatchString(span)
		})
	}
	checkAll(t, values, func(_ page, span string) error {
		key, text, _ := strings.Cut(span, ": ")
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			return err
		}
		return checkValue(t, chart, key, value)
	}, 60, "agent.hostPid", "agent.hostPID: 1")
}

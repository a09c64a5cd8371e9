package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

const forecastPackage, thisPackage = "internal/rules/forecast", "test/bench/forecast"

var (
	// Every constant of these files is fitted, so a new one needs no change here,
	fittedFiles = []string{"margin.go", "pod.go", "calibration.go"}
	// but for those declared with one of these, which the stored format and the count of misses depend on.
	held = []string{"slots", "rungs", "trialPeriod"}
)

// constant is one of the forecast's, in a build where it can be changed.
type constant struct {
	name  string
	value *float64
}

// constants is empty in an ordinary build. runLoosened's fills it.
var constants []constant

// runLoosened runs this program again, built with an overlay in which the forecast's constants are variables.
// So the agent pays nothing for the fit, and the fit scores the very code that ships. No file of the checkout changes.
func runLoosened(args []string) error {
	dir, err := os.MkdirTemp("", "fit-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	sources := map[string][]byte{}
	var pointers, entries string
	for _, file := range fittedFiles {
		path := filepath.Join(forecastPackage, file)
		source, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("%w; run this from the top of the checkout", err)
		}
		var names []string
		if sources[path], names, err = loosen(source); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		for _, name := range names {
			pointers += fmt.Sprintf("%q: &%[1]s,\n", name)
			entries += fmt.Sprintf("{%q, forecast.Loose[%[1]q]},\n", name)
		}
	}
	sources[forecastPackage+"/loose.go"] = fmt.Appendf(nil, "package forecast\nvar Loose = map[string]*float64{\n%s}\n", pointers)
	sources[thisPackage+"/loose.go"] = fmt.Appendf(nil, "package main\nimport %q\nfunc init() { constants = []constant{\n%s} }\n", "gleaner.dev/gleaner/"+forecastPackage, entries)

	replace := map[string]string{}
	for path, source := range sources {
		replace[path] = filepath.Join(dir, fmt.Sprint(len(replace), ".go"))
		err = errors.Join(err, os.WriteFile(replace[path], source, 0o600))
	}
	overlay, encodeErr := json.Marshal(map[string]map[string]string{"Replace": replace})
	if err := errors.Join(err, encodeErr, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600)); err != nil {
		return err
	}
	command := exec.Command("go", append([]string{"run", "-overlay", filepath.Join(dir, "overlay.json"), "./" + thisPackage}, args...)...)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	return command.Run()
}

// loosen turns a file's top-level constants into variables, and returns their names.
func loosen(source []byte) (_ []byte, names []string, _ error) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, "", source, 0)
	if err != nil {
		return nil, nil, err
	}
	variables := &ast.GenDecl{Tok: token.VAR}
	for _, declaration := range file.Decls {
		if block, ok := declaration.(*ast.GenDecl); ok && block.Tok == token.CONST {
			block.Specs = slices.DeleteFunc(block.Specs, func(spec ast.Spec) bool {
				values := spec.(*ast.ValueSpec)
				if slices.ContainsFunc(values.Names, func(name *ast.Ident) bool { return slices.Contains(held, name.Name) }) {
					return false
				}
				for _, name := range values.Names {
					names = append(names, name.Name)
				}
				values.Type, variables.Specs = ast.NewIdent("float64"), append(variables.Specs, values)
				return true
			})
		}
	}
	file.Decls = append(file.Decls, variables)
	var text bytes.Buffer
	err = format.Node(&text, positions, file)
	return text.Bytes(), names, err
}

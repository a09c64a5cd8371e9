package main

import (
	"math"
	"os"
	"os/exec"
	"regexp"
	"testing"
)

func TestTheSearchFindsAMinimum(t *testing.T) {
	x, y, trust := 1.0, 1.0, 0.5
	loss := func() (float64, error) { return math.Abs(x-3) + math.Abs(y-0.2) - trust, nil }
	first, least, err := search([]constant{{"x", &x}, {"y", &y}, {"inheritedTrust", &trust}}, loss, func() bool { return false })
	if last, _ := loss(); err != nil || first <= least || least != last || math.Abs(x/3-1) > 0.02 || math.Abs(y/0.2-1) > 0.02 || trust != 1 {
		t.Errorf("the loss went from %g to %g, with x = %g, y = %g and a trust of %g: %v", first, least, x, y, trust, err)
	}
}

// A change to the forecast's files can break the overlay, and no ordinary build would show it.
func TestTheFitReachesTheShippedConstants(t *testing.T) {
	command := exec.CommandContext(t.Context(), "go", "run", "./"+thisPackage, "-fit", "1ns", "-nodes", "1")
	command.Dir, command.Stderr = "../../..", os.Stderr
	out, err := command.Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range []string{`loss on the others +0\.\d+`, `midWeight +\d`, `dailyMemory +\d`, `pardon +\d`} {
		if !regexp.MustCompile(row).Match(out) {
			t.Errorf("no row %q in\n%s", row, out)
		}
	}
}

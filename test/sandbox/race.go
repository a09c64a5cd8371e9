package sandbox

import (
	"fmt"
	"strings"
)

// RaceVariable names the environment variable that, if it is set, has Gleaner's scheduler built with the race detector.
const RaceVariable = "GLEANER_RACE"

// races returns the first data race that the process has reported. Its exit code cannot tell, since tests kill it.
func (p *Process) races() error {
	const start, end = "WARNING: DATA RACE\n", "==================\n"
	log := p.Log()
	_, rest, found := strings.Cut(log, start)
	if !found {
		return nil
	}
	first, _, _ := strings.Cut(rest, end)
	return fmt.Errorf("%s reported %d data race(s), of which the first is:\n%s", p.Name, strings.Count(log, start), first)
}

package report

import (
	"slices"
	"strings"
	"testing"
	"time"

	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

func TestOnlyALongSpellIsTold(t *testing.T) {
	for name, c := range map[string]struct {
		use       int64
		throttled func(second int) bool
		minutes   []string
	}{
		"held to half throughout":       {500, func(int) bool { return true }, []string{"5", "20"}},
		"with a breath now and then":    {500, func(s int) bool { return s%60 < 50 }, []string{"5", "20"}},
		"free for a minute in four":     {500, func(s int) bool { return s%240 < 180 }, nil},
		"idle by its own choice":        {10, func(int) bool { return false }, nil},
		"at the budget, above its loan": {1500, func(int) bool { return true }, nil},
	} {
		var spells Spells
		var minutes []string
		pod := lending.ReclaimedPod{Pod: reclaimed.Pod{UID: "a", Requests: reclaimed.Resources{CPU: 1000}}, Use: reclaimed.Resources{CPU: c.use}}
		for second := range 30 * 60 {
			pod.Throttled = c.throttled(second)
			for _, spell := range spells.Next(time.Unix(int64(second), 0), []lending.ReclaimedPod{pod}) {
				minutes = append(minutes, strings.Fields(spell.Message)[1])
				if !strings.Contains(spell.Message, "500m of the 1000m") {
					t.Errorf("%s: %s", name, spell.Message)
				}
			}
		}
		if !slices.Equal(minutes, c.minutes) {
			t.Errorf("%s: told after %v minutes, want %v", name, minutes, c.minutes)
		}
	}
}

func TestASpellsFigureIsTheMeanOfAllOfIt(t *testing.T) {
	for free, want := range map[int64]string{900: "500m of the 1000m", 1900: ""} {
		var spells Spells
		var told string
		pod := lending.ReclaimedPod{Pod: reclaimed.Pod{UID: "a", Requests: reclaimed.Resources{CPU: 1000}}, Throttled: true}
		for second := range 400 {
			pod.Use.CPU = []int64{101, free + 2}[second%2]
			for _, spell := range spells.Next(time.Unix(int64(second), 0), []lending.ReclaimedPod{pod}) {
				told = spell.Message
			}
		}
		if !strings.Contains(told, want) || (told == "") != (want == "") {
			t.Errorf("with %dm in every other second it is told %q, want %q", free, told, want)
		}
	}
}

package trial

import (
	_ "embed"
	"fmt"
	"io"
	"math"
	"time"

	"gleaner.dev/gleaner/internal/cli/plot"
)

//go:embed report.html
var reportTemplate string

// WriteReport writes one HTML page that needs no other file and runs no script.
func (r *Result) WriteReport(w io.Writer, query string) error {
	return plot.Page(reportTemplate).Execute(w, struct {
		*Result

		Query string
		Plots []plot.Plot
	}{r, query, []plot.Plot{
		r.plot("The query, over each slot's settled part", func(s *Slot) float64 { return s.Value }),
		r.plot("Cores that batch pods used", func(s *Slot) float64 { return s.Batch.Cores }),
	}})
}

func (r *Result) plot(title string, value func(*Slot) float64) plot.Plot {
	var top float64
	for i := range r.Slots {
		top = max(top, value(&r.Slots[i]))
	}
	p, y := plot.New(title, top)
	for i := range r.Slots {
		slot, x := &r.Slots[i], math.Round(plot.Width*(float64(i)+0.5)/float64(len(r.Slots)))
		start := slot.Start.UTC().Format(time.TimeOnly)
		if i%(len(r.Slots)/6+1) == 0 {
			p.XTicks = append(p.XTicks, plot.Mark{X: x, Label: start})
		}
		if slot.Fault == "" {
			class := map[bool]string{false: "forecast", true: "use"}[slot.Held]
			p.Points = append(p.Points, plot.Mark{X: x, Y: y(value(slot)), Class: class, Label: fmt.Sprintf("%s: %.4g", start, value(slot))})
		}
	}
	return p
}

package replay

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"gleaner.dev/gleaner/internal/cli/plot"
)

func timePlot(k kind, s series, span time.Duration) plot.Plot {
	var top float64
	for _, c := range s {
		top = max(top, c.use, max(c.requests, c.forecast, c.offer)/max(c.steps, 1))
	}
	p, y := plot.New(k.name+", "+k.unit, top/k.perUnit)

	length, unit := span.Hours(), "hour"
	if length > 72 {
		length, unit = length/24, "day"
	}
	for i, step := 0.0, plot.TickStep(length); i*step < length; i++ {
		p.XTicks = append(p.XTicks, plot.Mark{X: math.Round(plot.Width * i * step / length), Label: fmt.Sprintf("%s %.6g", unit, i*step)})
	}

	var requests, use, forecast, offer, violations strings.Builder
	for i, c := range s {
		if c.steps == 0 {
			continue
		}
		x := plot.Width * (float64(i) + 0.5) / columns
		plot.Extend(&requests, x, y(c.requests/c.steps/k.perUnit))
		plot.Extend(&use, x, y(c.use/k.perUnit))
		plot.Extend(&forecast, x, y(c.forecast/c.steps/k.perUnit))
		plot.Extend(&offer, x, y(c.offer/c.steps/k.perUnit))
		if c.violated {
			fmt.Fprintf(&violations, "M%g -9v6", x)
		}
	}
	p.Lines = []plot.Line{
		{Class: "requests", Path: requests.String()}, {Class: "use", Path: use.String()}, {Class: "forecast", Path: forecast.String()},
		{Class: "offer", Path: offer.String()}, {Class: "violation", Path: violations.String()},
	}
	return p
}

// riskPlot draws gain against risk, on a logarithmic scale, with the peers' gains for comparison.
func riskPlot(k kind, o Outcome) plot.Plot {
	lowest, highest := o.ByRisk[0], o.ByRisk[len(o.ByRisk)-1]
	koordinator, katalyst := o.Methods[byKoordinator].Gained, o.Methods[byKatalyst].Gained
	p, y := plot.New(fmt.Sprintf("%s gained, %s", k.name, k.unit), max(highest.Gained, koordinator, katalyst))
	var path strings.Builder
	for _, s := range o.ByRisk {
		x := math.Round(plot.Width * math.Log(s.RiskPercent/lowest.RiskPercent) / math.Log(highest.RiskPercent/lowest.RiskPercent))
		plot.Extend(&path, x, y(s.Gained))
		p.XTicks = append(p.XTicks, plot.Mark{X: x, Label: fmt.Sprintf("%g%%", s.RiskPercent)})
		p.Points = append(p.Points, plot.Mark{X: x, Y: y(s.Gained), Label: fmt.Sprintf("%.1f %s, %.2f%% violations", s.Gained, k.unit, s.ViolationPercent)})
	}
	level := func(gained float64) string { return fmt.Sprintf("M0 %gH%g", y(gained), plot.Width) }
	p.Lines = []plot.Line{{Class: "koordinator", Path: level(koordinator)}, {Class: "katalyst", Path: level(katalyst)}, {Class: "offer", Path: path.String()}}
	return p
}

// hourPlot draws the mean offer by hour of day, above the offer that nearly always holds.
func hourPlot(k kind, o *Outcome) plot.Plot {
	p, y := plot.New(fmt.Sprintf("%s offered, %s", k.name, k.unit), slices.Max(o.ByHour[:]))
	var path strings.Builder
	for hour, offer := range o.ByHour {
		x := plot.Width * float64(hour) / 24
		if hour%3 == 0 {
			p.XTicks = append(p.XTicks, plot.Mark{X: x, Label: fmt.Sprintf("%02d:00", hour)})
		}
		plot.Extend(&path, x, y(offer))
		plot.Extend(&path, x+plot.Width/24, y(offer))
	}
	p.Lines = []plot.Line{{Class: "requests", Path: fmt.Sprintf("M0 %gH%g", y(o.Reliable), plot.Width)}, {Class: "offer", Path: path.String()}}
	return p
}

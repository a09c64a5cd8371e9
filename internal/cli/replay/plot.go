package replay

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// The area of a plot inside its axes, in SVG units. report.html frames the same area.
const plotWidth, plotHeight = 504.0, 180.0

// plot is what report.html draws.
type plot struct {
	Title          string
	XTicks, YTicks []mark
	Lines          []line
	Points         []mark
}

type line struct{ Class, Path string }

type mark struct {
	X, Y  float64
	Label string
}

// newPlot returns a plot whose Y axis holds top, and the function that places a value on it.
func newPlot(title string, top float64) (plot, func(float64) float64) {
	p, step := plot{Title: title}, tickStep(top)
	ticks := max(math.Ceil(top/step), 1)
	y := func(v float64) float64 { return math.Round(10*plotHeight*(1-v/(ticks*step))) / 10 }
	for i := 0.0; i <= ticks; i++ {
		p.YTicks = append(p.YTicks, mark{Y: y(i * step), Label: fmt.Sprintf("%.6g", i*step)})
	}
	return p, y
}

// tickStep is the least of 1, 2 or 5 times a power of ten that cuts a span into at most seven parts.
func tickStep(span float64) float64 {
	least := max(span, 1e-3) / 7
	power := math.Pow(10, math.Floor(math.Log10(least)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= least {
			return factor * power
		}
	}
	return 10 * power
}

func timePlot(k kind, s series, span time.Duration) plot {
	var top float64
	for _, c := range s {
		top = max(top, c.use, max(c.requests, c.forecast, c.offer)/max(c.steps, 1))
	}
	p, y := newPlot(k.name+", "+k.unit, top/k.perUnit)

	length, unit := span.Hours(), "hour"
	if length > 72 {
		length, unit = length/24, "day"
	}
	for i, step := 0.0, tickStep(length); i*step < length; i++ {
		p.XTicks = append(p.XTicks, mark{X: math.Round(plotWidth * i * step / length), Label: fmt.Sprintf("%s %.6g", unit, i*step)})
	}

	var requests, use, forecast, offer, violations strings.Builder
	for i, c := range s {
		if c.steps == 0 {
			continue
		}
		x := plotWidth * (float64(i) + 0.5) / columns
		extend(&requests, x, y(c.requests/c.steps/k.perUnit))
		extend(&use, x, y(c.use/k.perUnit))
		extend(&forecast, x, y(c.forecast/c.steps/k.perUnit))
		extend(&offer, x, y(c.offer/c.steps/k.perUnit))
		if c.violated {
			fmt.Fprintf(&violations, "M%g -9v6", x)
		}
	}
	p.Lines = []line{
		{"requests", requests.String()}, {"use", use.String()}, {"forecast", forecast.String()},
		{"offer", offer.String()}, {"violation", violations.String()},
	}
	return p
}

// riskPlot draws gain against risk, on a logarithmic scale, with the peers' gains for comparison.
func riskPlot(k kind, o Outcome) plot {
	lowest, highest := o.ByRisk[0], o.ByRisk[len(o.ByRisk)-1]
	koordinator, katalyst := o.Methods[byKoordinator].Gained, o.Methods[byKatalyst].Gained
	p, y := newPlot(fmt.Sprintf("%s gained, %s", k.name, k.unit), max(highest.Gained, koordinator, katalyst))
	var path strings.Builder
	for _, s := range o.ByRisk {
		x := math.Round(plotWidth * math.Log(s.RiskPercent/lowest.RiskPercent) / math.Log(highest.RiskPercent/lowest.RiskPercent))
		extend(&path, x, y(s.Gained))
		p.XTicks = append(p.XTicks, mark{X: x, Label: fmt.Sprintf("%g%%", s.RiskPercent)})
		p.Points = append(p.Points, mark{x, y(s.Gained), fmt.Sprintf("%.1f %s, %.2f%% violations", s.Gained, k.unit, s.ViolationPercent)})
	}
	level := func(gained float64) string { return fmt.Sprintf("M0 %gH%g", y(gained), plotWidth) }
	p.Lines = []line{{"koordinator", level(koordinator)}, {"katalyst", level(katalyst)}, {"offer", path.String()}}
	return p
}

// extend adds a point to an SVG path.
func extend(path *strings.Builder, x, y float64) {
	command := ' '
	if path.Len() == 0 {
		command = 'M'
	}
	fmt.Fprintf(path, "%c%g,%g", command, x, y)
}

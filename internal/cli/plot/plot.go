// Package plot draws self-contained HTML pages that run no script.
package plot

import (
	_ "embed"
	"fmt"
	"html/template"
	"math"
	"strings"
)

//go:embed parts.html
var parts string

// Page parses a page that may use the templates "head", "plots" and "table".
func Page(text string) *template.Template {
	return template.Must(template.Must(template.New("page").Parse(parts)).Parse(text))
}

// The area of a plot inside its axes, in SVG units. parts.html frames the same area.
const (
	Width  = 504.0
	height = 180.0
)

// Plot is what the template "plots" draws.
type Plot struct {
	Title          string
	XTicks, YTicks []Mark
	Lines          []Line
	Points         []Mark
}

// Line is an SVG path, coloured by its class.
type Line struct{ Class, Path string }

// Mark is a tick or a point.
type Mark struct {
	X, Y         float64
	Label, Class string
}

// New returns a plot whose Y axis holds top, and the function that places a value on it.
func New(title string, top float64) (Plot, func(float64) float64) {
	p, step := Plot{Title: title}, TickStep(top)
	ticks := max(math.Ceil(top/step), 1)
	y := func(v float64) float64 { return math.Round(10*height*(1-v/(ticks*step))) / 10 }
	for i := 0.0; i <= ticks; i++ {
		p.YTicks = append(p.YTicks, Mark{Y: y(i * step), Label: fmt.Sprintf("%.6g", i*step)})
	}
	return p, y
}

// TickStep is the least of 1, 2 or 5 times a power of ten that cuts a span into at most seven parts.
func TickStep(span float64) float64 {
	least := max(span, 1e-3) / 7
	power := math.Pow(10, math.Floor(math.Log10(least)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= least {
			return factor * power
		}
	}
	return 10 * power
}

// Extend adds a point to an SVG path.
func Extend(path *strings.Builder, x, y float64) {
	command := ' '
	if path.Len() == 0 {
		command = 'M'
	}
	fmt.Fprintf(path, "%c%g,%g", command, x, y)
}

package replay

import (
	_ "embed"
	"io"

	"gleaner.dev/gleaner/internal/cli/plot"
)

//go:embed report.html
var reportTemplate string

type page struct {
	*Result
	Source, Start           string
	RiskTable               [][]string
	Cluster, ByRisk, ByHour []plot.Plot
	NodePlots               []nodePlots
}

type nodePlots struct {
	Name        string
	CPU, Memory Score
	Plots       []plot.Plot
}

// WriteReport writes one HTML page that needs no other file and runs no script. source names the trace.
func (r *Result) WriteReport(w io.Writer, source string) error {
	t := r.run.trace
	span := t.End.Sub(t.Start)
	p := page{Result: r, Source: source, ByHour: []plot.Plot{hourPlot(cpuKind, &r.CPU), hourPlot(memoryKind, &r.Memory)}}
	if r.run.compare {
		p.RiskTable, p.ByRisk = scoreTable("SETTING", r.CPU.ByRisk, r.Memory.ByRisk), []plot.Plot{riskPlot(cpuKind, r.CPU), riskPlot(memoryKind, r.Memory)}
	}
	// Times near zero count from the start of a recording, and are not dates.
	if t.Start.Year() >= 2000 {
		p.Start = t.Start.UTC().Format("2 January 2006, 15:04 MST")
	}
	var cpu, memory series
	for i := range r.run.nodes {
		n := &r.run.nodes[i]
		cpu.include(n.cpu.series)
		memory.include(n.memory.series)
		if !r.run.compare {
			continue
		}
		p.NodePlots = append(p.NodePlots, nodePlots{
			Name: n.Name, CPU: cpuKind.score("", byPolicy, 0, &n.cpu), Memory: memoryKind.score("", byPolicy, 0, &n.memory),
			Plots: []plot.Plot{timePlot(cpuKind, n.cpu.series, span), timePlot(memoryKind, n.memory.series, span)},
		})
	}
	p.Cluster = []plot.Plot{timePlot(cpuKind, cpu, span), timePlot(memoryKind, memory, span)}
	return plot.Page(reportTemplate).Execute(w, p)
}

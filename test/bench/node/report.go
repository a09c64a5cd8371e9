//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"image/color"
	"math"
	"os"
	"path/filepath"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
)

type result struct {
	P99Ratio          float64    `json:"p99Ratio"`
	P99RatioQuartiles [2]float64 `json:"p99RatioQuartiles"`
	Harvest           float64    `json:"harvest"`
	HarvestQuartiles  [2]float64 `json:"harvestQuartiles"`
	// UnderCeiling is batch work's use divided by what the service left under the ceiling.
	UnderCeiling    float64 `json:"underCeiling"`
	P99Milliseconds float64 `json:"p99Milliseconds"`
}

// report prints each arm's medians over the rounds, and writes latency.json and latency.svg.
func report(arms []*arm, dir string) error {
	results := map[string]result{}
	fmt.Printf("%-18s %8s  %-22s %s\n", "", "p99, ms", "× alone (quartiles)", "Harvest (quartiles), and of what is left under the ceiling")
	for _, a := range arms {
		r := result{
			P99Ratio: at(a.ratio, 0.5), P99RatioQuartiles: [2]float64{at(a.ratio, 0.25), at(a.ratio, 0.75)},
			Harvest: at(a.harvest, 0.5), HarvestQuartiles: [2]float64{at(a.harvest, 0.25), at(a.harvest, 0.75)},
			P99Milliseconds: at(a.p99, 0.5), UnderCeiling: at(a.underCeiling, 0.5),
		}
		results[a.key] = r
		fmt.Printf("%-18s %8.2f  %.2f (%.2f to %.2f)    %3.0f%% (%.0f to %.0f)  %3.0f%%\n", a.label, r.P99Milliseconds,
			r.P99Ratio, r.P99RatioQuartiles[0], r.P99RatioQuartiles[1], 100*r.Harvest, 100*r.HarvestQuartiles[0], 100*r.HarvestQuartiles[1], 100*r.UnderCeiling)
	}
	if err := writeJSON(filepath.Join(dir, "latency.json"), results); err != nil {
		return err
	}
	return drawLatency(arms, filepath.Join(dir, "latency.svg"))
}

// at is a rounded quantile.
func at(values []float64, q float64) float64 { return math.Round(quantile(values, q)*1000) / 1000 }

func writeJSON[T any](file string, results map[string]T) error {
	encoded, err := json.MarshalIndent(results, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	return os.WriteFile(file, append(encoded, '\n'), 0o644)
}

func drawLatency(arms []*arm, file string) error {
	p := plot.New()
	p.Title.Text, p.Y.Label.Text = "A service beside busy batch work (lower is better)", "p99 latency ÷ the service alone"
	p.Add(plotter.NewGrid())
	var labels []string
	for i, a := range arms {
		box, err := plotter.NewBoxPlot(vg.Points(36), float64(i), plotter.Values(a.ratio))
		if err != nil {
			return err
		}
		box.FillColor = color.Gray{Y: 0xdd}
		if a.reclaimed {
			box.FillColor = color.RGBA{R: 0x8f, G: 0xc9, B: 0x8f, A: 0xff}
		}
		p.Add(box)
		labels = append(labels, fmt.Sprintf("%s\n%.0f%% of idle CPU", a.label, 100*quantile(a.harvest, 0.5)))
	}
	p.NominalX(labels...)
	p.X.Min, p.X.Max, p.Y.Min = -0.5, float64(len(arms))-0.5, 0
	return p.Save(12*vg.Inch, 3.5*vg.Inch, file)
}

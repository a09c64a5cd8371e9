//go:build linux

package main

import (
	"fmt"
	"image/color"
	"path/filepath"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

type neighbourResult struct {
	P99Ratio          float64    `json:"p99Ratio"`
	P99RatioQuartiles [2]float64 `json:"p99RatioQuartiles"`
	P99Milliseconds   float64    `json:"p99Milliseconds"`
	Harvest           float64    `json:"harvest"`
}

// reportNeighbours prints the medians over the rounds, and writes neighbours.json and neighbours.svg.
func reportNeighbours(keys []string, trials map[string]map[string][]trial, dir string) error {
	results := map[string]map[string]neighbourResult{}
	fmt.Printf("%-21s %8s  %-26s %s\n", "", "p99, ms", "× alone (quartiles)", "Harvest")
	for _, key := range keys {
		results[key] = map[string]neighbourResult{}
		for _, way := range []string{alone, burstable, bestEffort, gleaner} {
			var p99, ratio, harvest []float64
			for round, t := range trials[key][way] {
				p99, ratio = append(p99, t.P99), append(ratio, t.P99/trials[key][alone][round].P99)
				harvest = append(harvest, t.Throughput/trials[key][bestEffort][round].Throughput)
			}
			r := neighbourResult{at(ratio, 0.5), [2]float64{at(ratio, 0.25), at(ratio, 0.75)}, at(p99, 0.5), at(harvest, 0.5)}
			results[key][way] = r
			fmt.Printf("%-9s %-11s %8.2f  %6.2f (%6.2f to %6.2f)  %3.0f%%\n", key, way, r.P99Milliseconds, r.P99Ratio, r.P99RatioQuartiles[0], r.P99RatioQuartiles[1], 100*r.Harvest)
		}
	}
	if err := writeJSON(filepath.Join(dir, "neighbours.json"), results); err != nil {
		return err
	}
	return drawNeighbours(keys, results, filepath.Join(dir, "neighbours.svg"))
}

func drawNeighbours(keys []string, results map[string]map[string]neighbourResult, file string) error {
	p := plot.New()
	p.Title.Text, p.Y.Label.Text = "A service beside each kind of neighbour (lower is better)", "p99 latency ÷ the service alone"
	p.Y.Scale, p.Y.Tick.Marker, p.Legend.Top, p.Legend.Left = plot.LogScale{}, plot.LogTicks{Prec: -1}, true, true
	p.Add(plotter.NewGrid())
	for i, series := range []struct {
		way, label string
		color      color.Color
		shape      draw.GlyphDrawer
	}{
		{burstable, "An ordinary pod", color.Gray{Y: 0x99}, draw.BoxGlyph{}},
		{bestEffort, "Stock BestEffort", color.Black, draw.PyramidGlyph{}},
		{gleaner, "Gleaner", color.RGBA{R: 0x2e, G: 0x8b, B: 0x3d, A: 0xff}, draw.CircleGlyph{}},
	} {
		var points plotter.XYs
		for x, key := range keys {
			points = append(points, plotter.XY{X: float64(x) + 0.2*float64(i-1), Y: results[key][series.way].P99Ratio})
		}
		scatter, err := plotter.NewScatter(points)
		if err != nil {
			return err
		}
		scatter.GlyphStyle = draw.GlyphStyle{Color: series.color, Radius: vg.Points(5), Shape: series.shape}
		p.Add(scatter)
		p.Legend.Add(series.label, scatter)
	}
	var labels []string
	for _, key := range keys {
		labels = append(labels, fmt.Sprintf("%s\nharvest %.0f%%", key, 100*results[key][gleaner].Harvest))
	}
	p.NominalX(labels...)
	p.X.Min, p.X.Max, p.Y.Min = -0.5, float64(len(keys))-0.5, min(p.Y.Min, 0.8)
	return p.Save(11*vg.Inch, 3.5*vg.Inch, file)
}

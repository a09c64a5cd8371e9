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
	// Each of these is from the round that was worst in that respect.
	WorstP99Ratio float64 `json:"worstP99Ratio"`
	WorstHarvest  float64 `json:"worstHarvest"`
	WorstUnsent   float64 `json:"worstUnsent"`
}

// summarize compares each round of one way with the same round of the service alone, and of BestEffort.
func summarize(ways map[string][]trial, way string) neighbourResult {
	var p99, ratio, harvest, unsent []float64
	for round, t := range ways[way] {
		p99 = append(p99, t.P99)
		ratio = append(ratio, t.P99/ways[alone][round].P99)
		harvest = append(harvest, t.Throughput/ways[bestEffort][round].Throughput)
		unsent = append(unsent, t.Unsent)
	}
	return neighbourResult{
		P99Ratio: at(ratio, 0.5), P99RatioQuartiles: [2]float64{at(ratio, 0.25), at(ratio, 0.75)}, P99Milliseconds: at(p99, 0.5), Harvest: at(harvest, 0.5),
		WorstP99Ratio: at(ratio, 1), WorstHarvest: at(harvest, 0), WorstUnsent: at(unsent, 1),
	}
}

// reportNeighbours prints the medians over the rounds and the worst rounds, and writes neighbours.json and neighbours.svg.
func reportNeighbours(keys []string, trials map[string]map[string][]trial, dir string) error {
	results := map[string]map[string]neighbourResult{}
	fmt.Printf("%-25s %8s  %17s  %15s  %s\n", "", "p99, ms", "× alone (worst)", "Harvest (worst)", "Unsent, at worst")
	for _, key := range keys {
		results[key] = map[string]neighbourResult{}
		for _, way := range []string{alone, burstable, bestEffort, gleaner} {
			if len(trials[key][way]) == 0 {
				continue
			}
			r := summarize(trials[key], way)
			results[key][way] = r
			fmt.Printf("%-13s %-11s %8.2f  %7.2f (%7.2f)  %7.0f%% (%3.0f%%)  %5.1f%%\n",
				key, way, r.P99Milliseconds, r.P99Ratio, r.WorstP99Ratio, 100*r.Harvest, 100*r.WorstHarvest, 100*r.WorstUnsent)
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
	green := color.RGBA{R: 0x2e, G: 0x8b, B: 0x3d, A: 0xff}
	for _, series := range []struct {
		way, label string
		worst      bool
		offset     float64
		color      color.Color
		shape      draw.GlyphDrawer
	}{
		{burstable, "An ordinary pod", false, -0.2, color.Gray{Y: 0x99}, draw.BoxGlyph{}},
		{bestEffort, "Stock BestEffort", false, 0, color.Black, draw.PyramidGlyph{}},
		{gleaner, "Gleaner", false, 0.2, green, draw.CircleGlyph{}},
		{gleaner, "Gleaner's worst round", true, 0.2, green, draw.RingGlyph{}},
	} {
		var points plotter.XYs
		for x, key := range keys {
			r, measured := results[key][series.way]
			if !measured {
				continue
			}
			point := plotter.XY{X: float64(x) + series.offset, Y: r.P99Ratio}
			if series.worst {
				point.Y = r.WorstP99Ratio
			}
			points = append(points, point)
		}
		if len(points) == 0 {
			continue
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
	return p.Save(14*vg.Inch, 3.5*vg.Inch, file)
}

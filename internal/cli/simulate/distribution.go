package simulate

import (
	"maps"
	"math"
	"slices"
)

// Distribution keeps values to four digits, so that its size does not grow with their number.
type Distribution struct {
	weights map[float64]float64
	total   float64
}

// Add counts a value that is not negative.
func (d *Distribution) Add(value, weight float64) {
	if d.weights == nil {
		d.weights = map[float64]float64{}
	}
	if value > 0 {
		scale := math.Pow10(3 - int(math.Floor(math.Log10(value))))
		value = math.Round(value*scale) / scale
	}
	d.weights[value] += weight
	d.total += weight
}

// Quantile is the least value that has a share of the weight at or below it, or 0 if there is none.
func (d *Distribution) Quantile(share float64) (value float64) {
	below := 0.0
	for _, value = range slices.Sorted(maps.Keys(d.weights)) {
		if below += d.weights[value]; below >= share*d.total {
			break
		}
	}
	return value
}

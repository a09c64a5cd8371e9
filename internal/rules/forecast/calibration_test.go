package forecast

import (
	"math"
	"math/rand/v2"
	"testing"
)

// beatenShare feeds a calibration a year of hours whose rises are scale times what the margin was made
// for, and returns how often in percent the second half beat the margin.
func beatenShare(scale, riskPercent float64) float64 {
	const hours = 365 * 24
	var c calibration
	random, m, beaten := rand.New(rand.NewPCG(1, 2)), margin{novel: 1}, 0.0
	for i := range hours {
		rise := scale * m.at(math.Log(0.01/random.Float64()))
		if i >= hours/2 && rise > m.at(c.caution(riskPercent)) {
			beaten++
		}
		c.judge(&trial{weight: hour, margin: m, highest: rise})
	}
	return 100 * beaten / (hours / 2)
}

func TestCalibrationKeepsTheRiskWhenTheMarginIsTooSmall(t *testing.T) {
	for _, scale := range []float64{1, 2, 4} {
		for _, risk := range []float64{1, 5} {
			if got := beatenShare(scale, risk); got > 1.1*risk || got < risk/3 {
				t.Errorf("rises of %v times the margin at a risk of %v%%: beaten %.2f%% of the time", scale, risk, got)
			}
		}
	}
}

func TestCalibrationLowersAMarginThatIsNeverBeaten(t *testing.T) {
	var c calibration
	if got := c.caution(1); math.Abs(got) > 1e-9 {
		t.Errorf("caution = %v with no evidence, want 0", got)
	}
	for range 30 * 24 {
		c.judge(&trial{weight: hour, margin: margin{novel: 1}, highest: 0.01})
	}
	calm := c.caution(0.1)
	if got := c.caution(1); got > -0.8 {
		t.Errorf("caution = %v after a calm month", got)
	}
	c.judge(&trial{weight: hour, margin: margin{novel: 1}, highest: 1000})
	if got := c.caution(0.1); got > calm {
		t.Errorf("one surprise raised caution from %v to %v", calm, got)
	}
}

package main

import "testing"

func TestNoiseAddsNoWritesToTheHeartbeats(t *testing.T) {
	const sample = 50
	heartbeats := float64(agents) / 60
	if rate := writesPerSecond(sample, 0.01, false) * agents / sample; rate < 0.95*heartbeats || rate > 1.05*heartbeats {
		t.Errorf("%d agents would write %.1f times a second, want about %.1f", agents, rate, heartbeats)
	}
}

func TestHeavyNoiseAndShortPodsAddFewWrites(t *testing.T) {
	const sample = 50
	if rate := writesPerSecond(sample, 0.2, true) * agents / sample; rate > 25 {
		t.Errorf("%d agents would write %.1f times a second, want at most 25", agents, rate)
	}
}

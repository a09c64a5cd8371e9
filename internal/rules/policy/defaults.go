// Package policy turns a ReclaimPolicy into one node's settings, and judges whether it is valid.
package policy

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// lowerMarkGap is how far below memoryEvictPercent the lower mark lies when no layer gives it.
const lowerMarkGap = 5

// Defaults returns the built-in settings.
func Defaults() v1alpha1.Settings {
	return Merge()
}

// baseLayer holds every default but those that follow other settings.
func baseLayer() v1alpha1.Settings {
	return v1alpha1.Settings{
		EnableReclaim: new(false),
		DryRun:        new(false),
		IsolationMode: v1alpha1.IsolationAuto,
		VictimOrder: []v1alpha1.VictimKey{
			v1alpha1.VictimByPriority, v1alpha1.VictimByCPURequest, v1alpha1.VictimByStartTime, v1alpha1.VictimByName,
		},
		CPUHeadroom: v1alpha1.CPUHeadroom{
			AcceptedSlowdown:   "1.1",
			RiskPercent:        "1",
			MaxCapacityPercent: new(v1alpha1.Percent(100)),
			Oversell:           v1alpha1.Oversell{TargetUtilizationPercent: new(v1alpha1.Percent(60)), MaxRate: "1"},
		},
		MemoryHeadroom: v1alpha1.MemoryHeadroom{
			RiskPercent:        "0.1",
			MaxCapacityPercent: new(v1alpha1.Percent(100)),
			CacheLendPercent:   new(v1alpha1.Percent(50)),
		},
		Protect: v1alpha1.Protect{Disk: new(true), PageCache: new(true), Network: new(true)},
		Thresholds: v1alpha1.Thresholds{
			CPUSuppressPercent:              new(v1alpha1.Percent(90)),
			NetworkSuppressPercent:          new(v1alpha1.Percent(85)),
			MemoryEvictPercent:              new(v1alpha1.Percent(90)),
			MaxSuppressionToleranceRate:     "5",
			MinSuppressionToleranceDuration: &metav1.Duration{Duration: 5 * time.Minute},
		},
	}
}

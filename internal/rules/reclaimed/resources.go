// Package reclaimed says what a pod means to Gleaner: whether it is reclaimed, what it requests,
// what it tolerates, what it had before admission, and where it stands in the victim order.
package reclaimed

import (
	"cmp"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Saturated stands for any amount too large to count. It fits nowhere.
const Saturated = math.MaxInt64

// Resources is an amount of CPU in millicores and memory in bytes. It is never negative, and its sums saturate.
type Resources struct {
	CPU    int64 `json:"cpu"`
	Memory int64 `json:"memory"`
}

// FromList reads the native cpu and memory of a list. What is absent is zero.
func FromList(list map[corev1.ResourceName]resource.Quantity) Resources {
	return Resources{CPU: MilliValue(list[corev1.ResourceCPU]), Memory: Value(list[corev1.ResourceMemory])}
}

// List is the inverse of FromList.
func (r Resources) List() corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: CPUQuantity(r.CPU), corev1.ResourceMemory: MemoryQuantity(r.Memory)}
}

// Add returns the saturating sum.
func (r Resources) Add(other Resources) Resources {
	return Resources{CPU: Sum(r.CPU, other.CPU), Memory: Sum(r.Memory, other.Memory)}
}

// Sub returns the difference, or zero where other is the larger.
func (r Resources) Sub(other Resources) Resources {
	return Resources{CPU: max(r.CPU-other.CPU, 0), Memory: max(r.Memory-other.Memory, 0)}
}

// Least returns the lesser of each amount.
func (r Resources) Least(other Resources) Resources {
	return Resources{CPU: min(r.CPU, other.CPU), Memory: min(r.Memory, other.Memory)}
}

// Most returns the greater of each amount.
func (r Resources) Most(other Resources) Resources {
	return Resources{CPU: max(r.CPU, other.CPU), Memory: max(r.Memory, other.Memory)}
}

// Or takes the other's amount where its own is zero.
func (r Resources) Or(other Resources) Resources {
	return Resources{CPU: cmp.Or(r.CPU, other.CPU), Memory: cmp.Or(r.Memory, other.Memory)}
}

// Within reports whether neither amount is above the other's.
func (r Resources) Within(other Resources) bool {
	return r.CPU <= other.CPU && r.Memory <= other.Memory
}

// Sum adds amounts that are not negative, and saturates.
func Sum(a, b int64) int64 {
	if a > Saturated-b {
		return Saturated
	}
	return a + b
}

// Scale multiplies an amount by a factor that is not negative, rounds to the nearest unit, and saturates.
func Scale(amount int64, factor float64) int64 {
	if factor == 1 {
		return amount
	}
	if product := math.Round(float64(amount) * factor); product < Saturated {
		return int64(product)
	}
	return Saturated
}

// Value is Quantity.Value, clamped to [0, Saturated] instead of wrapping.
func Value(q resource.Quantity) int64 { return scaledValue(q, 0) }

// MilliValue is Quantity.MilliValue, clamped to [0, Saturated] instead of wrapping.
func MilliValue(q resource.Quantity) int64 { return scaledValue(q, resource.Milli) }

func scaledValue(q resource.Quantity, scale resource.Scale) int64 {
	// The float is cheap for any exponent. The bound leaves room for its rounding.
	const bound = 9.2e18
	switch {
	case q.Sign() <= 0:
		return 0
	case q.AsApproximateFloat64()*math.Pow10(-int(scale)) >= bound:
		return Saturated
	default:
		return q.ScaledValue(scale)
	}
}

// CPUQuantity writes millicores as a quantity.
func CPUQuantity(milli int64) resource.Quantity {
	return *resource.NewMilliQuantity(milli, resource.DecimalSI)
}

// MemoryQuantity writes bytes as a quantity.
func MemoryQuantity(bytes int64) resource.Quantity {
	return *resource.NewQuantity(bytes, resource.BinarySI)
}

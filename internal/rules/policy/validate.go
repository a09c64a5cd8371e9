package policy

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Limits of one policy. They bound the time that the overlap decision takes.
const (
	MaxNodePools     = 256
	MaxSelectorTerms = 20_000 // keys and values, over all node pools

	MaxNodePoolNameLength = 253
	maxDecimalLength      = 24
)

var (
	specPath      = field.NewPath("spec")
	settingsPath  = specPath.Child("settings")
	nodePoolsPath = specPath.Child("nodePools")

	decimalPattern = regexp.MustCompile(`^[0-9]+(\.[0-9]+)?$`)
)

// Validate returns the faults that make an agent refuse a policy. Overlapping node pools are not among them,
// because the first one wins; Review refuses those too.
func Validate(spec *v1alpha1.ReclaimPolicySpec) field.ErrorList {
	if errs := ValidateSize(nodePoolsPath, spec.NodePools); len(errs) > 0 {
		return errs
	}
	errs := slices.Concat(
		validateChoice(specPath.Child("admission"), spec.Admission, v1alpha1.AdmissionConvert, v1alpha1.AdmissionPassthrough),
		validateSelector(specPath.Child("namespaceSelector"), spec.NamespaceSelector),
		validateChoice(specPath.Child("sizing"), spec.Sizing, v1alpha1.SizingByUse, v1alpha1.SizingAsRequested),
		validateAdoption(specPath.Child("adopt"), spec.Adopt),
		validateSettings(settingsPath, v1alpha1.Settings{}, spec.Settings),
	)
	names := sets.New[string]()
	for i, nodePool := range spec.NodePools {
		path := nodePoolsPath.Index(i)
		switch {
		case nodePool.Name == "":
			errs = append(errs, field.Required(path.Child("name"), "every node pool needs a name"))
		case len(nodePool.Name) > MaxNodePoolNameLength:
			errs = append(errs, field.TooLong(path.Child("name"), nodePool.Name, MaxNodePoolNameLength))
		case names.Has(nodePool.Name):
			errs = append(errs, field.Duplicate(path.Child("name"), nodePool.Name))
		}
		names.Insert(nodePool.Name)
		errs = append(errs, ValidateNodeSelector(path.Child("nodeSelector"), &nodePool.NodeSelector)...)
		errs = append(errs, validateSettings(path.Child("settings"), spec.Settings, nodePool.Settings)...)
	}
	return errs
}

// ValidateSize refuses node pools that are past the limits, without looking into them.
func ValidateSize(path *field.Path, nodePools []v1alpha1.NodePool) field.ErrorList {
	if len(nodePools) > MaxNodePools {
		return field.ErrorList{field.TooMany(path, len(nodePools), MaxNodePools)}
	}
	terms := 0
	for _, nodePool := range nodePools {
		terms += 2 * len(nodePool.NodeSelector.MatchLabels)
		for _, expression := range nodePool.NodeSelector.MatchExpressions {
			terms += 1 + len(expression.Values)
		}
	}
	if terms > MaxSelectorTerms {
		return field.ErrorList{field.Forbidden(path, fmt.Sprintf("the selectors hold %d keys and values, and the limit is %d", terms, MaxSelectorTerms))}
	}
	return nil
}

// ValidateNodeSelector refuses a node pool's selector if it is empty or malformed.
func ValidateNodeSelector(path *field.Path, selector *metav1.LabelSelector) field.ErrorList {
	if selector == nil || len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		return field.ErrorList{field.Required(path, "must not be empty: give matchLabels or matchExpressions")}
	}
	return validateSelector(path, selector)
}

func validateSelector(path *field.Path, selector *metav1.LabelSelector) field.ErrorList {
	errs := metavalidation.ValidateLabelSelector(selector, metavalidation.LabelSelectorValidationOptions{}, path)
	// They come in map order, and an unchanged policy must give an unchanged message.
	slices.SortFunc(errs, func(a, b *field.Error) int { return cmp.Compare(a.Error(), b.Error()) })
	return errs
}

// validateSettings judges one layer. A fault that it only inherits is reported once, where it is written.
func validateSettings(path *field.Path, inherited, own v1alpha1.Settings) field.ErrorList {
	cpu, memory, thresholds := path.Child("cpuHeadroom"), path.Child("memoryHeadroom"), path.Child("thresholds")
	errs := slices.Concat(
		validateChoice(path.Child("isolationMode"), own.IsolationMode, v1alpha1.IsolationAuto, v1alpha1.IsolationPool, v1alpha1.IsolationInPlace),
		reclaimed.Order(own.VictimOrder).Validate(path.Child("victimOrder")),
		validateRatio(cpu.Child("acceptedSlowdown"), own.CPUHeadroom.AcceptedSlowdown),
		validateRisk(cpu.Child("riskPercent"), own.CPUHeadroom.RiskPercent),
		validatePercent(cpu.Child("maxCapacityPercent"), own.CPUHeadroom.MaxCapacityPercent),
		validatePercent(cpu.Child("oversell", "targetUtilizationPercent"), own.CPUHeadroom.Oversell.TargetUtilizationPercent),
		validateRatio(cpu.Child("oversell", "maxRate"), own.CPUHeadroom.Oversell.MaxRate),
		validateRisk(memory.Child("riskPercent"), own.MemoryHeadroom.RiskPercent),
		validatePercent(memory.Child("maxCapacityPercent"), own.MemoryHeadroom.MaxCapacityPercent),
		validatePercent(memory.Child("cacheLendPercent"), own.MemoryHeadroom.CacheLendPercent),
		validateRatio(memory.Child("maxLimitRatio"), own.MemoryHeadroom.MaxLimitRatio),
		validatePercent(thresholds.Child("cpuSuppressPercent"), own.Thresholds.CPUSuppressPercent),
		validatePercent(thresholds.Child("networkSuppressPercent"), own.Thresholds.NetworkSuppressPercent),
		validatePercent(thresholds.Child("memoryEvictPercent"), own.Thresholds.MemoryEvictPercent),
		validatePercent(thresholds.Child("memoryEvictLowerPercent"), own.Thresholds.MemoryEvictLowerPercent),
		validateMemoryMarks(thresholds, inherited.Thresholds, own.Thresholds),
		validateRatio(thresholds.Child("maxSuppressionToleranceRate"), own.Thresholds.MaxSuppressionToleranceRate),
	)
	if own.VictimOrder != nil && len(own.VictimOrder) == 0 {
		errs = append(errs, field.Required(path.Child("victimOrder"), "list at least one key, or leave the field out"))
	}
	if wait := own.Thresholds.MinSuppressionToleranceDuration; wait != nil && wait.Duration < 0 {
		errs = append(errs, field.Invalid(thresholds.Child("minSuppressionToleranceDuration"), wait.Duration.String(), "must not be negative"))
	}
	if bandwidth := own.NetworkBandwidth; bandwidth != nil && (reclaimed.Value(*bandwidth) < 1e6 || reclaimed.Value(*bandwidth) > 1e15) {
		errs = append(errs, field.Invalid(path.Child("networkBandwidth"), bandwidth.String(), "must be bits a second from 1M to 1P, such as 10G"))
	}
	for _, list := range amountLists(own) {
		errs = append(errs, ValidateAmounts(path.Child(list.name), list.amounts)...)
	}
	return errs
}

// validateMemoryMarks compares the two marks after merging, and blames the one that this layer sets.
func validateMemoryMarks(path *field.Path, inherited, own v1alpha1.Thresholds) field.ErrorList {
	merged := Merge(v1alpha1.Settings{Thresholds: inherited}, v1alpha1.Settings{Thresholds: own}).Thresholds
	upper, lower := *merged.MemoryEvictPercent, *merged.MemoryEvictLowerPercent
	switch {
	case lower < upper || upper < 0: // a negative mark is a fault already
		return nil
	case own.MemoryEvictLowerPercent != nil:
		return field.ErrorList{field.Invalid(path.Child("memoryEvictLowerPercent"), int(lower),
			fmt.Sprintf("must be below memoryEvictPercent, which is %d here", upper))}
	case own.MemoryEvictPercent != nil:
		return field.ErrorList{field.Invalid(path.Child("memoryEvictPercent"), int(upper),
			fmt.Sprintf("must be above memoryEvictLowerPercent, which is %d here", lower))}
	default:
		return nil
	}
}

// amountList is one of the settings that hold quantities.
type amountList struct {
	name    string
	amounts v1alpha1.Amounts
	floor   bool
}

func amountLists(settings v1alpha1.Settings) []amountList {
	return []amountList{
		{"reservedResourceForAllocate", settings.ReservedResourceForAllocate, false},
		{"minReclaimedResourceForAllocate", settings.MinReclaimedResourceForAllocate, true},
		{"reservedResourceForReport", settings.ReservedResourceForReport, false},
		{"minReclaimedResourceForReport", settings.MinReclaimedResourceForReport, true},
	}
}

// ValidateAmounts refuses unknown resources, and quantities that are negative or too large to count.
func ValidateAmounts(path *field.Path, amounts v1alpha1.Amounts) field.ErrorList {
	var errs field.ErrorList
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		quantity, path := amounts[name], path.Child(string(name))
		switch {
		case name != corev1.ResourceCPU && name != corev1.ResourceMemory:
			errs = append(errs, field.NotSupported(path, string(name), []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}))
		case quantity.Sign() < 0:
			errs = append(errs, field.Invalid(path, quantity.String(), "must not be negative"))
		case amountOf(amounts, name) == reclaimed.Saturated:
			errs = append(errs, field.Invalid(path, field.OmitValueType{}, "is too large to count"))
		}
	}
	return errs
}

// amountOf returns millicores or bytes.
func amountOf(amounts v1alpha1.Amounts, name corev1.ResourceName) int64 {
	if name == corev1.ResourceCPU {
		return reclaimed.MilliValue(amounts[name])
	}
	return reclaimed.Value(amounts[name])
}

func validateChoice[T ~string](path *field.Path, value T, choices ...T) field.ErrorList {
	if value != "" && !slices.Contains(choices, value) {
		return field.ErrorList{field.NotSupported(path, string(value), choices)}
	}
	return nil
}

func validatePercent(path *field.Path, value *v1alpha1.Percent) field.ErrorList {
	if value != nil && (*value < 0 || *value > 100) {
		return field.ErrorList{field.Invalid(path, int(*value), "must be from 0 to 100")}
	}
	return nil
}

func validateRisk(path *field.Path, value v1alpha1.Decimal) field.ErrorList {
	return validateDecimal(path, value, value.Float() > 0 && value.Float() < 100, `above 0 and below 100, such as "0.5"`)
}

func validateRatio(path *field.Path, value v1alpha1.Decimal) field.ErrorList {
	return validateDecimal(path, value, value.Float() >= 1, `of at least 1, such as "1.5"`)
}

func validateDecimal(path *field.Path, value v1alpha1.Decimal, inRange bool, rangeText string) field.ErrorList {
	switch {
	case value == "":
		return nil
	case len(value) > maxDecimalLength:
		return field.ErrorList{field.TooLong(path, value, maxDecimalLength)}
	case !inRange || !decimalPattern.MatchString(string(value)):
		return field.ErrorList{field.Invalid(path, string(value), "must be a plain decimal number "+rangeText)}
	default:
		return nil
	}
}

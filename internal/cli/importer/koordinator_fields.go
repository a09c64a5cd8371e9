package importer

import (
	"fmt"
	"math"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The fields that are read by name.
const (
	koordEnable            = "enable"
	koordMemoryUpper       = "memoryEvictThresholdPercent"
	koordMemoryLower       = "memoryEvictLowerPercent"
	koordMemoryReclaim     = "memoryReclaimThresholdPercent"
	koordSatisfactionUpper = "cpuEvictBESatisfactionUpperPercent"
	koordSatisfactionLower = "cpuEvictBESatisfactionLowerPercent"
)

var (
	isPercent     = wholeNumber(0, 100)
	isNotNegative = wholeNumber(0, math.MaxInt64)
	isPositive    = wholeNumber(1, math.MaxInt64)
)

// koordinatorPairs are the marks of which the first must be above the second.
var koordinatorPairs = [][2]string{
	{koordMemoryUpper, koordMemoryLower},
	{koordSatisfactionUpper, koordSatisfactionLower},
	{"cpuEvictThresholdPercent", "cpuEvictLowerPercent"},
	{"cpuAllocatableEvictThresholdPercent", "cpuAllocatableEvictLowerPercent"},
	{"memoryAllocatableEvictThresholdPercent", "memoryAllocatableEvictLowerPercent"},
}

const (
	noUsageEviction = "high CPU use throttles reclaimed pods, and does not evict them"
	noOfferEviction = "a shrinking offer never evicts"
	noPriorityMark  = "only reclaimed pods are evicted, in victimOrder"
	noMidTier       = "there is no mid tier"
	ownForecast     = "the offer follows a forecast; see cpuHeadroom.acceptedSlowdown and memoryHeadroom.riskPercent"
	bySlowdown      = "the CPU offer is the most that slows reclaimed pods by cpuHeadroom.acceptedSlowdown, 1.1 unless you set it"
	ownReports      = "agents report on a real change, and once a minute"
)

// thresholdFields are those of resource-threshold-config.
var thresholdFields = []peerField{
	{name: koordEnable, check: isSwitch, how: "`enableReclaim`, with the other key's `enable`"},
	{name: "cpuSuppressThresholdPercent", check: isPercent, becomes: "thresholds.cpuSuppressPercent", convert: asPercent, peerDefault: "65"},
	{name: "cpuSuppressMinPercent", check: isPercent, dropped: "the floor is in cores, not percent: set minReclaimedResourceForAllocate.cpu"},
	{name: "cpuSuppressPolicy", check: isText, choices: []string{"cpuset", "cfsQuota"}, dropped: "Gleaner suppresses by idle priority and a quota", peerDefault: "cpuset", ourDefault: "a quota"},
	{name: koordMemoryUpper, check: isPercent, becomes: "thresholds.memoryEvictPercent", convert: asPercent, peerDefault: "70"},
	{name: koordMemoryLower, check: isPercent, becomes: "thresholds.memoryEvictLowerPercent", convert: asPercent, peerDefault: "2 below the upper mark", ourDefault: "5 below it"},
	{name: koordSatisfactionLower, check: isPercent, becomes: "thresholds.maxSuppressionToleranceRate", convert: satisfactionAsRate, how: "as 100 ÷ the floor", peerDefault: "no floor"},
	{name: koordSatisfactionUpper, check: isPercent, dropped: "eviction stops as soon as the rate is within every pod's tolerance"},
	{name: "cpuEvictTimeWindowSeconds", check: wholeNumber(1, math.MaxInt32), becomes: "thresholds.minSuppressionToleranceDuration", convert: secondsAsDuration, peerDefault: "1 second"},
	{name: "cpuEvictBEUsageThresholdPercent", check: isPercent, dropped: "the suppression rate counts requests, whatever the pods use", peerDefault: "90", ourDefault: "requests alone"},
	{name: "cpuEvictPolicy", check: isText, choices: []string{"evictByRealLimit", "evictByAllocatable"}, dropped: "the suppression rate is always measured against the CPU budget"},
	{name: "cpuEvictThresholdPercent", check: isPercent, dropped: noUsageEviction},
	{name: "cpuEvictLowerPercent", check: isPercent, dropped: noUsageEviction},
	{name: "cpuAllocatableEvictThresholdPercent", check: isNotNegative, dropped: noOfferEviction},
	{name: "cpuAllocatableEvictLowerPercent", check: isNotNegative, dropped: noOfferEviction},
	{name: "memoryAllocatableEvictThresholdPercent", check: isNotNegative, dropped: noOfferEviction},
	{name: "memoryAllocatableEvictLowerPercent", check: isNotNegative, dropped: noOfferEviction},
	{name: "evictEnabledPriorityThreshold", check: isInt32, dropped: noPriorityMark},
	{name: "allocatableEvictPriorityThreshold", check: wholeNumber(0, 7999), dropped: noPriorityMark},
}

// colocationFields are those of colocation-config.
var colocationFields = []peerField{
	{name: koordEnable, check: isSwitch, how: "`enableReclaim`, with the other key's `enable`"},
	{name: "batchCPUThresholdPercent", check: isNotNegative, becomes: "cpuHeadroom.maxCapacityPercent", convert: asPercent, how: "up to 100"},
	{name: "batchMemoryThresholdPercent", check: isNotNegative, becomes: "memoryHeadroom.maxCapacityPercent", convert: asPercent, how: "up to 100"},
	{name: "cpuReclaimThresholdPercent", check: isNotNegative, dropped: "the offer is what cpuSuppressPercent leaves, times acceptedSlowdown; reservedResourceForReport lowers it", peerDefault: "60", ourDefault: "cpuSuppressPercent"},
	{name: koordMemoryReclaim, check: isNotNegative, dropped: "the offer fills a node up to the lower memory mark; reservedResourceForReport lowers it", peerDefault: "65", ourDefault: "the lower memory mark"},
	{name: "cpuCalculatePolicy", check: isText, choices: []string{"usage", "request", "maxUsageRequest"}, dropped: bySlowdown},
	{name: "memoryCalculatePolicy", check: isText, choices: []string{"usage", "request", "maxUsageRequest"}, dropped: ownForecast},
	{name: "metricAggregateDurationSeconds", check: isPositive, dropped: ownForecast},
	{name: "metricAggregatePolicy.durations", check: decodesAs[[]metav1.Duration]("a list of durations"), dropped: ownForecast},
	{
		name: "metricMemoryCollectPolicy", check: isText, choices: []string{"usageWithoutPageCache", "usageWithHotPageCache", "usageWithPageCache"},
		dropped: "Gleaner counts the working set, and lends cacheLendPercent of the inactive page cache", peerDefault: "usageWithoutPageCache", ourDefault: "the working set",
	},
	{name: "metricReportIntervalSeconds", check: isPositive, dropped: ownReports},
	{name: "updateTimeThresholdSeconds", check: isPositive, dropped: ownReports},
	{name: "resourceDiffThreshold", check: numberWhere("above 0, up to 1", func(n float64) bool { return n > 0 && n <= 1 }), dropped: ownReports},
	{name: "degradeTimeMinutes", check: isPositive, dropped: "the scheduler's maxReportAge does this", peerDefault: "15", ourDefault: "the scheduler's maxReportAge: 3m"},
	{name: "midCPUThresholdPercent", check: isPercent, dropped: noMidTier},
	{name: "midMemoryThresholdPercent", check: isPercent, dropped: noMidTier},
	{name: "midUnallocatedPercent", check: isPercent, dropped: noMidTier},
	{name: "midStaticCPUReservedPercent", check: isPercent, dropped: noMidTier},
	{name: "midStaticMemoryReservedPercent", check: isPercent, dropped: noMidTier},
	{name: "midReclaimMode", check: isText, dropped: noMidTier},
	{name: "extensions", dropped: "they configure Koordinator's own plugins"},
}

// satisfactionAsRate inverts a floor on budget ÷ requests into a cap on requests ÷ budget.
func satisfactionAsRate(percent float64) (setting, remark string) {
	if percent == 0 {
		setting, _ = asRate(highestRate)
		return setting, "a floor of 0 is no floor"
	}
	return asRate(100 / percent)
}

func secondsAsDuration(seconds float64) (setting, remark string) {
	return strconv.Quote(fmt.Sprint(time.Duration(seconds) * time.Second)), ""
}

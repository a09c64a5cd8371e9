package importer

const (
	katalystReclaim     = "config.reclaimedResourceConfig."
	katalystCPU         = katalystReclaim + "cpuHeadroomConfig.utilBasedConfig."
	katalystMemory      = katalystReclaim + "memoryHeadroomConfig.utilBasedConfig."
	katalystEviction    = "config.evictionConfig."
	katalystCPUPressure = katalystEviction + "cpuPressureEvictionConfig."

	katalystSelector    = "nodeLabelSelector"
	katalystPriority    = "priority"
	katalystNodeNames   = "ephemeralSelector.nodeNames"
	katalystMemoryFloor = katalystReclaim + "minReclaimedResourceForAllocate.memory"
)

const (
	noRollout      = "the policy reaches every node at once"
	noNUMA         = "Gleaner does not place by NUMA node"
	noLoadEviction = "high load throttles reclaimed pods, and does not evict them"
	neverOversold  = "memory is never oversold"
	noCounterpart  = "Gleaner has no counterpart"
)

var (
	isRatio = numberWhere("from 0 to 1", func(n float64) bool { return n >= 0 && n <= 1 })
	isRate  = numberWhere("that is not negative", func(n float64) bool { return n >= 0 })
)

// katalystFields are those of an AdminQoSConfiguration's spec.
var katalystFields = []peerField{
	{name: katalystSelector, check: isText, how: "The node pool's `nodeSelector`. `>` and `<` are refused"},
	{name: katalystPriority, check: isInt32, how: "The node pool's `priority`"},
	{name: katalystNodeNames, check: isNames, how: "A node pool on `kubernetes.io/hostname`, above all others"},
	{name: "ephemeralSelector.lastDuration", check: isDuration, dropped: "a node pool lasts until you remove it"},
	{name: "paused", check: isSwitch, dropped: "it pauses a rollout, and " + noRollout},
	{name: "updateStrategy", dropped: noRollout},
	{name: "revisionHistoryLimit", dropped: noRollout},

	{name: katalystReclaim + "enableReclaim", check: isSwitch, becomes: "enableReclaim"},
	katalystAmount("reservedResourceForAllocate.cpu", "4"),
	katalystAmount("reservedResourceForAllocate.memory", "5Gi"),
	katalystAmount("minReclaimedResourceForAllocate.cpu", "4"),
	katalystAmount("minReclaimedResourceForAllocate.memory", ""),
	katalystAmount("reservedResourceForReport.cpu", ""),
	katalystAmount("reservedResourceForReport.memory", ""),
	katalystAmount("minReclaimedResourceForReport.cpu", "4"),
	katalystAmount("minReclaimedResourceForReport.memory", "5Gi"),
	{name: katalystReclaim + "minIgnoredReclaimedResourceForReport", dropped: "a small offer is reported as it is"},
	{name: katalystReclaim + "disableReclaimSharePools", dropped: "Gleaner has no CPU pools for online pods"},
	{name: katalystReclaim + "numaMinReclaimedResourceForAllocate", dropped: noNUMA},
	{name: katalystReclaim + "numaMinReclaimedResourceRatioForAllocate", dropped: noNUMA},

	{name: katalystCPU + "enable", check: isSwitch, how: "Unless it is true, the fields beside it are not carried over"},
	{name: katalystCPU + "targetReclaimedCoreUtilization", check: isRatio, needs: katalystCPU + "enable", becomes: "cpuHeadroom.oversell.targetUtilizationPercent", convert: ratioAsPercent, how: "× 100"},
	{name: katalystCPU + "maxOversoldRate", check: isRate, needs: katalystCPU + "enable", becomes: "cpuHeadroom.oversell.maxRate", convert: asRate, how: "at least 1", peerDefault: "1.2"},
	{name: katalystCPU + "maxHeadroomCapacityRate", check: isRate, needs: katalystCPU + "enable", becomes: "cpuHeadroom.maxCapacityPercent", convert: capAsPercent, how: "× 100; 0 becomes 100"},
	{name: katalystCPU + "maxReclaimedCoreUtilization", check: isRatio, dropped: "overselling ends by itself once pods reach the target"},
	{name: katalystCPU + "nonReclaimUtilizationHigh", check: isRatio, dropped: bySlowdown},
	{name: katalystCPU + "nonReclaimUtilizationLow", check: isRatio, dropped: bySlowdown},

	{name: katalystMemory + "enable", check: isSwitch, how: "Unless it is true, the fields beside it are not carried over"},
	{name: katalystMemory + "cacheBasedRatio", check: isRatio, needs: katalystMemory + "enable", becomes: "memoryHeadroom.cacheLendPercent", convert: ratioAsPercent, how: "× 100", peerDefault: "0"},
	{name: katalystMemory + "freeBasedRatio", check: isRatio, dropped: neverOversold},
	{name: katalystMemory + "staticBasedCapacity", check: isRate, dropped: neverOversold},
	{name: katalystMemory + "requestBasedRatio", dropped: neverOversold},
	{name: katalystMemory + "maxOversoldRate", check: isRate, dropped: neverOversold},

	{name: katalystCPUPressure + "enableSuppressionEviction", check: isSwitch, dropped: "Gleaner always evicts a pod that is past its tolerance", peerDefault: "false", ourDefault: "true, always"},
	{name: katalystCPUPressure + "maxSuppressionToleranceRate", check: isRate, becomes: "thresholds.maxSuppressionToleranceRate", convert: asRate, how: "at least 1"},
	{name: katalystCPUPressure + "minSuppressionToleranceDuration", check: isDuration, becomes: "thresholds.minSuppressionToleranceDuration"},
	{name: katalystCPUPressure + "gracePeriod", dropped: "a pod gets its own grace period, up to the agent's cap"},
	{name: katalystCPUPressure + "enableLoadEviction", dropped: noLoadEviction},
	{name: katalystCPUPressure + "loadUpperBoundRatio", dropped: noLoadEviction},
	{name: katalystCPUPressure + "loadLowerBoundRatio", dropped: noLoadEviction},
	{name: katalystCPUPressure + "loadThresholdMetPercentage", dropped: noLoadEviction},
	{name: katalystCPUPressure + "loadMetricRingSize", dropped: noLoadEviction},
	{name: katalystCPUPressure + "loadEvictionCoolDownTime", dropped: noLoadEviction},
	{name: katalystCPUPressure + "numaCPUPressureEvictionConfig", dropped: noNUMA},
	{name: katalystEviction + "dryRun", check: isNames, dropped: "Gleaner's dryRun also stops lending"},
	{name: katalystEviction + "reclaimedResourcesEvictionConfig", dropped: noOfferEviction, peerDefault: "eviction at 5 times the offer", ourDefault: "none"},
	{name: katalystEviction + "memoryPressureEvictionConfig", dropped: "Gleaner evicts at memoryEvictPercent", peerDefault: "the kernel's watermarks", ourDefault: "memoryEvictPercent"},
	{name: katalystEviction + "cpuSystemPressureEvictionConfig", dropped: noLoadEviction},
	{name: katalystEviction + "systemLoadPressureEvictionConfig", dropped: noLoadEviction},
	{name: katalystEviction + "rootfsPressureEvictionConfig", dropped: "disk pressure is left to the kubelet"},
	{name: katalystEviction + "networkEvictionConfig", dropped: noCounterpart},

	{name: "config.advisorConfig", dropped: noCounterpart},
	{name: "config.qrmPluginConfig", dropped: noCounterpart},
	{name: "config.fineGrainedResourceConfig", dropped: noCounterpart},
}

func katalystAmount(name, peerDefault string) peerField {
	return peerField{name: katalystReclaim + name, check: isQuantity, becomes: name, peerDefault: peerDefault}
}

// capAsPercent reads a ratio of which 0 means no cap.
func capAsPercent(ratio float64) (setting, remark string) {
	if ratio == 0 {
		return "100", ""
	}
	return ratioAsPercent(ratio)
}

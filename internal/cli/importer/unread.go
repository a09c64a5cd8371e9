package importer

import (
	"strings"

	"gleaner.dev/gleaner/internal/cli/manifest"
)

// Instead says what to do about a peer's object that is not carried over. It returns "" for any other object.
func Instead(object manifest.Object) string {
	peer := func(domain string) bool { return strings.HasSuffix("."+object.Group, "."+domain) }
	switch kind := object.Kind; {
	case kind == "ElasticQuota" || kind == "ElasticQuotaProfile" || kind == "Queue" && peer("volcano.sh"):
		return "bound each namespace with a ResourceQuota on requests.gleaner.dev/millicpu and requests.gleaner.dev/memory"
	case kind == "NodeSLO":
		return "Koordinator makes it from its ConfigMap; import that"
	case kind == "ConfigMap" && object.Name == "slo-controller-config":
		return "it has neither " + thresholdLayout.key + " nor " + colocationLayout.key + ", and its other keys have no counterpart"
	case peer("koordinator.sh") || peer("kubewharf.io") || peer("volcano.sh"):
		return "Gleaner has no counterpart, so what it does ends when the peer is removed"
	}
	return ""
}

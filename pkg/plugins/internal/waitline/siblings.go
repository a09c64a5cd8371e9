package waitline

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Lender is what the other plugins need of Headroom.
type Lender interface {
	fwk.Plugin
	Line() *Waker
	// Offered sums the offers of the nodes that lend.
	Offered() reclaimed.Resources
	// Lendable returns what the node has for reclaimed pods, those already on it included.
	Lendable(node fwk.NodeInfo) reclaimed.Resources
	// Free returns what the node has left, beside its pods and other gangs' claims, and whether the pod fits in that.
	Free(node fwk.NodeInfo, pod Shape) (free reclaimed.Resources, fits bool)
}

// Gangs is what FairShare needs of Gang.
type Gangs interface {
	fwk.Plugin
	// ClaimAhead sets aside the room that gangs are due before this pod takes any. Call it within the pod's cycle.
	ClaimAhead(ctx context.Context, pod *corev1.Pod, nodes []fwk.NodeInfo)
}

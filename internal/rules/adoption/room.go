package adoption

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// A pod that has waited so long is in a line. The others are on their way to a node.
const lineAfter = 5 * time.Second

// Room is what the cluster lends at one moment. The zero Room lends nothing.
type Room struct {
	lenders []lender
	// Largest is the most that any node offers.
	Largest reclaimed.Resources
	// Spare is what pods without an owner may still take. It leaves a quarter of the offer free, and is zero while there is a line.
	Spare reclaimed.Resources
}

type lender struct {
	node          *corev1.Node
	offered, free reclaimed.Resources
}

// NewRoom takes the offer of each node that lends, and the reclaimed pods.
func NewRoom(now time.Time, nodes []corev1.Node, offers map[string]reclaimed.Resources, pods []corev1.Pod) Room {
	lent, line := map[string]reclaimed.Resources{}, false
	for i := range pods {
		if pod := &pods[i]; !reclaimed.Finished(pod) && len(pod.Spec.SchedulingGates) == 0 {
			lent[pod.Spec.NodeName] = lent[pod.Spec.NodeName].Add(reclaimed.Requests(pod))
			line = line || reclaimed.Waits(pod) && now.Sub(pod.CreationTimestamp.Time) > lineAfter
		}
	}
	var room Room
	var offered, free reclaimed.Resources
	for _, offer := range offers {
		room.Largest = room.Largest.Most(offer)
	}
	for i := range nodes {
		if offer, lends := offers[nodes[i].Name]; lends {
			l := lender{&nodes[i], offer, offer.Sub(lent[nodes[i].Name])}
			room.lenders, offered, free = append(room.lenders, l), offered.Add(offer), free.Add(l.free)
		}
	}
	if !line {
		room.Spare = Spare(offered, free.Sub(lent[""]))
	}
	return room
}

// Spare is what pods without an owner may take of a cluster's free room.
func Spare(offered, free reclaimed.Resources) reclaimed.Resources {
	return free.Sub(reclaimed.Resources{CPU: offered.CPU / 4, Memory: offered.Memory / 4})
}

// Ample reports whether a pod without an owner can count on a node's free room.
func Ample(size, spare, free reclaimed.Resources) bool {
	return size.Within(spare) && size.Within(free.Sub(size))
}

// Lends reports whether any node does.
func (r *Room) Lends() bool { return len(r.lenders) > 0 }

// WhyNone says why a pod of this size should not count on the room. It is empty if it can.
func (r *Room) WhyNone(pod *corev1.Pod, size reclaimed.Resources) string {
	owned, selector := metav1.GetControllerOfNoCopy(pod) != nil, placement.SelectorOf(pod)
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	why := "no node that it may run on lends that much at present"
	for _, l := range r.lenders {
		if !size.Within(l.offered) || selector.RulesOut(l.node) != "" || lacksDevices(l.node, requests) {
			continue
		}
		if owned || Ample(size, r.Spare, l.free) {
			return ""
		}
		why = "it has no owner, so it cannot fall back, and lent room is not ample now"
	}
	return why
}

// lacksDevices reports whether the node is too small for a request that is not lent, such as a GPU.
func lacksDevices(node *corev1.Node, requests corev1.ResourceList) bool {
	for name, quantity := range requests {
		if name != corev1.ResourceCPU && name != corev1.ResourceMemory && quantity.Cmp(node.Status.Allocatable[name]) > 0 {
			return true
		}
	}
	return false
}

package evictions

import (
	"strings"

	"gleaner.dev/gleaner/internal/rules/lending"
)

// Cause is why one pod went for memory. It ends the message of the pod's event.
type Cause string

// The causes.
const (
	PastOwnLimit Cause = "it grew past its own limit"
	OwnGrowth    Cause = "it grew beyond its request"
	AboveRequest Cause = "other pods needed the memory, and it held more than it requests"
	AboveLoan    Cause = "other pods needed the memory, and it held more than its workload's earlier runs"
	OthersNeed   Cause = "other pods needed the memory, and it was within what it is lent"
)

// CauseIn returns the cause that an event's message gives, or "".
func CauseIn(message string) Cause {
	for _, cause := range []Cause{PastOwnLimit, OwnGrowth, AboveRequest, AboveLoan, OthersNeed} {
		if strings.Contains(message, string(cause)) {
			return cause
		}
	}
	return ""
}

// cause blames the pod if it is further above its request than online use has risen since it started.
// A pod that is lent less than it requests is not to blame for that.
func (r *record) cause(pod *lending.ReclaimedPod, n Needs) Cause {
	switch above := pod.Held() - max(pod.Requests.Memory, pod.Written.Memory); {
	case above > max(n.OnlineMemory-r.onlineAtStart, 0):
		return OwnGrowth
	case above > 0:
		return AboveRequest
	case pod.Held() > pod.Requests.Memory:
		return AboveLoan
	default:
		return OthersNeed
	}
}

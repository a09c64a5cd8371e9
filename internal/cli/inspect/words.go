package inspect

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Cores writes millicores as a quantity for people: 250m, 2 or 12.5.
func Cores(milli int64) string {
	if milli > 0 && milli < 1000 {
		return fmt.Sprintf("%dm", milli)
	}
	return rounded(float64(milli)/1000, 2)
}

// Bytes writes bytes as a quantity for people: 512Mi or 1.5Gi.
func Bytes(bytes int64) string {
	amount, units := float64(bytes), []string{"", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"}
	for ; amount >= 1024; amount /= 1024 {
		units = units[1:]
	}
	return rounded(amount, 1) + units[0]
}

// RateText writes a suppression rate or a tolerance.
func RateText(rate float64) string {
	if rate >= float64(reclaimed.AnyRate) {
		return "∞"
	}
	return rounded(rate, 2)
}

func rounded(value float64, decimals int) string {
	scale := math.Pow10(decimals)
	return strconv.FormatFloat(math.Round(value*scale)/scale, 'f', -1, 64)
}

// amountText names the resources that are not zero: "2 CPU and 4Gi of memory".
func amountText(amount reclaimed.Resources) string {
	var parts []string
	if amount.CPU > 0 {
		parts = append(parts, Cores(amount.CPU)+" CPU")
	}
	if amount.Memory > 0 {
		parts = append(parts, Bytes(amount.Memory)+" of memory")
	}
	return cmp.Or(strings.Join(parts, " and "), "nothing")
}

// bothText names both resources, for where a zero is the point.
func bothText(amount reclaimed.Resources) string {
	return Cores(amount.CPU) + " CPU and " + Bytes(amount.Memory) + " of memory"
}

// Age writes how long ago something was, as kubectl does. A clock that runs ahead makes it 0s.
func Age(now, then time.Time) string {
	return duration.HumanDuration(max(now.Sub(then), 0))
}

// Count writes "1 node" or "2 nodes".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// ClockIsBehind reports whether a node's report is outdated only by the node's own clock.
func (s *Snapshot) ClockIsBehind(n *Node) bool {
	return n.State == StateOutdated && n.received.After(s.freshSince())
}

// WhyClosed says why a node takes no new reclaimed pods.
func (s *Snapshot) WhyClosed(n *Node) string {
	switch n.State {
	case StateNoReport:
		return "it has no report"
	case StateUnreadable:
		return "its report cannot be read: " + n.Unreadable
	case StateOutdated:
		why := fmt.Sprintf("its report is %s old, and maxReportAge is %s", Age(s.Now, n.Report.Time), duration.HumanDuration(s.Scheduler.Args.MaxReportAge.Duration))
		if s.ClockIsBehind(n) {
			why += fmt.Sprintf(" (but it arrived %s ago: the node's clock is behind, and a scheduler that saw it arrive still uses it)", Age(s.Now, n.received))
		}
		return why
	default:
		return strings.TrimSuffix(fmt.Sprintf("it is not lending (%s): %s", n.State, n.lendingCondition().Message), ": ")
	}
}

// Remedy says what would make the node lend.
func (s *Snapshot) Remedy(n *Node) string {
	if s.ClockIsBehind(n) {
		return "set the node's clock right: the report itself arrived in time"
	}
	if (n.State == v1alpha1.ReasonPaused || n.State == v1alpha1.ReasonDraining) && (policy.NodePaused(&n.Node) || policy.Draining(&n.Node)) {
		return HowToOpen(n.State) + " NODE"
	}
	return HowToOpen(n.State)
}

// remedyByName is Remedy, with a command that can be pasted.
func (s *Snapshot) remedyByName(n *Node) string {
	return strings.Replace(s.Remedy(n), "NODE", n.Name, 1)
}

// HowToOpen says what would make a node in this state lend.
func HowToOpen(state string) string {
	switch state {
	case StateNoReport, StateOutdated:
		return "see that the node's agent runs, and read its log: kubectl get pods -A -l app.kubernetes.io/name=gleaner,app.kubernetes.io/component=agent -o wide"
	case StateUnreadable:
		return "delete the report, and the node's agent writes another: kubectl delete nodeheadroom NODE"
	case v1alpha1.ReasonPaused:
		return "resume lending: kubectl gleaner resume"
	case v1alpha1.ReasonDraining:
		return "end the drain, and lend again: kubectl gleaner resume"
	case v1alpha1.ReasonNoPolicy:
		return "apply a valid ReclaimPolicy named " + v1alpha1.PolicyName
	case v1alpha1.ReasonDisabled:
		return "set enableReclaim: true in the policy, for the cluster or a node pool"
	case v1alpha1.ReasonDryRun:
		return "set dryRun: false in the policy, for the cluster or a node pool"
	case v1alpha1.ReasonMemoryPressure, v1alpha1.ReasonIOPressure, v1alpha1.ReasonRecovering:
		return "wait: the node lends again by itself once the pressure has passed"
	case v1alpha1.ReasonResting:
		return "wait: the node lends again if Karpenter keeps it"
	default:
		return "mend what the node's conditions name; its agent's log has the details"
	}
}

// Cell keeps a spreadsheet from taking a name for a formula.
func Cell(text string) string {
	if strings.IndexAny(text, "=+-@\t\r") == 0 {
		return "'" + text
	}
	return text
}

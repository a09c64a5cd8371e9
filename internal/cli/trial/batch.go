package trial

import (
	"fmt"
	"slices"
	"time"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/config"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// Batch is what the nodes reported at the end of a slot.
type Batch struct {
	// Cores is what reclaimed pods used, and Budget what they might without a hold.
	Cores  float64 `json:"cores"`
	Budget float64 `json:"budget"`
	Nodes  int     `json:"nodes"`
	// HeldNodes confirmed a hold, and BusyNodes had pods at a disk or network limit.
	HeldNodes int `json:"heldNodes"`
	BusyNodes int `json:"busyNodes"`
	// UnheldNodes may have reclaimed pods that were not held back on every resource. Unheld says why, for the first of them.
	UnheldNodes int    `json:"unheldNodes"`
	Unheld      string `json:"unheld,omitempty"`
}

// Gap says why a held slot may hide harm, since batch pods ran freely in it too. It is empty for a sound slot.
func (s *Slot) Gap() string {
	switch b := s.Batch; {
	case !s.Held:
		return ""
	case b.UnheldNodes > 1:
		return fmt.Sprintf("%s, and %d nodes in all were not fully held", b.Unheld, b.UnheldNodes)
	case b.UnheldNodes == 1:
		return b.Unheld
	case b.HeldNodes == 0:
		return "no node reported the hold"
	}
	return ""
}

// add counts one node. unconfinedPod names a reclaimed pod there that can escape its limits, if there is one.
func (b *Batch) add(now time.Time, report *v1alpha1.NodeHeadroom, unconfinedPod string) {
	status := &report.Status
	// The last report of an agent that has stopped may speak of a hold for ever.
	if now.Sub(status.UpdateTime.Time) > config.DefaultHeadroomArgs().MaxReportAge.Duration {
		b.addUnheld(report.Name, "has an outdated report")
		return
	}
	if status.CPU != nil {
		b.Cores += float64(reclaimed.MilliValue(status.CPU.ReclaimedUse)) / 1000
		b.Budget += float64(reclaimed.MilliValue(status.CPU.Budget)) / 1000
	}
	if slices.ContainsFunc(status.Protections, limitsPods) {
		b.BusyNodes++
	}
	if slices.ContainsFunc(status.Protections, confirmsHold) {
		b.HeldNodes++
	}
	if why := whyUnheld(status.Protections); why != "" && mayHaveReclaimedPods(status) {
		if ahead := status.UpdateTime.Sub(now); ahead > 5*time.Second {
			why += fmt.Sprintf(", and its clock is at least %s ahead of this machine's, which ends a hold early", ahead.Round(time.Second))
		}
		b.addUnheld(report.Name, why)
	} else if unconfinedPod != "" {
		b.addUnheld(report.Name, "ran pod "+unconfinedPod+", which can escape its limits")
	}
}

func (b *Batch) addUnheld(node, why string) {
	if b.UnheldNodes == 0 {
		b.Unheld = "node " + node + " " + why
	}
	b.UnheldNodes++
}

func limitsPods(p v1alpha1.Protection) bool   { return len(p.HeldPods) > 0 }
func confirmsHold(p v1alpha1.Protection) bool { return p.Reason == v1alpha1.ReasonHeld }

// whyUnheld counts a protection that is Off too, since its report does not say whether its limits would work.
func whyUnheld(protections []v1alpha1.Protection) string {
	heldResources := []string{v1alpha1.ProtectionCPU, v1alpha1.ProtectionDisk, v1alpha1.ProtectionNetwork}
	for _, p := range protections {
		works := p.State == v1alpha1.ProtectionReady || p.State == v1alpha1.ProtectionLimiting
		if !works && slices.Contains(heldResources, p.Resource) {
			return fmt.Sprintf("had its %s protection %s (%s)", p.Resource, p.State, p.Reason)
		}
	}
	if !slices.ContainsFunc(protections, confirmsHold) {
		return "did not report the hold"
	}
	return ""
}

func mayHaveReclaimedPods(status *v1alpha1.NodeHeadroomStatus) bool {
	inUse := func(terms *v1alpha1.Terms) bool {
		return terms != nil && (!terms.ReclaimedRequests.IsZero() || !terms.ReclaimedUse.IsZero())
	}
	return status.CPU == nil || inUse(status.CPU) || inUse(status.Memory)
}

package lending

// Findings is what cuts have found out about the node's devices. It outlasts the agent, and is never changed.
type Findings struct {
	Disks  map[string]DiskFinding `json:"disks,omitempty"` // by major:minor
	Uplink UplinkFindings         `json:"uplink,omitzero"`
}

// Findings returns what is worth keeping across a restart.
func (l *Lender) Findings() Findings {
	return Findings{Disks: l.cuts.disk.findings(), Uplink: l.shaper.findings()}
}

// Recall takes an earlier agent's findings, before the first decision.
func (l *Lender) Recall(f Findings) {
	l.cuts.disk.recall(f.Disks)
	l.shaper.recall(f.Uplink)
}

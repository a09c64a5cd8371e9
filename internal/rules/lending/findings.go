package lending

// Findings is what cuts have found out about the node's devices. It outlasts the agent, and is never changed.
type Findings struct {
	Uplink UplinkFindings `json:"uplink,omitzero"`
}

// Findings returns what is worth keeping across a restart.
func (l *Lender) Findings() Findings {
	return Findings{Uplink: l.shaper.findings()}
}

// Recall takes an earlier agent's findings, before the first decision.
func (l *Lender) Recall(f Findings) {
	l.shaper.recall(f.Uplink)
}

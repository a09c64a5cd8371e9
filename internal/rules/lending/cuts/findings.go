package cuts

// Findings is what cuts have found out about the node's devices. It outlasts the agent, and is never changed.
type Findings struct {
	Disks  map[string]DiskFinding `json:"disks,omitempty"` // by major:minor
	Uplink UplinkFindings         `json:"uplink,omitzero"`
}

// Findings returns what is worth keeping across a restart.
func (c *Cuts) Findings() Findings {
	return Findings{Disks: c.disk.findings(), Uplink: c.shaper.findings()}
}

// Recall takes an earlier agent's findings, before the first decision.
func (c *Cuts) Recall(f Findings) {
	c.disk.recall(f.Disks)
	c.shaper.recall(f.Uplink)
}

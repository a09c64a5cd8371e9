package agent

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/agent/kube"
	"gleaner.dev/gleaner/internal/agent/sense"
	"gleaner.dev/gleaner/internal/agent/state"
	"gleaner.dev/gleaner/internal/rules/lending/decide"
)

// checkpointer adds what the agent itself knows of each tenant to the API server's word.
type checkpointer struct {
	last   *state.Checkpoint
	view   *kube.View
	looked time.Time
}

// next returns the same checkpoint until something in it changes.
func (c *checkpointer) next(v *kube.View, s *sense.Snapshot, lender *decide.Lender) *state.Checkpoint {
	if v == c.view && s.Now.Sub(c.looked) < time.Second {
		return c.last
	}
	tenants := map[types.UID]state.Tenant{}
	for _, t := range s.Tenants {
		tenant := state.Tenant{SuppressedSince: lender.Victims.SuppressedSince(t.UID)}
		if t.MemoryLimit != t.Limits.Memory {
			tenant.MemoryLimit = t.MemoryLimit
		}
		if tenant != (state.Tenant{}) {
			tenants[t.UID] = tenant
		}
	}
	if v != c.view || !maps.Equal(tenants, c.last.Tenants) {
		c.last = new(v.Checkpoint)
		c.last.Tenants = tenants
	}
	c.view, c.looked = v, s.Now
	return c.last
}

package sense

import (
	"cmp"
	"strings"

	"gleaner.dev/gleaner/internal/agent/cgroup"
)

func (s *Sensor) readCPU(snapshot *Snapshot) (known bool, err error) {
	before := s.node.at
	node, nodeKnown, nodeErr := s.millicores(cgroup.Root, &s.node)
	pods, podsKnown, podsErr := s.millicores(s.tree.Pods, &s.pods)
	s.lent = s.readInPlace()
	if snapshot.Pool.Exists {
		pooled, _, _ := s.millicores(s.tree.Pool(), &s.pool)
		s.lent, snapshot.Pool.Use = s.lent+pooled, s.usage(s.tree.Pool(), &s.poolUse)
	} else {
		s.pool = meter{}
	}
	if nodeKnown && podsKnown {
		s.systemCPU.add(node-pods, s.node.at.Sub(before))
		s.onlineCPU.add(pods-s.lent, s.node.at.Sub(before))
	}
	snapshot.Sample.SystemUse.CPU, snapshot.Sample.OnlinePodsUse.CPU = max(node-pods, 0), max(pods-s.lent, 0)
	return nodeKnown && podsKnown, cmp.Or(nodeErr, podsErr)
}

// readInPlace returns the CPU use of the tenants outside the pool. On a crowded node, those that were idle are taken to be
// so still, for as long as the BestEffort cgroup's total agrees.
func (s *Sensor) readInPlace() (lent int64) {
	const crowded, agrees = 20, 25
	parent := s.tree.BestEffort()
	unexplained, known, _ := s.millicores(parent, &s.bestEffort)
	var skipped []*tracked
	for _, t := range s.tenants {
		within := strings.HasPrefix(string(t.Own), string(parent))
		switch {
		case !t.RunsInOwn(): // a sandbox alone is not worth a read
			t.ownCPU = meter{}
		case len(s.tenants) >= crowded && within && t.idle() && t.published != nil:
			skipped = append(skipped, t)
		default:
			_, _, _ = s.millicores(t.Own, &t.ownCPU)
		}
		if within {
			unexplained -= t.ownCPU.milli
		}
	}
	if !known || max(unexplained, -unexplained) > agrees {
		for _, t := range skipped {
			_, _, _ = s.millicores(t.Own, &t.ownCPU)
		}
	}
	for _, t := range s.tenants {
		lent += t.ownCPU.milli
	}
	return lent
}

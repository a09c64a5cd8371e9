package isolate

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/agent/cgroup"
	"gleaner.dev/gleaner/internal/agent/network"
	"gleaner.dev/gleaner/internal/agent/sense"
	"gleaner.dev/gleaner/internal/rules/lending"
)

const (
	// repairQueuesEvery is also how long an earlier agent's queues stay, which is enough to decide on new limits.
	repairQueuesEvery = 2 * time.Second
	// A repair costs about a millisecond, so with many queues there is only one in each betweenRepairs.
	betweenRepairs = time.Second
)

// networkLever queues reclaimed pods' traffic inside their own namespaces. The queues end with the pod, and are
// found by their names, so there is nothing to record. Its faults do not stop lending, since many kernels lack a part.
type networkLever struct {
	background cgroup.Background // netlink waits for a lock that the whole machine shares
	queues     map[types.UID]*queue
	fault      error
}

type queue struct {
	namespace network.Namespace
	limit     lending.Traffic
	set       time.Time
	fault     error
	settled   bool // the last change was the same as the one before, whose outcome is therefore known
}

func (l *networkLever) apply(r *round) error {
	forgetGone(r, l.queues)
	l.fault = nil
	for _, t := range r.Tenants {
		limit, q := r.Network.Limits[t.UID], l.queues[t.UID]
		if q == nil && (t.Queued || limit != lending.Traffic{}) {
			q = &queue{namespace: t.Network, set: r.Now}
			l.queues[t.UID] = q
		}
		if q != nil {
			l.follow(r.Now, t, q, limit)
			l.fault = cmp.Or(l.fault, q.fault)
		}
	}
	return nil
}

func (l *networkLever) follow(now time.Time, t *sense.Tenant, q *queue, limit lending.Traffic) {
	same := limit == q.limit && t.Network == q.namespace
	removed := limit == lending.Traffic{} && q.settled && q.fault == nil
	wait := repairQueuesEvery
	if q.fault == nil && limit != (lending.Traffic{}) {
		wait = max(wait, time.Duration(len(l.queues))*betweenRepairs)
	}
	if same && (removed || now.Sub(q.set) < wait) {
		return
	}
	started, earlier := l.background.Start(cgroup.Group(t.UID), func() error {
		if err := t.Network.Limit(limit); err != nil {
			return fmt.Errorf("limiting the traffic of pod %s: %w", t.Name, err)
		}
		return nil
	})
	if started {
		*q = queue{namespace: t.Network, limit: limit, set: now, fault: earlier, settled: same}
	}
}

// NetworkFault says why a pod's traffic is not limited as was decided.
func (i *Isolator) NetworkFault() error { return i.network.fault }

// RemoveQueues undoes the network lever in every pod of the node.
func RemoveQueues(tree *cgroup.Tree, node *network.Node) error {
	pods, err := tree.PodGroups()
	for uid, group := range pods {
		namespace := node.Pod(append(tree.Processes(group), tree.Processes(tree.PooledPod(uid))...))
		if counts, _ := namespace.Counts(); counts.Queued {
			err = cmp.Or(err, namespace.Limit(lending.Traffic{}))
		}
	}
	return err
}

package placement

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Pod is what the line knows of a pod.
type Pod struct {
	Tenant
	UID             types.UID
	Namespace, Name string
	Gang            string // the namespace/name of its PodGroup, if any
	MayPreempt      bool

	Created time.Time
	Placed  time.Time // when it was bound
	Started time.Time

	// Node is the node that it takes room on, if any.
	Node string
	// Expected marks an online pod that is only nominated for Node. Giving its room away would make it preempt again.
	Expected bool
	// Waits marks a pod that this line is to place.
	Waits bool
	// Leaving marks a pod that is being deleted. It takes room, and no longer counts for its team or its gang.
	Leaving bool

	// Object has the pod's selector and other constraints. A simulation may leave it out, and the pod then suits any node.
	Object *corev1.Pod
}

// PodOf reads a pod that has not finished. The line places it only if ours is true.
func PodOf(pod *corev1.Pod, ours bool) Pod {
	read := Pod{
		Tenant: TenantOf(pod), UID: pod.UID, Namespace: pod.Namespace, Name: pod.Name, MayPreempt: reclaimed.MayPreempt(pod),
		Created: pod.CreationTimestamp.Time, Placed: pod.CreationTimestamp.Time,
		Node: pod.Spec.NodeName, Leaving: pod.DeletionTimestamp != nil, Object: pod,
	}
	if name := reclaimed.GangName(pod); name != "" {
		read.Gang = pod.Namespace + "/" + name
	}
	if pod.Status.StartTime != nil {
		read.Started = pod.Status.StartTime.Time
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionTrue {
			read.Placed = condition.LastTransitionTime.Time
		}
	}
	if read.Node != "" || read.Leaving {
		return read
	}
	read.Waits = ours && len(pod.Spec.SchedulingGates) == 0
	if !read.Waits && !read.Reclaimed() {
		read.Node = pod.Status.NominatedNodeName
		read.Expected = read.Node != ""
	}
	return read
}

// pod is a Pod with its place in the line.
type pod struct {
	Pod
	history

	namespace *namespace
	gang      *gang
	bounds    []*bound
	at        uint64 // the tick at which it came, or came to its node

	node      *node
	assumed   bool      // it is being bound to node
	doomedAt  time.Time // when it was chosen as a victim
	leavingAt time.Time
	start     *Start // of its gang, until it is bound

	shape    *shape    // while it waits
	queue    *queue    // its shape's or, while that is not whole, its gang's
	claimant *claimant // for a lone pod that has left its queue
	// listens means that it has been refused, so that kube-scheduler tells it of changes that may help.
	listens bool
	// labelled means that it has been refused for its labels, which are then part of its shape.
	labelled bool
}

// history is what a pod or a gang has been through.
type history struct {
	setbacks int
	failure  string // of its last attempt
	brake    Brake
}

// gone reports whether the pod's room is coming free without any more being done.
func (p *pod) gone() bool { return p.Leaving || !p.doomedAt.IsZero() }

// victim is the pod as the victim order sees it.
func (p *pod) victim() reclaimed.Pod {
	return reclaimed.Pod{UID: p.UID, Name: p.Namespace + "/" + p.Name, Priority: p.Priority, Requests: p.Lent.Add(p.Online), Started: p.Started, Gang: p.Gang}
}

func public(pods []*pod) []Pod {
	all := make([]Pod, len(pods))
	for i, p := range pods {
		all[i] = p.Pod
		if p.node != nil {
			all[i].Node = p.node.name
		}
	}
	return all
}

func without[T comparable](list []T, one T) []T {
	if at := slices.Index(list, one); at >= 0 {
		return slices.Delete(list, at, at+1)
	}
	return list
}

package placement

import (
	"maps"
	"math/big"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// shape stands for the waiting pods that are alike in all that decides where they can run.
// A backlog is mostly a few jobs, so the line weighs, tries and explains one pod of each.
type shape struct {
	shapeKey
	reach *reach
	queue *queue
	pods  int

	// picky means that other plugins may refuse or prefer a node for reasons which the line cannot see.
	picky bool
	// follows means that the pods have a required affinity, which may be to others of their gang.
	follows bool

	refusals []*refusal
	refused  int       // how often in a row
	askAgain time.Time // when the refusals lapse
	askAfter time.Time // before which news does not lift them
}

type shapeKey struct {
	Tenant
	namespace, gang string
	mayPreempt      bool
	fault           string // why no node could take it
	where, needs    string
	bounds          string // their names
}

// refusal is the nodes that other plugins have refused for one reason.
type refusal struct {
	reason string
	busy   bool // a pod that leaves the node may lift it
	nodes  big.Int
}

// refusalOn returns why other plugins refuse the node, or nil.
func (s *shape) refusalOn(n *node) *refusal {
	for _, r := range s.refusals {
		if r.nodes.Bit(n.slot) == 1 {
			return r
		}
	}
	return nil
}

// suits reports whether only room stands between the pods and the node.
func (s *shape) suits(n *node) bool { return s.reach.has(n) && s.refusalOn(n) == nil }

func keyOf(p *Pod, bounds []*bound, labelled bool) (key shapeKey, picky bool) {
	key = shapeKey{Tenant: p.Tenant, namespace: p.Namespace, gang: p.Gang, mayPreempt: p.MayPreempt}
	for _, b := range bounds {
		key.bounds += b.Name + " "
	}
	if p.Object == nil {
		return key, false
	}
	if _, err := reclaimed.Tolerance(p.Object); err != nil && p.Reclaimed() {
		key.fault = err.Error()
	}
	where, needs := constraints(p.Object)
	picky = needs.Size() > new(corev1.PodSpec).Size() || !p.Reclaimed()
	var labels map[string]string
	if labelled || needs.Affinity != nil || needs.TopologySpreadConstraints != nil {
		labels = sharedLabels(p.Object)
	}
	// Encoding these types cannot fail.
	encodedWhere, _ := where.Marshal()
	encodedNeeds, _ := (&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: needs}).Marshal()
	key.where, key.needs = string(encodedWhere), string(encodedNeeds)
	return key, picky
}

// constraints parts what a Selector reads from what only other plugins do.
func constraints(pod *corev1.Pod) (where, needs corev1.PodSpec) {
	spec := &pod.Spec
	where = corev1.PodSpec{NodeSelector: spec.NodeSelector, Tolerations: spec.Tolerations}
	needs = corev1.PodSpec{TopologySpreadConstraints: spec.TopologySpreadConstraints, ResourceClaims: spec.ResourceClaims}
	if affinity := spec.Affinity; affinity != nil {
		where.Affinity = &corev1.Affinity{NodeAffinity: affinity.NodeAffinity}
		prefers := affinity.NodeAffinity != nil && len(affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0
		if prefers || affinity.PodAffinity != nil || affinity.PodAntiAffinity != nil {
			needs.Affinity = affinity
		}
	}
	ownClaims := slices.ContainsFunc(spec.ResourceClaims, func(claim corev1.PodResourceClaim) bool { return claim.ResourceClaimTemplateName != nil })
	for _, volume := range spec.Volumes {
		if volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil {
			needs.Volumes = append(needs.Volumes, volume)
			ownClaims = ownClaims || volume.Ephemeral != nil
		}
	}
	if ownClaims {
		needs.Hostname = string(pod.UID) // no other pod is like it
	}
	for container := range reclaimed.Containers(pod) {
		ports := slices.DeleteFunc(slices.Clone(container.Ports), func(port corev1.ContainerPort) bool { return port.HostPort == 0 })
		others := maps.Clone(container.Resources.Requests)
		for _, known := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, v1alpha1.ResourceMilliCPU, v1alpha1.ResourceMemory} {
			delete(others, known)
		}
		if len(ports)+len(others) > 0 {
			needs.Containers = append(needs.Containers, corev1.Container{Ports: ports, Resources: corev1.ResourceRequirements{Requests: others}})
		}
	}
	return where, needs
}

// sharedLabels leaves out those by which controllers number their pods.
func sharedLabels(pod *corev1.Pod) map[string]string {
	labels := maps.Clone(pod.Labels)
	for _, own := range []string{"batch.kubernetes.io/job-completion-index", "apps.kubernetes.io/pod-index", "statefulset.kubernetes.io/pod-name", "spark-exec-id"} {
		delete(labels, own)
	}
	return labels
}

func (l *Line) takeShape(p *pod, key shapeKey, picky bool) {
	s := l.shapes[key]
	if s == nil {
		if l.reaches[key.where] == nil {
			l.reaches[key.where] = &reach{Selector: SelectorOf(p.Object)}
		}
		s = &shape{shapeKey: key, reach: l.reaches[key.where], picky: picky}
		if p.Object != nil && p.Object.Spec.Affinity != nil && p.Object.Spec.Affinity.PodAffinity != nil {
			s.follows = len(p.Object.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0
		}
		s.queue = &queue{namespace: p.namespace, shape: s}
		s.reach.shapes++
		l.shapes[key] = s
	}
	s.pods++
	p.shape = s
}

func (l *Line) dropShape(p *pod) {
	s := p.shape
	if s == nil {
		return
	}
	p.shape = nil
	if p.listens && l.refused[s] {
		s.askAgain = s.askAfter // another must be tried, to listen in its place
	}
	p.listens = false
	if s.pods--; s.pods > 0 {
		return
	}
	delete(l.shapes, s.shapeKey)
	delete(l.refused, s)
	if s.reach.shapes--; s.reach.shapes == 0 {
		delete(l.reaches, s.where)
	}
}

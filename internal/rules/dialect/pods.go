// Package dialect says what pods that were written for Koordinator, Katalyst or Volcano mean.
package dialect

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

// Dialect is how one peer marks a pod as reclaimed.
type Dialect struct {
	name string
	// The QoS level is a label or an annotation, and some of its values mean reclaimed.
	levelKey     string
	levelIsLabel bool
	levels       []string
	// The peer's names for lent millicores and bytes.
	cpu, memory []corev1.ResourceName
	// unread are the labels and annotations by which a pod asks the peer for something that Gleaner does not do.
	unread []string
	// translateRest carries over whatever else the peer reads from a pod.
	translateRest func(*corev1.Pod) (warnings []string, err error)
}

// Dialects are the peers whose pods are converted.
type Dialects []Dialect

func allDialects() Dialects {
	return Dialects{{
		name:     "katalyst",
		levelKey: "katalyst.kubewharf.io/qos_level", levels: []string{"reclaimed_cores"},
		cpu:           []corev1.ResourceName{"resource.katalyst.kubewharf.io/reclaimed_millicpu", "katalyst.kubewharf.io/reclaimed_millicpu"},
		memory:        []corev1.ResourceName{"resource.katalyst.kubewharf.io/reclaimed_memory", "katalyst.kubewharf.io/reclaimed_memory"},
		unread:        []string{"katalyst.kubewharf.io/memory_enhancement", "katalyst.kubewharf.io/network_enhancement"},
		translateRest: translateKatalystTolerance,
	}, {
		name:     "koordinator",
		levelKey: "koordinator.sh/qosClass", levelIsLabel: true, levels: []string{"BE"},
		cpu:    []corev1.ResourceName{"kubernetes.io/batch-cpu", "koordinator.sh/batch-cpu"},
		memory: []corev1.ResourceName{"kubernetes.io/batch-memory", "koordinator.sh/batch-memory"},
		unread: []string{
			"koordinator.sh/priority", "koordinator.sh/eviction-enabled", "koordinator.sh/eviction-policy", "koordinator.sh/eviction-priority",
			"quota.scheduling.koordinator.sh/name", "scheduling.koordinator.sh/resource-spec",
		},
		translateRest: translateKoordinatorPriority,
	}, {
		name:     "volcano",
		levelKey: "volcano.sh/qos-level", levels: []string{"BE", "-1"},
		cpu:           []corev1.ResourceName{"kubernetes.io/batch-cpu"},
		memory:        []corev1.ResourceName{"kubernetes.io/batch-memory"},
		unread:        []string{"volcano.sh/preemptable", "scheduling.volcano.sh/queue-name"},
		translateRest: func(*corev1.Pod) ([]string, error) { return nil, nil },
	}}
}

// Parse looks peers up by name.
func Parse(names []string) (Dialects, error) {
	all := allDialects()
	var dialects Dialects
	for _, name := range names {
		i := slices.IndexFunc(all, func(d Dialect) bool { return strings.EqualFold(d.name, strings.TrimSpace(name)) })
		if i < 0 {
			return nil, fmt.Errorf("unknown peer %q: choose from katalyst, koordinator and volcano", name)
		}
		dialects = append(dialects, all[i])
	}
	return dialects, nil
}

// Reclaiming returns the dialect in which the pod is reclaimed, or nil. A pod with no QoS level of any peer
// goes by its resources.
func (ds Dialects) Reclaiming(pod *corev1.Pod) *Dialect {
	for i, d := range ds {
		if level, _ := d.level(pod); slices.Contains(d.levels, level) || d.hasResources(pod) && !allDialects().GiveLevel(pod) {
			return &ds[i]
		}
	}
	return nil
}

// GiveLevel reports whether the pod states a QoS level in one of the dialects.
func (ds Dialects) GiveLevel(pod *corev1.Pod) bool {
	return slices.ContainsFunc(ds, func(d Dialect) bool {
		_, given := d.level(pod)
		return given
	})
}

// MatchConditions is Reclaiming in CEL, for the API server to call the webhook by. One of them holds for such a pod.
func (ds Dialects) MatchConditions() []string {
	var noLevel, conditions []string
	for _, d := range allDialects() {
		noLevel = append(noLevel, "!"+d.levelInCEL()+".hasValue()")
	}
	for _, d := range ds {
		conditions = append(conditions,
			fmt.Sprintf(`%s.orValue("") in %s`, d.levelInCEL(), CELList(d.levels)),
			fmt.Sprintf(`%s && [object.spec.?initContainers, object.spec.?containers].exists(list, list.orValue([]).exists(c, `+
				`c.?resources.?requests.orValue({}).exists(name, name in %s)))`, strings.Join(noLevel, " && "), CELList(slices.Concat(d.cpu, d.memory))))
	}
	return conditions
}

// CELList writes strings as a CEL list.
func CELList[S ~string](values []S) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = strconv.Quote(string(value))
	}
	return "[" + strings.Join(quoted, ",") + "]"
}

func (d *Dialect) level(pod *corev1.Pod) (level string, given bool) {
	marks := pod.Annotations
	if d.levelIsLabel {
		marks = pod.Labels
	}
	level, given = marks[d.levelKey]
	return level, given
}

func (d *Dialect) levelInCEL() string {
	if d.levelIsLabel {
		return fmt.Sprintf("object.metadata.?labels[?%q]", d.levelKey)
	}
	return fmt.Sprintf("object.metadata.?annotations[?%q]", d.levelKey)
}

func (d *Dialect) hasResources(pod *corev1.Pod) bool {
	for container := range reclaimed.Containers(pod) {
		for name := range container.Resources.Requests {
			if slices.Contains(d.cpu, name) || slices.Contains(d.memory, name) {
				return true
			}
		}
	}
	return false
}

package cgroup

import (
	"strconv"
)

// An earlier agent may have left a limit whose original is lost: both copies are gone, or its release kept only the file.
// That limit must not pass for the cgroup's own, or it would never be lifted. So the original is worked out instead.

// Inherits reports whether a cgroup is from before the agent's start, and has yet to be given to InheritPod or InheritContainer.
func (w *Writer) Inherits(g Group) bool { return w.undo.unmarked.Has(g) }

// InheritPod says which limits the kubelet gives a reclaimed pod's cgroup, in millicores and bytes. It gives it no others.
func (w *Writer) InheritPod(g Group, quota, memoryLimit int64) {
	if !w.Inherits(g) {
		return
	}
	w.undo.unmarked.Delete(g)
	w.assume(g, MemoryHigh, Unlimited)
	if !w.undo.incomplete && !w.tree.InPool(g) {
		return
	}
	w.assume(g, MemoryMax, memoryLimit)
	w.assumeQuota(g, quota)
	if limits, _ := w.tree.read(cpu, g, ioMaxFile); len(parseIO(limits, ioMaxKeys())) > 0 {
		w.undo.record(g, ioMaxFile, "")
	}
}

// InheritContainer says which CPU quota a reclaimed pod's container was started with, if it has one at all.
func (w *Writer) InheritContainer(g Group, quota int64) {
	if !w.Inherits(g) {
		return
	}
	w.undo.unmarked.Delete(g)
	if !w.undo.incomplete {
		return
	}
	if idle, _ := w.tree.Value(g, CPUIdle); idle == 1 {
		w.assume(g, CPUIdle, 0)
		_, weight := w.tree.unset(CPUShare)
		w.undo.record(g, w.tree.files[CPUShare].name, weight)
	}
	// Only under v1 does the agent change a container's quota.
	if have, _ := w.tree.Value(g, CPUQuota); w.tree.Version == 1 && have < quota {
		w.assumeQuota(g, quota)
	}
}

// assume records a control's original, if the control now has another value. Where there is no limit, there is none of ours.
func (w *Writer) assume(g Group, c Control, original int64) {
	if have, err := w.tree.Value(g, c); err == nil && have != original && have != Unlimited {
		w.undo.record(g, w.tree.files[c].name, w.tree.format(g, c, original, ""))
	}
}

func (w *Writer) assumeQuota(g Group, millicores int64) {
	if have, err := w.tree.Value(g, CPUQuota); err != nil || have == Unlimited {
		return
	}
	w.undo.record(g, w.tree.files[CPUQuota].name, w.tree.formatQuota(millicores, QuotaPeriod))
	// Under v2 the period is in the same file, and so has its record already.
	w.undo.record(g, w.tree.files[CPUPeriod].name, strconv.Itoa(QuotaPeriod))
}

package cgroup

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Limits are what one cgroup should have. A zero field means the value that it had before Gleaner changed it.
type Limits struct {
	CPU    int64         // millicores
	Period time.Duration // over which the kernel enforces CPU
	Memory int64
	Pids   int64
	// Idle gives the cgroup only the CPU that its siblings leave. Share is a CPU request to weigh it by.
	// Neither is ever set on a pod or QoS cgroup of the kubelet's, which would take it for a request or fail to start.
	Idle  bool
	Share int64
}

// Writer changes cgroups, and can undo it. It is not safe for concurrent use.
type Writer struct {
	// Repairs counts the values that something else had overwritten.
	Repairs uint64

	tree    *Tree
	undo    *undoFile
	units   *units // nil without systemd
	written map[Group]map[knob]int64
}

// NewWriter opens the undo file in stateDir. Under the systemd driver, values are also set as unit properties
// through systemdSocket, unless that is empty.
func NewWriter(tree *Tree, stateDir, systemdSocket string) (*Writer, error) {
	undo, err := openUndoFile(stateDir)
	if err != nil {
		return nil, err
	}
	w := &Writer{tree: tree, undo: undo, written: map[Group]map[knob]int64{}}
	if tree.systemd() && systemdSocket != "" {
		w.units = startUnits(tree, systemdSocket)
	}
	return w, nil
}

// Close waits for systemd to take what is still queued. Limits stay in force.
func (w *Writer) Close() error {
	return errors.Join(w.units.close(), w.undo.err)
}

// Err reports a lasting fault that Apply does not: of the undo file, or of systemd.
func (w *Writer) Err() error {
	return errors.Join(w.units.err(), w.undo.err)
}

// Apply reads a cgroup back, and writes what differs. A cgroup that has gone is no error.
func (w *Writer) Apply(g Group, l Limits) error {
	if (l.Idle || l.Share != 0) && w.tree.isKubelets(g) {
		return fmt.Errorf("refusing to change the CPU weight of %s, which the kubelet owns", g)
	}
	k := w.tree.knobs()
	return errors.Join(
		w.setPeriod(g, l.Period.Microseconds()),
		w.set(g, k.quota, RoundQuota(l.CPU)),
		w.set(g, k.memory, RoundMemory(l.Memory)),
		w.set(g, k.pids, l.Pids),
		w.setPriority(g, l),
	)
}

func (w *Writer) setPriority(g Group, l Limits) error {
	k := w.tree.knobs()
	if !l.Idle {
		// An idle cgroup refuses a weight, and one that stops being idle gets the default weight.
		return errors.Join(w.set(g, k.idle, 0), w.set(g, k.weight, w.tree.weightFor(l.Share)))
	}
	switch idle, err := w.tree.read(cpu, g, k.idle.file); {
	case IsGone(err):
		return w.set(g, k.weight, w.tree.weightFor(1)) // the nearest thing before Linux 5.15
	case idle == "1":
		return nil
	}
	if weight, err := w.tree.read(cpu, g, k.weight.file); err == nil {
		w.undo.record(g, k.weight, weight)
	}
	return w.set(g, k.idle, 1)
}

func (w *Writer) set(g Group, k knob, want int64) error {
	original, changed := w.undo.original(g, k)
	if want == 0 {
		if !changed {
			return nil
		}
		return w.restore(g, k, original)
	}
	text, err := w.tree.read(k.controller, g, k.file)
	if err != nil {
		return w.unlessGone(g, k, err)
	}
	have, err := w.tree.parse(g, k, text)
	if err != nil {
		return err
	}
	// While systemd catches up it may write an earlier value of ours, which is no drift.
	if last, written := w.written[g][k]; written && have != last && !w.units.pending(g) {
		w.Repairs++
	}
	if have != want {
		w.undo.record(g, k, text)
		if err := w.write(g, k, want, w.tree.format(g, k, want, text)); err != nil {
			delete(w.written[g], k)
			return w.unlessGone(g, k, err)
		}
	}
	if w.written[g] == nil {
		w.written[g] = map[knob]int64{}
	}
	w.written[g][k] = want
	return nil
}

// write changes the file, which acts at once, and queues the unit property, which makes it last.
func (w *Writer) write(g Group, k knob, value int64, text string) error {
	if err := w.tree.write(k.controller, g, k.file, text); err != nil {
		return err
	}
	// The weight that is restored next ends a unit's idleness.
	if k.property != "" && (k != w.tree.knobs().idle || value != 0) {
		w.units.set(g, k.property, w.tree.propertyValue(k, value))
	}
	return nil
}

func (w *Writer) restore(g Group, k knob, original string) error {
	value, err := w.tree.parse(g, k, original)
	if err == nil {
		err = w.unlessGone(g, k, w.write(g, k, value, original))
	}
	if err == nil {
		delete(w.written[g], k)
		w.undo.forget(g, k)
	}
	return err
}

// unlessGone drops the error of a cgroup that has gone, or of a controller that the node lacks.
// Without the CPU controller there is no suppression, so that one is reported.
func (w *Writer) unlessGone(g Group, k knob, err error) error {
	if IsGone(err) && (k != w.tree.knobs().quota || !w.tree.Exists(g)) {
		return nil
	}
	return err
}

// Prune forgets the cgroups that have gone.
func (w *Writer) Prune() {
	maps.DeleteFunc(w.written, func(g Group, _ map[knob]int64) bool { return !w.tree.Exists(g) })
	w.undo.prune(w.tree.Exists)
}

// Cleanup restores every value that Gleaner changed, and removes the pool. A pool that still holds containers
// keeps its limits, and is reported: it cannot go without killing them.
func (w *Writer) Cleanup() error {
	var errs []error
	// Parents come first, since v1 refuses a child a larger quota than its parent's.
	for _, g := range slices.Sorted(maps.Keys(w.undo.originals)) {
		if !w.tree.InPool(g) {
			errs = append(errs, w.Apply(g, Limits{}))
		}
	}
	errs = append(errs, w.removePool())
	// Until systemd has the originals too, a reload would bring the limits back: keep them for the next try.
	if err := w.units.close(); err != nil {
		return errors.Join(append(errs, err)...)
	}
	w.Prune()
	return errors.Join(append(errs, w.undo.err)...)
}

// OriginalQuota returns the CPU quota that a cgroup came with, in millicores.
func (w *Writer) OriginalQuota(g Group) int64 {
	k := w.tree.knobs().quota
	text, changed := w.undo.original(g, k)
	if !changed {
		text, _ = w.tree.read(k.controller, g, k.file)
	}
	if quota, err := w.tree.parse(g, k, text); err == nil {
		return quota
	}
	return Unlimited
}

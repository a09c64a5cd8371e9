package cgroup

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Writer changes cgroups, and can undo it. It is not safe for concurrent use.
type Writer struct {
	// Repairs counts the values that something else had overwritten.
	Repairs    uint64
	Background Background

	tree    *Tree
	undo    *undoLog
	units   *units // nil without systemd
	written map[Group]map[Control]int64
	disks   map[Group]IO // as they were last written
}

// NewWriter opens the undo file in stateDir. Under the systemd driver, values are also set as unit properties
// through systemdSocket, unless that is empty.
func NewWriter(tree *Tree, stateDir, systemdSocket string) *Writer {
	w := &Writer{tree: tree, undo: openUndoLog(tree, stateDir), written: map[Group]map[Control]int64{}, disks: map[Group]IO{}}
	if tree.systemd() && systemdSocket != "" {
		w.units = startUnits(tree, systemdSocket)
	}
	// The pool is Gleaner's own, so any limit on it is too.
	w.InheritPod(tree.Pool(), Unlimited, Unlimited)
	return w
}

// Close waits for the kernel and systemd to take what is still queued. Limits stay in force.
func (w *Writer) Close() error {
	w.Background.Wait()
	return errors.Join(w.units.close(), w.undo.err)
}

// Err reports a lasting fault that Set does not: of the undo file, or of systemd.
func (w *Writer) Err() error {
	return errors.Join(w.units.err(), w.undo.err)
}

// Set reads a control back, and writes it if it differs. Zero restores the value that it had before Gleaner
// changed it. A cgroup that has gone is no error.
func (w *Writer) Set(g Group, c Control, value int64) error {
	switch {
	case (c == CPUIdle || c == CPUShare) && value != 0 && w.tree.isKubelets(g):
		// The kubelet would take it for a request, or fail to start.
		return fmt.Errorf("refusing to change the CPU weight of %s, which the kubelet owns", g)
	case c == CPUPeriod:
		return w.setPeriod(g, value)
	case c == CPUIdle:
		return w.setIdle(g, value != 0)
	default:
		return w.set(g, c, value)
	}
}

func (w *Writer) setIdle(g Group, idle bool) error {
	if !idle {
		// An idle cgroup refuses a weight, and one that stops being idle gets the default weight.
		return errors.Join(w.set(g, CPUIdle, 0), w.set(g, CPUShare, 0))
	}
	switch idle, err := w.tree.text(g, CPUIdle); {
	case IsGone(err):
		return w.set(g, CPUShare, 1) // the nearest thing before Linux 5.15
	case idle == "1":
		return nil
	}
	if weight, err := w.tree.text(g, CPUShare); err == nil {
		w.undo.record(g, w.tree.files[CPUShare].name, weight)
	}
	return w.set(g, CPUIdle, 1)
}

func (w *Writer) set(g Group, c Control, want int64) error {
	file := &w.tree.files[c]
	limitsMemory, task := c == MemoryMax || c == MemoryHigh, g+"/"+Group(file.name)
	if limitsMemory && w.Background.busy(task) {
		return nil
	}
	if want == 0 {
		return w.restore(g, c)
	}
	if file.storable != nil {
		want = file.storable(want)
	}
	text, err := w.tree.text(g, c)
	if err != nil {
		return w.unlessGone(g, c, err)
	}
	have, err := w.tree.parse(g, c, text)
	if err != nil {
		return err
	}
	// While systemd catches up it may write an earlier value of ours, which is no drift.
	if last, written := w.written[g][c]; written && have != last && !w.units.pending(g) {
		w.Repairs++
	}
	if limitsMemory && want < have && w.mustReclaim(g, want) {
		w.undo.record(g, file.name, text)
		delete(w.written[g], c)
		_, err := w.Background.Start(task, func() error { return ignoreGone(w.write(g, c, want, w.tree.format(g, c, want, text))) })
		return err
	}
	if have != want {
		w.undo.record(g, file.name, text)
		if err := w.write(g, c, want, w.tree.format(g, c, want, text)); err != nil {
			delete(w.written[g], c)
			return w.unlessGone(g, c, err)
		}
	}
	if w.written[g] == nil {
		w.written[g] = map[Control]int64{}
	}
	w.written[g][c] = want
	return nil
}

// mustReclaim reports whether the kernel would hold up the write of a memory limit, to reclaim down to it.
func (w *Writer) mustReclaim(g Group, limit int64) bool {
	memory, _ := w.tree.Memory(g)
	return memory.Charged() > limit
}

// write changes the file, which acts at once, and queues the unit property, which makes it last.
func (w *Writer) write(g Group, c Control, value int64, text string) error {
	if c == MemoryHigh && w.units != nil {
		w.units.bounds.note(g, value, text)
	}
	if err := w.tree.setText(g, c, text); err != nil {
		return err
	}
	// The weight that is restored next ends a unit's idleness.
	if property := w.tree.files[c].property; property != "" && (c != CPUIdle || value != 0) && !w.mayHaveDevices(g) {
		w.units.set(g, property, propertyValue(c, value))
	}
	return nil
}

func (w *Writer) restore(g Group, c Control) error {
	original, changed := w.undo.original(g, w.tree.files[c].name)
	if !changed {
		return nil
	}
	value, err := w.tree.parse(g, c, original)
	if err != nil {
		// The record is damaged, and a limit that can never be lifted is the worse guess.
		value, original = w.tree.unset(c)
	}
	if err = w.unlessGone(g, c, w.write(g, c, value, original)); err == nil {
		delete(w.written[g], c)
		w.undo.forget(g, w.tree.files[c].name)
	}
	return err
}

// unlessGone drops the error of a cgroup that has gone, or of a controller that the node lacks.
// Without the CPU controller there is no suppression, so that one is reported.
func (w *Writer) unlessGone(g Group, c Control, err error) error {
	if IsGone(err) && (c != CPUQuota || !w.tree.Exists(g)) {
		return nil
	}
	return err
}

// Prune forgets the cgroups that have gone. It need not look for those that the caller has just seen.
func (w *Writer) Prune(seen sets.Set[Group]) {
	exists := func(g Group) bool { return seen.Has(g) || w.tree.Exists(g) }
	maps.DeleteFunc(w.written, func(g Group, _ map[Control]int64) bool { return !exists(g) })
	maps.DeleteFunc(w.disks, func(g Group, _ IO) bool { return !exists(g) })
	w.undo.prune(exists)
	if w.units != nil {
		w.units.bounds.prune(exists)
	}
}

// Cleanup restores every value that Gleaner changed, and removes the pool. A pool that still holds containers
// keeps its limits, and is reported: it cannot go without killing them.
func (w *Writer) Cleanup() error {
	var errs []error
	// Parents come first, since v1 refuses a child a larger quota than its parent's.
	for _, g := range slices.Sorted(maps.Keys(w.undo.originals)) {
		for c := Control(0); c < controlCount && !w.tree.InPool(g); c++ {
			errs = append(errs, w.Set(g, c, 0))
		}
		// Unlike its other limits, these are too low for the pool to keep once nothing will raise them.
		errs = append(errs, w.LimitDisks(g, nil), w.Set(g, MemoryHigh, 0))
	}
	for g := range w.undo.originals {
		w.undo.forget(g, devicesMark)
	}
	errs = append(errs, w.removePool())
	// Until systemd has the originals too, a reload would bring the limits back: keep them for the next try.
	if err := w.units.close(); err != nil {
		return errors.Join(append(errs, err)...)
	}
	w.Prune(nil)
	errs = append(errs, w.undo.remove(w.undo.path+damagedSuffix))
	// What the pool keeps needs no file, so only one that could not be removed is a fault.
	if len(w.undo.originals) == 0 {
		errs = append(errs, w.undo.err)
	}
	return errors.Join(errs...)
}

// OriginalQuota returns the CPU quota that a cgroup came with, in millicores.
func (w *Writer) OriginalQuota(g Group) int64 {
	text, changed := w.undo.original(g, w.tree.files[CPUQuota].name)
	if !changed {
		text, _ = w.tree.text(g, CPUQuota)
	}
	if quota, err := w.tree.parse(g, CPUQuota, text); err == nil {
		return quota
	}
	return Unlimited
}

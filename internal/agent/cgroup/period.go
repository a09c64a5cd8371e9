package cgroup

import (
	"cmp"
	"errors"
	"strconv"
)

// setPeriod changes the period of a cgroup's CPU quota, and keeps the cores that the quota allows.
func (w *Writer) setPeriod(g Group, microseconds int64) error {
	file := w.tree.files[CPUPeriod].name
	original, changed := w.undo.original(g, file)
	if microseconds == 0 && !changed {
		return nil
	}
	want := cmp.Or(microseconds, periodIn(original))
	text, err := w.tree.text(g, CPUPeriod)
	if err == nil && periodIn(text) != want {
		err = w.changePeriod(g, text, want)
	}
	// Under v2 the record is the quota's too, and goes when that is restored.
	if err == nil && microseconds == 0 && w.tree.Version == 1 {
		w.undo.forget(g, file)
	}
	return ignoreGone(err)
}

func (w *Writer) changePeriod(g Group, periodText string, period int64) error {
	t := w.tree
	quotaText, err := t.text(g, CPUQuota)
	if err != nil {
		return err
	}
	quota, err := t.parse(g, CPUQuota, quotaText)
	if err != nil {
		return err
	}
	w.undo.record(g, t.files[CPUQuota].name, quotaText)
	w.undo.record(g, t.files[CPUPeriod].name, periodText)
	if t.Version == 2 {
		return w.write(g, CPUPeriod, period, t.formatQuota(quota, period))
	}
	// v1 checks each write against the parent's and the children's quotas, which half of the change could break.
	err = errors.Join(t.setText(g, CPUQuota, t.formatQuota(Unlimited, period)), w.write(g, CPUPeriod, period, strconv.FormatInt(period, 10)))
	return errors.Join(err, t.setText(g, CPUQuota, t.format(g, CPUQuota, quota, quotaText)))
}

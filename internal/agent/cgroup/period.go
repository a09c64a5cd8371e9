package cgroup

import (
	"cmp"
	"errors"
	"strconv"
)

// setPeriod changes the period of a cgroup's CPU quota, and keeps the cores that the quota allows.
func (w *Writer) setPeriod(g Group, microseconds int64) error {
	k := w.tree.knobs()
	original, changed := w.undo.original(g, k.period)
	if microseconds == 0 && !changed {
		return nil
	}
	want := cmp.Or(microseconds, periodIn(original))
	text, err := w.tree.read(cpu, g, k.period.file)
	if err == nil && periodIn(text) != want {
		err = w.changePeriod(g, text, want)
	}
	// Under v2 the record is the quota's too, and goes when that is restored.
	if err == nil && microseconds == 0 && w.tree.Version == 1 {
		w.undo.forget(g, k.period)
	}
	return w.unlessGone(g, k.period, err)
}

func (w *Writer) changePeriod(g Group, periodText string, period int64) error {
	k := w.tree.knobs()
	quotaText, err := w.tree.read(cpu, g, k.quota.file)
	if err != nil {
		return err
	}
	quota, err := w.tree.parse(g, k.quota, quotaText)
	if err != nil {
		return err
	}
	w.undo.record(g, k.quota, quotaText)
	w.undo.record(g, k.period, periodText)
	if w.tree.Version == 2 {
		return w.write(g, k.period, period, w.tree.formatQuota(quota, period))
	}
	// v1 checks each write against the parent's and the children's quotas, which half of the change could break.
	err = errors.Join(
		w.tree.write(cpu, g, k.quota.file, w.tree.formatQuota(Unlimited, period)),
		w.write(g, k.period, period, strconv.FormatInt(period, 10)),
	)
	return errors.Join(err, w.tree.write(cpu, g, k.quota.file, w.tree.format(g, k.quota, quota, quotaText)))
}

package cgroup

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const ioMaxFile = "io.max"

// IO has four figures for each device, by its major:minor: of bytes read and written, and of reads and writes.
// The kernel counts a partition's towards its disk.
type IO = map[string][4]int64

func ioMaxKeys() [4]string { return [...]string{"rbps", "wbps", "riops", "wiops"} }

// parseIO gives 0 for a figure that is absent or has no limit.
func parseIO(text string, keys [4]string) IO {
	devices := IO{}
	for line := range strings.Lines(text) {
		var device string
		var figures [4]int64
		for field := range strings.FieldsSeq(line) {
			key, number, isFigure := strings.Cut(field, "=")
			if !isFigure {
				// Some kernels end no line after a device that has no figures, so those that follow are the next one's.
				keepDevice(devices, device, figures)
				device, figures = field, [4]int64{}
			}
			if value, err := parseLimit(number); err == nil && value != Unlimited && slices.Contains(keys[:], key) {
				figures[slices.Index(keys[:], key)] = value
			}
		}
		keepDevice(devices, device, figures)
	}
	return devices
}

// keepDevice leaves out a device that is idle, or that has been removed, for which the kernel writes "(unknown)".
func keepDevice(devices IO, device string, figures [4]int64) {
	if figures != [4]int64{} && strings.Contains(device, ":") {
		devices[device] = figures
	}
}

// IO returns all that a cgroup has read and written.
func (t *Tree) IO(g Group) (IO, error) {
	text, err := t.read(cpu, g, "io.stat")
	return parseIO(text, [...]string{"rbytes", "wbytes", "rios", "wios"}), err
}

// CanLimitDisks says why reclaimed pods cannot be held back from disks, if they cannot.
func (t *Tree) CanLimitDisks() error {
	switch {
	case t.Version == 1:
		return errors.New("it needs cgroup v2")
	case !t.Stall(t.Pods, IOPressure).Known:
		return errors.New("the kernel keeps no pressure figures: boot it with psi=1")
	case !exists(t.dir(cpu, t.Burstable()) + "/" + ioMaxFile):
		return errors.New("pods' cgroups have no io.max: they need the io controller, and a kernel with CONFIG_BLK_DEV_THROTTLING")
	default:
		return nil
	}
}

// LimitDisks reads a cgroup's limits back, and writes those that differ. A limit that it came with still holds, and is all that
// is left where the new one is 0. systemd writes only the devices that a unit has limits for, so it need not be told.
func (w *Writer) LimitDisks(g Group, limits IO) error {
	original, changed := w.undo.original(g, ioMaxFile)
	if !changed && len(limits) == 0 {
		return nil
	}
	text, err := w.tree.read(cpu, g, ioMaxFile)
	if err != nil {
		return ignoreGone(err)
	}
	if !changed {
		w.undo.record(g, ioMaxFile, text)
		original = text
	}
	have, want := parseIO(text, ioMaxKeys()), tighter(parseIO(original, ioMaxKeys()), limits)
	if last, written := w.disks[g]; written && !maps.Equal(last, have) {
		w.Repairs++
	}
	devices := maps.Clone(have)
	maps.Copy(devices, want)
	for device := range devices {
		if have[device] == want[device] {
			continue
		}
		// A volume that has been detached is no fault.
		if writeErr := w.tree.write(cpu, g, ioMaxFile, formatIOMax(device, want[device])); writeErr != nil {
			delete(want, device)
			err = errors.Join(err, ignoreGone(writeErr))
		}
	}
	if w.disks[g] = want; err == nil && len(limits) == 0 {
		delete(w.disks, g)
		w.undo.forget(g, ioMaxFile)
	}
	return err
}

func tighter(own, limits IO) IO {
	for device, figures := range limits {
		for i, limit := range own[device] {
			if limit > 0 && (figures[i] == 0 || limit < figures[i]) {
				figures[i] = limit
			}
		}
		own[device] = figures
	}
	return own
}

func formatIOMax(device string, limits [4]int64) string {
	fields := []string{device}
	for i, key := range ioMaxKeys() {
		if limits[i] == 0 {
			fields = append(fields, key+"=max")
		} else {
			fields = append(fields, fmt.Sprintf("%s=%d", key, limits[i]))
		}
	}
	return strings.Join(fields, " ")
}

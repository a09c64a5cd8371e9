package cgroup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
)

const (
	undoName      = "undo.jsonl"
	undoFormat    = 1
	damagedSuffix = ".damaged"
)

// undoFile is the copy of the originals in the state directory. It is never synced: cgroups do not outlive
// the page cache, and suppression must not wait for a disk.
type undoFile struct {
	path string
	// err is of the last write. A full disk is reported, and does not stop suppression.
	err error
}

type undoLine struct {
	Format int    `json:"format"`
	Group  Group  `json:"cgroup"`
	File   string `json:"file"`
	Text   string `json:"text"`
}

// read returns the lines that are sound. A file that has any other is set aside, for someone to look at.
func (f *undoFile) read() (lines []undoLine, damaged bool) {
	info, err := os.Lstat(f.path)
	if err != nil {
		return nil, false
	}
	var data []byte
	if info.Mode().IsRegular() {
		data, err = os.ReadFile(f.path)
	} else {
		err = errors.New("it is not a plain file") // and a read might never end
	}
	for text := range bytes.Lines(data) {
		var line undoLine
		if json.Unmarshal(text, &line) == nil && line.Format == undoFormat && line.Group != "" {
			lines = append(lines, line)
		} else {
			err = fmt.Errorf("it has a line that is not of format %d", undoFormat)
		}
	}
	if err == nil {
		return lines, false
	}
	aside := f.path + damagedSuffix
	err = errors.Join(err, os.RemoveAll(aside), os.Rename(f.path, aside))
	klog.ErrorS(err, "Setting the undo file aside, and going on with what is sound in it", "file", f.path)
	return lines, true
}

func (f *undoFile) present() bool {
	_, err := os.Lstat(f.path)
	return err == nil
}

// hasNeighbours reports whether an earlier agent has left anything in the state directory.
func (f *undoFile) hasNeighbours() bool {
	entries, _ := os.ReadDir(filepath.Dir(f.path))
	return len(entries) > 0
}

// writable tries a write, since only that shows a full disk.
func (f *undoFile) writable() bool {
	return errors.Join(f.writeDraft([]byte("\n")), f.remove(f.draft())) == nil
}

func (f *undoFile) append(line undoLine) {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NONBLOCK, 0o600)
	if err == nil {
		err = errors.Join(json.NewEncoder(file).Encode(line), file.Close())
	}
	if err != nil {
		f.err = fmt.Errorf("saving the undo file: %w", err)
	}
}

func (f *undoFile) replace(lines []undoLine) {
	if f.err = f.write(lines); f.err != nil {
		f.err = fmt.Errorf("saving the undo file: %w", f.err)
	}
}

func (f *undoFile) write(lines []undoLine) error {
	if len(lines) == 0 {
		return errors.Join(f.remove(f.path), f.remove(f.draft()))
	}
	var data bytes.Buffer
	for _, line := range lines {
		if err := json.NewEncoder(&data).Encode(line); err != nil {
			return err
		}
	}
	if err := f.writeDraft(data.Bytes()); err != nil {
		return err
	}
	return os.Rename(f.draft(), f.path)
}

func (f *undoFile) draft() string { return f.path + ".new" }

func (f *undoFile) writeDraft(data []byte) error {
	if err := errors.Join(os.MkdirAll(filepath.Dir(f.path), 0o700), f.remove(f.draft())); err != nil {
		return err
	}
	return os.WriteFile(f.draft(), data, 0o600)
}

// remove succeeds for a file that is not there, even if its folder is read-only or is no folder.
func (*undoFile) remove(name string) error {
	if _, err := os.Lstat(name); errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return os.RemoveAll(name)
}

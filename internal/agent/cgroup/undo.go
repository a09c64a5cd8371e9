package cgroup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"k8s.io/klog/v2"
)

const (
	undoName   = "undo.jsonl"
	undoFormat = 1
)

// undoFile holds the text of each control file from before Gleaner first wrote it. A line is appended ahead
// of that write, so that a crash at any point can be undone. It is never synced: cgroups do not outlive
// the page cache, and suppression must not wait for a disk.
type undoFile struct {
	path      string
	originals map[Group]map[string]string
	stale     bool // the file has lines that no longer count
	// err is of the last write. A full disk is reported, and does not stop suppression.
	err error
}

type undoLine struct {
	Format int    `json:"format"`
	Group  Group  `json:"cgroup"`
	File   string `json:"file"`
	Text   string `json:"text"`
}

func openUndoFile(stateDir string) (*undoFile, error) {
	u := &undoFile{path: filepath.Join(stateDir, undoName), originals: map[Group]map[string]string{}}
	data, err := os.ReadFile(u.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for text := range bytes.Lines(data) {
		var line undoLine
		switch err := json.Unmarshal(text, &line); {
		case line.Format > undoFormat:
			return nil, fmt.Errorf("%s has format %d, from a later release: run that release's agent cleanup first", u.path, line.Format)
		case err != nil || line.Format != undoFormat:
			// The write that a torn line was to precede never happened.
			klog.InfoS("Skipping a damaged line", "file", u.path)
			u.stale = true
		default:
			u.remember(line)
		}
	}
	if u.stale {
		u.err = u.rewrite()
	}
	return u, nil
}

func (u *undoFile) original(g Group, file string) (string, bool) {
	text, recorded := u.originals[g][file]
	return text, recorded
}

func (u *undoFile) remember(line undoLine) {
	if u.originals[line.Group] == nil {
		u.originals[line.Group] = map[string]string{}
	}
	u.originals[line.Group][line.File] = line.Text
}

// record keeps a file's text, unless it has an earlier one.
func (u *undoFile) record(g Group, file string, text string) {
	if _, recorded := u.original(g, file); recorded {
		return
	}
	line := undoLine{undoFormat, g, file, text}
	u.remember(line)
	f, err := os.OpenFile(u.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		err = errors.Join(json.NewEncoder(f).Encode(line), f.Close())
	}
	if err != nil {
		u.err = fmt.Errorf("saving the undo file: %w", err)
	}
}

// forget leaves the line in the file until the next prune. Restoring a value twice does no harm.
func (u *undoFile) forget(g Group, file string) {
	if delete(u.originals[g], file); len(u.originals[g]) == 0 {
		delete(u.originals, g)
	}
	u.stale = true
}

func (u *undoFile) prune(keep func(Group) bool) {
	before := len(u.originals)
	maps.DeleteFunc(u.originals, func(g Group, _ map[string]string) bool { return !keep(g) })
	// Something else may have removed the file.
	if u.stale || len(u.originals) != before || u.err != nil || before > 0 && !exists(u.path) {
		u.err = u.rewrite()
	}
}

func (u *undoFile) rewrite() error {
	u.stale = false
	if len(u.originals) == 0 {
		return os.RemoveAll(u.path)
	}
	var data bytes.Buffer
	var errs []error
	for g, files := range u.originals {
		for file, text := range files {
			errs = append(errs, json.NewEncoder(&data).Encode(undoLine{undoFormat, g, file, text}))
		}
	}
	if err := errors.Join(append(errs, os.WriteFile(u.path+".new", data.Bytes(), 0o600))...); err != nil {
		return fmt.Errorf("saving the undo file: %w", err)
	}
	return os.Rename(u.path+".new", u.path)
}

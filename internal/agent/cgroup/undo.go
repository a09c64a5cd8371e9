package cgroup

import (
	"maps"
	"path/filepath"

	"k8s.io/apimachinery/pkg/util/sets"
)

// undoLog holds the text of each control file from before Gleaner first wrote it. That is saved ahead of the write,
// so that a crash at any point can be undone. It is saved twice, in the undo file and in an attribute of the cgroup,
// and either copy is enough.
type undoLog struct {
	undoFile

	tree      *Tree
	originals map[Group]map[string]string
	stale     sets.Set[Group] // whose saved copies have originals that no longer count

	// unmarked are the cgroups that were there at the start, and had no attribute.
	unmarked sets.Set[Group]
	// incomplete is whether an earlier agent may have limited one of those, and its record be lost.
	incomplete bool
}

// openUndoLog cannot fail: whatever has become of the state directory, pods must still be limited.
func openUndoLog(tree *Tree, stateDir string) *undoLog {
	u := &undoLog{
		undoFile:  undoFile{path: filepath.Join(stateDir, undoName)},
		tree:      tree,
		originals: map[Group]map[string]string{},
		stale:     sets.New[Group](),
		unmarked:  sets.New[Group](),
	}
	// Where cgroups take no attributes, nothing shows that the disk was full for a while.
	mayHaveGaps := u.hasNeighbours() && (!u.present() || !tree.keepsAttributes())
	lines, damaged := u.read()
	u.incomplete = damaged || mayHaveGaps || !u.writable()
	for _, line := range lines {
		u.remember(line.Group, line.File, line.Text)
	}
	for _, g := range tree.belowPods() {
		marked := tree.readOriginals(g)
		if len(marked) == 0 {
			u.unmarked.Insert(g)
		}
		for file, text := range marked {
			u.remember(g, file, text)
		}
	}
	if damaged {
		u.replace(u.lines())
	}
	return u
}

func (u *undoLog) original(g Group, file string) (string, bool) {
	text, recorded := u.originals[g][file]
	return text, recorded
}

func (u *undoLog) remember(g Group, file, text string) {
	if u.originals[g] == nil {
		u.originals[g] = map[string]string{}
	}
	u.originals[g][file] = text
}

// record keeps a file's text, unless it has an earlier one.
func (u *undoLog) record(g Group, file, text string) {
	if _, recorded := u.original(g, file); recorded {
		return
	}
	u.remember(g, file, text)
	u.tree.writeOriginals(g, u.originals[g])
	u.append(undoLine{undoFormat, g, file, text})
}

// forget leaves the saved copies until the next prune. Restoring a value twice does no harm.
func (u *undoLog) forget(g Group, file string) {
	if _, recorded := u.original(g, file); !recorded {
		return
	}
	if delete(u.originals[g], file); len(u.originals[g]) == 0 {
		delete(u.originals, g)
	}
	u.stale.Insert(g)
}

func (u *undoLog) prune(keep func(Group) bool) {
	before := len(u.originals)
	maps.DeleteFunc(u.originals, func(g Group, _ map[string]string) bool { return !keep(g) })
	for g := range u.stale {
		u.tree.writeOriginals(g, u.originals[g])
	}
	// Something else may have removed the file.
	if len(u.stale) > 0 || len(u.originals) != before || u.err != nil || before > 0 && !u.present() {
		u.replace(u.lines())
	}
	clear(u.stale)
}

func (u *undoLog) lines() (lines []undoLine) {
	for g, files := range u.originals {
		for file, text := range files {
			lines = append(lines, undoLine{undoFormat, g, file, text})
		}
	}
	return lines
}

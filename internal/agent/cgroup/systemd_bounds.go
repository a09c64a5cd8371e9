package cgroup

import "sync"

// bounds holds what each cgroup's memory.high should be, for putting it back each time that systemd has rewritten the cgroup.
//
// systemd is not given it as a property. It would write a value that is seconds old, and could be held up reclaiming down to
// that, with the kubelet waiting behind it.
type bounds struct {
	texts sync.Map
}

// note comes before the write that it tells of.
func (b *bounds) note(g Group, value int64, text string) {
	if value == Unlimited {
		b.texts.Delete(g)
	} else {
		b.texts.Store(g, text)
	}
}

// putBack goes on until what it wrote is still what is wanted, so that it never undoes a newer write.
func (b *bounds) putBack(tree *Tree, g Group) error {
	for written := tree.files[MemoryHigh].unlimited; ; {
		wanted := tree.files[MemoryHigh].unlimited
		if text, bounded := b.texts.Load(g); bounded {
			wanted = text.(string)
		}
		if wanted == written {
			return nil
		}
		if err := tree.setText(g, MemoryHigh, wanted); err != nil {
			return ignoreGone(err)
		}
		written = wanted
	}
}

func (b *bounds) prune(exists func(Group) bool) {
	for g := range b.texts.Range {
		if !exists(g.(Group)) {
			b.texts.Delete(g)
		}
	}
}

// Package docs tests the manual against the product, without a cluster.
//
// Each check is a function from a piece of a page to an error. Its test runs it on the manual, which must hold enough such
// pieces, and on mistakes, which it must refuse.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// page is a Markdown file, divided into its fenced blocks and the rest.
type page struct {
	path, text, prose string
	blocks            []block
}

type block struct{ language, text string }

func repository() fs.FS { return os.DirFS("../..") }

func read(t *testing.T, file string) string {
	t.Helper()
	content, err := fs.ReadFile(repository(), file)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// filesIn lists the files below the folders that have one of the extensions.
func filesIn(t *testing.T, folders []string, extensions ...string) (files []string) {
	t.Helper()
	for _, folder := range folders {
		err := fs.WalkDir(repository(), folder, func(file string, _ fs.DirEntry, err error) error {
			if slices.Contains(extensions, path.Ext(file)) {
				files = append(files, file)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return files
}

func manual(t *testing.T) (pages []page) {
	for _, file := range filesIn(t, []string{"README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs", "test/e2e"}, ".md") {
		pages = append(pages, parse(file, read(t, file)))
	}
	return pages
}

func parse(file, text string) page {
	fenced := regexp.MustCompile("(?ms)^( *)```(\\w*)\n(.*?)^ *```$")
	p := page{path: file, text: text, prose: fenced.ReplaceAllString(text, "")}
	for _, match := range fenced.FindAllStringSubmatch(text, -1) {
		p.blocks = append(p.blocks, block{match[2], strings.ReplaceAll("\n"+match[3], "\n"+match[1], "\n")[1:]})
	}
	return p
}

// captures returns the first group of each match.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// checkAll checks the pieces of every page. It fails if there are fewer than least, or if a mistake passes.
func checkAll(t *testing.T, pieces func(page) []string, check func(page, string) error, least int, mistakes ...string) {
	t.Helper()
	count := 0
	for _, p := range manual(t) {
		for _, piece := range pieces(p) {
			count++
			if err := check(p, piece); err != nil {
				t.Errorf("%s: %s: %v", p.path, piece, err)
			}
		}
	}
	if count < least {
		t.Errorf("found only %d things to check, and expected at least %d", count, least)
	}
	for _, mistake := range mistakes {
		if check(page{path: "docs/README.md"}, mistake) == nil {
			t.Errorf("the check passes this mistake: %s", mistake)
		}
	}
}

func TestTheManualStaysShort(t *testing.T) {
	for most, files := range map[int][]string{
		2500:  {"docs/getting-started.md", "docs/tasks/run-a-job.md", "docs/tasks/troubleshoot.md"},
		25000: filesIn(t, []string{"README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs"}, ".md"),
	} {
		words := 0
		for _, file := range files {
			words += len(strings.Fields(read(t, file)))
		}
		if words > most {
			t.Errorf("%d pages from %s on have %d words, and may have %d", len(files), files[0], words, most)
		}
	}
}

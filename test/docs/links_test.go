package docs

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

// links returns the targets within the repository.
func links(p page) []string {
	return slices.DeleteFunc(captures(`\]\(([^)]*)\)`, p.prose), func(target string) bool { return strings.HasPrefix(target, "https://") })
}

// anchors returns the names that GitHub gives a page's headings.
func anchors(p page) (names []string) {
	dropped := regexp.MustCompile(`[^\pL\pN _-]`)
	for _, heading := range captures(`(?m)^#+ (.*)$`, p.prose) {
		names = append(names, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return names
}

func TestLinksResolve(t *testing.T) {
	headings := map[string][]string{}
	for _, p := range manual(t) {
		headings[p.path] = anchors(p)
	}
	checkAll(t, links, func(from page, target string) error {
		file, anchor, hasAnchor := strings.Cut(target, "#")
		if file == "" {
			file = path.Base(from.path)
		}
		file = path.Join(path.Dir(from.path), file)
		if hasAnchor && !slices.Contains(headings[file], anchor) {
			return fmt.Errorf("%s has no such heading", file)
		}
		_, err := fs.Stat(repository(), file)
		return err
	}, 100, "absent.md", "#absent", "getting-started.md#tasks", "../../README.md")
}

func TestTheIndexLinksEveryPage(t *testing.T) {
	linked := links(parse("docs/README.md", read(t, "docs/README.md")))
	for _, file := range filesIn(t, []string{"docs"}, ".md") {
		if file != "docs/README.md" && !slices.Contains(linked, strings.TrimPrefix(file, "docs/")) {
			t.Errorf("docs/README.md has no link to %s", file)
		}
	}
}

func TestPathsExist(t *testing.T) {
	paths := func(p page) []string {
		return captures("(?m)(?:^|[ `])(?:\\./)?((?:cmd|docs|hack|internal/rules|manifests|pkg|test)/[\\w./-]*\\w)", p.text)
	}
	checkAll(t, paths, func(_ page, file string) error {
		_, err := fs.Stat(repository(), file)
		return err
	}, 30, "manifests/examples/absent.yaml")
}

// sources returns the text of the code and the manifests, by file.
func sources(t *testing.T) map[string]string {
	texts := map[string]string{}
	for _, file := range filesIn(t, []string{"cmd", "internal", "pkg", "manifests", "make", "test/bench"}, ".go", ".yaml", ".txt", ".html", ".mk") {
		if !strings.HasSuffix(file, "_test.go") {
			texts[file] = read(t, file)
		}
	}
	return texts
}

func TestTheCodeCitesPagesThatExist(t *testing.T) {
	cited := 0
	for file, text := range sources(t) {
		for _, name := range captures(`\s(docs/[\w/-]+\.md)`, text) {
			cited++
			if _, err := fs.Stat(repository(), name); err != nil {
				t.Errorf("%s: %v", file, err)
			}
		}
	}
	if cited == 0 {
		t.Error("found no citation")
	}
}

func TestLabelsAndAnnotationsExist(t *testing.T) {
	const pattern = `(gleaner\.dev/[\w-]+)`
	var known []string
	for _, text := range sources(t) {
		known = append(known, captures(pattern, strings.ReplaceAll(text, `GroupName + "`, v1alpha1.GroupName))...)
	}
	checkAll(t, func(p page) []string { return captures(pattern, p.text) }, func(_ page, name string) error {
		if !slices.Contains(known, name) {
			return errors.New("the code has no such name")
		}
		return nil
	}, 25, "gleaner.dev/fallback")
}

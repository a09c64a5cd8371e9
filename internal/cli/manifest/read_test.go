package manifest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const (
	twoInYAML = "apiVersion: v1\nkind: Node\nmetadata:\n  name: a\n---\napiVersion: v1\nkind: Node\nmetadata:\n  name: b\n"
	aInJSON   = `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}`
	bInJSON   = `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "b"}}`
)

func forms(t testing.TB) map[string]string {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(aInJSON + "\r\n" + bInJSON)
	if err != nil {
		t.Fatal(err)
	}
	return map[string]string{
		"documents":                twoInYAML,
		"empty documents":          "---\n# nothing\n--- # a comment\n" + twoInYAML + "...\n---\n",
		"Windows line ends":        strings.ReplaceAll(twoInYAML, "\n", "\r\n"),
		"a byte order mark":        "\ufeff" + twoInYAML,
		"PowerShell's UTF-16":      utf16,
		"a JSON stream":            aInJSON + bInJSON,
		"JSON documents":           aInJSON + "\n---\n" + bInJSON,
		"a JSON array":             "[" + aInJSON + "," + bInJSON + "]",
		"a List with tabs":         "{\n\t\"apiVersion\": \"v1\",\n\t\"kind\": \"List\",\n\t\"note\": \"a\\/b\",\n\t\"items\": [" + aInJSON + "," + bInJSON + "]}",
		"a list of one kind":       "{apiVersion: v1, kind: NodeList, items: [{metadata: {name: a}}, {metadata: {name: b}}]}",
		"two merges, and spaces":   "apiVersion: v1\nkind: List\nitems:\n- &a " + aInJSON + "\n- <<  : *a\n  <<: [{kind: Node}]\n  metadata: {name: b}\n",
		"a merge with an override": "apiVersion: v1\nkind: List\nitems:\n- &a " + aInJSON + "\n- <<: *a\n  metadata: {name: b}\n",
	}
}

func TestReadTakesFilesAsPeopleKeepThem(t *testing.T) {
	for name, text := range forms(t) {
		objects, err := Read("f", strings.NewReader(text))
		var got []string
		for _, object := range objects {
			got = append(got, object.Version+" "+object.String())
		}
		if want := []string{`v1 f: Node "a"`, `v1 f: Node "b"`}; err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v and %v", name, got, err)
		}
	}
}

type endless struct{}

func (endless) Read(buffer []byte) (int, error) { return len(buffer), nil }

func TestReadSaysWhereItFailed(t *testing.T) {
	laughs := "a0: &a0 [x, x]\n"
	for i := range 40 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for name, test := range map[string]struct {
		stream io.Reader
		want   string
	}{
		"bad YAML in a later document": {strings.NewReader(twoInYAML + "\tlabels: {}\n"), "line 10"},
		"a tab":                        {strings.NewReader("a:\r\n\tb: c\r\n"), `line 2: found character that cannot start any token: "\tb: c"`},
		"a repeated key":               {strings.NewReader(twoInYAML + "kind: Pod\n"), `line 10: key "kind" already set`},
		"a repeated key by a merge":    {strings.NewReader(twoInYAML + "<<: {spec: {}}\nkind: Pod\n"), `line 11: key "kind" already set`},
		"a repeated key in a merge":    {strings.NewReader(twoInYAML + "<<: {a: 1, a: 2}\n"), `line 10: key "a" already set`},
		"a merge in a comment":         {strings.NewReader("# <<: *a\n" + twoInYAML + "kind: Pod\n"), `line 11: key "kind" already set`},
		"a repeated key in JSON":       {strings.NewReader(`{"kind": "Node", "kind": "Pod"}`), `duplicate field "kind"`},
		"bad JSON in a later document": {strings.NewReader(aInJSON + "\n" + `{"kind" "Node"}`), "line 2, column 9"},
		"JSON that is cut short":       {strings.NewReader(aInJSON[:30]), "unexpected end"},
		"no kind":                      {strings.NewReader(twoInYAML + "---\nspec: {}\n"), "document 3: is not a Kubernetes object"},
		"prose":                        {strings.NewReader("hello"), "document 1: is not a Kubernetes object"},
		"a stream without end":         {endless{}, "larger than the limit of 64 MiB"},
		"nested aliases":               {strings.NewReader(laughs), "excessive aliasing"},
		"many aliases of a long text":  {strings.NewReader("a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 100) + "]"), "larger than the limit"},
		"deep nesting":                 {strings.NewReader(strings.Repeat("[", 100_000)), "max depth"},
	} {
		objects, err := Read("f.yaml", test.stream)
		if objects != nil || err == nil || !strings.HasPrefix(err.Error(), "f.yaml: ") || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %d objects and %v, want %q", name, len(objects), err, test.want)
		}
	}
}

// FuzzRead requires that whatever is read holds only JSON's values, and can be read back as JSON.
func FuzzRead(f *testing.F) {
	for _, text := range forms(f) {
		f.Add([]byte(text))
	}
	f.Add([]byte("apiVersion: v1\nkind: X\nv: [.nan, 2001-01-01, !!binary aGk=, 0x1F, 18446744073709551615, {1: 2}]"))
	f.Fuzz(func(t *testing.T, text []byte) {
		objects, _ := Read("f", bytes.NewReader(text))
		for _, object := range objects {
			encoded, err := json.Marshal([]any{map[string]any{"apiVersion": "v1", "kind": "Holder", "held": object.Fields}})
			if err != nil {
				t.Fatal(err)
			}
			if again, err := Read("f", bytes.NewReader(encoded)); len(again) != 1 && !strings.Contains(fmt.Sprint(err), "duplicate field") {
				t.Fatalf("%s is not read back: %v", encoded, err)
			}
		}
	})
}

// Package manifest reads Kubernetes objects from files as people keep them, and says where a fault lies.
package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strings"

	yaml "go.yaml.in/yaml/v2" // kubectl's parser, so that yes and no mean what they mean to kubectl
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	strictjson "sigs.k8s.io/json"
)

// MaxFileSize is the most bytes that one file may hold, also once its YAML aliases are expanded.
const MaxFileSize = 64 << 20

var (
	errTooLarge = fmt.Errorf("is larger than the limit of %d MiB", MaxFileSize>>20)

	mergeKey = regexp.MustCompile(`<<[ \t]*:`)
)

// Object is one Kubernetes object of a file.
type Object struct {
	schema.GroupVersionKind
	File string
	Name string
	// Fields holds the values of JSON, with whole numbers as int64.
	Fields map[string]any
}

// String says where the object is, for messages.
func (o Object) String() string {
	return fmt.Sprintf("%s: %s %q", o.File, o.Kind, o.Name)
}

// Read returns the objects of a stream of YAML or JSON documents, with Lists taken apart.
func Read(file string, stream io.Reader) ([]Object, error) {
	documents, err := readDocuments(stream)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	var objects []Object
	for i, document := range documents {
		if document == nil {
			continue
		}
		if objects, err = appendObjects(objects, file, policyOfValues(document), schema.GroupVersionKind{}); err != nil {
			return nil, fmt.Errorf("%s: document %d: %w", file, i+1, err)
		}
	}
	return objects, nil
}

func readDocuments(stream io.Reader) ([]any, error) {
	text, err := io.ReadAll(io.LimitReader(stream, MaxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > MaxFileSize {
		return nil, errTooLarge
	}
	if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err != nil {
		return nil, err
	}
	// JSON comes first, as YAML takes neither a stream of its values nor all of its escapes.
	documents, jsonErr := jsonDocuments(text)
	if jsonErr == nil {
		return documents, nil
	}
	if documents, err = yamlDocuments(text); err != nil && utilyaml.IsJSONBuffer(bytes.TrimLeft(text, "[ \t\r\n")) {
		return nil, fmt.Errorf("%w; or, read as YAML: %w", jsonErr, err)
	}
	return documents, err
}

func jsonDocuments(text []byte) ([]any, error) {
	var documents []any
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		start := decoder.InputOffset()
		var raw json.RawMessage
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, cmp.Or(CheckJSON(text, int(start)), err)
		}
		var document any
		duplicates, err := strictjson.UnmarshalStrict(raw, &document, strictjson.DisallowDuplicateFields)
		if err := errors.Join(append(duplicates, err)...); err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
}

// CheckJSON reports the line and column of the first syntax error in text[start:], which should be one JSON value.
func CheckJSON(text []byte, start int) error {
	err := json.Unmarshal(text[start:], new(json.RawMessage))
	syntax, ok := errors.AsType[*json.SyntaxError](err)
	if !ok {
		return err
	}
	before := text[:start+max(int(syntax.Offset)-1, 0)]
	line, column := 1+bytes.Count(before, []byte("\n")), len(before)-bytes.LastIndexByte(before, '\n')
	return fmt.Errorf("invalid JSON at line %d, column %d: %w", line, column, err)
}

func yamlDocuments(text []byte) ([]any, error) {
	// Strict decoding refuses a repeated key, but also one that overrides a merged mapping.
	// So it judges a copy in which each merge is an ordinary key.
	merges := 0
	documents, err := parseYAML(mergeKey.ReplaceAllFunc(text, func([]byte) []byte {
		merges++
		return fmt.Appendf(nil, "<<%d:", merges)
	}), true)
	if err != nil || merges == 0 {
		return documents, err
	}
	return parseYAML(text, false)
}

func parseYAML(text []byte, strict bool) ([]any, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.SetStrict(strict)
	var documents []any
	for room := MaxFileSize; ; {
		var document any
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, quoteBadCharacter(err, text)
		}
		if documents = append(documents, asJSON(document, &room)); room < 0 {
			return nil, errTooLarge
		}
	}
}

// quoteBadCharacter shows the line, as the character is most often a tab, which an editor hides.
func quoteBadCharacter(err error, text []byte) error {
	if !strings.HasSuffix(err.Error(), "cannot start any token") {
		return err
	}
	number := 1 // the parser leaves that one out
	_, _ = fmt.Sscanf(err.Error(), "yaml: line %d", &number)
	for line := range bytes.Lines(text) {
		if number--; number == 0 {
			return fmt.Errorf("%w: %.40q", err, bytes.TrimRight(line, "\r\n"))
		}
	}
	return err
}

// asJSON turns YAML's values into JSON's, and takes the size of their text off room.
func asJSON(value any, room *int) any {
	switch value := value.(type) {
	case map[any]any:
		fields := make(map[string]any, len(value))
		for key, member := range value {
			name, isString := key.(string)
			if !isString {
				name = fmt.Sprint(key)
			}
			if *room -= len(name); *room < 0 {
				return nil
			}
			fields[name] = asJSON(member, room)
		}
		return fields
	case []any:
		for i := range value {
			value[i] = asJSON(value[i], room)
		}
	case string:
		*room -= len(value)
	case int:
		return int64(value)
	case float64:
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return fmt.Sprint(value)
		}
	}
	return value
}

// appendObjects takes lists apart. The items of a list such as NodeList need not repeat their kind.
func appendObjects(objects []Object, file string, value any, implied schema.GroupVersionKind) ([]Object, error) {
	items, isList := value.([]any)
	if !isList {
		fields, _ := value.(map[string]any)
		apiVersion, _ := fields["apiVersion"].(string)
		kind, _ := fields["kind"].(string)
		gvk := schema.FromAPIVersionAndKind(cmp.Or(apiVersion, implied.GroupVersion().String()), cmp.Or(kind, implied.Kind))
		if gvk.Kind == "" || gvk.Version == "" {
			return nil, errors.New("is not a Kubernetes object: it needs an apiVersion and a kind")
		}
		itemKind, named := strings.CutSuffix(gvk.Kind, "List")
		if items, isList = fields["items"].([]any); !named || !isList {
			metadata, _ := fields["metadata"].(map[string]any)
			name, _ := metadata["name"].(string)
			return append(objects, Object{GroupVersionKind: gvk, File: file, Name: name, Fields: fields}), nil
		}
		implied = gvk.GroupVersion().WithKind(itemKind)
	}
	for i, item := range items {
		if _, isObject := item.(map[string]any); !isObject {
			return nil, fmt.Errorf("items[%d]: is not a Kubernetes object", i)
		}
		var err error
		if objects, err = appendObjects(objects, file, item, implied); err != nil {
			return nil, fmt.Errorf("items[%d]: %w", i, err)
		}
	}
	return objects, nil
}

package docs

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/kubernetes/scheme"
	strictjson "sigs.k8s.io/json"
	podgroup "sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"
	"sigs.k8s.io/yaml"

	"gleaner.dev/gleaner/internal/cli"
)

func encode(t *testing.T, value any) []byte {
	t.Helper()
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// decodeStrictly decodes as the API server does under kubectl's default validation.
func decodeStrictly(t *testing.T, value, into any) error {
	faults, err := strictjson.UnmarshalStrict(encode(t, value), into)
	return errors.Join(append(faults, err)...)
}

// checkPolicy runs kubectl gleaner check. An example must not earn a warning either.
func checkPolicy(t *testing.T, policy map[string]any) error {
	var out, complaints bytes.Buffer
	streams := genericiooptions.IOStreams{In: bytes.NewReader(encode(t, policy)), Out: &out, ErrOut: &complaints}
	if cli.Run(t.Context(), []string{"check", "-f", "-"}, streams) != 0 || complaints.Len() > 0 {
		return errors.New(complaints.String())
	}
	return nil
}

// Every document must be a whole object, a part of a pod template, or chart values.
func TestYAMLIsAccepted(t *testing.T) {
	chart, kinds := chartSchema(t), runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(kinds), podgroup.AddToScheme(kinds)); err != nil {
		t.Fatal(err)
	}
	documents := func(p page) (found []string) {
		for _, b := range p.blocks {
			if b.language == "yaml" {
				found = append(found, strings.Split(b.text, "\n---\n")...)
			}
		}
		return found
	}
	checkAll(t, documents, func(_ page, document string) error {
		var fields map[string]any
		if err := yaml.UnmarshalStrict([]byte(document), &fields); err != nil {
			return err
		}
		switch {
		case fields["kind"] == "ReclaimPolicy":
			return checkPolicy(t, fields)
		case fields["kind"] != nil:
			object, err := kinds.New((&unstructured.Unstructured{Object: fields}).GroupVersionKind())
			if err != nil {
				return err
			}
			return decodeStrictly(t, fields, object)
		case fields["metadata"] != nil || fields["spec"] != nil:
			return decodeStrictly(t, fields, &corev1.PodTemplateSpec{})
		default:
			return checkValues(t, chart, fields)
		}
	}, 10,
		"{apiVersion: v1, kind: Job}",
		"{apiVersion: batch/v1, kind: Job, spec: {schedulerName: gleaner}}",
		"{apiVersion: gleaner.dev/v1alpha1, kind: ReclaimPolicy, metadata: {name: default}, spec: {settings: {thresholds: {memoryEvictPercent: 101}}}}",
		"metadata: {annotations: {gleaner.dev/suppression-tolerance: 1.5}}",
		"template: {}",
		"policy: {spec: {nodePools: [{name: all, nodeSelector: {}}]}}",
		"scheduler: {pluginArgs: {Headroom: {maxReportAge: 0s}}}",
		"scheduler: {pluginArgs: {FairShare: {takeBack: 10m}}}",
	)
}

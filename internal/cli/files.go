package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"gleaner.dev/gleaner/internal/cli/importer"
	"gleaner.dev/gleaner/internal/cli/manifest"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

var manifestExtensions = []string{"yaml", "yml", "json"}

// addFilesFlag adds -f, which may be repeated.
func addFilesFlag(cmd *cobra.Command, files *[]string, usage string) {
	cmd.Flags().StringArrayVarP(files, "filename", "f", nil, usage+": a file, a folder, or - for standard input")
	runtime.Must(cmd.MarkFlagFilename("filename", manifestExtensions...))
}

// inputs are the objects of the -f files.
type inputs struct {
	paths      []string
	policies   []manifest.Object
	nodes      []corev1.Node
	namespaces []corev1.Namespace
	configs    []manifest.Object // the peers'
	// No command reads the rest: peers' objects that the user must replace, and others.
	lost, skipped []string
}

// readInputs returns what it could read, even with an error.
func (a *app) readInputs(paths []string) (*inputs, error) {
	in := &inputs{paths: paths}
	if len(paths) == 0 {
		return in, errors.New("name a file with -f, or standard input with -f -")
	}
	var errs []error
	for _, path := range paths {
		objects, err := a.readObjects(path)
		errs = append(errs, err)
		for _, object := range objects {
			errs = append(errs, in.add(object))
		}
	}
	return in, errors.Join(errs...)
}

func (a *app) readObjects(path string) ([]manifest.Object, error) {
	if path == "-" {
		return manifest.Read("standard input", a.In)
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return readFile(path)
	}
	entries, err := os.ReadDir(path)
	errs := []error{err}
	var all []manifest.Object
	for _, entry := range entries {
		if extension := strings.TrimPrefix(filepath.Ext(entry.Name()), "."); !entry.IsDir() && slices.Contains(manifestExtensions, strings.ToLower(extension)) {
			objects, err := readFile(filepath.Join(path, entry.Name()))
			all, errs = append(all, objects...), append(errs, err)
		}
	}
	return all, errors.Join(errs...)
}

func readFile(path string) ([]manifest.Object, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return manifest.Read(path, file)
}

func (in *inputs) add(object manifest.Object) error {
	// A misspelt kind would be skipped, and leave part of a configuration.
	meant := manifest.Nearest(object.Kind, []string{policyKind, "AdminQoSConfiguration", "ClusterColocationProfile", "ConfigMap"})
	if meant == "" && object.Group == v1alpha1.GroupName && object.Kind != "NodeHeadroom" {
		meant = policyKind
	}
	switch {
	case meant != "" && meant != object.Kind:
		return fmt.Errorf("%s: unknown kind; did you mean %s?", object, meant)
	case object.Kind == policyKind:
		in.policies = append(in.policies, object)
	case object.Kind == "Node" && object.Group == "":
		node, errs := decodeNode(object)
		in.nodes = append(in.nodes, node)
		return faultsOf(object, errs)
	case object.Kind == "Namespace" && object.Group == "":
		labelled, errs := decodeNode(object)
		in.namespaces = append(in.namespaces, corev1.Namespace{ObjectMeta: labelled.ObjectMeta})
		return faultsOf(object, errs)
	case importer.IsConfig(object):
		in.configs = append(in.configs, object)
	case importer.Instead(object) != "":
		in.lost = append(in.lost, fmt.Sprintf("%s: not carried over: %s", object, importer.Instead(object)))
	default:
		in.skipped = append(in.skipped, object.String())
	}
	return nil
}

// decodeNode reads only what the rules need, so that the fields of any Kubernetes version pass.
func decodeNode(object manifest.Object) (corev1.Node, field.ErrorList) {
	at := func(section, name string) (*field.Path, any) {
		value, _, _ := unstructured.NestedFieldNoCopy(object.Fields, section, name)
		return field.NewPath(section, name), value
	}
	var node corev1.Node
	node.Name = object.Name
	labelsPath, labels := at("metadata", "labels")
	annotationsPath, annotations := at("metadata", "annotations")
	capacityPath, capacity := at("status", "capacity")
	errs := slices.Concat(
		manifest.Decode(labelsPath, labels, &node.Labels),
		manifest.Decode(annotationsPath, annotations, &node.Annotations),
		manifest.Decode(capacityPath, capacity, &node.Status.Capacity),
	)
	return node, errs
}

// nameUnread names the objects that no command reads, and those that this one does not.
func (a *app) nameUnread(in *inputs, unread []manifest.Object) {
	sayEach(a.ErrOut, "warning", in.lost)
	sayEach(a.ErrOut, "skipped", in.skipped)
	for _, namespace := range in.namespaces {
		say(a.ErrOut, "skipped: Namespace %q", namespace.Name)
	}
	for _, object := range unread {
		say(a.ErrOut, "skipped: %s", object)
	}
}

// readPolicy returns the one policy of the -f files, if agents would accept it, and their nodes.
func (a *app) readPolicy(paths []string) (*v1alpha1.ReclaimPolicySpec, []corev1.Node, error) {
	in, err := a.readInputs(paths)
	if err != nil {
		return nil, nil, err
	}
	a.nameUnread(in, in.configs)
	spec, err := in.policy()
	return spec, in.nodes, err
}

func (in *inputs) policy() (*v1alpha1.ReclaimPolicySpec, error) {
	switch len(in.policies) {
	case 0:
		return nil, in.nothingFound("a ReclaimPolicy; kubectl gleaner import makes one from a peer's configuration")
	case 1:
		decoded, unread := decodePolicy(in.policies[0])
		return &decoded.Spec, faultsOf(in.policies[0], unread.with(policy.Validate(&decoded.Spec)))
	default:
		return nil, fmt.Errorf("found a ReclaimPolicy in %s and another in %s, and a cluster has only one", in.policies[0].File, in.policies[1].File)
	}
}

func (in *inputs) nothingFound(wanted string) error {
	return fmt.Errorf("%s: found nothing to read: expected %s", strings.Join(in.paths, ", "), wanted)
}

// faultsOf returns an error with a line for each fault, or nil.
func faultsOf(object manifest.Object, faults field.ErrorList) error {
	errs := make([]error, len(faults))
	for i, fault := range faults {
		errs[i] = fmt.Errorf("%s: %w", object, fault)
	}
	return errors.Join(errs...)
}

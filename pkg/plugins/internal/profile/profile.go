// Package profile is what the plugins share about the scheduler profile that they run in.
package profile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/metrics/legacyregistry"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"
	strictjson "sigs.k8s.io/json"
)

// Preemptor is what Gang needs of the HeadroomPreemption plugin: preemption in steps.
type Preemptor interface {
	fwk.Plugin
	// Choose picks one of the nodes and its victims, or nil. The pods in doomed are already chosen, and not yet evicted.
	Choose(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo, doomed []*corev1.Pod) (preemption.Candidate, error)
	// Doom takes the victims out of their teams' shares. Call it within the cycle that chose them.
	Doom(pod *corev1.Pod, victims []*corev1.Pod)
	// Evict preempts the victims that Choose returned.
	Evict(ctx context.Context, pod *corev1.Pod, choice preemption.Candidate) error
}

// DecodeArgs lays a plugin's configured args over the defaults in args. Unlike upstream's, it refuses unknown fields.
func DecodeArgs[T any](configured runtime.Object, args *T) error {
	if configured == nil {
		return nil
	}
	raw, ok := configured.(*runtime.Unknown)
	if !ok {
		return fmt.Errorf("args must be JSON or YAML, not %T", configured)
	}
	if len(raw.Raw) == 0 {
		return nil
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(raw.Raw, &fields); err != nil {
		return fmt.Errorf("args: %w", err)
	}
	// One field at a time, because the error of a malformed duration does not say where it was.
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		single, err := json.Marshal(map[string]json.RawMessage{name: fields[name]})
		if err != nil {
			return err
		}
		strictErrs, err := strictjson.UnmarshalStrict(single, args)
		if err := errors.Join(append(strictErrs, err)...); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

// Mark is a fact about one scheduling cycle that a plugin leaves for the others.
type Mark fwk.StateKey

const (
	// Rehearsal means that Gang is only trying whether the pod would fit.
	Rehearsal Mark = "gleaner.dev/rehearsal"
	// Gathering means that the rehearsal asks where the pod would fit once other gangs' and lone reclaimed pods have ended.
	Gathering Mark = "gleaner.dev/gathering"
	// Ganged means that the pod may not preempt by itself, because its gang is not yet whole.
	Ganged Mark = "gleaner.dev/ganged"
)

// Set leaves the mark.
func (m Mark) Set(state fwk.CycleState) { state.Write(fwk.StateKey(m), m) }

// On reports whether the mark was left.
func (m Mark) On(state fwk.CycleState) bool {
	_, err := state.Read(fwk.StateKey(m))
	return err == nil
}

// Clone implements fwk.StateData.
func (m Mark) Clone() fwk.StateData { return m }

// PodIndex looks up the scheduler's pods by one key. Unlike the snapshot, it may be read outside a scheduling cycle.
type PodIndex struct {
	name    string
	indexer cache.Indexer
}

// IndexPods indexes pods by key, once for all profiles. Pods whose key is empty are left out.
func IndexPods(handle fwk.Handle, name string, key func(*corev1.Pod) string) (PodIndex, error) {
	informer := handle.SharedInformerFactory().Core().V1().Pods().Informer()
	index := PodIndex{name: name, indexer: informer.GetIndexer()}
	if _, exists := index.indexer.GetIndexers()[name]; exists {
		return index, nil
	}
	return index, informer.AddIndexers(cache.Indexers{name: func(object any) ([]string, error) {
		if value := key(object.(*corev1.Pod)); value != "" {
			return []string{value}, nil
		}
		return nil, nil
	}})
}

// Get returns the pods with this key.
func (i PodIndex) Get(key string) []*corev1.Pod {
	objects, _ := i.indexer.ByIndex(i.name, key) // fails only for an unknown index
	pods := make([]*corev1.Pod, len(objects))
	for n, object := range objects {
		pods[n] = object.(*corev1.Pod)
	}
	return pods
}

// OnChange calls changed for each of the informer's events. before is nil for a new object, and after for a deleted one.
// initial is true for the objects that were there at start-up.
func OnChange[T any](informer cache.SharedInformer, changed func(before, after *T, initial bool)) error {
	_, err := Follow(informer, changed)
	return err
}

// Follow is OnChange for a caller that must know when changed has seen the initial objects. The scheduler starts once the informers have them.
func Follow[T any](informer cache.SharedInformer, changed func(before, after *T, initial bool)) (cache.ResourceEventHandlerRegistration, error) {
	return informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(object any, initial bool) { changed(nil, object.(*T), initial) },
		UpdateFunc: func(before, after any) { changed(before.(*T), after.(*T), false) },
		DeleteFunc: func(object any) {
			if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			if before, ok := object.(*T); ok {
				changed(before, nil, false)
			}
		},
	})
}

// RegisterMetrics adds to kube-scheduler's /metrics, with a prefix and the profile as a label.
func RegisterMetrics(handle fwk.Handle, collectors ...prometheus.Collector) error {
	registry := prometheus.WrapRegistererWith(prometheus.Labels{"profile": handle.ProfileName()},
		prometheus.WrapRegistererWithPrefix("gleaner_scheduler_", legacyregistry.Registerer()))
	for _, collector := range collectors {
		registry.Unregister(collector) // that of an earlier scheduler in this process
		if err := registry.Register(collector); err != nil {
			return err
		}
	}
	return nil
}

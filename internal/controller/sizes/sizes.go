// Package sizes keeps the record of what each workload has used. Every replica learns from the same reports, and the leader stores the result.
package sizes

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"gleaner.dev/gleaner/internal/controller/installed"
	"gleaner.dev/gleaner/internal/controller/reports"
	"gleaner.dev/gleaner/internal/controller/watched"
	"gleaner.dev/gleaner/internal/rules/sizing"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	recordsKey = "records"
	saveEvery  = time.Minute
	saveLimit  = 10 * time.Second
	loadRetry  = 5 * time.Second
)

// Sizes holds the records.
type Sizes struct {
	mgr manager.Manager
	key client.ObjectKey

	mu              sync.Mutex
	records         sizing.Records
	loaded, unsaved bool
}

// Register adds the jobs to the manager. namespace is that of the ConfigMap.
func Register(mgr manager.Manager, nodes *reports.Reports, namespace string) (*Sizes, error) {
	s := &Sizes{mgr: mgr, key: client.ObjectKey{Namespace: namespace, Name: installed.SizesConfigMap}, records: sizing.Records{}}
	return s, errors.Join(nodes.OnRun(s.learn), mgr.Add(watched.Everywhere(s.load)), mgr.Add(manager.RunnableFunc(s.keepSaved)))
}

// Of returns a workload's record.
func (s *Sizes) Of(namespace, workload string) sizing.Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.records.Of(time.Now(), namespace, workload)
}

func (s *Sizes) learn(run *v1alpha1.Run, initial bool) {
	// The stored records may have counted it already. The other endings only raise a size, which can be done twice.
	if initial && run.Ending == v1alpha1.RunWhole {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records.Learn(time.Now(), run)
	s.unsaved = true
}

func (s *Sizes) load(ctx context.Context) error {
	var stored corev1.ConfigMap
	if wait.PollUntilContextCancel(ctx, loadRetry, true, func(ctx context.Context) (bool, error) {
		err := s.mgr.GetAPIReader().Get(ctx, s.key, &stored)
		if err != nil {
			s.mgr.GetLogger().Error(err, "The workloads' sizes are not loaded yet")
		}
		return err == nil, nil
	}) != nil {
		return nil //nolint:nilerr // the controller is stopping
	}
	records, err := sizing.Decode(stored.BinaryData[recordsKey])
	if err != nil {
		s.mgr.GetLogger().Error(err, "Learning the workloads' sizes anew")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	records.RaiseTo(s.records)
	s.records, s.loaded = records, true
	return nil
}

func (s *Sizes) keepSaved(ctx context.Context) error {
	round := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveLimit)
		defer cancel()
		if err := s.save(ctx); err != nil {
			s.mgr.GetLogger().Error(err, "The workloads' sizes are not stored")
			s.mu.Lock()
			defer s.mu.Unlock()
			s.unsaved = true
		}
	}
	wait.Until(round, saveEvery, ctx.Done())
	round()
	return nil
}

func (s *Sizes) save(ctx context.Context) error {
	s.mu.Lock()
	if !s.loaded || !s.unsaved {
		s.mu.Unlock()
		return nil
	}
	records := maps.Clone(s.records) // so that no admission waits for the encoding
	s.unsaved = false
	s.mu.Unlock()

	var stored corev1.ConfigMap
	if err := s.mgr.GetAPIReader().Get(ctx, s.key, &stored); err != nil {
		return err
	}
	records.Prune(time.Now())
	stored.BinaryData = map[string][]byte{recordsKey: records.Encode()}
	return s.mgr.GetClient().Update(ctx, &stored, client.FieldOwner(installed.Controller))
}

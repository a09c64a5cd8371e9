// Package state keeps what the agent knows across its restarts.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/internal/rules/lending/cuts"
	"gleaner.dev/gleaner/internal/rules/lending/decide"
	"gleaner.dev/gleaner/internal/rules/lending/evictions"
	"gleaner.dev/gleaner/internal/rules/policy"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	checkpointFile    = "checkpoint.json"
	findingsFile      = "findings.json"
	cpuHistoryFile    = "history-cpu"
	memoryHistoryFile = "history-memory"
	damagedSuffix     = ".damaged"

	checkpointFormat = 1
	findingsFormat   = 1
)

// Checkpoint is enough of the API server's word to protect the node after a restart without it.
type Checkpoint struct {
	Format int   `json:"format"`
	Node   *Node `json:"node"`
	// Tetragon is whether it has run on the node since the agent started, so that its own restart changes nothing.
	Tetragon bool `json:"tetragon,omitempty"`
	// Policy is the last good one, even if it has been deleted since. Paused and Draining are the newest one's switches.
	Policy           *v1alpha1.ReclaimPolicySpec `json:"policy,omitempty"`
	PolicyGeneration int64                       `json:"policyGeneration,omitempty"`
	PolicyDeleted    bool                        `json:"policyDeleted,omitempty"`
	Paused           bool                        `json:"paused,omitempty"`
	Draining         bool                        `json:"draining,omitempty"`
	Pods             []*corev1.Pod               `json:"pods,omitempty"` // the reclaimed ones, and those that may have pinned cores
	// Kubelet has its thresholds as they were last read.
	Kubelet *evictions.KubeletConfig `json:"kubelet,omitempty"`
	Tenants map[types.UID]Tenant     `json:"tenants,omitempty"`
}

// Tenant is what only the agent knows of a reclaimed pod.
type Tenant struct {
	// SuppressedSince is when the suppression rate passed the pod's tolerance.
	SuppressedSince time.Time `json:"suppressedSince,omitzero"`
	// MemoryLimit is an earlier limit, which the pod keeps until it fits in the present one.
	MemoryLimit int64 `json:"memoryLimit,omitempty"`
}

// Node is what the agent needs of its Node object.
type Node struct {
	UID            types.UID              `json:"uid"`
	Labels         map[string]string      `json:"labels,omitempty"`
	Paused         bool                   `json:"paused,omitempty"`
	Draining       bool                   `json:"draining,omitempty"`
	Runtime        string                 `json:"runtime,omitempty"` // its name, without the version
	Capacity       reclaimed.Resources    `json:"capacity"`
	Allocatable    reclaimed.Resources    `json:"allocatable"`
	HugePages      int64                  `json:"hugePages,omitempty"` // in bytes
	MemoryPressure corev1.ConditionStatus `json:"-"`                   // an old one would mislead
}

// Store is the state directory.
type Store string

func (s Store) path(name string) string { return filepath.Join(string(s), name) }

// load reports whether decode took the file. One that it refuses is set aside, for someone to look at.
func (s Store) load(name string, decode func([]byte) error) bool {
	info, err := os.Lstat(s.path(name))
	if err != nil {
		return false
	}
	var data []byte
	if info.Mode().IsRegular() {
		data, err = os.ReadFile(s.path(name))
	} else {
		err = errors.New("it is not a plain file") // and a read might never end
	}
	if err == nil {
		err = decode(data)
	}
	if err != nil {
		aside := s.path(name + damagedSuffix)
		err = errors.Join(err, os.RemoveAll(aside), os.Rename(s.path(name), aside))
		klog.ErrorS(err, "Setting a damaged file aside, and starting without it", "file", s.path(name))
	}
	return err == nil
}

// LoadCheckpoint returns the zero Checkpoint if there is no sound one.
func (s Store) LoadCheckpoint() Checkpoint {
	var stored Checkpoint
	loaded := s.load(checkpointFile, func(data []byte) error {
		if err := json.Unmarshal(data, &stored); err != nil {
			return err
		}
		if stored.Format != checkpointFormat || stored.Node == nil || slices.Contains(stored.Pods, nil) {
			return fmt.Errorf("it is not a checkpoint of format %d", checkpointFormat)
		}
		if stored.Policy == nil {
			return nil
		}
		return policy.Validate(stored.Policy).ToAggregate()
	})
	if !loaded {
		return Checkpoint{}
	}
	return stored
}

type storedFindings struct {
	cuts.Findings

	Format int `json:"format"`
}

// LoadHistory gives a lender the stored histories and findings that are sound.
func (s Store) LoadHistory(lender *decide.Lender) {
	s.load(findingsFile, func(data []byte) error {
		var stored storedFindings
		if err := json.Unmarshal(data, &stored); err != nil {
			return err
		}
		if stored.Format != findingsFormat {
			return fmt.Errorf("it does not have format %d", findingsFormat)
		}
		lender.Cuts.Recall(stored.Findings)
		return nil
	})
	if history := forecast.NewHistory(); s.load(cpuHistoryFile, history.UnmarshalBinary) {
		lender.CPUHistory = history
	}
	if history := forecast.NewHistory(); s.load(memoryHistoryFile, history.UnmarshalBinary) {
		lender.MemoryHistory = history
	}
}

func files() []string {
	return []string{checkpointFile, findingsFile, cpuHistoryFile, memoryHistoryFile}
}

// RemoveDrafts deletes the files that an agent was writing when it was killed. Each has a new name, so they would pile up.
func (s Store) RemoveDrafts() error {
	var errs []error
	for _, name := range files() {
		drafts, err := fs.Glob(os.DirFS(string(s)), "."+name+"[0-9]*")
		errs = append(errs, err)
		for _, draft := range drafts {
			errs = append(errs, os.Remove(s.path(draft)))
		}
	}
	return errors.Join(errs...)
}

// Remove deletes the files.
func (s Store) Remove() error {
	errs := []error{s.RemoveDrafts()}
	for _, name := range files() {
		for _, path := range []string{s.path(name), s.path(name + damagedSuffix)} {
			// Where the directory is read-only, or is none, even a file that is absent cannot be removed.
			if _, err := os.Lstat(path); err == nil {
				errs = append(errs, os.RemoveAll(path))
			}
		}
	}
	return errors.Join(errs...)
}

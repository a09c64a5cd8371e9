package agent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/internal/rules/lending"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	checkpointFile    = "checkpoint.json"
	cpuHistoryFile    = "history-cpu"
	memoryHistoryFile = "history-memory"
	damagedSuffix     = ".damaged"

	checkpointFormat = 1

	checkpointEvery = time.Second
	historyEvery    = 5 * time.Minute
)

// checkpoint is enough of the API server's word to protect the node after a restart without it.
type checkpoint struct {
	Format int        `json:"format"`
	Node   *nodeFacts `json:"node"`
	// Policy is the last good one, and Paused the newest one's switch.
	Policy           *v1alpha1.ReclaimPolicySpec `json:"policy,omitempty"`
	PolicyGeneration int64                       `json:"policyGeneration,omitempty"`
	Paused           bool                        `json:"paused,omitempty"`
	Pods             []*corev1.Pod               `json:"pods,omitempty"` // the reclaimed ones, and those that may have pinned cores
}

type nodeFacts struct {
	UID         types.UID           `json:"uid"`
	Labels      map[string]string   `json:"labels,omitempty"`
	Paused      bool                `json:"paused,omitempty"`
	Capacity    reclaimed.Resources `json:"capacity"`
	Allocatable reclaimed.Resources `json:"allocatable"`
}

// store is the state directory.
type store string

func (s store) path(name string) string { return filepath.Join(string(s), name) }

// load reports whether decode took the file. One that it refuses is set aside, for someone to look at.
func (s store) load(name string, decode func([]byte) error) bool {
	data, err := os.ReadFile(s.path(name))
	if err == nil {
		err = decode(data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(err, os.Rename(s.path(name), s.path(name+damagedSuffix)))
		klog.ErrorS(err, "Setting a damaged file aside, and starting without it", "file", s.path(name))
	}
	return err == nil
}

func (s store) loadCheckpoint() checkpoint {
	var stored checkpoint
	loaded := s.load(checkpointFile, func(data []byte) error {
		if err := json.Unmarshal(data, &stored); err != nil {
			return err
		}
		if stored.Format != checkpointFormat || stored.Node == nil || slices.Contains(stored.Pods, nil) {
			return fmt.Errorf("it is not a checkpoint of format %d", checkpointFormat)
		}
		return nil
	})
	if !loaded {
		return checkpoint{}
	}
	return stored
}

func (s store) loadHistory(lender *lending.Lender) {
	if history := forecast.NewHistory(); s.load(cpuHistoryFile, history.UnmarshalBinary) {
		lender.CPUHistory = history
	}
	if history := forecast.NewHistory(); s.load(memoryHistoryFile, history.UnmarshalBinary) {
		lender.MemoryHistory = history
	}
}

func (s store) remove() error {
	var errs []error
	for _, name := range []string{checkpointFile, cpuHistoryFile, memoryHistoryFile} {
		errs = append(errs, os.RemoveAll(s.path(name)), os.RemoveAll(s.path(name+damagedSuffix)))
	}
	return errors.Join(errs...)
}

// saver writes the checkpoint and the history in the background, one round at a time.
type saver struct {
	store store

	writing        sync.Mutex
	lastCheckpoint []byte // guarded by writing
	viewChanged    bool
	checkpointDue  time.Time
	historyDue     time.Time
}

func (s *saver) save(now time.Time, v *view, changed bool, lender *lending.Lender) {
	s.viewChanged = s.viewChanged || changed
	s.historyDue = cmp.Or(s.historyDue, now.Add(historyEvery))
	withHistory := !now.Before(s.historyDue)
	if !v.synced || !withHistory && (!s.viewChanged || now.Before(s.checkpointDue)) || !s.writing.TryLock() {
		return
	}
	s.viewChanged, s.checkpointDue = false, now.Add(checkpointEvery)
	var histories map[string][]byte
	if withHistory {
		s.historyDue, histories = now.Add(historyEvery), encodeHistory(lender)
	}
	go s.write(checkpointOf(v), histories)
}

// flush saves everything, and waits.
func (s *saver) flush(v *view, lender *lending.Lender) {
	if v.synced {
		s.writing.Lock()
		s.write(checkpointOf(v), encodeHistory(lender))
	}
}

func (s *saver) write(c checkpoint, histories map[string][]byte) {
	defer s.writing.Unlock()
	var errs []error
	if encoded, err := json.Marshal(c); err != nil {
		errs = append(errs, err)
	} else if !bytes.Equal(encoded, s.lastCheckpoint) {
		if err := renameio.WriteFile(s.store.path(checkpointFile), encoded, 0o600); err != nil {
			errs, encoded = append(errs, err), nil
		}
		s.lastCheckpoint = encoded
	}
	for name, data := range histories {
		errs = append(errs, renameio.WriteFile(s.store.path(name), data, 0o600))
	}
	if err := errors.Join(errs...); err != nil {
		klog.ErrorS(err, "Cannot save the agent's state")
	}
}

func checkpointOf(v *view) checkpoint {
	c := v.checkpoint
	c.Format = checkpointFormat
	for _, p := range v.pods {
		if p.isReclaimed || p.object.Status.QOSClass == corev1.PodQOSGuaranteed {
			c.Pods = append(c.Pods, p.object)
		}
	}
	slices.SortFunc(c.Pods, func(a, b *corev1.Pod) int { return cmp.Compare(a.UID, b.UID) })
	return c
}

func encodeHistory(lender *lending.Lender) map[string][]byte {
	files := map[string][]byte{}
	for name, history := range map[string]*forecast.History{cpuHistoryFile: lender.CPUHistory, memoryHistoryFile: lender.MemoryHistory} {
		if data, err := history.MarshalBinary(); err != nil {
			klog.ErrorS(err, "Cannot encode the usage history", "file", name)
		} else {
			files[name] = data
		}
	}
	return files
}

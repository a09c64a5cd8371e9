package state

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/internal/rules/lending/cuts"
	"gleaner.dev/gleaner/internal/rules/lending/decide"
)

const (
	checkpointEvery = time.Second
	historyEvery    = 5 * time.Minute
)

// Saver writes the checkpoint, the findings and the history in the background, one round at a time.
type Saver struct {
	Store Store

	writing sync.Mutex
	// These two are guarded by writing.
	written map[string][]byte // the JSON files' contents
	failed  bool

	saved         *Checkpoint
	savedFindings cuts.Findings
	checkpointDue time.Time
	historyDue    time.Time
}

// Save starts a round if one is due. A checkpoint is never changed, so a new one is another pointer.
func (s *Saver) Save(now time.Time, c *Checkpoint, lender *decide.Lender) {
	if now.Before(s.checkpointDue) || !s.writing.TryLock() {
		return
	}
	s.historyDue = cmp.Or(s.historyDue, now.Add(historyEvery))
	findings, withHistory := lender.Cuts.Findings(), !now.Before(s.historyDue)
	if !withHistory && !s.failed && c == s.saved && reflect.DeepEqual(findings, s.savedFindings) {
		s.writing.Unlock()
		return
	}
	s.saved, s.savedFindings, s.checkpointDue = c, findings, now.Add(checkpointEvery)
	var histories map[string][]byte
	if withHistory {
		s.historyDue, histories = now.Add(historyEvery), encodeHistory(lender)
	}
	go s.write(*c, findings, histories)
}

// Flush saves everything, and waits.
func (s *Saver) Flush(c *Checkpoint, lender *decide.Lender) {
	s.writing.Lock()
	s.write(*c, lender.Cuts.Findings(), encodeHistory(lender))
}

func (s *Saver) write(c Checkpoint, findings cuts.Findings, histories map[string][]byte) {
	defer s.writing.Unlock()
	c.Format = checkpointFormat
	errs := []error{s.writeJSON(checkpointFile, c), s.writeJSON(findingsFile, storedFindings{findings, findingsFormat})}
	for name, data := range histories {
		errs = append(errs, renameio.WriteFile(s.Store.path(name), data, 0o600))
	}
	err := errors.Join(errs...)
	// A round that has failed is tried again each second, and logged once.
	if err != nil && !s.failed {
		klog.ErrorS(err, "Cannot save the agent's state")
	}
	s.failed = err != nil
}

// writeJSON leaves a file alone that would not change.
func (s *Saver) writeJSON(name string, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil || bytes.Equal(encoded, s.written[name]) {
		return err
	}
	if err := renameio.WriteFile(s.Store.path(name), encoded, 0o600); err != nil {
		return err
	}
	if s.written == nil {
		s.written = map[string][]byte{}
	}
	s.written[name] = encoded
	return nil
}

func encodeHistory(lender *decide.Lender) map[string][]byte {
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

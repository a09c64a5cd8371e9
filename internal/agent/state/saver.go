package state

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	"k8s.io/klog/v2"

	"gleaner.dev/gleaner/internal/rules/forecast"
	"gleaner.dev/gleaner/internal/rules/lending"
)

const (
	checkpointEvery = time.Second
	historyEvery    = 5 * time.Minute
)

// Saver writes the checkpoint and the history in the background, one round at a time.
type Saver struct {
	Store Store

	writing        sync.Mutex
	lastCheckpoint []byte // guarded by writing
	saved          *Checkpoint
	checkpointDue  time.Time
	historyDue     time.Time
}

// Save starts a round if one is due. A checkpoint is never changed, so a new one is another pointer.
func (s *Saver) Save(now time.Time, c *Checkpoint, lender *lending.Lender) {
	s.historyDue = cmp.Or(s.historyDue, now.Add(historyEvery))
	withHistory := !now.Before(s.historyDue)
	if !withHistory && (c == s.saved || now.Before(s.checkpointDue)) || !s.writing.TryLock() {
		return
	}
	s.saved, s.checkpointDue = c, now.Add(checkpointEvery)
	var histories map[string][]byte
	if withHistory {
		s.historyDue, histories = now.Add(historyEvery), encodeHistory(lender)
	}
	go s.write(*c, histories)
}

// Flush saves everything, and waits.
func (s *Saver) Flush(c *Checkpoint, lender *lending.Lender) {
	s.writing.Lock()
	s.write(*c, encodeHistory(lender))
}

func (s *Saver) write(c Checkpoint, histories map[string][]byte) {
	defer s.writing.Unlock()
	c.Format = checkpointFormat
	var errs []error
	if encoded, err := json.Marshal(c); err != nil {
		errs = append(errs, err)
	} else if !bytes.Equal(encoded, s.lastCheckpoint) {
		if err := renameio.WriteFile(s.Store.path(checkpointFile), encoded, 0o600); err != nil {
			errs, encoded = append(errs, err), nil
		}
		s.lastCheckpoint = encoded
	}
	for name, data := range histories {
		errs = append(errs, renameio.WriteFile(s.Store.path(name), data, 0o600))
	}
	if err := errors.Join(errs...); err != nil {
		klog.ErrorS(err, "Cannot save the agent's state")
	}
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

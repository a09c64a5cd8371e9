// Package trial measures whether services notice reclaimed pods, by holding those back in slots chosen at random.
package trial

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"gleaner.dev/gleaner/internal/rules/lending"
)

const (
	maxPairs = 10_000
	// A hold is set for at most longestHold at a time, which leaves room for clocks that differ, and outlasts its slot by holdSlack.
	longestHold = lending.LongestHold / 2
	holdSlack   = 10 * time.Second
	liftTimeout = time.Minute
)

// Nodes are those under trial.
type Nodes interface {
	Hold(ctx context.Context, until time.Time) error
	Lift(ctx context.Context) error
	Batch(ctx context.Context) (Batch, error)
}

// Plan is the layout of a trial in time.
type Plan struct {
	Slot time.Duration
	// Settle is the start of each slot that is not read.
	Settle time.Duration
	Pairs  int
}

// NewPlan takes the window that the query looks back over.
func NewPlan(slot, duration, window time.Duration) (Plan, error) {
	switch {
	case slot < time.Second:
		return Plan{}, errors.New("--slot must be at least 1s")
	case duration/slot < 4 || duration/slot > 2*maxPairs:
		return Plan{}, fmt.Errorf("--duration must hold from 4 to %d slots", 2*maxPairs)
	case window > slot:
		return Plan{}, fmt.Errorf("the query looks back %s, so it would mix slots of %s: shorten its range, or give a longer --slot", window, slot)
	}
	// Queues take a while to drain, and a scrape to come.
	return Plan{Slot: slot, Settle: min(window+slot/3, slot), Pairs: int(duration / slot / 2)}, nil
}

// Slot is one stretch of a trial.
type Slot struct {
	Start time.Time `json:"start"`
	Held  bool      `json:"held"`
	// Value is the query's mean over the settled part, unless there is a Fault.
	Value float64 `json:"value"`
	Fault string  `json:"fault,omitempty"`
	Batch Batch   `json:"batch"`
}

// Trial is ready to run.
type Trial struct {
	Plan

	Nodes  Nodes
	Read   func(ctx context.Context, from, to time.Time) (float64, error)
	Random *rand.Rand
	// Progress is told of each slot as it begins.
	Progress func(done []Slot, held bool)
}

// Run returns the slots that ended, even with an error. A context that ends is no error. It leaves no hold.
func (t *Trial) Run(ctx context.Context) (slots []Slot, err error) {
	var held bool
	for i := 0; i < 2*t.Pairs && ctx.Err() == nil; i++ {
		if held = !held; i%2 == 0 {
			held = t.Random.IntN(2) == 0
		}
		t.Progress(slots, held)
		slot := Slot{Held: held}
		err := t.spend(ctx, &slot)
		if ctx.Err() != nil {
			err = nil
		}
		if held {
			// An interrupted trial must lift its hold too.
			lifting, cancel := context.WithTimeout(context.WithoutCancel(ctx), liftTimeout)
			err = errors.Join(err, t.Nodes.Lift(lifting))
			cancel()
		}
		if err != nil || ctx.Err() != nil {
			return slots, err
		}
		if slot.Value, err = t.Read(ctx, slot.Start.Add(t.Settle), slot.Start.Add(t.Slot)); err != nil {
			slot.Fault = err.Error()
		}
		if ctx.Err() == nil {
			slots = append(slots, slot)
		}
	}
	return slots, nil
}

// spend starts the slot's time once every node has been told.
func (t *Trial) spend(ctx context.Context, slot *Slot) error {
	for left := t.Slot; left > 0; left -= longestHold {
		asked, part := time.Now(), min(left, longestHold)
		if slot.Held {
			// The slack grows with the slot, since telling many nodes takes a while.
			if err := t.Nodes.Hold(ctx, asked.Add(part+part/5+holdSlack)); err != nil {
				return err
			}
		}
		if slot.Start.IsZero() {
			slot.Start = time.Now()
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Until(slot.Start.Add(t.Slot - left + part))):
		}
	}
	var err error
	slot.Batch, err = t.Nodes.Batch(ctx)
	if !slot.Held {
		slot.Batch.UnheldNodes, slot.Batch.Unheld = 0, "" // none was meant to be held
	}
	return err
}

package sandbox

import (
	"context"
	"fmt"
	"time"
)

// Patience is how long Poll tries. It is generous because it passes only when something is wrong.
const Patience = 2 * time.Minute

// Poll calls check until it returns nil. Otherwise the error holds the last thing that check said.
func Poll(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w (%w)", err, ctx.Err())
		case <-time.After(pause):
		}
	}
}

package replay

import (
	"encoding/csv"
	"io"
	"math"
	"strconv"
	"time"

	"gleaner.dev/gleaner/internal/cli/inspect"
	"gleaner.dev/gleaner/internal/cli/trace"
)

// predictions writes forecasts as CSV. A nil one writes nothing.
type predictions struct{ rows *csv.Writer }

func newPredictions(w io.Writer) *predictions {
	if w == nil {
		return nil
	}
	p := &predictions{csv.NewWriter(w)}
	p.write("time", "node", "cpu_peak", "memory_peak")
	return p
}

func (p *predictions) add(now time.Time, n *node) {
	if p == nil {
		return
	}
	p.write(strconv.FormatFloat(float64(now.UnixMilli())/1000, 'f', -1, 64), inspect.Cell(n.Name),
		strconv.FormatInt(n.cpu.peak, 10), strconv.FormatFloat(math.Ceil(float64(n.memory.peak)/trace.MiB), 'f', 0, 64))
}

// write leaves any error for flush to return.
func (p *predictions) write(fields ...string) { _ = p.rows.Write(fields) }

func (p *predictions) flush() error {
	if p == nil {
		return nil
	}
	p.rows.Flush()
	return p.rows.Error()
}

package forecast

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
)

// A stored history is the magic, the format's number, the fields in the order of History.transfer, and a
// CRC-32 of all that. Numbers are little-endian and 8 bytes wide, and a count goes before each list and name.
const (
	magic  = "gleaner forecast"
	format = 1
	// maxStored is above any amount or time that can be observed, squared, and far below what overflows.
	maxStored = 1e100
)

var errDamaged = errors.New("the stored history is damaged")

// MarshalBinary encodes the history.
func (h *History) MarshalBinary() ([]byte, error) {
	c := codec{data: append([]byte(magic), format)}
	h.transfer(&c)
	return binary.LittleEndian.AppendUint32(c.data, crc32.ChecksumIEEE(c.data)), nil
}

// UnmarshalBinary replaces the history with a stored one. After an error the history is as it was.
func (h *History) UnmarshalBinary(data []byte) error {
	body, ok := bytes.CutPrefix(data, []byte(magic))
	if !ok || len(body) < 1+crc32.Size {
		return errors.New("not a stored history")
	}
	if end := len(data) - crc32.Size; crc32.ChecksumIEEE(data[:end]) != binary.LittleEndian.Uint32(data[end:]) {
		return errDamaged
	}
	if body[0] != format {
		return fmt.Errorf("the stored history has format %d, and this release reads format %d", body[0], format)
	}
	stored, c := NewHistory(), codec{reading: true, data: body[1 : len(body)-crc32.Size]}
	stored.transfer(&c)
	for _, p := range stored.pods {
		stored.byID[p.id] = p
	}
	if c.failed || len(c.data) > 0 || len(stored.byID) < len(stored.pods) {
		return errDamaged
	}
	*h = *stored
	return nil
}

// transfer lists the stored fields once, for both directions.
func (h *History) transfer(c *codec) {
	h.lastMilli = int64(c.word(uint64(h.lastMilli)))
	c.numbers(&h.clock, &h.burstiness, &h.outlook.use, &h.outlook.unproven, &h.outlook.limit)
	h.outlook.transfer(c)
	c.require(h.outlook.limit >= h.outlook.use)

	c.numbers(&h.calibration.judged)
	c.array(h.calibration.beaten[:])
	list(c, &h.calibration.trials, func(t *trial) {
		c.numbers(&t.opened, &t.weight, &t.base, &t.promised, &t.highest)
		t.margin.transfer(c)
		c.require(t.opened <= h.clock)
	})

	for _, pods := range []*[]*pod{&h.pods, &h.departed} {
		list(c, pods, func(p **pod) {
			if c.reading {
				*p = &pod{}
			}
			(*p).transfer(c)
		})
	}
}

func (m *margin) transfer(c *codec) { c.numbers(&m.known, &m.novel, &m.doubt, &m.maxDoubt) }

func (p *pod) transfer(c *codec) {
	c.text(&p.id)
	c.text(&p.workload)
	c.numbers(&p.request, &p.use, &p.seen, &p.lived, &p.age, &p.trust, &p.recent, &p.mid, &p.long, &p.floor, &p.atNodePeak)
	c.array(p.daily[:])
	c.require(p.trust <= 1)
}

// codec appends values to data or, when reading, takes them from it.
type codec struct {
	data            []byte
	reading, failed bool
}

func (c *codec) require(ok bool) { c.failed = c.failed || c.reading && !ok }

func (c *codec) take(n uint64) []byte {
	if c.require(n <= uint64(len(c.data))); c.failed {
		return make([]byte, 8)
	}
	taken := c.data[:n]
	c.data = c.data[n:]
	return taken
}

func (c *codec) word(v uint64) uint64 {
	if c.reading {
		return binary.LittleEndian.Uint64(c.take(8))
	}
	c.data = binary.LittleEndian.AppendUint64(c.data, v)
	return v
}

func (c *codec) numbers(values ...*float64) {
	for _, v := range values {
		*v = math.Float64frombits(c.word(math.Float64bits(*v)))
		c.require(*v >= 0 && *v <= maxStored)
	}
}

func (c *codec) array(values []float64) {
	for i := range values {
		c.numbers(&values[i])
	}
}

func (c *codec) text(s *string) {
	if n := c.word(uint64(len(*s))); c.reading {
		*s = string(c.take(n))
	} else {
		c.data = append(c.data, *s...)
	}
}

// list grows as it reads, so a false count allocates no more than the data can fill.
func list[T any](c *codec, items *[]T, transfer func(*T)) {
	for i, n := uint64(0), c.word(uint64(len(*items))); i < n && !c.failed; i++ {
		if c.reading {
			*items = append(*items, *new(T))
		}
		transfer(&(*items)[i])
	}
}

package sizing

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"gleaner.dev/gleaner/pkg/apis/v1alpha1"
)

const (
	// MaxRecords keeps their encoding within a ConfigMap's mebibyte.
	MaxRecords = 24_000
	// recordLife outlasts the time between the runs of a monthly job.
	recordLife = 35 * 24 * time.Hour

	format = 1
)

// Records are those of all workloads. They are not safe for concurrent use.
type Records map[key]Record

type key struct {
	Namespace uint32
	Workload  uint64
}

func keyOf(namespace, workload string) key {
	short, long := fnv.New32a(), fnv.New64a()
	short.Write([]byte(namespace))
	long.Write([]byte(namespace + "/" + workload))
	return key{short.Sum32(), long.Sum64()}
}

func minutes(at time.Time) uint32 { return uint32(max(at.Unix(), 0) / 60) }

func (r *Record) expired(now time.Time) bool {
	return time.Duration(int64(minutes(now))-int64(r.Seen))*time.Minute > recordLife
}

// Of returns the zero Record for a workload that is unknown, or has not run for long.
func (r Records) Of(now time.Time, namespace, workload string) Record {
	if record := r[keyOf(namespace, workload)]; !record.expired(now) {
		return record
	}
	return Record{}
}

// Learn takes in a run.
func (r Records) Learn(now time.Time, run *v1alpha1.Run) {
	record := r.Of(now, run.Namespace, run.Workload)
	record.Learn(run)
	record.Seen = minutes(now)
	r[keyOf(run.Namespace, run.Workload)] = record
	if len(r) > MaxRecords {
		r.Prune(now)
	}
}

// RaiseTo takes in the memory that other records have seen.
func (r Records) RaiseTo(other Records) {
	for k, seen := range other {
		record := r[k]
		record.Memory[0], record.Seen = max(record.Memory[0], seen.largest()), max(record.Seen, seen.Seen)
		r[k] = record
	}
}

// Prune drops the records that have expired. If there are still too many, the namespaces with most lose their stalest,
// so that no team can push out another's.
func (r Records) Prune(now time.Time) {
	maps.DeleteFunc(r, func(_ key, record Record) bool { return record.expired(now) })
	if len(r) <= MaxRecords {
		return
	}
	keys := slices.SortedFunc(maps.Keys(r), func(a, b key) int { return cmp.Compare(r[b].Seen, r[a].Seen) })
	rank, counts := make(map[key]int, len(r)), map[uint32]int{}
	for _, k := range keys {
		rank[k] = counts[k.Namespace]
		counts[k.Namespace]++
	}
	slices.SortStableFunc(keys, func(a, b key) int { return cmp.Compare(rank[a], rank[b]) })
	// It makes some room, so that the next runs need no sorting.
	for _, k := range keys[MaxRecords*19/20:] {
		delete(r, k)
	}
}

type entry struct {
	Key    key
	Record Record
}

// Encode writes a byte for the format, and then each record in 43 bytes.
func (r Records) Encode() []byte {
	entries := make([]entry, 0, len(r))
	for k, record := range r {
		entries = append(entries, entry{k, record})
	}
	encoded, _ := binary.Append([]byte{format}, binary.LittleEndian, entries) // its fields have fixed sizes
	return encoded
}

// Decode reads what Encode wrote, or nothing.
func Decode(encoded []byte) (Records, error) {
	records := Records{}
	if len(encoded) == 0 {
		return records, nil
	}
	entries := make([]entry, (len(encoded)-1)/binary.Size(entry{}))
	if encoded[0] != format || len(encoded)-1 != binary.Size(entries) {
		return records, errors.New("the records are damaged, or of an unknown format")
	}
	err := binary.Read(bytes.NewReader(encoded[1:]), binary.LittleEndian, entries)
	for _, e := range entries {
		records[e.Key] = e.Record
	}
	return records, err
}

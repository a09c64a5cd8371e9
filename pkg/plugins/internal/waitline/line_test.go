package waitline

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
)

func waiterOf(name string, cpu int64, priority int32, created int64) *waiter {
	return &waiter{
		Shape: Shape{Tenant: placement.Tenant{Lent: reclaimed.Resources{CPU: cpu}, Priority: priority}},
		pod:   &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(time.Unix(created, 0))}},
	}
}

// fill gives the room to the waiters in turn, and counts how often it weighs a shape.
func fill(l line, room int64) (served []string, weighed int) {
	fits := func(s Shape) bool { weighed++; return s.Tenant.Lent.CPU <= room }
	for entry := range l.fitting(fits, func(*waiter) bool { return true }, new(Waker).turn) {
		served, room = append(served, entry.pod.Name), room-entry.Tenant.Lent.CPU
	}
	return served, weighed
}

func TestRoomGoesByPriorityAndThenByAgeAcrossShapes(t *testing.T) {
	l, gone := line{}, waiterOf("gone", 5, 9, 0)
	for _, entry := range []*waiter{
		waiterOf("small-4", 1, 0, 4), waiterOf("large-3", 3, 0, 3), waiterOf("small-2", 1, 0, 2), gone,
		waiterOf("large-1", 3, 0, 1), waiterOf("urgent-5", 2, 1, 5),
	} {
		l.add(entry)
	}
	l.remove(gone)
	for room, want := range map[int64][]string{
		10: {"urgent-5", "large-1", "small-2", "large-3", "small-4"},
		8:  {"urgent-5", "large-1", "small-2", "small-4"},
		1:  {"small-2"},
		0:  nil,
	} {
		if got, _ := fill(l, room); !slices.Equal(got, want) {
			t.Errorf("room for %d serves %v, want %v", room, got, want)
		}
	}
}

func TestABacklogCostsNoMoreThanItsShapes(t *testing.T) {
	l := line{}
	for created := range int64(10_000) {
		l.add(waiterOf("backlog", 100, 0, created))
	}
	l.add(waiterOf("small", 1, 0, 10_000))
	for room, want := range map[int64][]string{0: nil, 1: {"small"}, 101: {"backlog", "small"}} {
		if got, weighed := fill(l, room); !slices.Equal(got, want) || weighed > 5 {
			t.Errorf("room for %d serves %v after weighing %d times, want %v", room, got, weighed, want)
		}
	}
}

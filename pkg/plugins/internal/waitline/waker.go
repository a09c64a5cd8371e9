// Package waitline decides which waiting pods are retried, and when.
package waitline

import (
	"context"
	"math/big"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"gleaner.dev/gleaner/internal/rules/placement"
	"gleaner.dev/gleaner/internal/rules/reclaimed"
	"gleaner.dev/gleaner/pkg/plugins/internal/podgroups"
	"gleaner.dev/gleaner/pkg/plugins/internal/profile"
	"gleaner.dev/gleaner/pkg/plugins/internal/teams"
)

// cacheLag is how long the scheduler's cache, which has a handler of its own, is given to take in a change to a Node.
const cacheLag = 250 * time.Millisecond

// Waker retries waiting pods when a node gains room, and only as many as that room holds. Queueing hints cannot
// count: one free core would send a backlog of thousands through the scheduler, all but one of them in vain.
// A woken pod holds its share of the room until its attempt ends. If it leaves that unused, the next pod is woken.
type Waker struct {
	handle  fwk.Handle
	ledger  Ledger
	pods    corelisters.PodLister
	nodes   corelisters.NodeLister
	byNode  profile.PodIndex
	Wakeups prometheus.Counter
	work    chan struct{}
	First   func() // lets waiting gangs into the queue before lone pods take the room
	book    atomic.Pointer[teams.Book]
	keeping atomic.Bool // there are woken pods or claims; without any, Filter need not wait for mu at each node

	settling sync.Mutex

	// The queue calls hints with its lock held, so nothing may call the queue with mu held.
	mu        sync.Mutex
	tick      uint64 // a logical clock that orders openings and attempts
	line      line
	byUID     map[types.UID]*waiter
	holders   map[Shape][]*waiter // in the order in which they got their room
	woken     sets.Set[*waiter]   // the holders that are not being bound
	rooms     map[string]*room
	freeBits  []int
	toExamine sets.Set[string]
	claims    map[Claimant]map[string][]placement.Tenant // by node
	outside   map[string]*corev1.Pod                     // by UID, pods that are in no line, and are woken by any room
	unseen    map[string]*corev1.Node                    // changes that no attempt is known to have seen
}

// Ledger knows what the nodes lend.
type Ledger interface {
	Read(node string) (report placement.Report, expected []placement.Tenant)
	FreshSince() time.Time
	Vacant(allocatablePods int) placement.Occupancy
}

// Shape is all about a pod that decides whether there is room for it, and whose turn it is.
type Shape struct {
	Tenant     placement.Tenant
	MayPreempt bool
	Namespace  string
	Gang       string
}

// ShapeOf reads a pod.
func ShapeOf(pod *corev1.Pod) Shape {
	return Shape{Tenant: placement.TenantOf(pod), MayPreempt: reclaimed.MayPreempt(pod), Namespace: pod.Namespace, Gang: podgroups.Key(pod)}
}

// waiter is a reclaimed pod from its first attempt until it is bound.
type waiter struct {
	Shape
	pod        *corev1.Pod
	triedAt    uint64
	holds      string // the node for which it was woken, or on which it is being bound
	tried      bool
	binding    bool
	unsuitable big.Int // by room.bit, the nodes that another plugin refused, where more room is of no use
}

type room struct {
	bit       int
	grewAt    uint64
	changedAt uint64 // of the Node itself, which may make it suit other pods
	holders   []*waiter
	reopening bool
	contested bool // a hold here may be keeping another pod asleep
	heeded    bool // a hold here may have turned a pod away
	claims    map[Claimant][]placement.Tenant
}

// New returns a Waker that does nothing until it is Run.
func New(handle fwk.Handle, ledger Ledger) (*Waker, error) {
	byNode, err := profile.IndexPods(handle, "gleaner.dev/node", func(pod *corev1.Pod) string { return pod.Spec.NodeName })
	core := handle.SharedInformerFactory().Core().V1()
	return &Waker{
		handle: handle,
		ledger: ledger,
		pods:   core.Pods().Lister(),
		nodes:  core.Nodes().Lister(),
		byNode: byNode,
		Wakeups: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "wakeups_total",
			Help: "Waiting pods that were retried because a node gained room for them.",
		}),
		First:     func() {},
		work:      make(chan struct{}, 1),
		byUID:     map[types.UID]*waiter{},
		line:      line{},
		holders:   map[Shape][]*waiter{},
		woken:     sets.New[*waiter](),
		rooms:     map[string]*room{},
		toExamine: sets.New[string](),
		claims:    map[Claimant]map[string][]placement.Tenant{},
		outside:   map[string]*corev1.Pod{},
		unseen:    map[string]*corev1.Node{},
	}, err
}

// Run wakes pods until the context ends.
func (w *Waker) Run(ctx context.Context) {
	logger := klog.FromContext(ctx)
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.work:
		}
		w.First()
		w.Settle(logger)
	}
}

// Settle returns once all the room that has come free has been given out.
func (w *Waker) Settle(logger klog.Logger) {
	w.settling.Lock()
	defer w.settling.Unlock()
	w.mu.Lock()
	nodes, outside, idle := w.toExamine, w.outside, len(w.byUID) == 0
	if len(nodes) == 0 {
		w.mu.Unlock()
		return
	}
	w.toExamine, w.outside = sets.New[string](), map[string]*corev1.Pod{}
	w.mu.Unlock()
	if w.wake(logger, outside); idle {
		return
	}
	for node := range nodes {
		w.wake(logger, w.examine(logger, node))
	}
}

func (w *Waker) wake(logger klog.Logger, pods map[string]*corev1.Pod) {
	if len(pods) > 0 {
		w.Wakeups.Add(float64(len(pods)))
		w.handle.Activate(logger, pods)
	}
}

// WakeOnAnyRoom is for a pod whose attempts end without a word to the plugins, so that it cannot hold room.
func (w *Waker) WakeOnAnyRoom(pod *corev1.Pod) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.outside[string(pod.UID)] = pod
}

// Waiting counts the pods in the line.
func (w *Waker) Waiting() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.byUID)
}

// RoomGrew tells of more room on the node.
func (w *Waker) RoomGrew(node string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open(node)
}

// NodeChanged wakes the pods that the node may suit now. before is nil for a new node.
func (w *Waker) NodeChanged(before, after *corev1.Node) {
	if alike(before, after) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unseen[after.Name] = after
	w.reopenLater(after.Name)
}

func alike(a, b *corev1.Node) bool {
	return a != nil && equality.Semantic.DeepEqual(a.Status.Allocatable, b.Status.Allocatable) &&
		equality.Semantic.DeepEqual(a.Spec, b.Spec) && equality.Semantic.DeepEqual(a.Labels, b.Labels)
}

// NodeRemoved forgets the node.
func (w *Waker) NodeRemoved(node string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.unseen, node)
	if removed := w.rooms[node]; removed != nil {
		w.freeBits = append(w.freeBits, removed.bit)
		delete(w.rooms, node)
	}
}

// AttemptBegan puts the pod in the line.
func (w *Waker) AttemptBegan(pod *corev1.Pod, shape Shape) {
	w.mu.Lock()
	defer w.mu.Unlock()
	first := w.byUID[pod.UID] == nil || !w.byUID[pod.UID].tried
	if entry := w.enter(pod, shape); entry != nil {
		if entry.triedAt, entry.tried = w.tick, true; first && entry.holds == "" {
			w.standIn(entry)
		}
	}
}

// PodChanged lets go of a waiting pod's last version, which would otherwise keep the backlog in memory twice.
func (w *Waker) PodChanged(pod *corev1.Pod) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if entry := w.byUID[pod.UID]; entry != nil {
		entry.pod = pod
	}
}

// enter needs mu.
func (w *Waker) enter(pod *corev1.Pod, shape Shape) *waiter {
	entry := w.byUID[pod.UID]
	if entry == nil {
		// If it is gone already, nothing would ever take it out of the line.
		if latest, err := w.pods.Pods(pod.Namespace).Get(pod.Name); err != nil || latest.UID != pod.UID || latest.Spec.NodeName != "" || latest.DeletionTimestamp != nil {
			return nil
		}
		entry = &waiter{}
		w.byUID[pod.UID] = entry
	} else {
		if w.line.remove(entry); entry.Shape != shape {
			w.move(entry, "")
		}
	}
	*entry = waiter{pod: pod, Shape: shape, holds: entry.holds}
	w.line.add(entry)
	w.noteHold(entry)
	return entry
}

// AttemptFailed passes on the room that the pod held. More room on the unsuitable nodes will not wake it.
// Call it within the scheduling cycle.
func (w *Waker) AttemptFailed(pod types.UID, unsuitable []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, latest := range w.unseen {
		if seen, err := w.handle.SnapshotSharedLister().NodeInfos().Get(name); err == nil && alike(seen.Node(), latest) {
			delete(w.unseen, name)
		} else {
			w.reopenLater(name) // the attempt came too early for this node
		}
	}
	if entry := w.byUID[pod]; entry != nil {
		for _, node := range unsuitable {
			entry.unsuitable.SetBit(&entry.unsuitable, w.room(node).bit, 1)
		}
		w.move(entry, "")
	}
}

// Hold records the node on which the pod is being bound, or "" if that failed.
func (w *Waker) Hold(pod types.UID, node string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if entry := w.byUID[pod]; entry != nil {
		w.move(entry, node)
		entry.binding = node != ""
		w.noteHold(entry)
	}
}

// Forget takes the pod out of the line.
func (w *Waker) Forget(pod types.UID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.outside, string(pod))
	if entry := w.byUID[pod]; entry != nil {
		w.move(entry, "")
		w.line.remove(entry)
		delete(w.byUID, pod)
	}
}

// The methods below need mu.

func (w *Waker) room(node string) *room {
	if w.rooms[node] == nil {
		bit := len(w.rooms)
		if last := len(w.freeBits) - 1; last >= 0 {
			bit, w.freeBits = w.freeBits[last], w.freeBits[:last]
		}
		w.rooms[node] = &room{bit: bit, claims: map[Claimant][]placement.Tenant{}}
	}
	return w.rooms[node]
}

func (w *Waker) open(node string) *room {
	w.tick++
	opened := w.room(node)
	opened.grewAt = w.tick
	w.examineSoon(node)
	return opened
}

func (w *Waker) reopenLater(node string) {
	changed := w.room(node)
	if changed.reopening {
		return
	}
	changed.reopening = true
	time.AfterFunc(cacheLag, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		changed.reopening = false
		opened := w.open(node)
		opened.changedAt = opened.grewAt
	})
}

func (w *Waker) move(entry *waiter, node string) {
	if entry.holds == node {
		return
	}
	if book := w.Book(); book != nil {
		book.Hold(entry.pod.UID, node != "")
	}
	if left := w.rooms[entry.holds]; left != nil {
		left.holders = slices.DeleteFunc(left.holders, func(holder *waiter) bool { return holder == entry })
		if left.heeded {
			left.heeded = len(left.holders) > 0
			w.open(entry.holds)
		} else if left.contested {
			w.examineSoon(entry.holds)
		}
	}
	if w.holders[entry.Shape] = slices.DeleteFunc(w.holders[entry.Shape], func(holder *waiter) bool { return holder == entry }); len(w.holders[entry.Shape]) == 0 {
		delete(w.holders, entry.Shape)
	}
	if entry.holds = node; node != "" {
		w.holders[entry.Shape] = append(w.holders[entry.Shape], entry)
		w.room(node).holders = append(w.room(node).holders, entry)
	}
	w.noteHold(entry)
}

func (w *Waker) noteHold(entry *waiter) {
	if w.woken.Delete(entry); entry.holds != "" && !entry.binding {
		w.woken.Insert(entry)
	}
	w.noteKeeping()
}

func (w *Waker) noteKeeping() { w.keeping.Store(len(w.woken) > 0 || len(w.claims) > 0) }

func (w *Waker) examineSoon(node string) {
	w.toExamine.Insert(node)
	select {
	case w.work <- struct{}{}:
	default:
	}
}

package cgroup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	// idleWeight is CPUWeight=idle, which systemd knows from version 252.
	idleWeight    = 0
	quotaProperty = "CPUQuotaPerSecUSec"
	// periodProperty is known from version 242.
	periodProperty = "CPUQuotaPeriodUSec"
	// A daemon-reload holds up every call.
	systemdTimeout = 30 * time.Second
	// roundGap lets changes to one unit merge, which bounds the load on systemd.
	roundGap = 250 * time.Millisecond
	// quotaGap is how long a new quota may wait. It changes all the time, and on a small node
	// the CPU that systemd spends on each change would itself move the budget.
	quotaGap = 5 * time.Second
)

// units tells systemd what the cgroup files should hold, since it rewrites them from its own properties at
// a reload. It works in the background, so that a slow systemd delays no suppression. A nil one does nothing.
type units struct {
	tree    *Tree
	socket  string
	bounds  bounds
	conn    *dbus.Conn // the worker's alone
	wake    chan struct{}
	closing chan struct{}
	done    chan struct{}

	mu             sync.Mutex
	queued, active map[Group]*change
	lastErr        error
}

// change is what is still to be done to one unit.
type change struct {
	start, stop bool
	properties  map[string]uint64
}

type property struct {
	Name  string
	Value dbus.Variant
}

func startUnits(tree *Tree, socket string) *units {
	u := &units{
		tree: tree, socket: socket, queued: map[Group]*change{},
		wake: make(chan struct{}, 1), closing: make(chan struct{}), done: make(chan struct{}),
	}
	go u.run()
	return u
}

func (u *units) set(g Group, name string, value uint64) {
	u.queue(g, name != quotaProperty, func(c *change) { c.properties[name] = value })
}
func (u *units) start(g Group) { u.queue(g, true, func(c *change) { c.start, c.stop = true, false }) }
func (u *units) stop(g Group)  { u.queue(g, true, func(c *change) { c.start, c.stop = false, true }) }

func (u *units) queue(g Group, urgent bool, edit func(*change)) {
	if u == nil {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.queued[g] == nil {
		u.queued[g] = &change{properties: map[string]uint64{}}
	}
	edit(u.queued[g])
	if !urgent {
		return
	}
	select {
	case u.wake <- struct{}{}:
	default:
	}
}

func (u *units) pending(g Group) bool {
	if u == nil {
		return false
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.queued[g] != nil || u.active[g] != nil
}

func (u *units) err() error {
	if u == nil {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.lastErr
}

func (u *units) close() error {
	if u == nil {
		return nil
	}
	close(u.closing)
	<-u.done
	return u.err()
}

func (u *units) run() {
	defer close(u.done)
	for {
		select {
		case <-u.wake:
			u.round()
			time.Sleep(roundGap)
		case <-time.After(quotaGap):
			u.round()
		case <-u.closing:
			u.round()
			return
		}
	}
}

func (u *units) round() {
	// systemd sends its signals to every such connection, and holds back everyone's once too many are unread.
	// So none stays open for an agent that hangs to leave unread.
	defer u.disconnect()

	u.mu.Lock()
	active := u.queued
	u.active, u.queued = active, map[Group]*change{}
	u.mu.Unlock()

	var failure error
	// Children come first, so that a slice is empty when it is stopped.
	for _, g := range slices.Backward(slices.Sorted(maps.Keys(active))) {
		if err := u.apply(g, active[g]); err != nil {
			failure = fmt.Errorf("telling systemd at %s of %s: %w", u.socket, g.Name(), err)
			u.retry(g, active[g])
		}
	}
	u.mu.Lock()
	u.active, u.lastErr = nil, failure
	u.mu.Unlock()
}

// retry queues a failed change again, beneath anything newer.
func (u *units) retry(g Group, failed *change) {
	u.queue(g, true, func(newer *change) {
		maps.Copy(failed.properties, newer.properties)
		newer.properties = failed.properties
		if !newer.start && !newer.stop {
			newer.start, newer.stop = failed.start, failed.stop
		}
	})
}

func (u *units) apply(g Group, c *change) error {
	switch present := u.tree.Exists(g); {
	case c.start && !present:
		return u.startSlice(g)
	case !present:
		return nil // naming a slice that has gone would load it again
	case c.stop:
		return u.stopSlice(g)
	}
	// With any property systemd rewrites all of a cgroup's files, and runtimes set this one without telling it.
	const oomGroup = "memory.oom.group"
	killsWhole, _ := u.tree.read(memory, g, oomGroup)
	err := u.setProperties(g, c.properties)
	if killsWhole == "1" {
		err = errors.Join(err, ignoreGone(u.tree.write(memory, g, oomGroup, killsWhole)))
	}
	return err
}

func (u *units) setProperties(g Group, properties map[string]uint64) error {
	// In this order a quota comes before its period, which alone would have systemd write that there is no quota.
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		value := properties[name]
		err := u.call("SetUnitProperties", g.Name(), true, []property{{name, dbus.MakeVariant(value)}})
		if err := u.bounds.putBack(u.tree, g); err != nil {
			return err
		}
		// An older systemd refuses an idle weight, and also leaves cpu.idle alone. A period that it resets is repaired.
		tooOld := value == idleWeight && isReply(err, "org.freedesktop.DBus.Error.InvalidArgs") ||
			name == periodProperty && isReply(err, "org.freedesktop.DBus.Error.PropertyReadOnly")
		if tooOld || isReply(err, "org.freedesktop.systemd1.NoSuchUnit") {
			continue
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// startSlice makes a transient unit, whose properties then leave no files behind.
func (u *units) startSlice(g Group) error {
	weight := u.tree.files[CPUShare]
	properties := []property{
		{"Description", dbus.MakeVariant("Gleaner reclaimed pods")},
		{"DefaultDependencies", dbus.MakeVariant(false)},
		{"CPUAccounting", dbus.MakeVariant(true)},
		{"MemoryAccounting", dbus.MakeVariant(true)},
		{"IOAccounting", dbus.MakeVariant(u.tree.Version == 2)},
		{"TasksAccounting", dbus.MakeVariant(true)},
		// A weight is what turns the CPU controller on.
		{weight.property, dbus.MakeVariant(uint64(weight.storable(1)))},
	}
	type auxiliaryUnit struct {
		Name       string
		Properties []property
	}
	err := u.call("StartTransientUnit", g.Name(), "replace", properties, []auxiliaryUnit{})
	if isReply(err, "org.freedesktop.systemd1.UnitExists") {
		return u.call("StartUnit", g.Name(), "replace")
	}
	return err
}

// stopSlice looks again at the last moment, because stopping a slice kills what is in it.
func (u *units) stopSlice(g Group) error {
	const poll = 20 * time.Millisecond
	if children, _ := u.tree.Children(g); len(children) > 0 {
		return nil
	}
	if err := u.call("StopUnit", g.Name(), "replace"); err != nil && !isReply(err, "org.freedesktop.systemd1.NoSuchUnit") {
		return err
	}
	for deadline := time.Now().Add(2 * time.Second); u.tree.Exists(g) && time.Now().Before(deadline); {
		time.Sleep(poll)
	}
	// The runtime also makes it in the v1 hierarchies that systemd does not manage.
	return u.tree.removeDirs(g)
}

func (u *units) call(method string, arguments ...any) error {
	ctx, cancel := context.WithTimeout(context.Background(), systemdTimeout)
	defer cancel()
	if u.conn == nil || !u.conn.Connected() {
		conn, err := dbus.Dial("unix:path=" + dbus.EscapeBusAddressValue(u.socket))
		if err != nil {
			return err
		}
		u.conn = conn
		defer context.AfterFunc(ctx, func() { conn.Close() })() // Auth takes no context
		// This is systemd's private socket, not a bus, so there is no Hello.
		if err := conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Getuid()))}); err != nil {
			u.disconnect()
			return err
		}
	}
	manager := u.conn.Object("org.freedesktop.systemd1", "/org/freedesktop/systemd1")
	err := manager.CallWithContext(ctx, "org.freedesktop.systemd1.Manager."+method, 0, arguments...).Err
	if ctx.Err() != nil {
		u.disconnect()
	}
	return err
}

func (u *units) disconnect() {
	if u.conn != nil {
		u.conn.Close()
		u.conn = nil
	}
}

func isReply(err error, name string) bool {
	reply, ok := errors.AsType[dbus.Error](err)
	return ok && reply.Name == name
}

// Package savedstate keeps on the host's disk what the control plane last said, so that ports work after a reboot
// during an outage. It wraps a transport, and the agent cannot tell saved records from live ones.
//
// Saved and live records are each consistent among themselves, but a mixture is not: an old port with its group's new
// rules may be open to something that neither state allows. So the agent and the file each have one or the other:
//
//	          the agent has       the file has
//	waiting   live records        saved records
//	serving   saved records       saved records    only if the control plane is silent and the switch has nothing newer
//	settling  live records        saved records    the agent is asking for what the live records name
//	following live records        live records
//
// Until then, whatever the control plane's answers take away is taken from the saved records at once.
package savedstate

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options configures a Transport.
type Options struct {
	// Dir is the directory of the file.
	Dir    string
	Origin Origin
	// MaxAge is how long after the control plane was last fresh the file may be used. Zero turns saving off.
	MaxAge time.Duration
	// FollowTrunks saves the trunk of every bound subport, which the agent asks for only while the parent is plugged.
	// It suits a control plane on which watching a trunk changes nothing.
	FollowTrunks bool
	// Health is that of the wrapped transport.
	Health func() Health
	Log    zerolog.Logger
}

// Health says how far the wrapped transport's records can be trusted.
type Health struct {
	Connected bool
	// Fresh says that it has read its records and is receiving their changes. Since is when that last changed.
	Fresh bool
	Since time.Time
}

// phase is a row of the package's table.
type phase uint8

const (
	waiting phase = iota
	serving
	settling
	following
)

// Transport is a transport that outlasts a reboot. It neither saves nor serves anything unless Run is running.
type Transport struct {
	inner transport.Transport
	opts  Options
	path  string
	// hasPorts says that the file that was loaded has a port to lose.
	hasPorts bool
	// news wakes the choice between saved and live records, and unsaved wakes the saver.
	news, unsaved chan struct{}

	// mu guards the rest. It is held while delivering, so that nothing comes between the updates of one change.
	mu      sync.Mutex
	phase   phase
	host    transport.HostStatus
	watches map[*watch]struct{}
	// change holds the first updates of a change whose last has yet to come.
	change []delivery
	// saved holds what was loaded. Once following, it keeps only the scopes that have never been answered.
	saved map[transport.Scope][]transport.Record
	// heard says that the control plane has answered for a saved port. A transport can answer some scopes by itself.
	heard bool
	// inForce is the header's InForce.
	inForce bool
	// freshAt is when the records of the file were last known to be current.
	freshAt time.Time
	// dirty says that the file is behind, and revoked that it has a record which has since been changed or removed.
	dirty, revoked bool
	// written is when this run last wrote the file, and failure why its last attempt failed.
	written time.Time
	failure error
}

var _ transport.Transport = (*Transport)(nil)

// watch is one call of Watch.
type watch struct {
	scope transport.Scope
	// deliver is nil for a scope that is watched only to be saved.
	deliver func(transport.Update)
	// live holds the control plane's records, and is complete if answered is set.
	live                 liveRecords
	answered, unreadable bool
	// problem goes with unreadable.
	problem string
	// uncompared says that live has changed since it was last used to narrow the saved records.
	uncompared bool
	// onSaved says that the agent has saved records of this scope.
	onSaved bool
	// stopped is when the agent stopped watching, or zero.
	stopped time.Time
}

type delivery struct {
	to     *watch
	update transport.Update
}

// New loads the file, if there is a usable one.
func New(inner transport.Transport, opts Options) *Transport {
	t := &Transport{
		inner: inner, opts: opts, path: filepath.Join(opts.Dir, fileName),
		news: make(chan struct{}, 1), unsaved: make(chan struct{}, 1), watches: map[*watch]struct{}{},
	}
	if opts.MaxAge <= 0 {
		t.discard() // It would fall behind, and be believed when saving is turned on again.
		return t
	}
	s, err := load(t.path)
	if err == nil {
		err = s.check(opts.Origin, opts.MaxAge, time.Now())
	}
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			opts.Log.Warn().Err(err).Str("file", t.path).Msg("ignoring the saved state")
		}
		return t
	}
	t.saved, t.freshAt, t.inForce = s.scopes, s.FreshAt, s.InForce
	for scope, records := range t.saved {
		t.hasPorts = t.hasPorts || scope.Kind == transport.PortScope && len(records) > 0
	}
	return t
}

// Run serves and saves until ctx ends, and then returns nil. Call Save once the agent has stopped.
func (t *Transport) Run(ctx context.Context) error {
	if t.opts.MaxAge > 0 {
		var running sync.WaitGroup
		running.Go(func() { t.choose(ctx) })
		t.keepSaving(ctx)
		running.Wait()
	}
	return nil
}

// Watch implements transport.Transport.
func (t *Transport) Watch(s transport.Scope, deliver func(transport.Update)) (stop func()) {
	if t.opts.MaxAge <= 0 {
		return t.inner.Watch(s, deliver)
	}
	w := &watch{scope: s, deliver: deliver}
	t.mu.Lock()
	t.watches[w] = struct{}{}
	if t.phase == serving {
		send(t.serve(nil, w))
	}
	t.mu.Unlock()
	stopInner := t.inner.Watch(s, func(u transport.Update) { t.receive(w, u) })
	return func() {
		stopInner()
		t.mu.Lock()
		defer t.mu.Unlock()
		w.stopped = time.Now()
		signal(t.unsaved)
	}
}

// Report implements transport.Transport. A host with saved ports is not reported blank, because a transport takes
// that as leave to start from an empty store, which would close them.
func (t *Transport) Report(ctx context.Context, s transport.Status) (retry []string, err error) {
	t.mu.Lock()
	t.host = s.Host
	t.mu.Unlock()
	signal(t.news)
	s.Host.Blank = s.Host.Blank && !t.hasPorts
	return t.inner.Report(ctx, s)
}

// InUse reports whether ports depend on saved records, and when those were last known to be current.
func (t *Transport) InUse() (freshAt time.Time, inUse bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.freshAt, t.phase == serving
}

// LastWrite returns when this run last wrote the file, and the error of its last attempt.
func (t *Transport) LastWrite() (time.Time, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.written, t.failure
}

// receive takes in an update from the control plane. It acts on whole changes only.
func (t *Transport) receive(w *watch, u transport.Update) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.change = append(t.change, delivery{w, u}); u.More {
		return
	}
	change := t.change
	t.change = nil
	for _, d := range change {
		t.record(d.to, d.update)
	}
	if t.phase != serving {
		send(change)
	}
	if t.phase == following {
		signal(t.unsaved)
	} else {
		signal(t.news)
	}
}

// record applies an update to the live records of w.
func (t *Transport) record(w *watch, u transport.Update) {
	if !w.answered && !u.Snapshot {
		if u.Unreadable {
			w.unreadable, w.problem = true, u.Problem
		}
		return
	}
	before := w.live
	if u.Snapshot {
		w.live = liveRecords{}
	}
	revokes := u.Snapshot && (before.Len() > 0 || w.onSaved) || len(u.Delete) > 0
	for _, key := range u.Delete {
		w.live.Delete(key)
	}
	for _, r := range u.Put {
		key := r.Key()
		old, had := w.live.Get(key)
		revokes = revokes || had && !reflect.DeepEqual(old, r)
		w.live.Set(key, r)
	}
	w.answered, w.uncompared = true, true
	if t.phase != serving {
		w.onSaved = false
	}
	if t.phase == following {
		delete(t.saved, w.scope)
		t.dirty, t.revoked = true, t.revoked || revokes
	}
}

// send delivers updates as one change, to those who still watch.
func send(change []delivery) {
	change = slices.DeleteFunc(change, func(d delivery) bool { return d.to.deliver == nil || !d.to.stopped.IsZero() })
	for i, d := range change {
		d.update.More = i < len(change)-1
		d.to.deliver(d.update)
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

package client

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/holders"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// side is one of the two buckets.
type side int

const (
	desiredSide side = iota
	statusSide
)

// A feed is the set of keys that match one filter, and goes by that filter. It is read while a scope needs it.
type feed struct {
	side side
	name string
	// read says that values is complete. Until then the feed is unknown.
	read   bool
	values map[string]value
	// users counts, for each scope, its reasons to need the feed.
	users map[*scope]int
	gates []*gate
	// routers need the feed to tell their hosts.
	routers []*routerHosts
	// tombstone says that the feed's latest entry is a deletion that was written, rather than a key that vanished.
	tombstone bool
	// permanent feeds stay without users.
	permanent bool
}

// feedOf returns the feed that a key belongs to.
func feedOf(k string) string {
	_, rest, _ := strings.Cut(k, ".")
	family, rest, hasName := strings.Cut(rest, ".")
	name, rest, hasMore := strings.Cut(rest, ".")
	switch {
	case !hasName:
		return k
	case family == "group" && hasMore:
		return "v1.group.*." + rest
	case family == "bound" || family == "moving":
		return "v1." + family + "." + name + ".*.*"
	case family == "note" && strings.Count(k, ".") == 5:
		id, _, _ := strings.Cut(rest, ".")
		return "v1.note." + name + "." + id + ".*.*"
	case family == "use" || family == string(schema.KindHost):
		return k[:strings.LastIndexByte(k, '.')] + ".*"
	}
	return k
}

// view holds what this host has read from the buckets, and turns it into the records of the scopes that are watched.
// It does no I/O.
type view struct {
	catalog schema.Catalog
	self    self
	log     zerolog.Logger
	// changed tells a side's mirror that its set of feeds has changed.
	changed [2]chan struct{}
	// asked says that a gate has a question, unsaved that there is news for the disk, and troubled that the result of
	// problems has changed.
	asked, unsaved, troubled chan struct{}
	usage                    *usage

	mu     sync.Mutex
	feeds  map[string]*feed
	toRead [2]map[string]bool
	scopes map[transport.Scope]*scope
	// bound has this host's ports and trunks, moving their moves, notes what else it is told, and static the peers that
	// run no agent.
	bound, moving, notes, static *feed
	// common has the notes to all hosts.
	common *feed
	// dirty has the scopes with something to deliver.
	dirty map[*scope]bool
	// current says that the desired state is being followed, so that what it lacks is known to be absent.
	current bool
	// undecodable has the problem of each key whose latest value cannot be used.
	undecodable map[string]string

	gates      map[string]*gate
	dirtyGates map[*gate]bool
	routers    map[string]*routerHosts
	peers      peerBook
	// storeID is the id of the store. generation rises when its marker changes, which makes older revisions meaningless.
	storeID       string
	markerWritten time.Time
	generation    int
	progress      progress
	// earlier has the baselines of feeds that are not being read: from the last run, or dropped a moment ago.
	earlier map[string]baseline
}

func newView(catalog schema.Catalog, me self, log zerolog.Logger) *view {
	v := &view{
		catalog: catalog, self: me, log: log,
		changed: [2]chan struct{}{make(chan struct{}, 1), make(chan struct{}, 1)},
		toRead:  [2]map[string]bool{{}, {}},
		feeds:   map[string]*feed{}, scopes: map[transport.Scope]*scope{}, dirty: map[*scope]bool{},
		asked: make(chan struct{}, 1), unsaved: make(chan struct{}, 1), troubled: make(chan struct{}, 1),
		usage: newUsage(), undecodable: map[string]string{},
		gates: map[string]*gate{}, dirtyGates: map[*gate]bool{}, earlier: map[string]baseline{}, routers: map[string]*routerHosts{},
	}
	v.peers = peerBook{networks: map[string]knownPeers{}, changed: v.unsaved}
	v.bound, v.static = v.feed(desiredSide, schema.BoundKey(me.host, "*", "*")), v.feed(desiredSide, schema.Key(string(schema.KindHost), "*"))
	v.moving = v.feed(desiredSide, schema.MoveKey(me.host, "*", "*"))
	v.notes = v.feed(desiredSide, schema.NotesTo(schema.ForHost, me.host))
	v.common = v.feed(desiredSide, schema.NotesTo(schema.ForAll, schema.AllHosts))
	v.common.permanent = true
	v.bound.permanent, v.moving.permanent, v.notes.permanent, v.static.permanent = true, true, true, true
	return v
}

func (v *view) feed(s side, name string) *feed {
	f := v.feeds[name]
	if f == nil {
		f = &feed{side: s, name: name, values: map[string]value{}, users: map[*scope]int{}}
		v.feeds[name], v.toRead[s][name] = f, true
		kv.Signal(v.changed[s])
	}
	return f
}

func (v *view) acquire(sc *scope, s side, name string) *feed {
	f := v.feed(s, name)
	f.users[sc]++
	return f
}

func (v *view) release(sc *scope, f *feed) {
	if f.users[sc]--; f.users[sc] == 0 {
		delete(f.users, sc)
	}
	v.dropIfUnused(f)
}

func (v *view) dropIfUnused(f *feed) {
	if len(f.users) > 0 || len(f.gates) > 0 || len(f.routers) > 0 || f.permanent {
		return
	}
	if isChecked(f) && len(f.values) > 0 {
		v.earlier[f.name] = v.baselineOf(f)
	}
	for k := range f.values {
		v.forget(f, k)
	}
	delete(v.feeds, f.name)
	delete(v.toRead[f.side], f.name)
	kv.Signal(v.changed[f.side])
}

// wanted returns all feeds of a side.
func (v *view) wanted(s side) []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	var names []string
	for name, f := range v.feeds {
		if f.side == s {
			names = append(names, name)
		}
	}
	return names
}

// unread returns the feeds of a side that are still unknown.
func (v *view) unread(s side) []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Keys(v.toRead[s]))
}

// size returns the number of keys that the view holds.
func (v *view) size() uint64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	var keys int
	for _, f := range v.feeds {
		keys += len(f.values)
	}
	return uint64(keys)
}

// update stores a change, and delivers all that follows from it as one.
func (v *view) update(s side, c *change) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if s == desiredSide {
		v.advance(c)
	}
	for k, e := range c.entries {
		name := feedOf(k)
		_, loaded := c.loaded[name]
		if f := v.feeds[name]; f != nil && f.side == s && (loaded || f.read) && f.values[k].differs(e) {
			v.store(f, e)
		}
	}
	for name := range c.loaded {
		f := v.feeds[name]
		if f == nil || f.side != s {
			continue
		}
		for k := range f.values {
			// A segment's report that has vanished was lost with its bucket, and stands until its host writes it again.
			if _, stored := c.entries[k]; !stored && (s == desiredSide || !schema.IsSegmentStatusKey(k)) {
				v.store(f, kv.Entry{Key: k, Deleted: true})
			}
		}
		if !f.read {
			f.read = true
			delete(v.toRead[s], name)
			v.touch(f, "")
		}
	}
	v.flush()
}

// advance notes how far a change of the desired state takes the view.
func (v *view) advance(c *change) {
	if e := c.entries[schema.MarkerKey]; e.Live() && !e.Written.Equal(v.markerWritten) {
		marker, _ := schema.DecodeMarker(e) // It has been admitted.
		// Baselines from before the marker are of another store, or from before a takeover.
		maps.DeleteFunc(v.earlier, func(_ string, b baseline) bool { return e.Written.After(b.Written) })
		v.storeID, v.markerWritten, v.generation = marker.ID, e.Written, v.generation+1
		v.progress.Written = time.Time{}
		for _, g := range v.gates {
			v.dirtyGates[g] = true
			v.markGated(g, allHosts)
		}
	}
	v.progress.Seq, v.progress.At, v.progress.Damaged = c.through, time.Now(), false
	for _, e := range c.entries {
		if e.Written.After(v.progress.Written) {
			v.progress.Written = e.Written
		}
	}
	for name := range c.loaded {
		delete(v.earlier, name)
	}
	if len(c.entries) > 0 {
		kv.Signal(v.unsaved)
	}
}

func (v *view) store(f *feed, e kv.Entry) {
	old := f.values[e.Key]
	v.forget(f, e.Key)
	f.tombstone = e.Deleted && e.Seq != 0
	if !e.Deleted {
		now, err := decodeValue(v.catalog, e)
		if err != nil {
			now = old.withProblem(e, err)
			v.undecodable[e.Key] = now.describeProblem(e.Key)
			kv.Signal(v.troubled)
			v.log.Warn().Str("key", schema.Plain(e.Key)).Uint64("revision", e.Seq).Bool("last_good_value_kept", now.good).
				Str("cause", now.problem).Msg("undecodable record in the store; apply the resource again")
		}
		f.values[e.Key] = now
	}
	v.touch(f, e.Key)
}

func (v *view) forget(f *feed, k string) {
	if v.undecodable[k] != "" {
		delete(v.undecodable, k)
		kv.Signal(v.troubled)
	}
	delete(f.values, k)
}

// touch tells the scopes that read f that key k has changed or, if k is empty, that f has become known.
func (v *view) touch(f *feed, k string) {
	if f == v.bound && k != "" {
		v.noteBorrower(k)
	}
	if (f == v.bound || f == v.moving || f == v.notes) && k != "" {
		v.touchBound(k)
		return
	}
	for _, g := range f.gates {
		v.dirtyGates[g] = true
	}
	for _, r := range f.routers {
		r.stale = true
	}
	for sc := range f.users {
		v.markStale(sc, f, k)
	}
}

// touchBound goes straight to the scopes concerned, as every port's scope reads the same feed.
func (v *view) touchBound(k string) {
	id := schema.LastToken(k)
	concerned := []transport.Scope{{Kind: transport.HostScope}}
	for _, t := range v.catalog {
		if t.Bound {
			concerned = append(concerned, transport.Scope{Kind: t.Scope, ID: id})
		}
		if t.Follows != "" { // A follower's records are made from what it carries too.
			concerned = append(concerned, transport.Scope{Kind: t.Scope, ID: v.bound.values[k].Parent})
		}
	}
	for _, s := range concerned {
		if sc := v.scopes[s]; sc != nil {
			v.markStale(sc, v.bound, k)
		}
	}
}

func (v *view) setCurrent(current bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.current = current; !current {
		return
	}
	kv.Signal(v.asked)
	for _, sc := range v.scopes {
		if !sc.known {
			v.dirty[sc] = true
		}
	}
	v.flush()
}

func (v *view) undecodableCount() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.undecodable)
}

// hasMarker reports whether e is the marker with which the view was read.
func (v *view) hasMarker(e kv.Entry) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return e.Written.Equal(v.markerWritten)
}

// problems names the records that cannot be read, and the hosts that a network is kept apart from.
func (v *view) problems() []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	all := slices.Collect(maps.Values(v.undecodable))
	for id, g := range v.gates {
		stale := holders.Stale{}
		for _, verdict := range g.verdicts {
			maps.Copy(stale, verdict)
		}
		if len(stale) > 0 {
			all = append(all, describeStale(id, stale))
		}
	}
	slices.Sort(all)
	return all
}

// coveredBy reports whether the host has read the desired state, and entries has every key of it. Switching to such a
// store takes nothing away from a running port.
func (v *view) coveredBy(entries map[string]kv.Entry) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, f := range v.feeds {
		for k := range f.values {
			if isChecked(f) && !entries[k].Live() {
				return false
			}
		}
	}
	return v.bound.read
}

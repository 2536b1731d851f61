package savedstate

import (
	"context"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

type records = map[transport.Scope][]transport.Record

// scripted is a control plane that says what the test tells it to.
type scripted struct {
	watchers map[transport.Scope]func(transport.Update)
	reported transport.HostStatus
}

func (p *scripted) Watch(s transport.Scope, deliver func(transport.Update)) func() {
	p.watchers[s] = deliver
	return func() { delete(p.watchers, s) }
}

func (p *scripted) Report(_ context.Context, s transport.Status) ([]string, error) {
	p.reported = s.Host
	return nil, nil
}

// run is one run of a daemon, stepped by the test.
type run struct {
	*Transport
	t      *testing.T
	plane  *scripted
	health Health
	log    strings.Builder
	stops  []func()
	// has is what the agent has applied, and pending the start of a change.
	has, pending records
	// onChange is called after each whole change.
	onChange func()
}

func start(t *testing.T, dir string, amend ...func(*Options)) *run {
	t.Helper()
	r := &run{t: t, plane: &scripted{watchers: map[transport.Scope]func(transport.Update){}}, has: records{}, pending: records{}}
	opts := Options{
		Dir: dir, MaxAge: time.Hour, Health: func() Health { return r.health }, Log: zerolog.New(&r.log),
		Origin: Origin{Host: "h1", ControlPlane: "nats", Servers: []string{"a:4222", "b:4222"}},
	}
	for _, change := range amend {
		change(&opts)
	}
	r.Transport = New(r.plane, opts)
	return r
}

func (r *run) watch(scopes ...transport.Scope) {
	for _, s := range scopes {
		r.stops = append(r.stops, r.Watch(s, func(u transport.Update) {
			if u.Snapshot {
				r.pending[s] = u.Put
			}
			if !u.More {
				maps.Copy(r.has, r.pending)
				clear(r.pending)
				if r.onChange != nil {
					r.onChange()
				}
			}
		}))
	}
}

func (r *run) answer(s transport.Scope, put ...transport.Record) {
	r.plane.watchers[s](transport.Update{Snapshot: true, Put: put})
}

// step reports the host, and lets the grace pass.
func (r *run) step(host transport.HostStatus) {
	_, _ = r.Report(r.t.Context(), transport.Status{Host: host})
	r.advance(r.health, time.Minute)
}

// stop ends the run as the daemon does, and returns what the file then holds.
func (r *run) stop() records {
	r.t.Helper()
	for _, stop := range r.stops {
		stop()
	}
	if err := r.Save(); err != nil {
		r.t.Fatal(err)
	}
	s, err := load(r.path)
	if err != nil {
		r.t.Fatal(err)
	}
	return s.scopes
}

func portScope() transport.Scope { return transport.Scope{Kind: transport.PortScope, ID: "p"} }

func groupScope(id string) transport.Scope {
	return transport.Scope{Kind: transport.GroupScope, ID: id}
}

func port(groups ...string) transport.Port {
	return transport.Port{ID: "p", AdminUp: true, PortSecurity: true, Groups: groups, IPs: []netip.Addr{netip.MustParseAddr("10.0.0.1")}}
}

func group(id string, ports ...uint16) transport.Group {
	g := transport.Group{ID: id}
	for _, p := range ports {
		g.Rules = append(g.Rules, transport.Rule{PortMin: p, ICMPType: new(uint8(0))})
	}
	return g
}

func original() records {
	return records{portScope(): {port("a")}, groupScope("a"): {group("a", 80, 81)}, groupScope("b"): {group("b", 25)}}
}

func blank() transport.HostStatus { return transport.HostStatus{Blank: true} }

// saveOriginal returns a directory in which a run has saved original.
func saveOriginal(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	r := start(t, dir)
	for s, put := range original() {
		r.watch(s)
		r.answer(s, put...)
	}
	r.health = Health{Connected: true, Fresh: true}
	r.step(transport.HostStatus{Synced: true})
	wantRecords(t, r.stop(), original())
	return dir
}

func restart(t *testing.T, dir string, amend ...func(*Options)) *run {
	t.Helper()
	r := start(t, dir, amend...)
	r.watch(slices.Collect(maps.Keys(original()))...)
	return r
}

func wantRecords(t *testing.T, got, want records) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestSavedRecordsAreServedOnlyToABlankHostAfterTheGrace(t *testing.T) {
	r := restart(t, saveOriginal(t))
	r.step(transport.HostStatus{})
	_, _ = r.Report(t.Context(), transport.Status{Host: blank()})
	r.advance(r.health, grace/2)
	wantRecords(t, r.has, records{})
	r.step(blank())
	wantRecords(t, r.has, original())
	if _, inUse := r.InUse(); !inUse || r.plane.reported.Blank {
		t.Errorf("in use: %t; the control plane was told %+v", inUse, r.plane.reported)
	}
}

func TestARestartGoesOnServingUntilTheSwitchHasHadLiveRecords(t *testing.T) {
	dir := saveOriginal(t)
	for _, host := range []transport.HostStatus{blank(), {}, {}} {
		r := restart(t, dir)
		r.step(host)
		wantRecords(t, r.has, original())
		r.stop()
	}
	r := restart(t, dir)
	r.answer(portScope(), port("a", "b"))
	r.stop()

	r = restart(t, dir)
	r.step(transport.HostStatus{})
	wantRecords(t, r.has, records{})
}

func TestHandingBackOpensNothingThatNeitherStateAllows(t *testing.T) {
	live := records{portScope(): {port("b")}, groupScope("a"): {group("a", 80, 22)}, groupScope("b"): {group("b", 443)}}
	scopes := slices.Collect(maps.Keys(live))
	for first := range scopes {
		for _, step := range []int{1, 2} {
			r := restart(t, saveOriginal(t))
			r.step(blank())
			r.onChange = func() {
				for _, id := range r.has[portScope()][0].(transport.Port).Groups {
					for _, rule := range r.has[groupScope(id)][0].(transport.Group).Rules {
						if rule.PortMin == 22 || rule.PortMin == 25 {
							t.Errorf("port %d is open with %+v", rule.PortMin, r.has)
						}
					}
				}
			}
			for i := range scopes {
				s := scopes[(first+i*step)%len(scopes)]
				r.answer(s, live[s]...)
				r.step(blank())
			}
			wantRecords(t, r.has, live)
		}
	}
}

func TestWhatIsTakenAwayDoesNotWaitForOtherAnswers(t *testing.T) {
	r := restart(t, saveOriginal(t))
	r.step(blank())
	r.answer(groupScope("a"), group("a", 80, 22))
	r.answer(portScope())
	r.step(blank())
	want := records{portScope(): nil, groupScope("a"): {group("a", 80)}, groupScope("b"): {group("b", 25)}}
	wantRecords(t, r.has, want)
	wantRecords(t, r.stop(), want)
}

func TestSavedRecordsDoNotCompleteNewerAnswers(t *testing.T) {
	r := restart(t, saveOriginal(t))
	r.answer(portScope(), port("b"))
	r.step(blank())
	wantRecords(t, r.has, records{portScope(): {port("b")}})
}

func TestHalfOfAChangeIsNotSaved(t *testing.T) {
	r := restart(t, saveOriginal(t))
	for s, put := range original() {
		r.answer(s, put...)
	}
	r.health.Fresh = true
	r.step(transport.HostStatus{Synced: true})
	r.plane.watchers[groupScope("a")](transport.Update{Put: []transport.Record{group("a", 22)}, More: true})
	wantRecords(t, r.stop(), original())
}

func TestARunWithoutAnswersKeepsTheFileAndItsAge(t *testing.T) {
	dir := saveOriginal(t)
	r := start(t, dir)
	before := r.freshAt
	r.health.Since = time.Now()
	r.watch(portScope())
	r.step(transport.HostStatus{Blank: true, Synced: true})
	wantRecords(t, r.stop(), original())
	if after := start(t, dir).freshAt; !after.Equal(before) {
		t.Errorf("its date moved from %s to %s", before, after)
	}
}

func TestFileThatCannotBeRewrittenDoesNotKeepARemovedRule(t *testing.T) {
	r := restart(t, saveOriginal(t))
	if err := os.Mkdir(r.path+".new", 0o700); err != nil {
		t.Fatal(err)
	}
	r.answer(groupScope("a"), group("a", 80))
	if err := r.Save(); err == nil {
		t.Fatal("the write did not fail")
	}
	if _, err := os.Stat(r.path); err == nil {
		t.Error("the file is still there")
	}
}

func TestUnfitFileIsIgnored(t *testing.T) {
	// rewrite changes the file and, if sealed, gives it the right checksum.
	rewrite := func(old, text string, sealed bool) func(*Options) {
		return func(o *Options) {
			path := filepath.Join(o.Dir, fileName)
			data, _ := os.ReadFile(path)
			if data = []byte(strings.Replace(string(data), old, text, 1)); sealed {
				data = data[:len(data)-len(checksumLine(nil))]
				data = append(data, checksumLine(data)...)
			}
			_ = os.WriteFile(path, data, 0o600)
		}
	}
	for why, amend := range map[string]func(*Options){
		"checksum":      rewrite(":80,", ":22,", false),
		"damaged":       func(o *Options) { _ = os.Truncate(filepath.Join(o.Dir, fileName), 0) },
		"format 2":      rewrite(`"version":1`, `"version":2`, true),
		"unknown field": rewrite(`"AdminUp"`, `"Forbidden"`, true),
		"unknown type":  rewrite(`"Port"`, `"Door"`, true),
		"that of host":  func(o *Options) { o.Origin.Host = "h2" },
		"another":       func(o *Options) { o.Origin.Servers = []string{"c:4222"} },
		"control plane": func(o *Options) { o.Origin.ControlPlane = "neutron" },
		"max_age":       func(o *Options) { o.MaxAge = time.Nanosecond },
	} {
		r := restart(t, saveOriginal(t), amend)
		r.step(blank())
		if len(r.has) > 0 || !strings.Contains(r.log.String(), why) || !r.plane.reported.Blank {
			t.Errorf("%s: served %v, reported %+v and logged %s", why, r.has, r.plane.reported, &r.log)
		}
	}
	r := restart(t, saveOriginal(t), func(o *Options) { o.Origin.Servers = []string{"b:4222", "c:4222"} })
	r.step(blank())
	wantRecords(t, r.has, original())
}

func TestEveryTypeOfRecordCanBeLoaded(t *testing.T) {
	paths, _ := filepath.Glob("../../pkg/transport/*.go")
	var declared []string
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, decl := range file.Decls {
			if f, ok := decl.(*ast.FuncDecl); ok && f.Name.Name == "record" {
				declared = append(declared, f.Recv.List[0].Type.(*ast.Ident).Name)
			}
		}
	}
	s := state{header{Version: formatVersion}, records{portScope(): recordTypes()}}
	data, err := s.encode()
	path := filepath.Join(t.TempDir(), fileName)
	if err != nil || os.WriteFile(path, data, 0o600) != nil {
		t.Fatal(err)
	}
	if s, err = load(path); err != nil {
		t.Fatal(err)
	}
	var loaded []string
	for _, r := range s.scopes[portScope()] {
		loaded = append(loaded, reflect.TypeOf(r).Name())
	}
	slices.Sort(declared)
	slices.Sort(loaded)
	if !slices.Equal(loaded, declared) {
		t.Errorf("recordTypes has %v, and package transport has %v", loaded, declared)
	}
}

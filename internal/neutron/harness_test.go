package neutron

import (
	"encoding/json"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// The files in testdata are the arguments of casts recorded from Neutron 21.0.0. These ids occur in them.
const (
	recordedPort    = "b5996627-f1c8-433d-af6b-98f4f54f47f4"
	recordedNetwork = "a1bef1e2-1bb1-4630-9eea-fedc5ecf66a9"
	recordedSubnet  = "e5b3d472-8da0-4497-a416-a1704a5126aa"
	recordedGroup   = "e3bccebf-b95a-4edc-8268-7752f66095af"
	recordedPolicy  = "8169df20-c884-4175-8ce6-a26af7b26093"
)

type fields = map[string]any

// fataler is what testing.TB and rapid.T share.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func recorded(name string) json.RawMessage { return must(os.ReadFile("testdata/" + name + ".json")) }

func addr(s string) netip.Addr     { return netip.MustParseAddr(s) }
func prefix(s string) netip.Prefix { return netip.MustParsePrefix(s) }
func mac(s string) transport.MAC   { return must(transport.ParseMAC(s)) }

func wantEqual[T any](t fataler, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{}), cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

// wire is an object in its wire form.
type wire fields

func wrap(name string, data fields) wire {
	return wire{"versioned_object.name": name, "versioned_object.version": "1.0", "versioned_object.data": data}
}

// like returns the recorded object of a type, with changes.
func like(r resource, changes ...fields) wire {
	name := "push-" + string(r) + "-updated"
	if r == resTrunk {
		name = "push-Trunk-created"
	}
	var args struct {
		List []wire `json:"resource_list"`
	}
	if err := json.Unmarshal(recorded(name), &args); err != nil {
		panic(err)
	}
	return args.List[0].with(changes...)
}

func (w wire) data() fields { return w["versioned_object.data"].(fields) }

func (w wire) resource() resource { return resource(w["versioned_object.name"].(string)) }

func (w wire) with(changes ...fields) wire {
	data := maps.Clone(w.data())
	for _, c := range changes {
		maps.Copy(data, c)
	}
	changed := maps.Clone(w)
	changed["versioned_object.data"] = data
	return changed
}

// next returns the object's next revision.
func (w wire) next(changes ...fields) wire {
	return w.with(changes...).with(fields{"revision_number": w.data()["revision_number"].(float64) + 1})
}

func binding(host, status, vifType, profile string) wire {
	return wrap("PortBinding", fields{"host": host, "status": status, "vif_type": vifType, "profile": profile})
}

func bindingLevel(host string, depth int, kind string, id int) wire {
	return wrap("PortBindingLevel", fields{
		"host": host, "level": depth, "segment": wrap("NetworkSegment", fields{"network_type": kind, "segmentation_id": id}),
	})
}

func on(host string) fields {
	return fields{
		"bindings": []wire{binding(host, "ACTIVE", "ovs", "{}")}, "binding_levels": []wire{bindingLevel(host, 0, "vxlan", 1001)},
	}
}

func migrating(from, to string) fields {
	return fields{
		"bindings":       []wire{binding(from, "ACTIVE", "ovs", `{"migrating_to": "`+to+`"}`), binding(to, "INACTIVE", "ovs", "{}")},
		"binding_levels": []wire{bindingLevel(from, 0, "vxlan", 1001), bindingLevel(to, 0, "vxlan", 1001)},
	}
}

func status(s string) fields { return fields{"status": s} }

// vm returns an active port on the recorded network, whose MAC and IP address end in the two digits n.
func vm(n, host string, changes ...fields) wire {
	return like(resPort, on(host), fields{
		"id": "p" + n, "mac_address": "fa:16:3e:00:00:" + n, "allowed_address_pairs": []wire{},
		"fixed_ips": []wire{wrap("IPAllocation", fields{"subnet_id": recordedSubnet, "ip_address": "10.1.0." + n})},
	}).with(changes...)
}

// world is a model on host h1, with a database for its pulls to read.
type world struct {
	t fataler
	*model
	db    map[ref][]object
	clock time.Time
}

func newWorld(t fataler, changes ...func(*settings)) *world {
	s := settings{
		host: "h1", localIP: addr("10.99.1.11"), tunnelTypes: []transport.NetworkType{transport.VXLAN},
		l2pop: true, qos: true, trunks: true, portsPerCall: 20,
	}
	for _, change := range changes {
		change(&s)
	}
	w := &world{t: t, model: newModel(s), db: map[ref][]object{}}
	w.saveTunnel("h1", "10.99.1.11")
	w.saveTunnel("h2", "10.99.1.12")
	w.saveTunnel("h3", "10.99.1.13")
	w.save(like(resNetwork))
	return w
}

func withoutL2pop(s *settings) { s.l2pop = false }

func (w *world) saveTunnel(host, ip string) {
	t := newTunnel(transport.VXLAN, addr(ip), host)
	w.db[t.ref] = []object{t}
}

// save changes the database and tells no one.
func (w *world) save(objects ...wire) {
	for _, o := range objects {
		decoded := must(decodeObject(o.resource(), must(json.Marshal(o))))
		w.db[decoded[0].metadata().ref] = decoded
	}
}

// commit changes the database and pushes the change.
func (w *world) commit(objects ...wire) {
	w.save(objects...)
	for _, o := range objects {
		w.push("updated", o)
	}
}

func (w *world) erase(o wire) { delete(w.db, ref{o.resource(), o.data()["id"].(string)}) }

func pushArgs(event string, o wire) json.RawMessage {
	return must(json.Marshal(fields{"event_type": event, "resource_list": []wire{o}}))
}

func (w *world) push(event string, o wire) {
	w.t.Helper()
	if err := w.cast(pushDecoder(o.resource()), pushArgs(event, o)); err != nil {
		w.t.Fatalf("push: %v", err)
	}
}

func (w *world) cast(decode decoder, args json.RawMessage) error {
	e, err := decode(args)
	if e != nil {
		e(w.model)
	}
	w.flush()
	return err
}

// later returns a clock by which every back-off has run out.
func (w *world) later() *timer {
	w.clock = w.clock.Add(time.Hour)
	return &timer{now: w.clock}
}

// read returns what the database holds for a pull now.
func (w *world) read(p *pull) []object {
	var found []object
	for _, objects := range w.db {
		for _, o := range objects {
			asked := func(a *answer) bool { return slices.Contains(o.queries(w.host), a.query) }
			if slices.ContainsFunc(p.answers, asked) || p.kind == portsOfHost && slices.Contains(p.ids, o.metadata().id) {
				found = append(found, o)
			}
		}
	}
	return found
}

// hold begins the pulls that are due, reads their results, and returns the function that delivers those.
func (w *world) hold() (release func()) {
	pulls := w.nextPulls(w.later())
	results := make([][]object, len(pulls))
	for i, p := range pulls {
		results[i] = w.read(p)
	}
	return func() {
		for i, p := range pulls {
			w.pullSucceeded(p, results[i])
			w.flush()
		}
	}
}

// settle answers pulls until there are none, and returns them.
func (w *world) settle() (answered []*pull) {
	w.t.Helper()
	for range 100 {
		pulls := w.nextPulls(w.later())
		if len(pulls) == 0 {
			return answered
		}
		for _, p := range pulls {
			w.pullSucceeded(p, w.read(p))
			w.flush()
		}
		answered = append(answered, pulls...)
	}
	w.t.Fatalf("pulls never end")
	return nil
}

// mirror is a scope as the agent would hold it.
type mirror struct {
	known   bool
	records map[string]transport.Record
	updates []transport.Update
	stop    func()
}

func (m *mirror) apply(u transport.Update) {
	if u.Snapshot {
		m.known, m.records = true, map[string]transport.Record{}
	}
	for _, key := range u.Delete {
		delete(m.records, key)
	}
	for _, r := range u.Put {
		m.records[r.Key()] = r
	}
	if len(u.Put) > 1 {
		u.Put = slices.SortedFunc(slices.Values(u.Put), func(a, b transport.Record) int { return strings.Compare(a.Key(), b.Key()) })
	}
	m.updates = append(m.updates, u)
}

func (m *mirror) keys() []string { return slices.Sorted(maps.Keys(m.records)) }

func (w *world) follow(kind transport.ScopeKind, id string) *mirror {
	m := &mirror{}
	m.stop = w.watch(transport.Scope{Kind: kind, ID: id}, m.apply)
	w.flush()
	return m
}

// known is follow, and answers the pulls.
func (w *world) known(kind transport.ScopeKind, id string) *mirror {
	w.t.Helper()
	m := w.follow(kind, id)
	w.settle()
	if !m.known {
		w.t.Fatalf("%s %s has no snapshot", kind, id)
	}
	return m
}

func (w *world) wantKeys(m *mirror, keys ...string) {
	w.t.Helper()
	if !m.known {
		w.t.Fatalf("the scope has no snapshot")
	}
	wantEqual(w.t, m.keys(), keys)
}

// only returns the single record of a scope.
func only[R transport.Record](t fataler, m *mirror) R {
	t.Helper()
	if len(m.records) != 1 {
		t.Fatalf("want one record, got %v", m.records)
	}
	return m.records[m.keys()[0]].(R)
}

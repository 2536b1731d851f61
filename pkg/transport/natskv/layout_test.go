package natskv

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestSchemaHasExactlyTheFieldsOfTheGoTypes(t *testing.T) {
	const store = "store.v1.json#/$defs/"
	for location, typ := range map[string]reflect.Type{
		"resources.v1.json":      reflect.TypeFor[Resources](),
		store + "format":         reflect.TypeFor[marker](),
		store + "port":           reflect.TypeFor[storedPort](),
		store + "port_addresses": reflect.TypeFor[portAddresses](),
		store + "agent":          reflect.TypeFor[heartbeat](),
		store + "port_status":    reflect.TypeFor[portReport](),
	} {
		compareFields(t, jsonschema.NewCompiler().MustCompile("../../../docs/schema/"+location), typ)
	}
}

func compareFields(t *testing.T, s *jsonschema.Schema, typ reflect.Type) {
	t.Helper()
	for s.Ref != nil {
		s = s.Ref
	}
	if typ.Kind() == reflect.Slice {
		compareFields(t, s.Items2020, typ.Elem())
	}
	if typ.Kind() != reflect.Struct {
		return
	}
	var names []string
	for _, f := range reflect.VisibleFields(typ) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			if names = append(names, name); s.Properties[name] != nil {
				compareFields(t, s.Properties[name], f.Type)
			}
		}
	}
	if slices.Sort(names); !slices.Equal(names, slices.Sorted(maps.Keys(s.Properties))) {
		t.Errorf("%s has %v, but %s has %v", typ, names, s.Location, slices.Sorted(maps.Keys(s.Properties)))
	}
}

// FuzzApply checks that whatever is accepted has safe keys, fits a batch, and reads back as it was written.
func FuzzApply(f *testing.F) {
	f.Add(`{"networks":[{"id":"n","type":"VLAN","physical_network":"a.b","segmentation_id":1,"subnets":[{"cidr":"10.0.0.1/8"}]}]}`)
	f.Add(`{"security_groups":[{"id":"g","rules":[{"direction":"egress","protocol":58,"remote_group":"h"}]}]}`)
	f.Add(`{"ports":[{"id":"p","network":"n","host":"h.x","mac":"020000000001","ips":["::ffff:1.2.3.4"],"security_groups":["g"]}]}`)
	f.Add(`{"trunks":[{"id":"t","port":"p","subports":[{"port":"q","vlan":1}]}],"hosts":[{"id":"..","tunnel_ip":"::1"}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		var r Resources
		if json.Unmarshal([]byte(text), &r) != nil {
			return
		}
		j, err := newApply(r)
		if err != nil {
			return
		}
		for _, target := range j.targets {
			stored := record{resource: target.want}
			if back, err := decodeRecord(target.ref, stored.encode()); err != nil || !bytes.Equal(back.encode(), stored.encode()) {
				t.Errorf("%s does not read back: %v", stored.encode(), err)
			}
			if n := len(stored.keys()); 2*n > maxBatchWrites {
				t.Errorf("%s has %d keys", target.ref, n)
			}
			for _, w := range stored.keys() {
				if strings.ContainsAny(w.key, " \t\r\n*>:") || slices.Contains(strings.Split(w.key, "."), "") {
					t.Errorf("unsafe key %q", w.key)
				}
			}
		}
	})
}

// FuzzStoredValue puts one value under every kind of key that a host reads. Each is used or counted, and then forgotten.
func FuzzStoredValue(f *testing.F) {
	for _, seed := range []string{
		``, `null`, `{"id":"x"}`, `{"ip":"192.0.2.1"}`, `{"id":"x","type":"local"}`, `{"id":"x","port":"x","subports":[{"port":"y","vlan":1}]}`,
		`{"id":"x","network":"x","mac":"02:00:00:00:00:01","parent":"x"}`, `{"host":"x","mac":"02:00:00:00:00:01"}`,
		`{"id":"x","tunnel_ip":"192.0.2.1","networks":["x"]}`, strings.Repeat("[", 20000),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		v := newView(self{host: "h"}, zerolog.Nop())
		var stops []func()
		for kind := transport.HostScope; kind <= transport.TrunkScope; kind++ {
			stops = append(stops, v.watch(transport.Scope{Kind: kind, ID: "x"}, func(transport.Update) {}))
		}
		entries := map[string]entry{}
		for k := range strings.FieldsSeq(`bound.h.port.x bound.h.trunk.x bound.h.other.x network.x security_group.x address_group.x
			qos_policy.x host.x use.network.x.port.p use.security_group.x.port.p tunnel.x`) {
			entries["v1."+k] = entry{key: "v1." + k, value: value, seq: 1}
		}
		for _, s := range []side{desiredSide, statusSide} {
			v.load(s, v.wanted(s), entries)
		}
		if v.undecodable == 0 {
			t.Error("one value was good for every key")
		}
		for _, stop := range stops {
			stop()
		}
		v.load(desiredSide, v.wanted(desiredSide), nil)
		if v.undecodable != 0 || len(v.feeds) != 2 || len(v.scopes) != 0 {
			t.Errorf("left over: %d undecodable, %d feeds, %d scopes", v.undecodable, len(v.feeds), len(v.scopes))
		}
	})
}

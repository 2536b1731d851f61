package natskv

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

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
		for _, item := range r.items() {
			var c schema.Checker
			stored := schema.Record{Resource: c.Canonical(item)}
			if c.Err() != nil || len(stored.Encode()) > schema.MaxRecordBytes {
				continue
			}
			if back, err := catalog().DecodeRecord(stored.Ref(), stored.Encode()); err != nil || !bytes.Equal(back.Encode(), stored.Encode()) {
				t.Errorf("%s does not read back: %v", stored.Encode(), err)
			}
			if n := len(stored.Keys()); 2*n > kv.MaxBatchWrites {
				t.Errorf("%s has %d keys", stored.Ref(), n)
			}
			for _, w := range stored.Keys() {
				if strings.ContainsAny(w.Key, " \t\r\n*>:") || slices.Contains(strings.Split(w.Key, "."), "") {
					t.Errorf("unsafe key %q", w.Key)
				}
			}
		}
	})
}

// FuzzStoredValue decodes one value as every kind of key that a host reads, and derives the records of what is accepted.
func FuzzStoredValue(f *testing.F) {
	for _, seed := range []string{
		``, `null`, `{"id":"x"}`, `{"ip":"192.0.2.1"}`, `{"id":"x","type":"local"}`, `{"id":"x","port":"x","subports":[{"port":"y","vlan":1}]}`,
		`{"id":"x","network":"x","mac":"02:00:00:00:00:01","parent":"x"}`, `{"host":"x","mac":"02:00:00:00:00:01"}`,
		`{"id":"x","tunnel_ip":"192.0.2.1","networks":["x"]}`, strings.Repeat("[", 20000),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		kinds, accepted := catalog(), 0
		for _, k := range kinds {
			kind := k.Kind
			if r, err := kinds.DecodeCopy(schema.Ref{Kind: kind, ID: "x"}, value); err == nil {
				r.Records(schema.Delivery{Placement: r.Placement, Bound: func(schema.Ref) schema.Record { return r }})
				accepted++
			}
			if shared, err := kinds.DecodeUse(schema.KindNetwork, kind, value); kind != schema.KindPort && (err != nil || shared.Records != nil) {
				t.Errorf("the use of a network by a %s was read as %v, %v", kind, shared, err)
			}
		}
		if accepted == len(kinds) {
			t.Error("one value was good for every kind")
		}
	})
}

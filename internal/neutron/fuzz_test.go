package neutron

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// FuzzCasts gives every decoder the same bytes, as a cast and as the result of a pull, with every kind of scope
// watched. Whatever is delivered must be fit for the agent.
func FuzzCasts(f *testing.F) {
	for _, path := range must(filepath.Glob("testdata/*.json")) {
		f.Add(must(os.ReadFile(path)))
	}
	f.Add([]byte(`[{"versioned_object.name": "Port", "versioned_object.version": "1.7", "versioned_object.data": {"id": "x"}}]`))
	template := newWorld(f)
	template.save(like(resPort), like(resGroup), like(resSubnet), like(resQoS), like(resTrunk, fields{"port_id": recordedPort}))

	f.Fuzz(func(t *testing.T, data []byte) {
		w := &world{t: t, db: template.db, model: newModel(template.settings)}
		w.dvr, w.dhcp = true, true
		for kind := transport.HostScope; kind <= transport.TrunkScope; kind++ {
			for _, id := range []string{recordedPort, recordedNetwork, recordedGroup, recordedPolicy} {
				w.watch(transport.Scope{Kind: kind, ID: id}, func(u transport.Update) { checkRecords(t, u.Put) })
			}
		}
		w.flush()
		w.settle()
		decoders := []decoder{
			tunnelDecoder((*model).tunnelUp), tunnelDecoder((*model).tunnelDown), decodeDVRUpdate, markerDecoder(""),
			fdbDecoder((*model).addFDBEntry), decodeFDBUpdate, fdbDecoder((*model).removeFDBEntry),
		}
		for _, r := range w.pushedTypes() {
			decoders = append(decoders, pushDecoder(r))
			if objects, err := decodeList(r, data); err == nil {
				w.cache.applyPull(nil, w.cache.now(), objects)
			}
		}
		for _, decode := range decoders {
			_ = w.cast(decode, data)
		}
		w.settle()
	})
}

func FuzzAddresses(f *testing.F) {
	for _, s := range []string{"0:0:5e:0:1:1", "00005e-000101", "0.5e00.101", "2001:db8::/ffff::", "10.0.0.9/0.0.0.255"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		if m, err := parseMAC(s); err == nil {
			wantEqual(t, must(parseMAC(m.String())), m)
		}
		if p, err := parsePrefix(s); err == nil && (!p.IsValid() || p != p.Masked()) {
			t.Errorf("%q gave %v", s, p)
		}
	})
}

func checkRecords(t *testing.T, records []transport.Record) {
	for _, record := range records {
		ok := true
		switch r := record.(type) {
		case transport.Port:
			ok = r.Problem != "" || r.Network != "" && r.Segment.Type != ""
		case transport.Member:
			ok = r.Prefix.IsValid() && r.Prefix == r.Prefix.Masked()
		case transport.Peer:
			ok = r.Addr.IsValid() && !r.Addr.IsUnspecified()
		case transport.Endpoint:
			ok = r.Peer.IsValid() && !r.MAC.IsZero()
		case transport.Group:
			for _, rule := range r.Rules {
				ok = ok && rule.PortMin <= rule.PortMax && (rule.Direction == transport.Ingress || rule.Direction == transport.Egress)
			}
		}
		if !ok {
			t.Errorf("delivered %+v", record)
		}
	}
}

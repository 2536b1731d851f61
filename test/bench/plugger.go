package main

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// The OVSDB protocol's values have no fixed shape.
type (
	object = map[string]any
	array  = []any
)

// plugger plugs and unplugs devices, each time on a new connection: ovsdb-server may drop one that is left idle.
type plugger struct {
	socket string
	// uuids has the Port row of each plugged device.
	uuids map[string]string
}

func newPlugger(h *lab.Host) *plugger {
	return &plugger{socket: strings.TrimPrefix(h.OVSDBConnection(), "unix:"), uuids: map[string]string{}}
}

// session is the lightest client that can time a plug: it has no cache and no goroutine, and stamps a message when it
// is read, before it is decoded.
type session struct {
	conn     *net.UnixConn
	decoder  *json.Decoder
	lastRead time.Time
}

type message struct {
	Method string
	Params []json.RawMessage
	Result json.RawMessage
	Error  json.RawMessage
}

func (p *plugger) dial(t *step) *session {
	s := &session{conn: labtest.Get(net.DialUnix("unix", nil, &net.UnixAddr{Name: p.socket}))(t)}
	s.decoder = json.NewDecoder(s)
	t.Cleanup(s.close)
	return s
}

func (s *session) close() { _ = s.conn.Close() }

func (s *session) Read(buffer []byte) (int, error) {
	n, err := s.conn.Read(buffer)
	s.lastRead = time.Now()
	return n, err
}

// send returns the time at which the request, already encoded, began to leave.
func (s *session) send(t *step, method string, params ...any) time.Time {
	text := labtest.Get(json.Marshal(object{"id": 0, "method": method, "params": params}))(t)
	labtest.Must(t, s.conn.SetDeadline(time.Now().Add(3*lab.Patience)))
	start := time.Now()
	labtest.Get(s.conn.Write(text))(t)
	return start
}

func (s *session) receive(t *step, awaited string) message {
	var m message
	if err := s.decoder.Decode(&m); err != nil {
		t.Fatalf("wait for %s: %v", awaited, err)
	}
	if m.Method == "echo" {
		labtest.Get(s.conn.Write([]byte(`{"id":"echo","result":[],"error":null}`)))(t)
		return s.receive(t, awaited)
	}
	if m.Method == "" && string(m.Error) != "null" {
		t.Fatalf("OVSDB refused a request: %s", m.Error)
	}
	return m
}

func (s *session) call(t *step, method string, params ...any) json.RawMessage {
	s.send(t, method, params...)
	return s.receive(t, "the reply to "+method).Result
}

type outcome struct {
	UUID           [2]string
	Error, Details string
}

func outcomes(t *step, result json.RawMessage) []outcome {
	var all []outcome
	labtest.Must(t, json.Unmarshal(result, &all))
	for _, o := range all {
		if o.Error != "" {
			t.Fatalf("OVSDB refused a transaction: %s: %s", o.Error, o.Details)
		}
	}
	return all
}

func changePorts(bridge, mutator string, ports array) object {
	return object{
		"op": "mutate", "table": "Bridge", "where": array{array{"name", "==", bridge}},
		"mutations": array{array{"ports", mutator, array{"set", ports}}},
	}
}

// plugging is a transaction under way.
type plugging struct {
	*plugger
	*session
	ports []port
	start time.Time
}

// begin sends the one transaction that plugs the ports, with the rows that os-vif writes.
func (p *plugger) begin(t *step, bridge string, ports ...port) plugging {
	const deadVLAN = 4095
	ops, refs := array{"Open_vSwitch"}, array{}
	for i, each := range ports {
		iface, row := "i"+strconv.Itoa(i), "p"+strconv.Itoa(i)
		ids := array{}
		if each.id != "" {
			ids = array{array{"iface-id", each.id}, array{"attached-mac", each.mac.String()}, array{"iface-status", "active"}}
		}
		ops = append(ops,
			object{"op": "insert", "table": "Interface", "uuid-name": iface, "row": object{"name": each.device, "external_ids": array{"map", ids}}},
			object{"op": "insert", "table": "Port", "uuid-name": row, "row": object{"name": each.device, "tag": deadVLAN, "interfaces": array{"named-uuid", iface}}})
		refs = append(refs, array{"named-uuid", row})
	}
	s := p.dial(t)
	s.call(t, "monitor", "Open_vSwitch", nil, object{"Interface": object{
		"columns": array{"name", "ofport", "external_ids"},
		"select":  object{"initial": false, "insert": false, "delete": false},
	}})
	return plugging{p, s, ports, s.send(t, "transact", append(ops, changePorts(bridge, "insert", refs))...)}
}

// interfaceRow is a row as a monitor sends it.
type interfaceRow struct {
	Name        string             `json:"name"`
	OFPort      json.RawMessage    `json:"ofport"`
	ExternalIDs [2]json.RawMessage `json:"external_ids"`
}

// has reports whether the row has the marker, or an ofport if marker is empty.
func (r interfaceRow) has(marker string) bool {
	if marker == "" {
		ofport, _ := strconv.Atoi(string(r.OFPort))
		return ofport > 0
	}
	var pairs [][2]string
	return json.Unmarshal(r.ExternalIDs[1], &pairs) == nil && slices.Contains(pairs, [2]string{marker, "true"})
}

// await returns the time until the last port had the marker, or its ofport if marker is empty.
func (p plugging) await(t *step, marker string) time.Duration {
	defer p.close()
	pending := map[string]bool{}
	for _, each := range p.ports {
		pending[each.device] = true
	}
	var end time.Time
	for replied := false; !replied || len(pending) > 0; {
		m := p.receive(t, fmt.Sprintf("%d of %d ports (marker %q)", len(pending), len(p.ports), marker))
		if m.Method == "" {
			replied = true
			all := outcomes(t, m.Result)
			for i, each := range p.ports {
				p.uuids[each.device] = all[2*i+1].UUID[1]
			}
			continue
		}
		var update struct {
			Interface map[string]struct{ New interfaceRow }
		}
		labtest.Must(t, json.Unmarshal(m.Params[1], &update))
		for _, row := range update.Interface {
			if pending[row.New.Name] && row.New.has(marker) {
				delete(pending, row.New.Name)
				end = p.lastRead
			}
		}
	}
	return end.Sub(p.start)
}

// unplug removes ports in one transaction. It does not wait for the switch.
func (p *plugger) unplug(t *step, bridge string, ports ...port) {
	refs := array{}
	for _, each := range ports {
		refs = append(refs, array{"uuid", p.uuids[each.device]})
	}
	s := p.dial(t)
	defer s.close()
	outcomes(t, s.call(t, "transact", "Open_vSwitch", changePorts(bridge, "delete", refs)))
}

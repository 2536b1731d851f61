package savedstate

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The file has a JSON value on each line: a header, then the scopes, and last the SHA-256 of all the lines before.
const (
	// fileName carries the program's name, because Neutron's agents share one state_path.
	fileName      = "ovsagentd-saved-state.jsonl"
	formatVersion = 1
)

// recordTypes lists every type of transport.Record. The file names them, and their fields, as Go does.
func recordTypes() []transport.Record {
	return []transport.Record{
		transport.Binding{}, transport.Port{}, transport.Trunk{}, transport.QoSPolicy{}, transport.Group{}, transport.Member{},
		transport.Network{}, transport.Endpoint{}, transport.Peer{}, transport.RouterMAC{}, transport.Move{},
		transport.Router{}, transport.Gateway{}, transport.FloatingIP{}, transport.Station{}, transport.Outlet{},
	}
}

// Origin says whose records a file holds.
type Origin struct {
	Host string `json:"host"`
	// ControlPlane is its kind, and Servers are its addresses without credentials, if it has any.
	ControlPlane string   `json:"control_plane"`
	Servers      []string `json:"servers"`
}

// samePlane reports whether both name one control plane. Servers may join and leave a cluster.
func (o Origin) samePlane(other Origin) bool {
	return o.ControlPlane == other.ControlPlane &&
		(len(o.Servers)+len(other.Servers) == 0 || len(common(o.Servers, other.Servers)) > 0)
}

type header struct {
	Version int `json:"version"`
	Origin
	FreshAt time.Time `json:"fresh_at"`
	// InForce says that the switch was last wired from these records, so that its flows are no newer than they are.
	InForce bool `json:"in_force,omitempty"`
}

// scopeLine is one scope. Its Records hold a list for each type of record.
type scopeLine[List any] struct {
	Kind    transport.ScopeKind `json:"kind"`
	ID      string              `json:"id"`
	Records map[string]List     `json:"records"`
}

// state is the content of a file.
type state struct {
	header
	scopes map[transport.Scope][]transport.Record
}

// check says why s may not be used.
func (s state) check(origin Origin, maxAge time.Duration, now time.Time) error {
	switch {
	case s.Host != origin.Host:
		return fmt.Errorf("it is that of host %q", s.Host)
	case !s.samePlane(origin):
		return fmt.Errorf("it is that of another control plane: %s %q", s.ControlPlane, s.Servers)
	case now.Sub(s.FreshAt).Abs() > maxAge: // A clock that is far behind tells nothing of the age.
		return fmt.Errorf("it dates from %s, which is beyond saved_state.max_age (%s)", s.FreshAt.Format(time.RFC3339), maxAge)
	}
	return nil
}

func checksumLine(content []byte) []byte {
	return fmt.Appendf(nil, `{"sha256":"%x"}`+"\n", sha256.Sum256(content))
}

func (s state) encode() ([]byte, error) {
	var out bytes.Buffer
	lines := json.NewEncoder(&out)
	if err := lines.Encode(s.header); err != nil {
		return nil, err
	}
	for scope, records := range s.scopes {
		byType := map[string][]transport.Record{}
		for _, r := range records {
			name := reflect.TypeOf(r).Name()
			byType[name] = append(byType[name], r)
		}
		if err := lines.Encode(scopeLine[[]transport.Record]{scope.Kind, scope.ID, byType}); err != nil {
			return nil, fmt.Errorf("%s: %w", scope, err)
		}
	}
	out.Write(checksumLine(out.Bytes()))
	return out.Bytes(), nil
}

func load(path string) (state, error) {
	data, err := os.ReadFile(path) //nolint:gosec // The operator names the directory.
	if err != nil {
		return state{}, err
	}
	content := data[:max(len(data)-len(checksumLine(nil)), 0)]
	if !bytes.Equal(data[len(content):], checksumLine(content)) {
		return state{}, errors.New("it is damaged: its checksum does not match")
	}
	s := state{scopes: map[transport.Scope][]transport.Record{}}
	lines := json.NewDecoder(bytes.NewReader(content))
	if err := lines.Decode(&s.header); err != nil || s.Version != formatVersion {
		return state{}, fmt.Errorf("it has format %d, and this release knows format %d", s.Version, formatVersion)
	}
	for lines.More() {
		var line scopeLine[json.RawMessage]
		if err := lines.Decode(&line); err != nil {
			return state{}, err
		}
		scope := transport.Scope{Kind: line.Kind, ID: line.ID}
		if s.scopes[scope], err = decodeRecords(line.Records); err != nil {
			return state{}, fmt.Errorf("it is from a later release: %s: %w", scope, err)
		}
	}
	return s, nil
}

// decodeRecords refuses a type or a field that it does not know, since that may be one which forbids something.
func decodeRecords(byType map[string]json.RawMessage) (records []transport.Record, err error) {
	types := recordTypes()
	for name, raw := range byType {
		i := slices.IndexFunc(types, func(r transport.Record) bool { return reflect.TypeOf(r).Name() == name })
		if i < 0 {
			return nil, fmt.Errorf("unknown type of record %q", name)
		}
		list, strict := reflect.New(reflect.SliceOf(reflect.TypeOf(types[i]))), json.NewDecoder(bytes.NewReader(raw))
		strict.DisallowUnknownFields()
		if err := strict.Decode(list.Interface()); err != nil {
			return nil, err
		}
		for _, element := range list.Elem().Seq2() {
			record, _ := reflect.TypeAssert[transport.Record](element)
			records = append(records, record)
		}
	}
	return records, nil
}

// discard removes the file.
func (t *Transport) discard() {
	if err := os.Remove(t.path); err != nil && !errors.Is(err, os.ErrNotExist) {
		t.opts.Log.Error().Err(err).Str("file", t.path).Msg("cannot remove the outdated saved state; remove it by hand")
	}
}

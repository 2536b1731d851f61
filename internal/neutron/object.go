package neutron

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// resource is the name of one of Neutron's versioned object types, or of a fact that is stored like one.
type resource string

const (
	resPort         resource = "Port"
	resNetwork      resource = "Network"
	resSubnet       resource = "Subnet"
	resGroup        resource = "SecurityGroup"
	resRule         resource = "SecurityGroupRule"
	resAddressGroup resource = "AddressGroup"
	resQoS          resource = "QosPolicy"
	resTrunk        resource = "Trunk"
	resLog          resource = "Log"
	resSubport      resource = "SubPort"

	resTunnel     resource = "tunnel"
	resRouterMACs resource = "router MACs"
)

// maxIDLength is the width of the server's widest id column.
const maxIDLength = 255

// ref names an object.
type ref struct {
	resource resource
	id       string
}

// meta is what every object has.
type meta struct {
	ref
	revision uint64
	// version is the object version in which it arrived.
	version string
	// problem says why a well-formed object cannot be used.
	problem string
}

func (m *meta) metadata() *meta { return m }

// setProblem records why the object cannot be used, unless it has a problem already.
func (m *meta) setProblem(format string, args ...any) {
	if m.problem == "" {
		m.problem = fmt.Sprintf(format, args...)
	}
}

// object is an immutable fact from the server.
type object interface {
	metadata() *meta
	// queries lists the queries whose answer holds the object, as seen from host.
	queries(host string) []query
}

// versioned is the wire form of an object. Fields that T lacks are ignored, so newer minor versions decode too.
type versioned[T any] struct {
	Name    string `json:"versioned_object.name"`
	Version string `json:"versioned_object.version"`
	Data    T      `json:"versioned_object.data"`
}

// identity is the part of the wire form that all top-level objects share.
type identity struct {
	ID       string `json:"id"`
	Revision uint64 `json:"revision_number"`
}

func newMeta(r resource, name, version string, id identity) (meta, error) {
	switch {
	case name != string(r):
		return meta{}, fmt.Errorf("got a %.40q where a %s belongs", name, r)
	case !validVersion(version):
		return meta{}, fmt.Errorf("%s has version %.20q, and only 1.x is understood", r, version)
	case id.ID == "" || len(id.ID) > maxIDLength:
		return meta{}, fmt.Errorf("%s has no usable id", r)
	}
	return meta{ref: ref{r, id.ID}, revision: id.Revision, version: version}, nil
}

// decodeObject reads one whole object. A group is followed by its rules.
func decodeObject(r resource, raw json.RawMessage) ([]object, error) {
	switch r {
	case resPort:
		return decodeOne(raw, newPort)
	case resNetwork:
		return decodeOne(raw, newNetwork)
	case resSubnet:
		return decodeOne(raw, newSubnet)
	case resGroup:
		return decodeGroup(raw)
	case resRule:
		return decodeOne(raw, newRule)
	case resAddressGroup:
		return decodeOne(raw, newAddressGroup)
	case resQoS:
		return decodeOne(raw, newPolicy)
	case resLog:
		return decodeOne(raw, newLogRequest)
	case resTrunk:
		return decodeOne(raw, newTrunk)
	default:
		return nil, fmt.Errorf("objects of type %.40q are not understood", r)
	}
}

func decodeOne[W any, O object](raw json.RawMessage, build func(*versioned[W]) (O, error)) ([]object, error) {
	var wire versioned[W]
	if err := json.Unmarshal(raw, &wire); err != nil {
		return nil, err
	}
	o, err := build(&wire)
	if err != nil {
		return nil, err
	}
	return []object{o}, nil
}

// decodeRef reads just the id of an object, which is all that a deletion carries.
func decodeRef(r resource, raw json.RawMessage) (ref, error) {
	var wire versioned[struct {
		ID string `json:"id"`
	}]
	if err := json.Unmarshal(raw, &wire); err != nil {
		return ref{}, err
	}
	m, err := newMeta(r, wire.Name, wire.Version, identity{ID: wire.Data.ID})
	return m.ref, err
}

// errUnreadable marks a reply that arrived but cannot be used.
var errUnreadable = errors.New("unreadable reply")

// decodeList reads the result of bulk_pull. One bad object spoils it: a partial answer would pass for a deletion.
func decodeList(r resource, result json.RawMessage) ([]object, error) {
	var list []json.RawMessage
	if err := json.Unmarshal(result, &list); err != nil {
		return nil, fmt.Errorf("%w: list of %s: %w", errUnreadable, r, err)
	}
	if list == nil {
		return nil, fmt.Errorf("%w: null where a list belongs", errUnreadable)
	}
	objects := make([]object, 0, len(list))
	for _, raw := range list {
		some, err := decodeObject(r, raw)
		if err != nil {
			named, _ := decodeRef(r, raw)
			return nil, fmt.Errorf("%w: %s %.40q: %w", errUnreadable, r, named.id, err)
		}
		objects = append(objects, some...)
	}
	return objects, nil
}

// dictionary is a free-form field, which the server sends as JSON inside a string. Users write some of these, so
// a value that does not fit T is no error: the fields that do fit are kept.
type dictionary[T any] struct{ value T }

// UnmarshalJSON implements json.Unmarshaler.
func (d *dictionary[T]) UnmarshalJSON(raw []byte) error {
	var text string
	if json.Unmarshal(raw, &text) == nil {
		raw = []byte(text)
	}
	if len(raw) > len("{}") {
		_ = json.Unmarshal(raw, &d.value)
	}
	return nil
}

func incomplete(m *meta, fields ...string) error {
	return fmt.Errorf("%s %.40q lacks one of %s", m.resource, m.id, strings.Join(fields, ", "))
}

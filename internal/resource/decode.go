package resource

import (
	"encoding"
	"fmt"
	"iter"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ovsagentd/ovsagentd/internal/yamldoc"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// decoder fills natskv's types from nodes, by the names in their JSON tags. The type of a field, not YAML's guess,
// says how a scalar is read: 007 stays "007" as an id, and "1450" is a number as an MTU.
type decoder struct {
	file   string
	faults []*yamldoc.Error
	// exact refuses a value of another JSON type than its field's, which a file may have.
	exact bool
	// resources, if set, reads a field that holds lists of resources.
	resources func(n *yaml.Node, field string) natskv.Resources
	// fields caches names.
	fields map[reflect.Type]structFields
}

type structFields struct {
	names   []string
	indexes [][]int
}

// full reports whether there are more faults than will be shown.
func (d *decoder) full() bool { return len(d.faults) > MaxFaults }

func (d *decoder) fail(n *yaml.Node, field, format string, args ...any) {
	if !d.full() {
		d.faults = append(d.faults, &yamldoc.Error{File: d.file, Line: n.Line, Field: field, Cause: fmt.Sprintf(format, args...)})
	}
}

// names returns the names of a struct's fields, in their order. Those of an embedded struct count as its own.
func (d *decoder) names(t reflect.Type) []string {
	if _, known := d.fields[t]; !known {
		var fields structFields
		for _, f := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
				fields.names, fields.indexes = append(fields.names, name), append(fields.indexes, f.Index)
			}
		}
		d.fields[t] = fields
	}
	return d.fields[t].names
}

// field returns the field of struct v that key names.
func (d *decoder) field(v reflect.Value, key *yaml.Node, parent string) (reflect.Value, bool) {
	names := d.names(v.Type())
	if i := slices.Index(names, key.Value); i >= 0 {
		return v.FieldByIndex(d.fields[v.Type()].indexes[i]), true
	}
	if !d.full() {
		d.fail(key, yamldoc.Field(parent, key.Value), "unknown field; %s", adviseField(key.Value, names))
	}
	return reflect.Value{}, false
}

// isList reports whether n is a list. An empty value counts as a list without entries.
func (d *decoder) isList(n *yaml.Node, field string) bool {
	if n.Kind != yaml.SequenceNode && !isUnset(n) {
		advice := `start each entry with "- "`
		if d.resources != nil { // It is a request, and so JSON.
			advice = "put its entries between [ and ]"
		}
		d.fail(n, field, "is %s, not a list; %s", describe(n), advice)
		return false
	}
	return true
}

// element decodes an entry of a list, which unlike a field cannot be left empty.
func (d *decoder) element(n *yaml.Node, field string, v reflect.Value) {
	if isUnset(n) {
		d.fail(n, field, "is an empty entry; fill it in or remove it")
		return
	}
	d.value(n, field, v)
}

func (d *decoder) value(n *yaml.Node, field string, v reflect.Value) {
	switch {
	case v.Type() == reflect.TypeFor[natskv.Resources]():
		v.Set(reflect.ValueOf(d.resources(n, field)))
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.value(n, field, v.Elem())
	case v.Kind() == reflect.Slice:
		d.list(n, field, v)
	case v.Type() == reflect.TypeFor[natskv.Labels]():
		v.Set(reflect.ValueOf(d.labels(n, field)))
	case isMapping(v.Type()):
		d.mapping(n, field, v)
	case n.Kind != yaml.ScalarNode:
		d.fail(n, field, "is %s; give a single value", describe(n))
	case d.exact && v.Kind() == reflect.Bool && n.ShortTag() != "!!bool":
		d.fail(n, field, "is %s; give true or false, without quotes", describe(n))
	case d.exact && v.Kind() == reflect.String && n.ShortTag() != "!!str":
		d.fail(n, field, "%.40s is not a string; put it in quotes", n.Value)
	case n.Style&yaml.TaggedStyle != 0 && !slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool"}, n.ShortTag()):
		d.fail(n, field, "has the tag %.40q, which is not supported; write the value itself", n.Tag)
	case strings.HasSuffix(field, ".user_data"): // It is a file, and reaches the guest as it is.
		v.SetString(n.Value)
	default:
		if err := setScalar(v, strings.TrimSpace(n.Value)); err != nil {
			d.fail(n, field, "%v", err)
		}
	}
}

func (d *decoder) list(n *yaml.Node, field string, v reflect.Value) {
	entries := n.Content
	if n.Kind == yaml.ScalarNode && !isMapping(v.Type().Elem()) && !d.exact {
		entries = []*yaml.Node{n}
	} else if !d.isList(n, field) || len(entries) == 0 && !d.exact {
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(entries), len(entries)))
	for i, entry := range entries {
		d.element(entry, yamldoc.Index(field, i), v.Index(i))
	}
}

func (d *decoder) mapping(n *yaml.Node, field string, v reflect.Value) {
	if n.Kind != yaml.MappingNode {
		d.fail(n, field, "is %s; give a mapping such as {%s: ...}", describe(n), d.names(v.Type())[0])
		return
	}
	for key, value := range pairs(n) {
		target, known := d.field(v, key, field)
		switch {
		case !known || d.portField(v, key.Value, value, field):
		case !isUnset(value):
			d.value(value, yamldoc.Field(field, key.Value), target)
		case strings.HasPrefix(key.Value, "remote_") && strings.TrimSpace(value.Value) == "":
			// A template variable that came out empty must not open a rule to the world.
			d.fail(key, yamldoc.Field(field, key.Value), "is empty; give a value, or remove the field to match any address")
		}
	}
}

// portField handles the spellings that decide what a port is allocated, and reports whether value was one.
func (d *decoder) portField(v reflect.Value, key string, value *yaml.Node, parent string) bool {
	port, isPort := reflect.TypeAssert[*natskv.Port](v.Addr())
	var mac transport.MAC
	switch text := strings.TrimSpace(value.Value); {
	case !isPort:
		return false
	case key == "ips" && strings.EqualFold(text, "auto"):
		port.AutoIPs = true
	case key == "ips" && value.Kind == yaml.SequenceNode && len(value.Content) == 0:
		port.IPs = []netip.Addr{}
	case key == "mac" && !isUnset(value) && mac.UnmarshalText([]byte(text)) == nil && mac.IsZero():
		d.fail(value, yamldoc.Field(parent, key), "cannot be all zeros; leave it out to have one allocated")
	default:
		return false
	}
	return true
}

func (d *decoder) labels(n *yaml.Node, field string) natskv.Labels {
	if n.Kind != yaml.MappingNode {
		d.fail(n, field, "is %s; give a mapping such as {app: shop}", describe(n))
		return natskv.Labels{}
	}
	labels := map[string]string{}
	for key, value := range pairs(n) {
		var text string
		if !isUnset(value) {
			d.value(value, yamldoc.Field(field, key.Value), reflect.ValueOf(&text).Elem())
		}
		labels[key.Value] = text
	}
	return natskv.NewLabels(labels)
}

// isMapping reports whether t is written with named fields.
func isMapping(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && !reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func isUnset(n *yaml.Node) bool {
	return yamldoc.IsNull(n) || n.Kind == yaml.ScalarNode && strings.TrimSpace(n.Value) == ""
}

func describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "a mapping"
	case yaml.SequenceNode:
		return "a list"
	default:
		return fmt.Sprintf("the text %.40q", n.Value)
	}
}

// pairs yields the keys and values of a mapping.
func pairs(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for pair := range slices.Chunk(n.Content, 2) {
			if !yield(pair[0], pair[1]) {
				return
			}
		}
	}
}

package natskv

import (
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

//go:generate go test . -run JSONSchemas -update

// descriptor is all that is known about one kind of resource. No other code tells the kinds apart.
type descriptor[R any] struct {
	schema.Descriptor[R]
	// list returns the kind's list in Resources.
	list func(*Resources) *[]R
	// columns and row make the kind's Table. details, if set, makes a further one for a single resource.
	columns []string
	row     func(R) []string
	details func(R) Table
	// shapes returns the JSON Schema definitions of R and of the structs in it.
	shapes func() []shape.Def
}

// kind is a descriptor of any type.
type kind interface {
	Type() schema.Type
	items(*Resources) []schema.Item
	// collect appends to the kind's list those of all that are of the kind.
	collect(into *Resources, all []schema.Resource)
	// filter keeps in the kind's list those that pass, without changing the list that it had.
	filter(r *Resources, keep func(Ref, Metadata) bool)
	table(*Resources) Table
	detailTables(*Resources) []Table
	defs() []shape.Def
}

func catalog() schema.Catalog {
	var c schema.Catalog
	for _, k := range registry() {
		c = append(c, k.Type())
	}
	return c
}

func (d *descriptor[R]) items(r *Resources) []schema.Item {
	var items []schema.Item
	for i, value := range *d.list(r) {
		items = append(items, schema.Item{Resource: d.Resource(value), Index: i})
	}
	return items
}

func (d *descriptor[R]) collect(into *Resources, all []schema.Resource) {
	list := d.list(into)
	for _, res := range all {
		if value, ok := schema.As[R](res); ok {
			*list = append(*list, value)
		}
	}
}

func (d *descriptor[R]) filter(r *Resources, keep func(Ref, Metadata) bool) {
	var kept []R
	for _, value := range *d.list(r) {
		if keep(Ref{Kind(d.Kind), d.ID(value)}, metadataOf(&value)) {
			kept = append(kept, value)
		}
	}
	*d.list(r) = kept
}

func (d *descriptor[R]) table(r *Resources) Table {
	t := Table{Kind: Kind(d.Kind), Columns: d.columns}
	for _, value := range *d.list(r) {
		t.Rows = append(t.Rows, d.row(value))
	}
	hasLabels := func(value R) bool { return metadataOf(&value).Labels != Labels{} }
	if slices.ContainsFunc(*d.list(r), hasLabels) {
		t.Columns = append(slices.Clone(t.Columns), "LABELS")
		for i, value := range *d.list(r) {
			t.Rows[i] = append(t.Rows[i], metadataOf(&value).Labels.String())
		}
	}
	return t
}

func (d *descriptor[R]) detailTables(r *Resources) []Table {
	if d.details == nil {
		return nil
	}
	var tables []Table
	for _, value := range *d.list(r) {
		tables = append(tables, d.details(value))
	}
	return tables
}

func (d *descriptor[R]) defs() []shape.Def { return d.shapes() }

// single is for the kinds whose scope holds one record.
func single[R any, T transport.Record](record func(R, schema.Delivery) T) func(R, schema.Delivery) []transport.Record {
	return func(r R, at schema.Delivery) []transport.Record { return []transport.Record{record(r, at)} }
}

// narrow converts a number that validation has bounded.
func narrow[T uint8 | uint16 | uint32 | uint64](v int64) T { return T(v) }

func lower[S ~string](s S) S { return S(strings.ToLower(strings.TrimSpace(string(s)))) }

// isOn reads a flag that is true unless it is set otherwise.
func isOn(flag *bool) bool { return flag == nil || *flag }

// offOrNil drops a flag that says what the default does.
func offOrNil(flag *bool) *bool {
	if isOn(flag) {
		return nil
	}
	return new(false)
}

package natskv

import (
	"reflect"
	"slices"
	"strings"
)

// Table is a summary of resources for people. Its columns can change from one release to the next.
type Table struct {
	Kind    Kind
	Columns []string
	// Rows are in the order of the kind's list. A cell is empty where there is nothing to show.
	Rows [][]string
}

// Tables returns a table for each list of r, in the order of its fields, with a row for each resource.
func (r Resources) Tables() []Table {
	kinds := registry()
	var tables []Table
	for field := range reflect.TypeFor[Resources]().Fields() {
		list, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		i := slices.IndexFunc(kinds, func(k kind) bool { return Kind(k.Type().Kind).Plural() == list })
		tables = append(tables, kinds[i].table(&r))
	}
	return tables
}

// DetailTables returns a table for each resource that has parts, such as the rules of a security group.
func (r Resources) DetailTables() []Table {
	var tables []Table
	for _, k := range registry() {
		tables = append(tables, k.detailTables(&r)...)
	}
	return tables
}

// Package resource reads resource files into the types of natskv, and remembers where each value came from so that
// any fault can be reported with its file, line and field.
//
// It checks the form of values. Their ranges and the relations between resources are natskv's to check.
package resource

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ovsagentd/ovsagentd/internal/yamldoc"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// MaxFaults is the number of faults that one error lists.
const MaxFaults = 50

// Set is the resources of one or more files. Its zero value is empty and ready for use.
type Set struct {
	// Resources is incomplete if Err is not nil.
	Resources natskv.Resources

	files []string
	// origins parallels the lists of Resources, by their names.
	origins map[string][]origin
	faults  []*yamldoc.Error
	// partial says that whole resources, or their ids, could not be read.
	partial bool
}

// origin is the place of one resource.
type origin struct {
	file, field string
	node        *yaml.Node
	faulty      bool
}

// Read adds the resources in r, which messages call file. Faults in the content are kept for Err, so that one run
// reports those of every file. The error is that of reading r.
func (s *Set) Read(file string, r io.Reader) error {
	s.files = append(s.files, file)
	docs, err := yamldoc.Read(file, r)
	if err == nil && len(docs) == 0 {
		err = &yamldoc.Error{File: file, Cause: "is empty; give lists of resources such as networks: and ports:"}
	}
	if fault, ok := errors.AsType[*yamldoc.Error](err); ok {
		s.faults, s.partial = append(s.faults, fault), true
		return nil
	} else if err != nil {
		return err
	}
	d := decoder{file: file, faults: s.faults, fields: map[reflect.Type]structFields{}}
	for _, doc := range docs {
		s.document(&d, doc, "")
	}
	s.faults = d.faults
	return nil
}

// document appends to the lists of s the resources of one document, which is at that field of its file.
func (s *Set) document(d *decoder, doc *yaml.Node, field string) {
	if s.origins == nil {
		s.origins = map[string][]origin{}
	}
	lists := reflect.ValueOf(&s.Resources).Elem()
	if doc.Kind != yaml.MappingNode {
		d.fail(doc, field, "%s holds %s; give a mapping with any of %s",
			cmp.Or(field, "the file"), describe(doc), strings.Join(d.names(lists.Type()), ", "))
		s.partial = true
		return
	}
	for key, value := range pairs(doc) {
		if isIgnored(key.Value) {
			continue
		}
		list, known := d.field(lists, key, field)
		if !known || !d.isList(value, yamldoc.Field(field, key.Value)) {
			s.partial = true
			continue
		}
		for i, n := range value.Content {
			if d.full() {
				s.partial = true
				return
			}
			o := origin{file: d.file, field: yamldoc.Index(yamldoc.Field(field, key.Value), i), node: n}
			before := len(d.faults)
			element := reflect.New(list.Type().Elem()).Elem()
			d.element(n, o.field, element)
			o.faulty = len(d.faults) > before
			if element.FieldByName("ID").IsZero() {
				if !o.faulty {
					d.fail(n, o.field+".id", "is required; give each resource an id")
				}
				s.partial = true
			}
			list.Set(reflect.Append(list, element))
			s.origins[key.Value] = append(s.origins[key.Value], o)
		}
	}
}

// isIgnored reports whether a top-level key holds no resources: it is the status that `get -o json` prints beside
// them, or a home for anchors.
func isIgnored(key string) bool {
	return key == "port_states" || key == "agents" || key == "tunnels" || strings.HasPrefix(key, "x-")
}

// Err lists the faults that Read found, or is nil.
func (s *Set) Err() error { return s.report(s.faults) }

// Checkable reports whether validating Resources can add to Err. With resources missing, it would only complain of
// the references to them.
func (s *Set) Checkable() bool { return !s.partial }

// Explain returns the faults of Err together with those of a *natskv.ValidationError for Resources, each at its place
// in its file. It returns any other error as it is, unless Read found faults.
func (s *Set) Explain(err error) error {
	invalid, ok := errors.AsType[*natskv.ValidationError](err)
	if !ok {
		return cmp.Or(s.Err(), err)
	}
	return cmp.Or(s.report(append(slices.Clone(s.faults), s.Locate(invalid.Fields)...)), err)
}

// Locate gives each remark about Resources its place in its file. It leaves out those about a resource that could not be
// read whole: that has fields left unset, and to call them missing would mislead.
func (s *Set) Locate(remarks []natskv.FieldError) []*yamldoc.Error {
	var placed []*yamldoc.Error
	for _, f := range remarks {
		origins := s.origins[f.Kind.Plural()]
		if f.Index < 0 || f.Index >= len(origins) {
			placed = append(placed, &yamldoc.Error{File: strings.Join(s.files, ", "), Cause: f.Error()})
		} else if o := origins[f.Index]; !o.faulty {
			field := strings.TrimSuffix(o.field+"."+f.Field, ".")
			placed = append(placed, &yamldoc.Error{File: o.file, Line: lineOf(o.node, f.Field), Field: field, Cause: f.Cause})
		}
	}
	return placed
}

// report joins faults in the order in which their author would meet them.
func (s *Set) report(faults []*yamldoc.Error) error {
	faults = slices.Clone(faults)
	slices.SortStableFunc(faults, func(a, b *yamldoc.Error) int {
		return cmp.Or(cmp.Compare(slices.Index(s.files, a.File), slices.Index(s.files, b.File)), cmp.Compare(a.Line, b.Line))
	})
	var errs []error
	for _, f := range faults[:min(len(faults), MaxFaults)] {
		errs = append(errs, f)
	}
	if len(faults) > MaxFaults {
		errs = append(errs, fmt.Errorf("and more; only the first %d faults are shown", MaxFaults))
	}
	return errors.Join(errs...)
}

// lineOf follows a path such as "rules[2].protocol" from n, and returns the line of the last part that exists.
func lineOf(n *yaml.Node, path string) int {
	line := n.Line
	for step := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' || r == '[' || r == ']' }) {
		var next *yaml.Node
		if n.Kind == yaml.MappingNode {
			for key, value := range pairs(n) {
				if key.Value == step {
					next, line = value, key.Line
				}
			}
		} else if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(n.Content) {
			next, line = n.Content[i], n.Content[i].Line
		}
		if next == nil {
			break
		}
		n = next
	}
	return line
}

package shape

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Document is one schema file.
type Document struct {
	File, Title, Description string
	// Root, if set, is the struct that the document as a whole describes.
	Root reflect.Type
	Defs []Def
	// Base, if set, has further definitions to refer to.
	Base *Document
}

// Render returns the text of the file.
func (d *Document) Render() ([]byte, error) {
	root := Schema{Dialect: "https://json-schema.org/draft/2020-12/schema", Title: d.Title, Description: d.Description, Defs: Fields{}}
	var err error
	if d.Root != nil {
		root.Type, root.AdditionalProperties = "object", new(false)
		if root, err = d.object(d.Root, root); err != nil {
			return nil, err
		}
	}
	for _, def := range d.Defs {
		s := def.Schema
		if s.Type == "object" && s.PatternProperties == nil {
			if s, err = d.object(def.Type, s); err != nil {
				return nil, err
			}
		}
		root.Defs[def.Name] = s
	}
	text, err := json.MarshalIndent(root, "", "  ")
	return append(text, '\n'), err
}

// object gives s a property for each field of t. An embedded struct brings what its own definition declares.
func (d *Document) object(t reflect.Type, s Schema) (Schema, error) {
	declared := Fields{}
	for _, f := range reflect.VisibleFields(t) {
		if def, _, ok := d.find(func(def Def) bool { return def.Type == f.Type }); ok && f.Anonymous {
			maps.Copy(declared, def.Schema.Properties)
		}
	}
	maps.Copy(declared, s.Properties)
	s.Properties = Fields{}
	for _, f := range reflect.VisibleFields(t) {
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" || name == "-" {
			continue
		}
		property, err := d.value(f.Type, declared[name])
		if err != nil {
			return s, fmt.Errorf("%s.%s: %w", t, f.Name, err)
		}
		s.Properties[name] = property
		delete(declared, name)
		if options == "" {
			s.Required = append(s.Required, name)
		}
	}
	if len(declared) > 0 {
		return s, fmt.Errorf("%s has no fields %v", t, slices.Sorted(maps.Keys(declared)))
	}
	return s, nil
}

// value completes what is declared about a value with what its Go type says.
func (d *Document) value(t reflect.Type, s Schema) (Schema, error) {
	if s.Type != "" || s.Enum != nil || s.AnyOf != nil {
		return s, nil
	}
	_, ref, defined := d.find(func(def Def) bool { return def.Name == s.use || s.use == "" && def.Type == t })
	switch {
	case defined:
		s.Ref = ref
	case t == reflect.TypeFor[*bool](): // A flag is a pointer only so that it can be true by default.
		s.Type, s.Default = "boolean", new(true)
	case t.Kind() == reflect.Pointer:
		return d.value(t.Elem(), s)
	case t.Kind() == reflect.Bool:
		s.Type = "boolean"
	case t.Kind() == reflect.Int || t.Kind() == reflect.Int64:
		s.Type = "integer"
	case t.Kind() == reflect.Uint64:
		s.Type, s.Minimum = "integer", cmp.Or(s.Minimum, new(int64(0)))
	case t.Kind() == reflect.Slice:
		items, err := d.value(t.Elem(), *cmp.Or(s.Items, &Schema{}))
		s.Type, s.Items = "array", &items
		return s, err
	default:
		return s, fmt.Errorf("type %s has no definition", t)
	}
	return s, nil
}

// find returns the first definition that matches, and the reference to it.
func (d *Document) find(matches func(Def) bool) (def Def, ref string, ok bool) {
	if i := slices.IndexFunc(d.Defs, matches); i >= 0 {
		return d.Defs[i], "#/$defs/" + d.Defs[i].Name, true
	}
	if d.Base == nil {
		return Def{}, "", false
	}
	def, ref, ok = d.Base.find(matches)
	return def, d.Base.File + ref, ok
}

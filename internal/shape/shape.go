// Package shape makes JSON Schemas from Go types. A struct gives the names and types of its properties, and which are
// required. What a type cannot say, such as a range, is declared beside it.
package shape

import "reflect"

// Schema is the part of JSON Schema 2020-12 that the store's values need.
type Schema struct {
	Dialect     string `json:"$schema,omitempty"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`
	Ref         string `json:"$ref,omitempty"`
	Type        string `json:"type,omitempty"`
	Enum        []any  `json:"enum,omitempty"`
	Default     *bool  `json:"default,omitempty"`
	Pattern     string `json:"pattern,omitempty"`
	MaxLength   int    `json:"maxLength,omitempty"`
	Minimum     *int64 `json:"minimum,omitempty"`
	Maximum     *int64 `json:"maximum,omitempty"`

	Items       *Schema `json:"items,omitempty"`
	MaxItems    int     `json:"maxItems,omitempty"`
	UniqueItems bool    `json:"uniqueItems,omitempty"`

	Required             []string `json:"required,omitempty"`
	Properties           Fields   `json:"properties,omitempty"`
	PatternProperties    Fields   `json:"patternProperties,omitempty"`
	MaxProperties        int      `json:"maxProperties,omitempty"`
	AdditionalProperties *bool    `json:"additionalProperties,omitempty"`

	AllOf []Schema `json:"allOf,omitempty"`
	AnyOf []Schema `json:"anyOf,omitempty"`
	Not   *Schema  `json:"not,omitempty"`
	If    *Schema  `json:"if,omitempty"`
	Then  *Schema  `json:"then,omitempty"`
	Else  *Schema  `json:"else,omitempty"`

	Defs Fields `json:"$defs,omitempty"`

	// use names the definition that Ref is to point to.
	use string
}

// Fields holds schemas by name.
type Fields map[string]Schema

// Described returns s with a description.
func (s Schema) Described(text string) Schema {
	s.Description = text
	return s
}

// Use refers to the definition of that name.
func Use(name string) Schema { return Schema{use: name} }

// Text is a string of any form. A string that says nothing else is an id.
func Text() Schema { return Schema{Type: "string"} }

// Enum allows only the given values.
func Enum(values ...any) Schema { return Schema{Enum: values} }

// Range allows the numbers from low to high.
func Range(low, high int64) Schema { return Schema{Minimum: &low, Maximum: &high} }

// Set is a list of up to limit entries, all different.
func Set(limit int) Schema { return Schema{MaxItems: limit, UniqueItems: true} }

// ListOf is a Set whose entries are of a definition in the same document.
func ListOf(name string, limit int) Schema {
	s := Set(limit)
	s.Type, s.Items = "array", &Schema{Ref: "#/$defs/" + name}
	return s
}

// Has matches an object that has all the named properties.
func Has(names ...string) *Schema { return &Schema{Required: names} }

// Lacks matches an object without the named property.
func Lacks(name string) *Schema { return &Schema{Not: Has(name)} }

// Where matches an object whose property of that name, if it has one, matches s.
func Where(name string, s Schema) *Schema { return &Schema{Properties: Fields{name: s}} }

// Def is a named definition, and the Go type that it stands for wherever that is used.
type Def struct {
	Name string
	Type reflect.Type
	// Schema is completed from Type. For a struct, its Properties hold what is declared about the fields.
	Schema Schema
}

// Of defines the struct T, which refuses unknown properties and must meet all the conditions.
func Of[T any](name, description string, fields Fields, conditions ...Schema) Def {
	return Def{name, reflect.TypeFor[T](), Schema{
		Description: description, Type: "object", Properties: fields, AdditionalProperties: new(false), AllOf: conditions,
	}}
}

// Open returns d for a value whose readers ignore unknown properties.
func (d Def) Open() Def {
	d.Schema.AdditionalProperties = nil
	return d
}

// String defines T as a string that matches pattern.
func String[T any](name, description, pattern string) Def {
	return Def{name, reflect.TypeFor[T](), Schema{Description: description, Type: "string", Pattern: pattern}}
}

// Map defines T as an object of up to limit properties, whose names match the pattern.
func Map[T any](name, description string, limit int, pattern string, values Schema) Def {
	return Def{name, reflect.TypeFor[T](), Schema{
		Description: description, Type: "object", MaxProperties: limit, PatternProperties: Fields{pattern: values}, AdditionalProperties: new(false),
	}}
}

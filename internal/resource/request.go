package resource

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"go.yaml.in/yaml/v3"

	"github.com/ovsagentd/ovsagentd/internal/yamldoc"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// ReadRequest decodes a JSON object into the struct T, and returns up to MaxFaults faults. A field of the type
// *natskv.Resources is read as a file is. Every other field must have its own JSON type. No data is an empty object.
func ReadRequest[T any](data []byte) (request T, faults []*yamldoc.Error) {
	if len(bytes.TrimSpace(data)) == 0 {
		return request, nil
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
		return request, []*yamldoc.Error{{Cause: fmt.Sprintf("is not valid JSON at byte %d: %v", syntax.Offset, syntax)}}
	}
	docs, err := yamldoc.Parse("", data)
	if fault, ok := errors.AsType[*yamldoc.Error](err); ok {
		return request, []*yamldoc.Error{fault}
	}
	if len(docs) != 1 || docs[0].Kind != yaml.MappingNode {
		return request, []*yamldoc.Error{{Cause: "is not a JSON object"}}
	}
	d := decoder{exact: true, fields: map[reflect.Type]structFields{}}
	d.resources = func(n *yaml.Node, field string) natskv.Resources {
		var s Set
		d.exact = false
		s.document(&d, n, field)
		d.exact = true
		return s.Resources
	}
	d.mapping(docs[0], "", reflect.ValueOf(&request).Elem())
	return request, d.faults[:min(len(d.faults), MaxFaults)]
}

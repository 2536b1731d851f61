package natskv

import (
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

var (
	// ErrNotFound says that a resource is not in the store.
	ErrNotFound = schema.ErrNotFound
	// ErrConflict says that another writer changed a resource that was about to be replaced.
	ErrConflict = schema.ErrConflict
	// ErrNoStore says that the server has no bucket with this package's format marker. Apply and Init create it.
	ErrNoStore = kv.ErrNoStore
)

// FieldError is one fault in one resource:
//
//	Kind  Kind
//	Index int    // the resource's place in its list in Resources
//	ID    string
//	Field string // such as "rules[2].protocol"; empty for a fault of the resource as a whole
//	Cause string
//
// Its method Path returns the path from the root of the Resources, such as "ports[3].ips[0]".
type FieldError = schema.FieldError

// ValidationError lists the faults, up to 100, for which a set of resources was refused:
//
//	Fields []FieldError
type ValidationError = schema.ValidationError

// InUseError says that a resource cannot be deleted while others name it:
//
//	Ref   Ref
//	Users []Ref
type InUseError = schema.InUseError

package natskv

import (
	"fmt"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/publisher"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

var (
	// ErrNotFound says that a resource is not in the store.
	ErrNotFound = schema.ErrNotFound
	// ErrConflict says that another writer changed a resource that was about to be replaced.
	ErrConflict = schema.ErrConflict
	// ErrExhausted says that no address or segmentation id is free for a resource that needs one.
	ErrExhausted = schema.ErrExhausted
	// ErrNoStore says that the server has no bucket with this package's format marker. Apply and Init create it.
	ErrNoStore = kv.ErrNoStore
	// ErrDamaged says that the store has lost some of what it held. An Apply of all resources with Takeover mends it.
	ErrDamaged = kv.ErrDamaged
)

// FieldError is one fault in one resource.
type FieldError struct {
	Kind Kind
	// Index is the resource's place in its list in Resources.
	Index int
	ID    string
	// Field is the path from the resource, in JSON names, such as "rules[2].protocol". It is empty if the fault is
	// in the resource as a whole.
	Field string
	Cause string
}

// Path returns the path from the root of the Resources, such as "ports[3].ips[0]".
func (e FieldError) Path() string {
	return strings.TrimSuffix(fmt.Sprintf("%s[%d].%s", e.Kind.Plural(), e.Index, e.Field), ".")
}

// Error implements error.
func (e FieldError) Error() string {
	return schema.FieldError{Kind: schema.Kind(e.Kind), ID: e.ID, Field: e.Field, Cause: e.Cause}.Error()
}

// ValidationError lists the faults, up to 100, for which a set of resources was refused.
type ValidationError struct {
	Fields []FieldError
}

// Error implements error, with a line for each fault.
func (e *ValidationError) Error() string {
	return strings.Join(convert(e.Fields, FieldError.Error), "\n")
}

// InUseError says that a resource cannot be deleted while others name it.
type InUseError struct {
	Ref   Ref
	Users []Ref
}

// Error implements error.
func (e *InUseError) Error() string {
	return (&schema.InUseError{Ref: e.Ref.internal(), Users: convert(e.Users, Ref.internal)}).Error()
}

// publicError replaces the errors of the internal packages by those that callers can look for.
func publicError(err error) error {
	switch e := err.(type) { //nolint:errorlint // What wraps an error must stay around its replacement.
	case schema.FieldError:
		return publicFieldError(e)
	case *schema.ValidationError:
		return &ValidationError{convert(e.Fields, publicFieldError)}
	case *schema.InUseError:
		return &InUseError{publicRef(e.Ref), convert(e.Users, publicRef)}
	case *publisher.StoppedError:
		e.Err = publicError(e.Err)
	}
	return err
}

func publicFieldError(e schema.FieldError) FieldError {
	return FieldError{Kind(e.Kind), e.Index, e.ID, e.Field, e.Cause}
}

package natskv

import (
	"errors"
	"fmt"
	"strings"
)

var (
	// ErrNotFound says that a resource is not in the store.
	ErrNotFound = errors.New("not found")
	// ErrConflict says that another writer changed a resource that was about to be replaced.
	ErrConflict = errors.New("changed by another writer")
	// ErrNoStore says that the server has no bucket with this package's format marker. Apply and Init create it.
	ErrNoStore = errors.New("the NATS server holds no ovsagentd store yet; the first apply creates it")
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
	if e.Field == "" {
		return fmt.Sprintf("%s: %s", Ref{e.Kind, e.ID}, e.Cause)
	}
	return fmt.Sprintf("%s: %s: %s", Ref{e.Kind, e.ID}, e.Field, e.Cause)
}

// ValidationError lists the faults, up to 100, for which a set of resources was refused.
type ValidationError struct {
	Fields []FieldError
}

// Error implements error, with a line for each fault.
func (e *ValidationError) Error() string {
	lines := make([]string, len(e.Fields))
	for i, f := range e.Fields {
		lines[i] = f.Error()
	}
	return strings.Join(lines, "\n")
}

// InUseError says that a resource cannot be deleted while others name it.
type InUseError struct {
	Ref   Ref
	Users []Ref
}

// Error implements error.
func (e *InUseError) Error() string {
	return fmt.Sprintf("%s is in use by %s; delete or change what uses it first", e.Ref, firstFew(e.Users, ", "))
}

// NotUpError says why a Wait ended before its ports were up.
type NotUpError struct {
	// Ports holds the ports that were not up, each with a Reason.
	Ports []PortState
	// Err is the error of the context that ended the wait.
	Err error
}

// Error implements error.
func (e *NotUpError) Error() string { return firstFew(e.Ports, "\n") }

// Unwrap returns Err.
func (e *NotUpError) Unwrap() error { return e.Err }

func firstFew[T fmt.Stringer](all []T, separator string) string {
	const few = 10
	var parts []string
	for _, v := range all[:min(len(all), few)] {
		parts = append(parts, v.String())
	}
	if len(all) > few {
		parts = append(parts, fmt.Sprintf("and %d more", len(all)-few))
	}
	return strings.Join(parts, separator)
}

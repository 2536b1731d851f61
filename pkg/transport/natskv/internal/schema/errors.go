package schema

import (
	"errors"
	"fmt"
	"strings"
)

// The errors that callers tell apart. Package natskv documents them.
var (
	ErrNotFound = errors.New("not found")
	ErrConflict = errors.New("changed by another writer")
	// ErrExhausted says that a pool has no free value.
	ErrExhausted = errors.New("nothing is left to allocate")
)

// FieldError is natskv.FieldError, which documents it.
type FieldError struct {
	Kind         Kind
	Index        int
	ID           string
	Field, Cause string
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

// Error implements error.
func (e *ValidationError) Error() string { return fmt.Sprint(e.Fields) }

// InUseError says that a resource cannot be deleted while others name it.
type InUseError struct {
	Ref   Ref
	Users []Ref
}

// Error implements error.
func (e *InUseError) Error() string {
	return fmt.Sprintf("%s is in use by %s; delete or change what uses it first", e.Ref, FirstFew(e.Users, ", "))
}

// FirstFew joins the start of a list, and says how much is left out.
func FirstFew[T fmt.Stringer](all []T, separator string) string {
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

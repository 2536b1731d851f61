package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// Code says what kind of failure an Error is.
type Code string

// The codes.
const (
	Invalid     Code = "invalid"
	NotFound    Code = "not_found"
	Conflict    Code = "conflict"
	InUse       Code = "in_use"
	Exhausted   Code = "exhausted"
	Timeout     Code = "timeout"
	Unavailable Code = "unavailable"
)

// Error is the failure of a request.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Faults is set if the request was refused as a whole, with nothing stored.
	Faults []Fault `json:"faults,omitempty"`
	// PortStates has the ports that were not up when the time ran out, and Applied what was stored before the wait.
	PortStates []natskv.PortState `json:"port_states,omitempty"`
	Applied    *ApplyReply        `json:"applied,omitempty"`
	// Retry says that the instance was stopping or busy, so that the same request may succeed at once.
	Retry bool `json:"retry,omitempty"`
}

// Error implements error.
func (e *Error) Error() string { return e.Message }

// errorReply is the body of a failure.
type errorReply struct {
	Error *Error `json:"error"`
}

// Fault is what is wrong or doubtful in one place.
type Fault struct {
	// Field is the path from the root of the request, such as "resources.ports[0].mac".
	Field string `json:"field,omitempty"`
	// Kind and ID name the resource, if there is one.
	Kind  natskv.Kind `json:"kind,omitempty"`
	ID    string      `json:"id,omitempty"`
	Cause string      `json:"cause"`
}

func faultsOf(remarks []natskv.FieldError) (faults []Fault) {
	for _, f := range remarks {
		faults = append(faults, Fault{Field: "resources." + f.Path(), Kind: f.Kind, ID: f.ID, Cause: f.Cause})
	}
	return faults
}

var resourcePath = regexp.MustCompile(`^resources\.(\w+)\[(\d+)\]\.?(.*)`)

// FieldErrors returns those of faults that are in a resource, in natskv's form.
func FieldErrors(faults []Fault) (remarks []natskv.FieldError) {
	for _, f := range faults {
		if path := resourcePath.FindStringSubmatch(f.Field); path != nil {
			kind, _ := ParseKind(path[1], natskv.Kinds()) // A newer service may know more.
			index, _ := strconv.Atoi(path[2])
			remarks = append(remarks, natskv.FieldError{Kind: kind, Index: index, ID: f.ID, Field: path[3], Cause: f.Cause})
		}
	}
	return remarks
}

// refuse returns the error of a request with those faults.
func refuse(faults ...Fault) *Error {
	var lines []string
	for _, f := range faults {
		lines = append(lines, cmp.Or(f.Field, "request")+": "+f.Cause)
	}
	return &Error{Code: Invalid, Message: strings.Join(lines, "\n"), Faults: faults}
}

func refusef(field, format string, args ...any) *Error {
	return refuse(Fault{Field: field, Cause: fmt.Sprintf(format, args...)})
}

// classify returns an error of the store as an *Error, and nil as nil.
func classify(err error) error {
	if err == nil {
		return nil
	}
	return asError(err)
}

func asError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	e := &Error{Code: Unavailable, Message: err.Error()}
	switch invalid, isInvalid := errors.AsType[*natskv.ValidationError](err); {
	case isInvalid && errors.Unwrap(err) == nil:
		return refuse(faultsOf(invalid.Fields)...)
	case isInvalid, errors.Is(err, natskv.ErrConflict): // A wrapped refusal came part of the way through, after another's write.
		e.Code = Conflict
	case errors.Is(err, natskv.ErrNotFound):
		e.Code = NotFound
	case errors.Is(err, natskv.ErrStillMigrating):
		e.Code = Timeout
	case errors.Is(err, natskv.ErrExhausted):
		e.Code = Exhausted
	case errors.As(err, new(*natskv.InUseError)):
		e.Code = InUse
	default:
		e.Message += adviceOn(err)
	}
	return e
}

// adviceOn returns the next step after an error that names none.
func adviceOn(err error) string {
	const replicasNeedCluster jetstream.ErrorCode = 10074
	switch refusal, refused := errors.AsType[*jetstream.APIError](err); {
	case refused && refusal.ErrorCode == replicasNeedCluster:
		return "; this NATS server is not in a cluster, so set nats.replicas to 1"
	case errors.Is(err, context.Canceled):
		return "; it was interrupted, and is safe to run again"
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, nats.ErrTimeout), errors.Is(err, nats.ErrNoResponders),
		errors.Is(err, nats.ErrReconnectBufExceeded), errors.Is(err, nats.ErrConnectionClosed):
		return "; check that the NATS server is running with JetStream, then run this again"
	}
	return ""
}

// HasCode reports whether err is an *Error with that code.
func HasCode(err error, code Code) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Code == code
}

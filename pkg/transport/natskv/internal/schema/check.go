package schema

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// MaxFaults is the number of faults after which a Checker stops collecting them.
const MaxFaults = 100

const causeNotGiven = "is required"

// Checker collects the faults of resources, while it copies them into their canonical form: enumerations in one
// letter case, prefixes without host bits, and defaults left out.
type Checker struct {
	Faults []FieldError
	// Declared says that the resources are yet to be completed, and so may lack what can be allocated.
	Declared bool
	// ref and index are those of the resource that is being checked.
	ref   Ref
	index int
}

// At makes the faults that follow those of the resource at that place in its list.
func (c *Checker) At(ref Ref, index int) { c.ref, c.index = ref, index }

// Canonical checks all that can be told from the resource alone, and returns its canonical form.
func (c *Checker) Canonical(it Item) Resource {
	c.At(it.Ref(), it.Index)
	return it.check(c)
}

// FirstFault returns the field and cause of the first fault, or nil. It is for values that are not resources.
func (c *Checker) FirstFault() error {
	if len(c.Faults) == 0 {
		return nil
	}
	return errors.New(c.Faults[0].Field + ": " + c.Faults[0].Cause)
}

// Fail records a fault in a field.
func (c *Checker) Fail(field, format string, args ...any) {
	if len(c.Faults) < MaxFaults {
		c.Faults = append(c.Faults, FieldError{c.ref.Kind, c.index, c.ref.ID, field, fmt.Sprintf(format, args...)})
	}
}

// Err returns the faults as a *ValidationError, or nil.
func (c *Checker) Err() error {
	if len(c.Faults) == 0 {
		return nil
	}
	return &ValidationError{c.Faults}
}

// Element returns the path of a list's entry.
func Element(field string, i int) string { return fmt.Sprintf("%s[%d]", field, i) }

// Each checks a list's length and its elements, and returns their canonical forms.
func Each[T any](c *Checker, field string, list []T, limit int, check func(string, T) T) []T {
	if len(list) > limit {
		c.Fail(field, "has %d entries; the limit is %d", len(list), limit)
		return nil
	}
	var out []T
	for i, v := range list {
		out = append(out, check(Element(field, i), v))
	}
	return out
}

// Distinct checks that no entry is repeated, and returns the list.
func Distinct[T comparable](c *Checker, field string, list []T) []T {
	for i, v := range list {
		if slices.Contains(list[:i], v) {
			c.Fail(Element(field, i), "%.64q is listed twice", fmt.Sprint(v))
		}
	}
	return list
}

// ID checks a required id, and returns it.
func (c *Checker) ID(field, id string) string {
	if id == "" {
		c.Fail(field, causeNotGiven)
	} else if !IsID(id) {
		c.Fail(field, "%.64q is not safe in a NATS subject; use up to %d letters, digits, '-' and '_'", id, MaxIDLength)
	}
	return id
}

// OptionalID checks an id that may be empty.
func (c *Checker) OptionalID(field, id string) {
	if id != "" {
		c.ID(field, id)
	}
}

// Name checks a required name of a host or a physical network.
func (c *Checker) Name(field, name string) {
	if name == "" {
		c.Fail(field, causeNotGiven)
	} else if !IsName(name) {
		c.Fail(field, "%.64q is not safe in a NATS subject; use up to %d letters, digits, '-', '_' and '.'",
			name, MaxNameLength)
	}
}

// Between checks that v is from low to high.
func (c *Checker) Between(field string, v, low, high int64) {
	if v < low || v > high {
		c.Fail(field, "%d is out of range; use %d to %d", v, low, high)
	}
}

// Addr checks a required unicast address, and returns it unmapped.
func (c *Checker) Addr(field string, a netip.Addr) netip.Addr {
	a = a.Unmap()
	switch {
	case !a.IsValid():
		c.Fail(field, causeNotGiven)
	case a.Zone() != "":
		c.Fail(field, "%.64q has a zone; leave out the part from %%", a)
	case a.IsMulticast() || a.IsUnspecified() || a == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		c.Fail(field, "%s is not a unicast address", a)
	}
	return a
}

// Prefix checks a required prefix, and returns it without host bits.
func (c *Checker) Prefix(field string, p netip.Prefix) netip.Prefix {
	if !p.IsValid() {
		c.Fail(field, causeNotGiven)
	} else if p.Addr().Is4In6() {
		c.Fail(field, "%s is an IPv4 range in IPv6 form; write it as IPv4", p)
	}
	return p.Masked()
}

// UnicastMAC refuses a group address.
func (c *Checker) UnicastMAC(field string, mac transport.MAC) {
	if mac.IsMulticast() {
		c.Fail(field, "%s is a multicast address; the first octet must be even", mac)
	}
}

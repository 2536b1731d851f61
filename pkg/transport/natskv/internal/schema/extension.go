package schema

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

// Extension is a group of a kind's fields that is stored under a key of its own. Agents refuse a record with a field that
// they do not know, so each field that is added to a released kind goes into a new Extension, and never into the record.
type Extension[R any] struct {
	name string
	take func(*R) []byte
	put  func(*R, []byte) error
	// Check, if set, is as Descriptor.Check, for the extension's fields.
	Check func(*Checker, *R)
}

// Extended is the value of an extension's key.
type Extended[X any] struct {
	Version int `json:"version"`
	Fields  X   `json:"fields"`
}

const extensionVersion = 1

// NewExtension returns the extension whose fields are stored as an X. take removes them from a resource, without changing
// slices that it shares with others, and returns the zero X if it has none. put gives them back.
func NewExtension[R, X any](name string, take func(*R) X, put func(*R, X)) Extension[R] {
	return Extension[R]{
		name: name,
		take: func(r *R) []byte {
			fields := take(r)
			if reflect.ValueOf(&fields).Elem().IsZero() {
				return nil
			}
			return kv.Encode(Extended[X]{extensionVersion, fields})
		},
		put: func(r *R, data []byte) error {
			stored, err := DecodeStrict[Extended[X]](data)
			if err == nil && stored.Version != extensionVersion {
				err = fmt.Errorf("it has version %d, and this program reads %d", stored.Version, extensionVersion)
			}
			put(r, stored.Fields)
			return err
		},
	}
}

// split returns the fields of the record, and the keys of those extensions that have any.
func (r described[R]) split() (R, []kv.Write) {
	value := r.value
	var keys []kv.Write
	for _, x := range r.Extensions {
		if data := x.take(&value); data != nil {
			keys = append(keys, kv.Write{Key: ExtensionKey(r.Ref(), x.name), Value: data})
		}
	}
	return value, keys
}

func (r described[R]) extensions() []kv.Write {
	_, keys := r.split()
	return keys
}

func (r described[R]) extend(entries map[string]kv.Entry) (Resource, error) {
	for _, x := range r.Extensions {
		if e := entries[ExtensionKey(r.Ref(), x.name)]; e.Live() {
			if err := x.put(&r.value, e.Value); err != nil {
				return nil, fmt.Errorf("key %s: %w", e.Key, err)
			}
		}
	}
	return r, nil
}

// ExtensionKeys returns the keys that the extensions of ref can have.
func (c Catalog) ExtensionKeys(ref Ref) []string {
	t, _ := c.Lookup(ref.Kind) // A word that is no kind has none.
	var keys []string
	for _, name := range t.extensions {
		keys = append(keys, ExtensionKey(ref, name))
	}
	return keys
}

// ResourceKeys returns the keys that hold the fields of ref.
func (c Catalog) ResourceKeys(ref Ref) []string { return append(c.ExtensionKeys(ref), RecordKey(ref)) }

// Extend returns the record with the fields of those of its extensions that are among entries.
func (c Catalog) Extend(r Record, entries map[string]kv.Entry) (Record, error) {
	if !slices.ContainsFunc(c.ExtensionKeys(r.Ref()), func(k string) bool { return entries[k].Live() }) {
		return r, nil
	}
	whole, err := r.extend(entries)
	if err != nil {
		return Record{}, err
	}
	var check Checker
	if e := entries[ExtensionKey(r.Ref(), carriedExtension)]; e.Live() {
		if err := carriedTo().put(&r, e.Value); err != nil {
			return Record{}, fmt.Errorf("key %s: %w", e.Key, err)
		}
		check.Name(carriedExtension, r.ParentTarget)
	}
	if r.Resource = check.Canonical(Item{Resource: whole}); len(check.Faults) > 0 {
		return Record{}, check.Faults[0]
	}
	return r, nil
}

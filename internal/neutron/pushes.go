package neutron

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/buger/jsonparser"
)

// pushDecoder reads the pushes of one type of object.
func pushDecoder(r resource) decoder {
	return func(raw json.RawMessage) (event, error) {
		kind, objects, err := splitPush(raw)
		if err != nil {
			return nil, err
		}
		var events []event
		var firstErr error
		for _, object := range objects {
			e, err := decodePushed(r, kind == "deleted", object)
			if firstErr = cmp.Or(firstErr, err); e != nil {
				events = append(events, e)
			}
		}
		return sequence(events), firstErr
	}
}

// splitPush finds a push's event type and objects without decoding them. Every host gets every push in the cloud.
func splitPush(args json.RawMessage) (kind string, objects []json.RawMessage, err error) {
	var list []byte
	err = jsonparser.ObjectEach(args, func(key, value []byte, valueType jsonparser.ValueType, _ int) error {
		switch {
		case string(key) == "event_type":
			kind = string(value)
		case string(key) == "resource_list" && valueType == jsonparser.Array:
			list = value
		}
		return nil
	})
	switch {
	case err != nil:
		return "", nil, err
	case kind != "created" && kind != "updated" && kind != "deleted":
		return "", nil, fmt.Errorf("event_type %.40q is unknown", kind)
	case list == nil:
		return "", nil, errors.New("resource_list is missing")
	}
	_, err = jsonparser.ArrayEach(list, func(value []byte, _ jsonparser.ValueType, _ int, _ error) {
		objects = append(objects, value)
	})
	return kind, objects, err
}

func decodePushed(r resource, deleted bool, raw json.RawMessage) (event, error) {
	if r == resSubport {
		var w versioned[struct {
			Trunk string `json:"trunk_id"`
		}]
		if err := json.Unmarshal(raw, &w); err != nil {
			return nil, err
		}
		return func(m *model) { m.subportsChanged(w.Data.Trunk) }, nil
	}
	if deleted {
		id, err := decodeRef(r, raw)
		if err != nil {
			return nil, err
		}
		return func(m *model) { m.cache.applyDeletion(id, true) }, nil
	}
	objects, err := decodeObject(r, raw)
	if err != nil {
		// Something changed, and a pull may say what.
		id, _ := decodeRef(r, raw)
		return func(m *model) { m.cache.refetchHolders(id) }, err
	}
	for _, o := range objects {
		if h := o.metadata(); h.problem != "" {
			// One odd message must not close a port. If a pull says the same, it is the truth.
			return func(m *model) { m.confirmByPull(o) }, fmt.Errorf("%s %.40q: %s", h.resource, h.id, h.problem)
		}
	}
	return func(m *model) { m.applyPush(objects) }, nil
}

// applyPush applies an object and the parts that came inside it.
func (m *model) applyPush(objects []object) {
	switch o := objects[0].(type) {
	case *trunk:
		m.confirmByPull(o) // SubPort pushes may have overtaken it.
		return
	case *port:
		if l, _ := o.levelOn(m.host); l.problem != "" && o.wirableOn(m.host) {
			m.confirmByPull(o) // It would close the port, so it takes a pull, like any other problem.
			return
		}
	}
	if m.cache.applyPush(objects[0]) {
		for _, part := range objects[1:] {
			m.cache.applyPush(part)
		}
	}
}

// confirmByPull pulls whatever holds o or would hold it, in place of believing the push.
func (m *model) confirmByPull(o object) {
	m.cache.refetchHolders(o.metadata().ref)
	for _, q := range o.queries(m.host) {
		m.cache.refetch(q)
	}
}

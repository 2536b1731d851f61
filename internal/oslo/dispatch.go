package oslo

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// findMethod picks the method as oslo.messaging's dispatcher does, and fails in its words: health probes call a
// method that does not exist, and take that error as a sign of life.
func findMethod(endpoints []Endpoint, m *message) (Method, error) {
	version := cmp.Or(m.version, "1.0")
	failure := &RemoteError{Class: UnsupportedVersion, Module: "oslo_messaging.rpc.dispatcher"}
	for _, e := range endpoints {
		if e.Namespace != m.namespace || !compatible(cmp.Or(e.Version, "1.0"), version) {
			continue
		}
		if method := e.Methods[m.method]; method != nil {
			return method, nil
		}
		failure.Class = NoSuchMethod
	}
	if failure.Class == NoSuchMethod {
		failure.Message = "Endpoint does not support RPC method " + m.method
	} else {
		failure.Message = "Endpoint does not support RPC version " + version + ". Attempted method: " + m.method
	}
	return nil, failure
}

// compatible reports whether an implementation at version have can serve a request for version want.
func compatible(have, want string) bool {
	h, haveOK := parseVersion(have)
	w, wantOK := parseVersion(want)
	return haveOK && wantOK && h[0] == w[0] && (w[1] < h[1] || (w[1] == h[1] && w[2] <= h[2]))
}

// parseVersion reads major.minor or major.minor.revision.
func parseVersion(s string) (v [3]uint64, ok bool) {
	for i := range v {
		part, rest, more := strings.Cut(s, ".")
		n, err := strconv.ParseUint(part, 10, 32)
		if err != nil {
			return v, false
		}
		if v[i], s = n, rest; !more {
			return v, i > 0
		}
	}
	return v, false
}

// invoke runs a request and encodes its result. No message, however odd, may bring the process down.
func invoke(ctx context.Context, endpoints []Endpoint, m *message) (result json.RawMessage, err error) {
	method, err := findMethod(endpoints, m)
	if err != nil {
		return nil, err
	}
	defer func() {
		if p := recover(); p != nil {
			result, err = nil, fmt.Errorf("the method panicked: %v", p)
		}
	}()
	args := m.args
	if args == nil {
		args = json.RawMessage("{}")
	}
	value, err := method(ctx, args)
	if err != nil || value == nil {
		return nil, err
	}
	return json.Marshal(value)
}

// recentIDs remembers the latest _unique_id values, to drop what the broker or a sender delivers twice.
type recentIDs struct {
	ring [4096]string
	next int
	set  map[string]struct{}
}

// repeated records id and reports whether it was already there. An empty id never is.
func (r *recentIDs) repeated(id string) bool {
	if _, found := r.set[id]; found || id == "" {
		return found
	}
	if r.set == nil {
		r.set = map[string]struct{}{}
	}
	delete(r.set, r.ring[r.next])
	r.set[id], r.ring[r.next] = struct{}{}, id
	r.next = (r.next + 1) % len(r.ring)
	return false
}

func (r *recentIDs) forget(id string) { delete(r.set, id) }

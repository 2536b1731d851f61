package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// poolPrefix is followed by the verb, and then by a host unless any pool will do.
const poolPrefix = "ovsagentd.pool.v1."

// PoolLabel marks a port that an attach has made. Its value is the host whose pool did.
const PoolLabel = "ovsagentd/pool"

// Pool makes ports together with their devices. A failure of the request itself is an *Error.
type Pool interface {
	Attach(context.Context, AttachRequest) (AttachReply, error)
	Release(context.Context, ReleaseRequest) (DeleteReply, error)
}

// Into is what an attach hands out.
type Into string

// The things to attach.
const (
	IntoNetns Into = "netns"
	IntoTap   Into = "tap"
)

// AttachRequest makes a port and a device for it. The port's id and host may be left out.
type AttachRequest struct {
	Into    Into         `json:"into"`
	Port    *natskv.Port `json:"port"`
	Timeout *Duration    `json:"timeout,omitempty"`
}

// AttachReply describes a port that works.
type AttachReply struct {
	Port natskv.Port `json:"port"`
	// Netns is the path of the namespace that has Device. It is empty for a tap.
	Netns  string `json:"netns,omitempty"`
	Device string `json:"device"`
}

// ReleaseRequest deletes a port that an attach has made, and takes its device back.
type ReleaseRequest struct {
	Port string `json:"port"`
}

// These keep a name from meaning something else in a subject or a path. The store has the last word on what is valid.
var (
	safeID   = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)
	safeHost = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,253}$`)
)

const notAnID = "%.64q is not an id; use letters, digits, '-' and '_'"

// Check returns the faults that can be told without the store.
func (r AttachRequest) Check() error {
	switch {
	case r.Into != IntoNetns && r.Into != IntoTap:
		return refusef("into", `is %.64q; give "netns" or "tap"`, r.Into)
	case r.Port == nil:
		return refusef("port", `is required, as in {"into": "netns", "port": {"network": "front"}}`)
	case r.Port.Network == "":
		return refusef("port.network", "is required")
	case r.Port.ID != "" && !safeID.MatchString(r.Port.ID):
		return refusef("port.id", notAnID, r.Port.ID)
	case r.Port.Host != "" && !safeHost.MatchString(r.Port.Host):
		return refusef("port.host", "%.64q is not a host's name; use letters, digits, '-', '_' and '.'", r.Port.Host)
	case r.Port.AdminUp != nil && !*r.Port.AdminUp:
		return refusef("port.admin_up", "a disabled port would never work; attach it, and disable it afterwards")
	}
	return nil
}

// Limit returns how long the attach may take.
func (r AttachRequest) Limit() Duration { return Duration(r.Timeout.orDefault()) }

// Check returns the faults that can be told without the store.
func (r ReleaseRequest) Check() error {
	if r.Port == "" {
		return refusef("port", `is required, as in {"port": "web-1"}`)
	} else if !safeID.MatchString(r.Port) {
		return refusef("port", notAnID, r.Port)
	}
	return nil
}

// PoolError returns an error of the store as the failure of a pool's request, whose only resource is its port.
func PoolError(err error) *Error {
	e := asError(err)
	if len(e.Faults) == 0 {
		return e
	}
	for i, f := range e.Faults {
		e.Faults[i].Field = strings.Replace(f.Field, "resources.ports[0]", "port", 1)
	}
	return refuse(e.Faults...)
}

// Relay is the Pool that passes each request to the pool of its port's host.
type Relay struct {
	Conn  *nats.Conn
	Cloud Cloud
	// Local, if set, is the pool of Host. It also takes the requests that any pool may.
	Local Pool
	Host  string
}

// Attach implements Pool.
func (r Relay) Attach(ctx context.Context, req AttachRequest) (AttachReply, error) {
	if err := req.Check(); err != nil {
		return AttachReply{}, err
	}
	host := req.Port.Host
	if host == "" && req.Port.ID != "" { // A repeat must reach the pool that took the first request.
		var err error
		if host, _, err = r.holder(ctx, req.Port.ID); err != nil {
			return AttachReply{}, err
		}
	}
	if r.Local != nil && cmp.Or(host, r.Host) == r.Host {
		return r.Local.Attach(ctx, req)
	}
	return relay[AttachReply](ctx, r.Conn, "attach", host, req, req.Timeout)
}

// Release implements Pool.
func (r Relay) Release(ctx context.Context, req ReleaseRequest) (DeleteReply, error) {
	if err := req.Check(); err != nil {
		return DeleteReply{}, err
	}
	labelled, bound, err := r.holder(ctx, req.Port)
	if err != nil {
		return DeleteReply{}, err
	}
	host := cmp.Or(labelled, bound)
	if r.Local != nil && cmp.Or(host, r.Host) == r.Host {
		return r.Local.Release(ctx, req)
	}
	return relay[DeleteReply](ctx, r.Conn, "release", host, req, nil)
}

// holder returns the host whose pool made a port, and the one that it is bound to. Either may be empty.
func (r Relay) holder(ctx context.Context, id string) (labelled, bound string, err error) {
	v, err := r.Cloud.Get(ctx, GetRequest{Kind: string(natskv.KindPort), IDs: []string{id}, NoStatus: true})
	if HasCode(err, NotFound) || err == nil && len(v.Ports) == 0 {
		return "", "", nil
	} else if err != nil {
		return "", "", err
	}
	if labelled = v.Ports[0].Labels.Map()[PoolLabel]; !safeHost.MatchString(labelled) {
		labelled = ""
	}
	return labelled, v.Ports[0].Host, nil
}

func poolSubject(verb, host string) string {
	if host == "" {
		return poolPrefix + verb
	}
	return poolPrefix + verb + "." + strings.ReplaceAll(host, ".", "=")
}

// relay asks once only, since a second attach without an id would make a second port.
func relay[Reply, Request any](ctx context.Context, nc *nats.Conn, verb, host string, req Request, timeout *Duration) (reply Reply, err error) {
	msg := &nats.Msg{Subject: poolSubject(verb, host)}
	if msg.Data, err = json.Marshal(req); err != nil {
		return reply, err
	}
	body, err := exchange(ctx, nc, msg, timeout.orDefault()+storeTime)
	if err == nil {
		return reply, json.Unmarshal(body, &reply)
	}
	if e, answered := errors.AsType[*Error](err); answered {
		return reply, e
	}
	where := "any host"
	if host != "" {
		where = "host " + host
	}
	return reply, &Error{Code: Unavailable, Message: fmt.Sprintf("no answer from a pool on %s: %v; check that 'ovsagentd pool' is running there", where, err)}
}

// ServePool answers attach and release until ctx ends: those that are sent to the API, which so needs no instance of its
// own, and those that are relayed to r.Local.
func ServePool(ctx context.Context, r Relay, o ServiceOptions) error {
	s := &service{nc: r.Conn, log: o.Log, name: "ovsagentd-pool", verbs: poolVerbs(r)}
	for suffix, host := range map[string]string{"-anywhere": "", "-here": r.Host} {
		for name, v := range poolVerbs(r.Local) {
			v.subject = poolSubject(name, host)
			s.verbs[name+suffix] = v
		}
	}
	return s.serve(ctx, o)
}

func poolVerbs(p Pool) map[string]*verb {
	return map[string]*verb{
		"attach":  newVerb(p.Attach, func(r AttachRequest) *Duration { return r.Timeout }),
		"release": newVerb(p.Release, func(ReleaseRequest) *Duration { return nil }),
	}
}

package natskv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/store"
)

// migration is the extension that holds Port.MigratingTo.
type migration struct {
	From string `json:"from"`
	To   string `json:"to"`
}

func migrationExtension() schema.Extension[Port] {
	x := schema.NewExtension("migration",
		func(p *Port) (m migration) {
			if p.MigratingTo != "" {
				m, p.MigratingTo = migration{p.Host, p.MigratingTo}, ""
			}
			return m
		},
		func(p *Port, m migration) {
			if m.From == p.Host { // A writer that knows only the record may have bound it elsewhere.
				p.MigratingTo = m.To
			}
		})
	x.Check = func(c *schema.Checker, p *Port) {
		switch {
		case p.MigratingTo == "":
		case p.Host == "":
			c.Fail("migrating_to", "needs a host to migrate from; to bind the port, set host")
		case p.MigratingTo == p.Host:
			c.Fail("migrating_to", "is the host that the port is on; leave it out once the move is over")
		default:
			c.Name("migrating_to", p.MigratingTo)
		}
	}
	return x
}

func migrationNeeds(p Port) []schema.Need {
	if p.MigratingTo == "" {
		return nil
	}
	return []schema.Need{{Feature: schema.FeatureMigration, Field: "migrating_to", Hosts: []string{p.MigratingTo}}}
}

func placeLike(p, stored Port) Port {
	p.Host, p.MigratingTo = stored.Host, stored.MigratingTo
	return p
}

// Migration is what the host that a port is migrating to says about it.
type Migration struct {
	To string `json:"to"`
	// Ready says that the host has all that the port needs, so that the guest may be switched over.
	Ready bool `json:"ready"`
	// Arrived says that the guest has sent a frame there, so that the move can be completed.
	Arrived bool `json:"arrived"`
	// Reason says what is still missing.
	Reason string `json:"reason,omitempty"`
}

// MoveOptions modifies Move.
type MoveOptions struct {
	// Wait makes Move last until the guest has arrived. Without it, Move returns once the target is ready.
	Wait bool
	// Timeout, unless it is zero, bounds the wait for either.
	Timeout time.Duration
	// Resume only goes on with a move that has begun, so that a repeated call does not revive an abandoned one.
	Resume bool
}

// ErrStillMigrating says that Move stopped waiting. The move stays as it is, since the guest may be on its way.
var ErrStillMigrating = errors.New("still migrating")

// Moved is the result of Move.
type Moved struct {
	// Port is as it is stored. It has no MigratingTo if the move is over.
	Port Port
	// Warnings is as in Applied.
	Warnings []FieldError
}

// Move migrates a port to a host, and can be repeated. It sets MigratingTo, and once the guest has sent a frame on that
// host, makes that the port's Host. Moving a port to its own Host abandons a move.
//
// The error wraps ErrConflict if the port is migrating to a third host, or if another writer abandons the move.
func (p *Publisher) Move(ctx context.Context, port, host string, opts MoveOptions) (Moved, error) {
	moved, err := p.editPlacement(ctx, port, func(stored *Port) error {
		switch {
		case opts.Resume:
			return checkNotAbandoned(*stored, host)
		case host == stored.Host && host != "":
			stored.MigratingTo = ""
		case host == "":
			return refuseMove(port, "needs the name of a host")
		case stored.MigratingTo != "" && stored.MigratingTo != host:
			return otherMoveError{*stored}
		default:
			stored.MigratingTo = host
		}
		return nil
	})
	if err != nil || moved.Port.MigratingTo != host {
		return moved, err
	}
	if underway, err := p.awaitTarget(ctx, port, host, opts); underway || err != nil {
		return moved, err
	}
	completed, err := p.editPlacement(ctx, port, func(stored *Port) error {
		if stored.MigratingTo == host {
			stored.Host, stored.MigratingTo = host, ""
		}
		return checkNotAbandoned(*stored, host)
	})
	return Moved{completed.Port, moved.Warnings}, err
}

// otherMoveError is an ErrConflict without its text, since the same writer may have begun the other move.
type otherMoveError struct{ port Port }

func (e otherMoveError) Error() string {
	return fmt.Sprintf("port %s is migrating to %s; complete that move, or abandon it by moving the port to %s",
		e.port.ID, e.port.MigratingTo, e.port.Host)
}

func (otherMoveError) Unwrap() error { return ErrConflict }

func checkNotAbandoned(p Port, target string) error {
	if p.Host != target && p.MigratingTo != target {
		return fmt.Errorf("port %s: %w: its move to %s was abandoned", p.ID, ErrConflict, schema.Printable(target))
	}
	return nil
}

func refuseMove(port, cause string) error {
	return &ValidationError{[]FieldError{{Kind: KindPort, ID: port, Field: "migrating_to", Cause: cause}}}
}

// editPlacement stores a change to a port, and keeps whatever other writers change meanwhile.
func (p *Publisher) editPlacement(ctx context.Context, id string, edit func(*Port) error) (Moved, error) {
	ref := Ref{KindPort, id}
	for {
		var stored store.Stored
		var revision uint64
		err := p.store.View(ctx, func(tx *store.Txn, _ schema.Marker) error {
			err := tx.Require(ctx, []schema.Ref{ref.internal()})
			stored, revision = tx.Stored(ref.internal()), tx.Revision(schema.RecordKey(ref.internal()))
			return err
		})
		switch {
		case err != nil:
			return Moved{}, err
		case stored.Err != nil:
			return Moved{}, fmt.Errorf("the record of port %s is unreadable; apply it again: %w", id, publicError(stored.Err))
		case stored.Parent != "":
			return Moved{}, refuseMove(id, "cannot be set on a subport; move its parent, port "+stored.Parent)
		}
		port, _ := schema.As[Port](stored.Resource)
		if err := edit(&port); err != nil {
			return Moved{}, err
		}
		applied, err := p.Submit(ctx, Resources{Ports: []Port{port}}, ApplyOptions{IfRevisions: map[Ref]uint64{ref: revision}})
		if !errors.Is(err, ErrConflict) {
			return Moved{port, applied.Warnings}, err
		}
	}
}

// awaitTarget returns when the guest has arrived on host or the port is no longer migrating there. Unless it is to wait
// for that, it also returns when the host is ready, and then reports that the move is underway.
func (p *Publisher) awaitTarget(ctx context.Context, port, host string, opts MoveOptions) (underway bool, err error) {
	patience, cancel := ctx, func() {}
	if opts.Timeout > 0 {
		patience, cancel = context.WithTimeout(ctx, opts.Timeout)
	}
	defer cancel()
	// Whatever ends the move makes the target report again. If it cannot, the source's next heartbeat brings a new look.
	reports := p.store.Status.Watch([]string{schema.PortStatusKey(host, port), schema.AgentKey("*"), schema.GroupStatusKey(host, "*")})
	defer reports.Close()
	for {
		states, err := p.statesOf(ctx, portRefs([]string{port}))
		if err != nil {
			return false, err
		}
		switch m := states[0].Migration; {
		case m == nil || m.To != host || m.Arrived:
			return false, nil
		case m.Ready && !opts.Wait:
			return true, nil
		case reports.Await(patience, concerns([]PortState{{ID: port, Host: host}, states[0]})) != nil:
			return false, fmt.Errorf("port %s is %w to %s: %s", port, ErrStillMigrating, host, m.Reason)
		}
	}
}

// migration returns what the target of a port says, or nil if it has none.
func (sr stateReader) migration(ref schema.Ref) *Migration {
	target := sr.desired.Stored(ref).Target()
	if target == "" {
		return nil
	}
	s := sr.stateOn(target, ref)
	report, _ := sr.report(target, ref.ID)
	_, prepared := report.Network()
	m := &Migration{To: target, Reason: s.Reason}
	// A host names the port's network only once it has wired all that does not depend on the device.
	m.Ready = s.Current && prepared && (s.State == transport.Up || s.State == transport.Waiting && !s.Plugged)
	m.Arrived = report.Arrived != 0 && report.Arrived == sr.desired.Revision(schema.MoveKey(target, ref.Kind, ref.ID))
	if m.Ready && !m.Arrived && s.Plugged {
		m.Reason = "its guest has sent no frame there yet"
	}
	heartbeat := sr.status.Entries[schema.AgentKey(target)]
	if heartbeat.Live() && !slices.Contains(schema.DecodeHeartbeat(heartbeat.Value).Features, schema.FeatureMigration) {
		m.Reason = "host " + target + " is too old to tell when the guest arrives; apply the port with that host when it has"
	}
	return m
}

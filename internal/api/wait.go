package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/resource"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// lastLookTimeout is the extra time that a wait gets if its own ran out before the store first answered.
const lastLookTimeout = 5 * time.Second

// Wait implements Cloud. It looks at least once, however short the timeout.
func (s *Store) Wait(ctx context.Context, req WaitRequest) (WaitReply, error) {
	if len(req.Ports) == 0 && req.AffectedBy == nil {
		return WaitReply{}, refusef("ports", `is required, as in {"ports": ["web-1"]}`)
	}
	limited, cancel := context.WithTimeout(ctx, req.Timeout.orDefault())
	defer cancel()
	affected, err := s.affectedPorts(ctx, req.AffectedBy)
	if err != nil {
		return WaitReply{}, classify(err)
	}
	ids := distinct(slices.Concat(req.Ports, affected))
	states, err := s.publisher.WaitStates(limited, ids...)
	switch {
	case errors.Is(err, natskv.ErrNotFound): // A port that is merely not stored is waited for, so this is a malformed id.
		return WaitReply{}, refusef("ports", "%v", err)
	case err != nil && limited.Err() != nil && !errors.As(err, new(*natskv.NotUpError)):
		states, err = s.lookOnce(ctx, ids)
	}
	if notUp, ok := errors.AsType[*natskv.NotUpError](err); ok {
		return WaitReply{}, &Error{Code: Timeout, PortStates: notUp.Ports, Message: fmt.Sprintf("%d of %d ports not up %s:\n%v",
			len(notUp.Ports), len(ids), whenEnded(ctx, req.Timeout), notUp)}
	}
	return WaitReply{append([]natskv.PortState{}, states...)}, classify(err)
}

func whenEnded(ctx context.Context, timeout *Duration) string {
	if ctx.Err() != nil {
		return "when interrupted"
	}
	return "after " + timeout.orDefault().String()
}

func (s *Store) lookOnce(ctx context.Context, ids []string) ([]natskv.PortState, error) {
	ctx, cancel := context.WithTimeout(ctx, lastLookTimeout)
	defer cancel()
	states, err := s.publisher.PortStates(ctx, ids...)
	notUp := slices.DeleteFunc(slices.Clone(states), func(s natskv.PortState) bool { return s.State == transport.Up && s.Current })
	if len(notUp) > 0 {
		return nil, &natskv.NotUpError{Ports: notUp}
	}
	return states, err
}

// affectedPorts returns the applied ports that can come up, and the ports that are up and use something else that was
// applied.
func (s *Store) affectedPorts(ctx context.Context, applied []natskv.Ref) ([]string, error) {
	applied, err := parseRefs("affected_by", applied)
	if err != nil || len(applied) == 0 {
		return nil, err
	}
	for {
		stored, err := s.publisher.Dependents(ctx, applied...)
		if err != nil {
			return nil, fmt.Errorf("their ports cannot be listed: %w", err)
		}
		ids, users := resource.Affected(stored.Resources, applied)
		if len(users) == 0 {
			return ids, nil
		}
		states, err := s.publisher.PortStates(ctx, users...)
		if errors.Is(err, natskv.ErrNotFound) { // Another writer has just deleted one.
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("the states of their ports cannot be read: %w", err)
		}
		for _, state := range states {
			if state.State == transport.Up {
				ids = append(ids, state.ID)
			}
		}
		return ids, nil
	}
}

package neutron

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// setHost takes the host's status, and sends a heartbeat at once if a change bears on the binding of ports.
// The caller holds t.mu.
func (t *Transport) setHost(h transport.HostStatus) {
	if h.Synced && !t.hostConfirmed {
		t.hostConfirmed = true
		wake(t.wakeHeartbeat)
	}
	if h.SwitchUp != t.host.SwitchUp ||
		!slices.Equal(h.DatapathTypes, t.host.DatapathTypes) || !slices.Equal(h.InterfaceTypes, t.host.InterfaceTypes) {
		t.starting, t.heartbeatFailed = t.starting || !h.SwitchUp, t.heartbeatFailed && h.SwitchUp
		wake(t.wakeHeartbeat)
	}
	t.host = h
}

// heartbeat keeps the agent alive in the server's eyes, so long as the switch is up: no port should be bound to a
// host that cannot wire it.
func (t *Transport) heartbeat(ctx context.Context) {
	interval := t.cfg.Agent.ReportInterval
	if interval <= 0 {
		return
	}
	var (
		retry   retryState
		session heartbeatSession
	)
	for {
		next := time.Now().Add(interval)
		if err := t.reportState(ctx, &session); ctx.Err() != nil {
			return
		} else if err != nil {
			t.sampledLog.Warn().Err(err).Msg("A heartbeat did not reach neutron-server")
			retry.fail(time.Now())
			if retry.notBefore.Before(next) {
				next = retry.notBefore
			}
		} else {
			retry = retryState{}
		}
		select {
		case <-ctx.Done():
			return
		case <-t.wakeHeartbeat:
		case <-time.After(time.Until(next)):
		}
	}
}

// heartbeatSession is what the server has heard in this run's heartbeats.
type heartbeatSession struct {
	answered bool
	versions map[string]string
}

func (t *Transport) reportState(ctx context.Context, session *heartbeatSession) error {
	t.mu.Lock()
	host, starting, versions := t.host, t.starting, t.versions.oldest()
	// The first heartbeat makes the server's record of the host, so it waits for a sign that the name is right.
	local := t.model.cache.answers[query{kind: portsOfHost}]
	t.hostConfirmed = t.hostConfirmed || local != nil && len(local.objects) > 0
	confirmed := t.hostConfirmed
	t.mu.Unlock()
	if !host.SwitchUp || !confirmed {
		return nil
	}
	state := newAgentState(t.cfg, host)
	state.Start = starting
	if starting || !maps.Equal(versions, session.versions) {
		state.Versions = versions // Each report of them is passed on to every other server.
	}
	const leastTimeout = 5 * time.Second
	s := t.server
	s.timeout = max(t.cfg.Agent.ReportInterval, leastTimeout)
	var agentStatus string
	err := s.call(ctx, topicReports, "1.2", "report_state", kwargs{
		"agent_state": kwargs{"agent_state": state},
		"time":        time.Now().UTC().Format("2006-01-02T15:04:05.000000"),
	}, &agentStatus)
	if err == nil && agentStatus == "" {
		err = errors.New("it is dated before the server's start; if this goes on, set this host's clock")
	}
	t.update(func(*model) {
		t.callErr, t.heartbeatFailed = err, err != nil
		t.starting = t.starting && (err != nil || !starting || !t.host.SwitchUp)
	})
	if err != nil {
		return err
	}
	// At the first answer nothing can have been missed. Later, "new" means that the agent was deleted, and its tunnel
	// endpoints and DVR MAC with it.
	session.versions = versions
	if session.answered && agentStatus != "alive" {
		t.resync("the server had given this agent up")
	}
	if agentStatus == "new" {
		session.versions = state.Versions
	}
	session.answered = true
	return nil
}

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // It never fails.
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

package oslo

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// maintainSubscriptions keeps the session's subscriptions equal to the client's listeners until the session ends.
func (s *session) maintainSubscriptions() error {
	c := s.client
	interval := cmp.Or(s.cfg.auditInterval, time.Minute)
	audit := time.NewTicker(interval/2 + rand.N(interval)) //nolint:gosec // It only keeps hosts from auditing in step.
	defer audit.Stop()
	var logged time.Time
	pauses := newBackOff()
	for first := true; ; first = false {
		// A listener that the broker refuses is retried alone. It must not cost the others their connection.
		restored, obstacle := s.syncSubscriptions()
		if !s.alive() {
			return obstacle
		}
		c.updateHealth(func(h *Health) { h.Connected, h.Broker, h.Err = restored, s.broker.String(), obstacle })
		c.setSession(s)
		if first {
			c.log.Info().Stringer("broker", s.broker).Msg("connected to RabbitMQ")
			s.past.sessions++
		}
		// A listener that is bound again late has a gap of its own.
		if s.past.interrupted && (first || restored != s.restored) {
			c.updateHealth(func(h *Health) { h.Gaps++ })
			signal(c.gaps)
		}
		s.restored = restored
		var retry <-chan time.Time
		if obstacle == nil {
			pauses.Reset()
		} else {
			retry = time.After(pauses.NextBackOff())
			if time.Since(logged) > time.Minute {
				logged = time.Now()
				c.log.Error().Err(obstacle).Msg("cannot listen; still trying")
			}
		}
		select {
		case <-s.ctx.Done():
			return nil
		case <-c.relisten:
		case <-retry:
		case <-audit.C:
			if err := s.audit(); err != nil {
				return err
			}
		}
	}
}

// syncSubscriptions reports whether every listener that was ever bound is bound now, and what stands in any one's way.
func (s *session) syncSubscriptions() (restored bool, obstacle error) {
	listeners := s.client.currentListeners()
	for l, bindings := range s.subscriptions {
		if slices.Contains(listeners, l) {
			continue
		}
		delete(s.subscriptions, l)
		for _, b := range bindings {
			if err := s.requests.Cancel(b.queue.name, false); err != nil {
				s.fail(err)
			}
		}
	}
	for name, q := range s.past.fanouts {
		wanted := func(l *Listener) bool { return s.cfg.fanoutBinding(l.topic, s.slot).queue.name == name }
		if !slices.ContainsFunc(listeners, wanted) && s.declarer.remove(q) == nil {
			delete(s.past.fanouts, name)
		}
	}
	restored = true
	for _, l := range listeners {
		if s.subscriptions[l] != nil || !s.alive() {
			continue
		}
		if err := s.subscribe(l); err != nil {
			obstacle = errors.Join(obstacle, fmt.Errorf("listen on %q: %w", l.topic, err))
			restored = restored && !isClosed(l.bound)
		}
	}
	return restored, obstacle
}

func (s *session) subscribe(l *Listener) error {
	fanout := s.cfg.fanoutBinding(l.topic, s.slot)
	own := s.cfg.topicBinding(Target{Topic: l.topic, Server: l.server}.routingKey())
	bindings := []binding{s.cfg.topicBinding(l.topic), own, fanout}
	if fanout.queue.private {
		s.past.fanouts[fanout.queue.name] = fanout.queue
	}
	for _, b := range bindings {
		if err := s.declarer.bind(b); err != nil {
			return err
		}
	}
	for _, b := range bindings {
		args := s.cfg.Queues.consumerArgs()
		switch {
		case b.queue.stream:
			args = amqp.Table{"x-stream-offset": s.streamOffset(l)}
		case b.queue.name == own.queue.name && s.past.sessions > 0:
			// Outrank our last connection, which would get every second message until the broker finds it dead.
			args["x-priority"] = int64(s.past.sessions)
		}
		// A consumer is named after its queue.
		deliveries, err := s.requests.Consume(b.queue.name, b.queue.name, false, false, false, false, args)
		if err != nil {
			err = fmt.Errorf("consume %q: %w", b.queue.name, err)
			s.fail(err)
			return err
		}
		s.wg.Go(func() {
			for d := range deliveries {
				select {
				case s.inbox <- incoming{l, d}:
				case <-s.ctx.Done():
				}
			}
		})
	}
	s.subscriptions[l] = bindings
	l.markBound()
	return nil
}

// streamOffset resumes a stream by age, leaving the overlap to be dropped as duplicates. Resuming by number would
// silently skip messages if the stream had been recreated, and an age needs no agreement between clocks.
func (s *session) streamOffset(l *Listener) string {
	if !isClosed(l.bound) {
		return "next"
	}
	const overlap = 2 * time.Second
	return fmt.Sprintf("%ds", (time.Since(s.past.lastHeard)+overlap)/time.Second)
}

// audit renews every binding. The broker tells no one when it deletes an exchange, and the bindings with it.
func (s *session) audit() error {
	for _, bindings := range s.subscriptions {
		for _, b := range bindings {
			if err := s.declarer.rebind(b); err != nil {
				return err
			}
		}
	}
	return nil
}

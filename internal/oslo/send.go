package oslo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// maxSlots bounds how many live clients may share one hostname and process name.
const maxSlots = 256

var errUnroutable = errors.New("no server listens on the topic")

// outgoing is a message for the goroutine that writes, which alone can be held up by a full socket.
type outgoing struct {
	exchange, key string
	declare       *exchange // declared first, if set
	mandatory     bool
	amqp.Publishing
	written chan<- written // nil if nobody waits
}

type written struct {
	confirm *amqp.DeferredConfirmation
	err     error
}

// outcome ends a call.
type outcome struct {
	result json.RawMessage
	err    error
}

func (s *session) send() {
	d := declarer{conn: s.conn, log: s.client.log}
	for {
		select {
		case <-s.ctx.Done():
			return
		case out := <-s.outbox:
			var w written
			if out.declare != nil {
				w.err = d.exchange(*out.declare)
			}
			if w.err == nil {
				var err error
				w.confirm, err = s.sending.PublishWithDeferredConfirm(out.exchange, out.key, out.mandatory, false, out.Publishing)
				if err != nil {
					s.fail(fmt.Errorf("publish: %w", err))
					return
				}
			}
			if out.written != nil {
				out.written <- w
			}
		}
	}
}

func (s *session) publishing(body []byte) amqp.Publishing {
	p := amqp.Publishing{ContentType: "application/json", ContentEncoding: "utf-8", DeliveryMode: amqp.Persistent, Body: body}
	if s.cfg.Compression != "" {
		// Receivers go by the header and not by their own option, so zlib serves for bzip2 too.
		p.Headers, p.Body = amqp.Table{"compression": zlibType}, compress(body)
	}
	return p
}

// await receives from ch, unless ctx or the session ends first.
func await[T any](ctx context.Context, s *session, ch <-chan T) (value T, err error) {
	select {
	case value = <-ch:
		return value, nil
	case <-ctx.Done():
		return value, expired(ctx)
	case <-s.ctx.Done():
		return value, s.lost()
	}
}

// publish hands out to the writer.
func (s *session) publish(ctx context.Context, out outgoing) error {
	if ctx.Err() != nil {
		return expired(ctx)
	}
	select {
	case s.outbox <- out:
		return nil
	case <-ctx.Done():
		return expired(ctx)
	case <-s.ctx.Done():
		return s.lost()
	}
}

// write publishes out and returns the broker's pending confirmation.
func (s *session) write(ctx context.Context, out outgoing) (*amqp.DeferredConfirmation, error) {
	done := make(chan written, 1)
	out.written = done
	if err := s.publish(ctx, out); err != nil {
		return nil, err
	}
	w, err := await(ctx, s, done)
	return w.confirm, errors.Join(err, w.err)
}

// confirmed interprets a confirmation that is done.
func (s *session) confirmed(confirm *amqp.DeferredConfirmation) error {
	switch {
	case confirm.Acked():
		return nil
	case s.sending.IsClosed():
		<-s.ctx.Done()
		return s.lost()
	}
	return errors.New("the broker refused the message")
}

func (s *session) cast(ctx context.Context, to Target, req request) error {
	req.UniqueID = newID()
	body, err := encodeEnvelope(req)
	if err != nil {
		return err
	}
	out := outgoing{exchange: s.cfg.Exchange, key: to.routingKey(), Publishing: s.publishing(body)}
	if to.Fanout {
		// The exchange comes and goes with its listeners.
		x := s.cfg.fanoutExchange(to.Topic)
		out.exchange, out.key, out.declare = x.name, "", &x
	}
	confirm, err := s.write(ctx, out)
	if err != nil {
		return err
	}
	if _, err := await(ctx, s, confirm.Done()); err != nil {
		return err
	}
	return s.confirmed(confirm)
}

func (s *session) call(ctx context.Context, to Target, req request) (json.RawMessage, error) {
	req.UniqueID, req.MsgID, req.ReplyQ = newID(), newID(), s.replyQ
	body, err := encodeEnvelope(req)
	if err != nil {
		return nil, err
	}
	out := outgoing{exchange: s.cfg.Exchange, key: to.routingKey(), mandatory: true, Publishing: s.publishing(body)}
	out.MessageId = req.MsgID
	if deadline, ok := ctx.Deadline(); ok {
		// A server that comes back later must not act on a request that we have given up.
		out.Expiration = strconv.FormatInt(max(time.Until(deadline).Milliseconds(), 1), 10)
	}

	done := make(chan outcome, 1)
	s.mu.Lock()
	s.pending[req.MsgID] = done
	s.mu.Unlock()
	defer s.finish(req.MsgID, outcome{})

	s.owed.Add(1)
	confirm, err := s.write(ctx, out)
	if err != nil {
		return nil, err
	}
	// The reply can overtake the confirmation, which may wait for a disk.
	for confirming := confirm.Done(); ; confirming = nil {
		select {
		case o := <-done:
			s.owed.Add(-1)
			return o.result, o.err
		case <-confirming:
			if err := s.confirmed(confirm); err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, expired(ctx)
		case <-s.ctx.Done():
			return nil, s.lost()
		}
	}
}

// finish ends a call, if it is still waiting.
func (s *session) finish(msgID string, o outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if done, ok := s.pending[msgID]; ok {
		delete(s.pending, msgID)
		done <- o
	}
}

// claimReplyQueue takes the first slot whose reply queue nobody reads, trying the last session's first.
// A reader is another process with our identity, or our own last connection, which the broker has not yet found dead.
func (s *session) claimReplyQueue() error {
	last := s.past.slot
	for i := range maxSlots + 1 {
		slot := i
		if i == 0 {
			slot = last
		}
		if slot == 0 {
			continue
		}
		q := s.cfg.replyQueue(slot)
		consumers, err := s.declarer.queue(q)
		if err != nil {
			return err
		}
		if consumers > 0 {
			continue
		}
		// Replies need no acknowledgement: their calls end with the session anyway.
		deliveries, err := s.replies.Consume(q.name, q.name, true, false, false, false, s.cfg.Queues.consumerArgs())
		if err != nil {
			return fmt.Errorf("consume %q: %w", q.name, err)
		}
		s.wg.Go(func() { s.receiveReplies(deliveries) })
		// Of two clients that claim at once, at least one sees the other here, and starts over.
		if consumers, err = s.declarer.queue(q); err != nil {
			return err
		} else if consumers > 1 {
			return fmt.Errorf("another client took queue %q at the same moment", q.name)
		}
		if last != 0 && slot != last {
			if s.past.unclosed {
				s.removePrivateQueues()
			}
			clear(s.past.fanouts)
		}
		s.slot, s.past.slot, s.replyQ = slot, slot, q.name
		return nil
	}
	return fmt.Errorf("%d clients are already connected as %s on %s", maxSlots, s.cfg.ProcessName, s.cfg.Hostname)
}

// removePrivateQueues removes the queues of the latest slot. Any that it misses will be reused or will expire.
func (s *session) removePrivateQueues() {
	for _, q := range s.past.fanouts {
		_ = s.declarer.remove(q)
	}
	// A server that finds no queue for a reply tries for a minute, and then drops all replies to that name for another,
	// the next run's too.
	if s.owed.Load() == 0 || s.cfg.Queues.TransientTTL == 0 {
		_ = s.declarer.remove(s.cfg.replyQueue(s.past.slot))
	}
}

func (s *session) receiveReplies(deliveries <-chan amqp.Delivery) {
	for d := range deliveries {
		m, ok := s.decode(&d)
		switch {
		case !ok:
		case m.failure != "":
			s.finish(m.msgID, outcome{err: decodeFailure(m.failure)})
		case !m.ending: // The server is only saying that it is still at work.
		case m.result == nil:
			s.finish(m.msgID, outcome{err: errors.New("the reply has neither a result nor a failure")})
		default:
			s.finish(m.msgID, outcome{result: m.result})
		}
	}
}

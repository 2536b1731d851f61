package oslo

import (
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// ackBatch is how many messages of a backlog share one acknowledgement.
const ackBatch = 32

type incoming struct {
	listener *Listener
	amqp.Delivery
}

// serve runs requests in the order in which the broker sent them. The library passes each consumer's deliveries
// through a goroutine of its own, which mixes them up; the channel's delivery tags, counting from 1, restore the order.
func (s *session) serve() {
	var (
		next    uint64 = 1
		unacked int
		early   = map[uint64]incoming{}
		overdue <-chan time.Time
	)
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-overdue:
			s.fail(fmt.Errorf("delivery %d never arrived", next))
			return
		case in := <-s.inbox:
			early[in.DeliveryTag] = in
		}
		for in, ok := early[next]; ok && s.alive(); in, ok = early[next] {
			delete(early, next)
			s.handle(&in)
			next, overdue = next+1, nil
			_, more := early[next]
			if unacked++; unacked == ackBatch || (!more && len(s.inbox) == 0) {
				unacked = 0
				if err := s.requests.Ack(in.DeliveryTag, true); err != nil {
					s.fail(fmt.Errorf("acknowledge: %w", err))
				}
			}
		}
		if len(early) > 0 && overdue == nil {
			overdue = time.After(s.cfg.StallTimeout)
		}
	}
}

func (s *session) handle(in *incoming) {
	if isClosed(in.listener.closed) {
		return
	}
	m, ok := s.decode(&in.Delivery)
	if !ok {
		return
	}
	if m.method == "" {
		s.skip(&in.Delivery, errors.New("it names no method"))
		return
	}
	if s.past.seen.repeated(m.uniqueID) {
		return
	}
	result, err := invoke(s.ctx, in.listener.endpoints, &m)
	if err != nil && !s.alive() {
		// The method was cut short, so let the broker deliver the message again.
		s.past.seen.forget(m.uniqueID)
		return
	}
	isCall := m.msgID != "" && m.replyQ != ""
	if err != nil {
		event := s.client.log.Warn
		if isCall && IsRemote(err, NoSuchMethod) {
			event = s.client.log.Debug // Health probes do this every few seconds.
		}
		event().Err(err).Str("topic", in.listener.topic).Str("method", clip(m.method)).Msg("a request failed")
	}
	if !isCall {
		return
	}
	answer := reply{Result: result, Ending: true, MsgID: m.msgID, UniqueID: newID()}
	if err != nil {
		failure := encodeFailure(err)
		answer.Failure = &failure
	}
	body, err := encodeEnvelope(answer)
	if err == nil {
		err = s.publish(s.ctx, outgoing{key: m.replyQ, Publishing: s.publishing(body)})
	}
	if err != nil && s.alive() {
		s.client.log.Warn().Err(err).Str("method", clip(m.method)).Msg("cannot reply")
	}
}

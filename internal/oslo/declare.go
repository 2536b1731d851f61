package oslo

import (
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/rs/zerolog"
)

// declarer makes declarations on a channel of its own, because the broker closes a channel with each refusal.
type declarer struct {
	conn *amqp.Connection
	log  zerolog.Logger
	ch   *amqp.Channel
}

func hasCode(err error, code int) bool {
	var refusal *amqp.Error
	return errors.As(err, &refusal) && refusal.Code == code
}

func (d *declarer) do(op func(*amqp.Channel) error) error {
	if d.ch == nil {
		ch, err := d.conn.Channel()
		if err != nil {
			return err
		}
		d.ch = ch
	}
	err := op(d.ch)
	if err != nil {
		d.close()
	}
	return err
}

func (d *declarer) close() {
	if d.ch != nil {
		_ = d.ch.Close()
		d.ch = nil
	}
}

func (d *declarer) exchange(x exchange) error {
	err := d.do(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(x.name, x.kind, x.durable, x.autoDelete, false, false, nil)
	})
	if hasCode(err, amqp.PreconditionFailed) {
		d.warnMismatch(err)
		return nil
	}
	if err != nil {
		return fmt.Errorf("declare exchange %q: %w", x.name, err)
	}
	return nil
}

func (d *declarer) warnMismatch(err error) {
	d.log.Warn().Err(err).Msg("using what another service declared differently; make [oslo_messaging_rabbit] the same everywhere")
}

// queue declares q and returns how many consumers it has.
func (d *declarer) queue(q queue) (consumers int, err error) {
	var state amqp.Queue
	declare := func(ch *amqp.Channel) (err error) {
		state, err = ch.QueueDeclare(q.name, q.durable, q.autoDelete, false, false, q.args)
		return err
	}
	err = d.do(declare)
	// A declaration finds nothing when the queue lives on a node that is down.
	replace := hasCode(err, amqp.NotFound) && !q.stream
	if refusal := err; hasCode(refusal, amqp.PreconditionFailed) {
		err = d.do(func(ch *amqp.Channel) (err error) {
			state, err = ch.QueueDeclarePassive(q.name, false, false, false, false, nil)
			return err
		})
		switch {
		case err != nil: // There is no such queue, so the arguments themselves were refused.
			err = refusal
		case q.private: // It dates from other options.
			replace = state.Consumers == 0
		default:
			d.warnMismatch(refusal)
		}
	}
	if replace {
		if err = d.remove(q); err == nil {
			err = d.do(declare)
		}
	}
	if err != nil {
		return 0, fmt.Errorf("declare queue %q: %w", q.name, err)
	}
	return state.Consumers, nil
}

func (d *declarer) remove(q queue) error {
	return d.do(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(q.name, false, false, false)
		return err
	})
}

// bind declares both ends and binds them. A fanout exchange is deleted when its last queue leaves, which another
// host can cause between any two steps, so a missing end starts the steps over.
func (d *declarer) bind(b binding) error {
	const attempts = 5
	var err error
	for range attempts {
		if err := d.exchange(b.exchange); err != nil {
			return err
		}
		if _, err := d.queue(b.queue); err != nil {
			return err
		}
		if err = d.rebind(b); !hasCode(err, amqp.NotFound) {
			break
		}
	}
	return err
}

// rebind fails if either end is missing.
func (d *declarer) rebind(b binding) error {
	err := d.do(func(ch *amqp.Channel) error { return ch.QueueBind(b.queue.name, b.key, b.exchange.name, false, nil) })
	if err != nil {
		return fmt.Errorf("bind queue %q: %w", b.queue.name, err)
	}
	return nil
}

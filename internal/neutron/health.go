package neutron

import (
	"fmt"
	"time"
)

// Health is the state of the conversation with the server.
type Health struct {
	// Connected says that RabbitMQ is connected and every subscription is in place.
	Connected bool
	// Fresh says that the server answers, and that all records have been pulled since messages were last lost.
	Fresh bool
	// Since is when Fresh last changed.
	Since time.Time
	// Broker is the host:port of the current or last broker.
	Broker string
	// Reason says why the records are not fresh.
	Reason string
	// Skipped counts the messages that could not be understood.
	Skipped uint64
}

// Health returns the present state.
func (t *Transport) Health() Health {
	broker := t.client.Health()
	t.mu.Lock()
	defer t.mu.Unlock()
	h := Health{
		Connected: broker.Connected, Fresh: broker.Connected && t.fresh, Since: t.since,
		Broker: broker.Broker, Skipped: broker.Skipped + t.skipped.Load(),
	}
	switch {
	case !broker.Connected:
		if h.Reason = "not connected to RabbitMQ"; broker.Err != nil {
			h.Reason += ": " + broker.Err.Error()
		}
		if t.fresh {
			h.Since = broker.Since
		}
	case h.Fresh:
	case broker.Blocked:
		h.Reason = "RabbitMQ accepts no messages, being short of memory or disk"
	case t.callErr != nil:
		h.Reason = fmt.Sprintf("waiting for neutron-server: %v", t.callErr)
	default:
		h.Reason = "waiting for neutron-server"
	}
	return h
}

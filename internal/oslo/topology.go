package oslo

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// This file decides names and flags. All but the names of private queues must equal oslo.messaging's.

const (
	maxNameBytes = 255 // AMQP's limit
	// These two leave room for each other in a fanout queue's name.
	maxTopicBytes    = 100
	maxIdentityBytes = 140
)

type exchange struct {
	name, kind          string
	durable, autoDelete bool
}

type queue struct {
	name                string
	durable, autoDelete bool
	args                amqp.Table
	private             bool // this client alone reads it
	stream              bool
}

type binding struct {
	exchange exchange
	queue    queue
	key      string
}

func (c *Config) controlExchange() exchange {
	return exchange{c.Exchange, amqp.ExchangeTopic, c.Queues.Durable || c.Queues.Quorum, c.Queues.AutoDelete}
}

func (c *Config) fanoutExchange(topic string) exchange {
	return exchange{topic + "_fanout", amqp.ExchangeFanout, c.Queues.TransientQuorum, true}
}

// topicBinding is the queue of one topic, or of one topic and server.
func (c *Config) topicBinding(key string) binding {
	x := c.controlExchange()
	return binding{x, queue{name: key, durable: x.durable, autoDelete: x.autoDelete, args: c.Queues.args(c.Queues.Quorum)}, key}
}

func (c *Config) fanoutBinding(topic string, slot int) binding {
	x := c.fanoutExchange(topic)
	if !c.Queues.StreamFanout {
		return binding{x, c.privateQueue(x.name, slot), topic}
	}
	args := amqp.Table{"x-queue-type": "stream"}
	if ttl := c.Queues.TransientTTL; ttl > 0 {
		args["x-max-age"] = fmt.Sprintf("%ds", ttl/time.Second)
	}
	return binding{x, queue{name: x.name, durable: true, args: args, stream: true}, topic}
}

func (c *Config) replyQueue(slot int) queue { return c.privateQueue("reply", slot) }

// privateQueue has the same name after a restart, so that even a killed process leaves nothing to pile up.
// The slot tells apart live connections that have one identity.
func (c *Config) privateQueue(prefix string, slot int) queue {
	suffix := fmt.Sprintf("%s:%s:%d", c.Hostname, c.ProcessName, slot)
	if !c.Queues.Manager {
		// Operators' policies and scripts expect 32 hexadecimal digits.
		sum := sha256.Sum256([]byte(suffix))
		suffix = hex.EncodeToString(sum[:16])
	}
	args := c.Queues.args(c.Queues.TransientQuorum)
	if ttl := c.Queues.TransientTTL; ttl > 0 {
		args["x-expires"] = ttl.Milliseconds()
	}
	return queue{name: prefix + "_" + suffix, durable: c.Queues.TransientQuorum, args: args, private: true}
}

func (q Queues) args(quorum bool) amqp.Table {
	args := amqp.Table{}
	if q.HA {
		args["x-ha-policy"] = "all"
	}
	if !quorum {
		return args
	}
	args["x-queue-type"] = "quorum"
	for name, limit := range map[string]int{
		"x-delivery-limit":       q.DeliveryLimit,
		"x-max-in-memory-length": q.MaxMemoryLength,
		"x-max-in-memory-bytes":  q.MaxMemoryBytes,
	} {
		if limit > 0 {
			args[name] = int64(limit)
		}
	}
	return args
}

func (q Queues) consumerArgs() amqp.Table {
	if q.CancelOnFailover {
		return amqp.Table{"x-cancel-on-ha-failover": true}
	}
	return amqp.Table{}
}

package daemon

import (
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
)

// refusalPause is how long a host publishes no firewall record after the server has refused one. The server logs each refusal.
const refusalPause = 5 * time.Minute

// recordPublisher sends a host's firewall records to NATS.
type recordPublisher struct {
	conn   *nats.Conn
	prefix string
	// refusedAt is when the server last said that the host may not, or nil.
	refusedAt atomic.Pointer[time.Time]
}

// newRecordPublisher takes the refusals of its subjects away from conn's error handler, and mentions only the first.
func newRecordPublisher(conn *nats.Conn, host string, log zerolog.Logger) *recordPublisher {
	// Dots in the host's name are written as in the store's keys.
	p := &recordPublisher{conn: conn, prefix: "ovsagentd.log.v1." + strings.ReplaceAll(host, ".", "=") + "."}
	others := conn.ErrorHandler()
	conn.SetErrorHandler(func(nc *nats.Conn, sub *nats.Subscription, err error) {
		if !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), p.prefix) {
			if others != nil {
				others(nc, sub, err)
			}
		} else if p.refusedAt.Swap(new(time.Now())) == nil {
			log.Info().Str("subject", p.prefix+"*").Msg("this host's NATS user may not publish firewall records, so they are only logged")
		}
	})
	return p
}

// publish needs no check of the port's id: on NATS, an id is always one token of a subject.
func (p *recordPublisher) publish(port string, record []byte) error {
	if at := p.refusedAt.Load(); at != nil && time.Since(*at) < refusalPause {
		return nil
	}
	return p.conn.Publish(p.prefix+port, record)
}

// Package monitor follows an Open vSwitch database and delivers its interfaces and bridges as deltas.
package monitor

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/ovn-org/libovsdb/cache"
	"github.com/ovn-org/libovsdb/client"
	"github.com/ovn-org/libovsdb/model"
	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

// Monitor says which database to follow.
type Monitor struct {
	// Endpoint is unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT.
	Endpoint string
	// TLS is needed for an ssl endpoint.
	TLS *tls.Config
	// Timeout bounds each request, and is the interval at which the connection is probed. The default is 10 s.
	Timeout time.Duration
}

// Run connects, delivers a snapshot and then each change, and returns the error that ended the connection or ctx.
// To reconnect, call it again: the new snapshot covers whatever was missed. Calls to deliver are serial.
func (m Monitor) Run(ctx context.Context, deliver func(Update)) error {
	timeout := cmp.Or(m.Timeout, 10*time.Second)
	setup, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	c, err := ovsdb.Dial(setup, m.Endpoint, m.TLS)
	if err != nil {
		return err
	}
	defer c.Close()

	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return probe(ctx, c, timeout) })
	g.Go(func() error {
		// libovsdb drops this notice unless a receiver is waiting. The probe catches one that is missed.
		select {
		case <-c.DisconnectNotify():
			return errors.New("ovsdb-server closed the connection")
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	g.Go(func() error {
		rows := c.Cache()
		if rows == nil {
			return client.ErrNotConnected
		}
		wake := make(chan struct{}, 1)
		changed := events.NewBus[rowID, struct{}](wake)
		rows.AddEventHandler(marker{changed})
		request, done := requestContext(ctx, timeout)
		_, err := c.Monitor(request, columns(c))
		done()
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return fmt.Errorf("monitor OVSDB: %w", err)
		}
		j := newJoin(rows)
		changed.Take()
		deliver(j.snapshot())
		for {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-wake:
				deliver(j.update(changed.Take().Put))
			}
		}
	})
	return g.Wait()
}

// Snapshot returns the database as it is now.
func (m Monitor) Snapshot(ctx context.Context) (Update, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var first Update
	err := m.Run(ctx, func(u Update) {
		if first.System == nil {
			first = u
		}
		cancel()
	})
	if first.System == nil {
		return Update{}, err
	}
	return first, nil
}

// requestContext returns a context that outlasts ctx by a moment, because a request of libovsdb races with its own
// answer if it is cut short. The caller calls done.
func requestContext(ctx context.Context, timeout time.Duration) (_ context.Context, done func()) {
	request, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, cancel) })
	return request, func() {
		stop()
		cancel()
	}
}

// probe returns when the server stops answering.
func probe(ctx context.Context, c client.Client, timeout time.Duration) error {
	tick := time.NewTicker(timeout)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-tick.C:
		}
		echo, done := requestContext(ctx, timeout)
		err := c.Echo(echo)
		late := echo.Err() != nil // Echo would call that an incorrect response.
		done()
		if late {
			return fmt.Errorf("ovsdb-server gave no answer in %s", timeout)
		} else if err != nil {
			return fmt.Errorf("ovsdb-server does not answer: %w", err)
		}
	}
}

func columns(c client.Client) *client.Monitor {
	var (
		r ovsdb.Root
		b ovsdb.Bridge
		p ovsdb.Port
		i ovsdb.Interface
		s ovsdb.QoS
		q ovsdb.Queue
	)
	return c.NewMonitor(
		client.WithTable(&r, &r.DatapathTypes, &r.InterfaceTypes, &r.OtherConfig, &r.Version),
		client.WithTable(&b, &b.Name, &b.Ports, &b.DatapathType, &b.DatapathID, &b.FailMode, &b.Protocols,
			&b.Controllers, &b.McastSnooping, &b.OtherConfig, &b.ExternalIDs),
		client.WithTable(&p, &p.Name, &p.Interfaces, &p.Tag, &p.Trunks, &p.VLANMode, &p.QoS, &p.OtherConfig),
		client.WithTable(&i, &i.Name, &i.Type, &i.OFPort, &i.Error, &i.PolicingKbps, &i.Options, &i.OtherConfig,
			&i.Index, &i.MAC, &i.AdminState,
			&i.ExternalIDs),
		client.WithTable(&s, &s.Type, &s.Queues, &s.ExternalIDs),
		client.WithTable(&q, &q.OtherConfig),
	)
}

// marker only notes which rows changed, because libovsdb drops events while a handler is slow.
type marker struct{ changed *events.Bus[rowID, struct{}] }

var _ cache.EventHandler = marker{}

func (m marker) OnUpdate(table string, _, row model.Model) { m.OnAdd(table, row) }
func (m marker) OnDelete(table string, row model.Model)    { m.OnAdd(table, row) }

func (m marker) OnAdd(table string, row model.Model) {
	id := rowID{table: table}
	switch r := row.(type) {
	case *ovsdb.Bridge:
		id.uuid = r.UUID
	case *ovsdb.Port:
		id.uuid = r.UUID
	case *ovsdb.Interface:
		id.uuid = r.UUID
	}
	m.changed.Put(id, struct{}{})
}

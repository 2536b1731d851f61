package flows

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/openflow"
)

// Counters is what a bridge has counted.
type Counters struct {
	Flows []Installed
	// MeterDrops has the packets that each meter has dropped, by id.
	MeterDrops map[uint32]uint64
}

// Count reads the flows of some tables, and the meters, on a connection of its own that subscribes to nothing.
func (b Bridge) Count(ctx context.Context, tables []uint8) (c Counters, err error) {
	socket, err := new(net.Dialer).DialContext(ctx, "unix", b.Socket)
	if err != nil {
		return c, fmt.Errorf("connect to the bridge: %w", err)
	}
	conn := openflow.NewConn(socket, cmp.Or(b.Timeout, time.Minute), Bridge{}.handlers(&meterSet{}))
	reading, stop := context.WithCancel(ctx)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer stop()
	reader.Go(func() { _ = conn.Read(reading) }) // Its failure fails the request.
	found, drops, err := conn.Count(tables)
	if err != nil {
		return c, errors.Join(ctx.Err(), err)
	}
	return Counters{Flows: installedOf(found), MeterDrops: drops}, nil
}

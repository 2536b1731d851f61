package openflow

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"syscall"
	"time"
)

// Peek returns the flows in some tables of the bridge behind a management socket, on a connection of its own. A
// bridge that is not running has none.
func Peek(ctx context.Context, socket string, timeout time.Duration, tables ...uint8) ([]Flow, error) {
	s, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	c, ended := NewConn(s, timeout, Handlers{}), make(chan error, 1)
	go func() { ended <- c.Read(ctx) }()
	all, err := c.peek(tables)
	c.close()
	if cause := <-ended; err != nil && !errors.Is(cause, net.ErrClosed) {
		return nil, cause
	}
	return all, err
}

func (c *Conn) peek(tables []uint8) (all []Flow, err error) {
	if err := c.ask(nil, hello(), Barrier()); err != nil {
		return nil, err
	}
	for _, table := range tables {
		some, err := dump(c, flowsRequest(table), parseFlow)
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	return all, nil
}

package service

import (
	"time"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/tcp"
)

// tcpTick is how often open connections are looked at, for what must be sent again.
const tcpTick = 100 * time.Millisecond

// switchboard has the TCP connections of one service's guests, and sends to them.
type switchboard struct {
	send    func(to caller, frames ...[]byte)
	servers map[caller]*tcp.Server
	timer   pulse
}

// receive returns the connection of a guest's packet, or nil. The caller must flush afterwards.
func (b *switchboard) receive(from caller, p inet.Packet, mtu uint16) *tcp.Conn {
	if b.servers == nil {
		b.servers = map[caller]*tcp.Server{}
	}
	if b.servers[from] == nil {
		b.servers[from] = &tcp.Server{}
	}
	conn, refusal := b.servers[from].Receive(p, int(mtu), time.Now())
	if refusal != nil {
		b.send(from, refusal)
	}
	return conn
}

func (b *switchboard) flush(to caller) {
	if server := b.servers[to]; server != nil {
		if b.send(to, server.Flush(time.Now())...); server.Idle() {
			delete(b.servers, to)
		}
	}
	b.timer.keep(len(b.servers) > 0, tcpTick)
}

// tick is for when timer has fired.
func (b *switchboard) tick() {
	b.timer.fired()
	for to := range b.servers {
		b.flush(to)
	}
}

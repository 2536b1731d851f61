package client

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"reflect"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// A host must know which remote ports of a tunnel network have address pairs or no port security, and the key that
// tells it where a port is has no room for more. So each host lists such ports of its own in its segment reports.

// These keep a report well within one message. More pairs are reported as one prefix that covers them, and the
// borrowers beyond the last are left out.
const (
	maxBorrowers     = 5000
	maxBorrowedPairs = 4
)

// borrowingPort is a Borrower of this host.
type borrowingPort struct {
	network string
	schema.Borrower
}

// noteBorrower takes in a change of key k among this host's copies.
func (v *view) noteBorrower(k string) {
	ref := refOf(k)
	if ref.Kind != schema.KindPort {
		return
	}
	var p transport.Port
	if val := v.bound.values[k]; val.good {
		p, _ = val.Records(schema.Delivery{Placement: val.Placement, Bound: v.boundCopy})[0].(transport.Port)
	}
	b := borrowingPort{p.Network, schema.Borrower{MAC: p.MAC, Unsecured: !p.PortSecurity}}
	prefixes := transport.BorrowableBy(p)
	if len(prefixes) > maxBorrowedPairs {
		prefixes = []netip.Prefix{covering(prefixes)}
	}
	if p.ID == "" || len(prefixes) == 0 {
		b = borrowingPort{}
	} else if p.PortSecurity {
		for _, prefix := range prefixes {
			b.Pairs = append(b.Pairs, prefix.String())
		}
	}
	v.usage.borrows(ref.ID, b)
}

// covering returns the longest prefix that contains all of some IPv4 prefixes.
func covering(prefixes []netip.Prefix) netip.Prefix {
	all := prefixes[0]
	for _, p := range prefixes {
		for p.Bits() < all.Bits() || !all.Contains(p.Addr()) {
			all = netip.PrefixFrom(all.Addr(), all.Bits()-1).Masked()
		}
	}
	return all
}

// borrows notes what a port may hold, or with the zero value that it is no borrower.
func (u *usage) borrows(port string, b borrowingPort) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if reflect.DeepEqual(u.borrowers[port], b) {
		return
	}
	if u.borrowers[port] = b; b.network == "" {
		delete(u.borrowers, port)
	}
	u.touch()
}

// borrowersByNetwork must be called with the lock held.
func (u *usage) borrowersByNetwork() map[string][]schema.Borrower {
	all := map[string][]schema.Borrower{}
	for _, b := range u.borrowers {
		all[b.network] = append(all[b.network], b.Borrower)
	}
	for network, list := range all {
		slices.SortFunc(list, func(a, b schema.Borrower) int { return bytes.Compare(a.MAC[:], b.MAC[:]) })
		all[network] = list[:min(len(list), maxBorrowers)]
	}
	return all
}

// borrowers is what another host's segment report says of its ports.
type borrowers struct {
	network string
	byMAC   map[transport.MAC]schema.Borrower
}

// decodeBorrowers reads a segment report. One that is unreadable names none, as does that of the first release.
func decodeBorrowers(data []byte) borrowers {
	var s schema.SegmentStatus
	if json.Unmarshal(data, &s) != nil || len(s.Borrowers) == 0 {
		return borrowers{}
	}
	b := borrowers{s.Network, map[transport.MAC]schema.Borrower{}}
	for _, port := range s.Borrowers {
		b.byMAC[port.MAC] = port
	}
	return b
}

// watchReports makes an EndpointsScope read every host's report on its segment, and returns whether it has.
func (v *view) watchReports(sc *scope) (read bool) {
	name := schema.SegmentStatusKey("*", sc.gate.network.Segment)
	if old := sc.reports; old == nil || old.name != name {
		sc.reports = v.acquire(sc, statusSide, name)
		if old != nil {
			v.release(sc, old)
		}
	}
	return sc.reports.read
}

// withBorrowing adds to an endpoint what its host has reported of it.
func (sc *scope) withBorrowing(e transport.Endpoint, host string) transport.Endpoint {
	report := sc.reports.values[schema.SegmentStatusKey(host, sc.gate.network.Segment)].borrowers
	b, listed := report.byMAC[e.MAC]
	if !listed || report.network != sc.ID {
		return e
	}
	port := transport.Port{PortSecurity: !b.Unsecured}
	for _, text := range b.Pairs {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			port.AddressPairs = append(port.AddressPairs, transport.AddressPair{Prefix: prefix})
		}
	}
	e.Movable, e.Borrowable = b.Unsecured, transport.BorrowableBy(port)
	return e
}

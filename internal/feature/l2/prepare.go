package l2

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// reconcilePrepared installs all of a port that does not depend on its device.
func (f *Feature) reconcilePrepared(v *wish.View, id string, last wish.Port) wish.Port {
	record, found := wish.Lookup[transport.Port](v, f.Host, transport.PortScope, id)
	switch found {
	case wish.Unknown:
		return wish.Port{Condition: f.Scopes.Lack(v, transport.Scope{Kind: transport.PortScope, ID: id})}
	case wish.Absent:
		return wish.Port{Condition: wish.Down("no such port is bound to this host"), Absent: true}
	case wish.Present:
	}
	p, wanted := f.prepare(v, wish.Port{Record: record})
	working := last.IsUp() && isSamePort(last.Record, record)
	// Until somebody mends a record is too long to go without port security.
	if unsafe := p.Unreadable && record.PortSecurity && !last.Record.PortSecurity; p.IsWaiting() && working && !unsafe {
		// A working port keeps its last record until all that the new one names is ready.
		if old, oldFlows := f.prepare(v, wish.Port{Record: narrowed(last.Record, record), Superseded: true}); old.IsUp() {
			old.Reason = p.Reason
			p, wanted = old, oldFlows
		}
	}
	if !p.IsUp() {
		return p
	}
	switch done, writing := f.installPaced(v, id, record.Network, wanted), wish.Writing("its addresses"); {
	case done:
	case working:
		p.Condition, p.Record.Revision = wish.Worst(p.Condition, wish.UpWithout(writing.Reason)), last.Record.Revision
	default:
		p.Condition = writing
	}
	return p
}

// isSamePort reports whether two records give a port the same place. If not, it has no right to the old one any more.
func isSamePort(a, b transport.Port) bool {
	return a.Network == b.Network && a.Segment == b.Segment && a.MAC == b.MAC
}

// narrowed returns a record without the addresses that a later one takes away. Another port may have them already.
func narrowed(old, later transport.Port) transport.Port {
	old.IPs = slices.DeleteFunc(slices.Clone(old.IPs), func(ip netip.Addr) bool { return !slices.Contains(later.IPs, ip) })
	old.AddressPairs = slices.DeleteFunc(slices.Clone(old.AddressPairs), func(pair transport.AddressPair) bool {
		return later.PortSecurity && !slices.Contains(later.AddressPairs, pair)
	})
	return old
}

// prepare fills in what p.Record comes to, and returns its flows too if it is Up.
func (f *Feature) prepare(v *wish.View, p wish.Port) (wish.Port, []flows.Flow) {
	record := p.Record
	if p.Condition = judge(record); !p.IsUp() {
		return p, nil
	}
	p.Wire = pipeline.Port{
		Key: pipeline.PortKey(record.ID), MAC: record.MAC, Sources: pipeline.SourcesOf(record), Secured: record.PortSecurity,
	}
	// Everything is asked for before any answer is judged, so that the lookups travel together.
	admitted := wish.Up()
	for _, hook := range f.Hooks.Admit {
		admitted = wish.Worst(admitted, hook(v, &p))
	}
	var found wish.Presence
	p.Network, found = wish.Lookup[transport.Network](v, f.Host, transport.NetworkScope, record.Network)
	switch found {
	case wish.Unknown:
		p.Condition = wish.Worst(f.Scopes.Lack(v, transport.Scope{Kind: transport.NetworkScope, ID: record.Network}), admitted)
		return p, nil
	case wish.Absent:
		p.Condition = wish.Failed("network %s does not exist", record.Network)
		return p, nil
	case wish.Present:
	}
	p.Segment = f.Segments.Get(v, stored.SegmentOf(record.Network, cmp.Or(record.Segment, p.Network.Segment)))
	if p.Segment.VLAN == 0 {
		p.Condition = p.Segment.Uplink
		return p, nil
	}
	p.Wire.VLAN = p.Segment.VLAN
	var wanted []flows.Flow
	for _, hook := range f.Hooks.Prepare {
		more, c := hook(v, p)
		wanted, admitted = append(wanted, more...), wish.Worst(admitted, c)
	}
	p.Condition = admitted
	if !p.IsUp() {
		return p, nil
	}
	return p, wanted
}

// judge returns Up unless a record is reason enough to keep its port closed.
func judge(p transport.Port) wish.Condition {
	switch {
	case p.Problem != "":
		return wish.Unreadable(p.Problem)
	case !p.AdminUp:
		return wish.Down("the port is administratively down")
	case p.MAC.IsZero() || p.MAC.IsMulticast():
		return wish.Failed("%s is not a unicast MAC", p.MAC)
	}
	return wish.Up()
}

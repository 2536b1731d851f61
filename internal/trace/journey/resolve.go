package journey

import (
	"context"
	"fmt"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/trace"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// resolve returns the MAC that ARP or neighbour discovery would get from within the cloud, or zero. It fails if that
// cannot be told.
func (t *tracer) resolve(ctx context.Context, s trace.Sought) (transport.MAC, error) {
	for _, r := range t.list(ctx, natskv.KindRouter, "").Routers {
		if e := r.External; e != nil && e.Network == s.Network && (e.IP == s.IP || e.IPv6 == s.IP) {
			return gatewayMAC(r.ID), nil
		}
	}
	for _, f := range t.list(ctx, natskv.KindFloatingIP, "").FloatingIPs {
		if f.Network == s.Network && f.IP == s.IP && f.Port != "" {
			return t.resolveFloating(ctx, s, f)
		}
	}
	ids, macs := t.holders(ctx, s.Network, s.IP)
	for _, mac := range macs {
		if mac != macs[0] {
			return transport.MAC{}, fmt.Errorf("%s may be at any of the ports %s, and only their guests know which; "+
				"trace to one of them, or pass --destination-mac", s.IP, strings.Join(ids, ", "))
		}
	}
	if len(macs) == 0 {
		return transport.MAC{}, t.failure
	}
	return macs[0], nil
}

// resolveFloating asks the host of the address's port. The gateway serves what that does not.
func (t *tracer) resolveFloating(ctx context.Context, s trace.Sought, f natskv.FloatingIP) (transport.MAC, error) {
	v, err := t.Store.Get(ctx, portRequest(f.Port))
	if err != nil {
		return transport.MAC{}, fmt.Errorf("read port %s of floating IP %s: %w", f.Port, f.ID, err)
	}
	if len(v.PortStates) == 1 && v.PortStates[0].Host != "" {
		a, err := t.ask(ctx, v.PortStates[0].Host, trace.Question{Seek: &s})
		if err != nil || !a.MAC.IsZero() {
			return a.MAC, err
		}
	}
	return gatewayMAC(f.Router), nil
}

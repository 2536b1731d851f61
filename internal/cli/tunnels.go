package cli

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func tunnelTable(all []natskv.Tunnel) natskv.Table {
	return tabulate(all, func(t natskv.Tunnel) []string {
		mtu := strconv.Itoa(t.NeededMTU)
		if t.PassingMTU != 0 {
			mtu = fmt.Sprintf("%d of %d", t.PassingMTU, t.NeededMTU)
		}
		return []string{t.From, t.To, t.Address.String(), string(t.Type), string(t.State), mtu, timeCell(t.Since), t.Reason}
	}, "FROM", "TO", "ADDRESS", "TYPE", "STATE", "MTU", "SINCE", "REASON")
}

// fillTunnels adds the rows of `status` about tunnels.
func fillTunnels(t *table, s reconcile.TunnelStatus) {
	if !s.Probing {
		return
	}
	counts := fmt.Sprintf("%d up, %d down, %d unknown", s.Up, s.Down, s.Unknown)
	if s.MTUTooSmall > 0 {
		counts += fmt.Sprintf("; %d with too small an MTU", s.MTUTooSmall)
	}
	t.row("Tunnels:", counts)
	for _, f := range s.Faulty {
		t.row("  to "+cmp.Or(f.To, f.Address.String())+":", fmt.Sprintf("%s to %s is %s; %s", f.Type, f.Address, f.State, f.Reason))
	}
	if more := s.Down + s.MTUTooSmall - len(s.Faulty); more > 0 {
		t.row("  and more:", fmt.Sprintf("%d; 'ovsagentd get tunnels' lists all", more))
	}
}

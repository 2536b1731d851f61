package schema

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// FeatureProbes says that the host's switch answers tunnel probes once it has its ProbesKey, and that it keeps its TunnelsKey.
const FeatureProbes = "probes"

// Both keys are among those of the host's ports. Permissions written for the first release allow those, its agent and
// its `delete agent` remove them, and no other host is sent their changes. No port's id has a '='.

// ProbesKey says, in the status bucket, that a host's switch answers probes at an address. Its value has only a version.
func ProbesKey(host string, addr netip.Addr) string {
	return PortStatusKey(host, "probes."+hex.EncodeToString(addr.AsSlice()))
}

// TunnelsKey is the key of a host's TunnelReport, in the status bucket.
func TunnelsKey(host string) string { return PortStatusKey(host, "probed.tunnels") }

const (
	tunnelReportVersion = 1
	// maxReportBytes keeps a TunnelReport within the largest value of a key.
	maxReportBytes = 500 << 10
)

// TunnelReport is what a host's probes say. Peers with equal findings share an entry, so that it stays small.
type TunnelReport struct {
	Version  int             `json:"version"`
	Findings []TunnelFinding `json:"findings,omitempty"`
	// LeftOut counts the tunnels that did not fit. The faulty ones come first.
	LeftOut int `json:"left_out,omitempty"`
}

// TunnelFinding has the fields of transport.Tunnel.
type TunnelFinding struct {
	Type       transport.NetworkType `json:"type"`
	State      transport.TunnelState `json:"state"`
	NeededMTU  int                   `json:"needed_mtu"`
	PassingMTU int                   `json:"passing_mtu,omitempty"`
	Since      time.Time             `json:"since,omitzero"`
	Reason     string                `json:"reason,omitempty"`
	Addresses  []netip.Addr          `json:"addresses"`
}

// NewTunnelReport leaves out the names of the peers, which readers know better.
func NewTunnelReport(all []transport.Tunnel) TunnelReport {
	const findingBytes, addressBytes = 160, 3 // At most, besides the text of the reason and of the address.
	r, index, room := TunnelReport{Version: tunnelReportVersion}, map[transport.Tunnel]int{}, maxReportBytes
	faulty := slices.DeleteFunc(slices.Clone(all), func(t transport.Tunnel) bool { return !t.Faulty() })
	for _, t := range append(faulty, slices.DeleteFunc(slices.Clone(all), transport.Tunnel.Faulty)...) {
		addr := t.Address
		t.To, t.Address, t.Since = "", netip.Addr{}, t.Since.UTC().Truncate(time.Second)
		i, known := index[t]
		if room -= len(addr.String()) + addressBytes; !known {
			room -= findingBytes + len(t.Reason)
		}
		if room < 0 {
			r.LeftOut++
			continue
		}
		if !known {
			i, index[t] = len(r.Findings), len(r.Findings)
			r.Findings = append(r.Findings, TunnelFinding{t.Type, t.State, t.NeededMTU, t.PassingMTU, t.Since, t.Reason, nil})
		}
		r.Findings[i].Addresses = append(r.Findings[i].Addresses, addr)
	}
	return r
}

// DecodeTunnels returns the tunnels in the value of a TunnelsKey, by address and type. It ignores unknown fields, and
// finds none in a value that it cannot read.
func DecodeTunnels(data []byte) (all []transport.Tunnel) {
	var r TunnelReport
	if json.Unmarshal(data, &r) != nil || r.Version != tunnelReportVersion {
		return nil
	}
	for _, f := range r.Findings {
		if f.State != transport.TunnelUp && f.State != transport.TunnelDown {
			f.State = transport.TunnelUnknown
		}
		for _, addr := range f.Addresses {
			all = append(all, transport.Tunnel{
				Address: addr.WithZone(""), Type: transport.NetworkType(Plain(string(f.Type))), State: f.State,
				NeededMTU: f.NeededMTU, PassingMTU: f.PassingMTU, Since: f.Since, Reason: Plain(f.Reason),
			})
		}
	}
	slices.SortFunc(all, func(a, b transport.Tunnel) int {
		return cmp.Or(a.Address.Compare(b.Address), cmp.Compare(a.Type, b.Type))
	})
	return all
}

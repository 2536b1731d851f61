package transport

import (
	"net/netip"
	"time"
)

// TunnelState is what a host's probes say of the way to a peer and back.
type TunnelState string

// The states of a tunnel.
const (
	// TunnelUp means that the peer's switch answers. Its agent need not be running.
	TunnelUp TunnelState = "up"
	// TunnelDown means that a peer which is known to answer probes has left several in a row unanswered.
	TunnelDown TunnelState = "down"
	// TunnelUnknown means that probes cannot tell, as with a peer that runs no ovsagentd.
	TunnelUnknown TunnelState = "unknown"
)

// Tunnel is the way from a host to one peer, in one encapsulation.
type Tunnel struct {
	// To is the peer's name. A host looks up only the names of peers that give trouble, so it may be empty.
	To string `json:"to,omitempty"`
	// Address is the peer's tunnel address.
	Address netip.Addr  `json:"address"`
	Type    NetworkType `json:"type"`
	State   TunnelState `json:"state"`
	// NeededMTU is the largest MTU of the networks of this Type that the two hosts share.
	NeededMTU int `json:"needed_mtu"`
	// PassingMTU is zero unless packets of NeededMTU are known to be lost. It is then the largest MTU that works.
	PassingMTU int `json:"passing_mtu,omitempty"`
	// Since is when a tunnel that is down was found so.
	Since time.Time `json:"since,omitzero"`
	// Reason explains any State but TunnelUp, and a PassingMTU.
	Reason string `json:"reason,omitempty"`
}

// Faulty reports whether the tunnel is known to lose packets: all of them, or the large ones.
func (t Tunnel) Faulty() bool { return t.State == TunnelDown || t.PassingMTU != 0 }

package l2_test

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestFlows(t *testing.T) { drivetest.Golden(t) }

const twoPorts = `
networks: [{id: red, segment: {type: local}}]
ports:
  - {id: a, network: red, mac: "02:00:00:00:00:01", adminup: true}
  - {id: b, network: red, mac: "02:00:00:00:00:02", adminup: true}
plugs: {a: 1}`

func TestAPortSaysWhyItIsClosed(t *testing.T) {
	for reason, c := range map[string]struct {
		change func(*transport.Port)
		state  transport.State
	}{
		"administratively down":         {func(p *transport.Port) { p.AdminUp = false }, transport.Down},
		"network green does not exist":  {func(p *transport.Port) { p.Network = "green" }, transport.Failed},
		"is not a unicast MAC":          {func(p *transport.Port) { p.MAC[0] = 1 }, transport.Failed},
		"no such field":                 {func(p *transport.Port) { p.Problem = "no such field" }, transport.Failed},
		`"token-ring" is not supported`: {func(p *transport.Port) { p.Segment.Type = "token-ring" }, transport.Failed},
	} {
		h := drivetest.New(t, twoPorts)
		h.Want("a", transport.Up, "")
		h.Want("b", transport.Waiting, "its device to be plugged")
		h.ChangePort("a", c.change)
		h.Want("a", c.state, reason)
		if h.IsOpen(1) {
			t.Errorf("%s: the port is open", reason)
		}
	}
}

func TestAPortLeavesItsNetworkBeforeTheNextIsKnown(t *testing.T) {
	h := drivetest.New(t, twoPorts)
	blue := drivetest.Scope(transport.NetworkScope, "blue")
	h.Silence(blue)
	h.Put(blue, transport.Network{ID: "blue", Segment: transport.Segment{Type: transport.Local}})
	h.ChangePort("a", func(p *transport.Port) { p.Network = "blue" })
	h.Want("a", transport.Waiting, "waiting for network blue")
	if h.IsOpen(1) {
		t.Error("the port is still open on its last network")
	}
	h.Answer(blue)
	h.Want("a", transport.Up, "")
	if got := h.Wishes.Prepared.Peek("a").Segment.Network; got != "blue" {
		t.Errorf("the port is on network %s", got)
	}
}

func TestOfTwoDevicesOnlyTheLaterIsOpen(t *testing.T) {
	h := drivetest.New(t, twoPorts)
	h.Plug(drivetest.Device("a", 5))
	if h.IsOpen(1) || !h.IsOpen(5) {
		t.Errorf("open: the first %t, the second %t", h.IsOpen(1), h.IsOpen(5))
	}
	h.Unplug(drivetest.Device("a", 5))
	if !h.IsOpen(1) {
		t.Error("the first did not open again")
	}
}

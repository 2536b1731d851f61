package device_test

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/feature/device"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	port     = "3f1c9a52-77d0-4c1e-9b55-0d6c1f2a8e41"
	scenario = `
networks: [{id: red, segment: {type: local}}]
ports: [{id: ` + port + `, network: red, mac: "fa:16:3e:00:00:01", adminup: true}]`
)

// plug shows the agent a row, and has the kernel agree with it if it is asked.
func plug(h *drivetest.Host, d monitor.Interface, peer transport.MAC) {
	h.Plug(d)
	h.Together(func() {
		q, _ := h.Features.Device.Questions.One(d.Name)
		h.Features.Device.Findings.Set(d.Name, device.Finding{Opening: q.Opening, PeerMAC: peer})
	})
}

func TestWhichDevicesMayTakeOverAName(t *testing.T) {
	for what, c := range map[string]struct {
		name, mac string
		peer      transport.MAC
		want      transport.State
	}{
		"libvirt's tap for the same guest": {name: "vnet0", mac: "fe:16:3e:00:00:01", want: transport.Up},
		"libvirt's tap for another guest":  {name: "vnet0", mac: "fe:16:3e:00:00:02", want: transport.Waiting},
		"a veth to the same guest":         {name: "veth0", peer: transport.MAC{0xfa, 0x16, 0x3e, 0, 0, 1}, want: transport.Up},
		"a veth to another guest":          {name: "veth0", peer: transport.MAC{0xfa, 0x16, 0x3e, 0, 0, 2}, want: transport.Waiting},
		"a device named after the port":    {name: "qvo3f1c9a52-77", want: transport.Up},
		"a device that shows nothing":      {name: "tap0", want: transport.Waiting},
	} {
		t.Run(what, func(t *testing.T) {
			h, d := drivetest.New(t, scenario), drivetest.Device(port, 1)
			d.Name, d.Index = c.name, 10
			plug(h, d, transport.MAC{})
			h.Want(port, transport.Up, "")
			d.Index, d.MAC = 11, c.mac
			plug(h, d, c.peer)
			h.Want(port, c.want, "")
			if h.IsOpen(1) != (c.want == transport.Up) {
				t.Errorf("open: %t", h.IsOpen(1))
			}
		})
	}
}

func TestTheLastBootsIfindexIsNotTakenForThePluggedOne(t *testing.T) {
	h, d := drivetest.New(t, scenario), drivetest.Device(port, 1)
	d.Index = 10
	h.Plug(d)
	d.Index = 11
	plug(h, d, transport.MAC{})
	h.Want(port, transport.Up, "")
}

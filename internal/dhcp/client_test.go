package dhcp_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// TestRealClient lets BusyBox's client take a lease. The test stands where the switch would, at the VM's device.
func TestRealClient(t *testing.T) {
	l := labtest.New(t)
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		labtest.Unavailable(t, "busybox not found; on Debian or Ubuntu run: sudo apt-get install busybox")
	}
	s := newServer()
	h := labtest.Host(t, l, lab.HostConfig{Name: "h1"})
	labtest.Must(t, h.AddBridge(lab.IntegrationBridge))
	wire := labtest.VM(t, h, "wire")
	vm := labtest.Get(h.AddVM(lab.VMConfig{Name: "vm", MAC: s.port.MAC}))(t)
	labtest.Must(t, vm.Plug())

	requests := labtest.Get(wire.Capture(lab.FromMAC(s.port.MAC)))(t)
	script := filepath.Join(l.Dir, "print-lease")
	labtest.Must(t, os.WriteFile(script, []byte("#!/bin/sh\n[ \"$1\" != bound ] || env\n"), 0o700))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var out strings.Builder
	client := vm.Command(ctx, busybox, "udhcpc", "-f", "-q", "-i", "eth0", "-T", "1", "-t", "60", "-r", "10.0.0.99", "-s", script)
	client.Stdout = &out
	labtest.Must(t, client.Start())
	done := make(chan error, 1)
	go func() { done <- client.Wait() }()

	answered := 0
	labtest.Eventually(t, func() error {
		for _, request := range requests.Frames()[answered:] {
			answered++
			if reply, _ := s.reply(request); reply != nil { // The kernel's own frames are not DHCP.
				labtest.Must(t, wire.Send(reply))
			}
		}
		select {
		case err := <-done:
			labtest.Must(t, err)
			return nil
		default:
			return lab.ErrNoAnswer
		}
	})
	for _, want := range []string{
		"ip=10.0.0.5", "mask=24", "router=10.0.0.1", "dns=10.0.0.2", "mtu=1450", "lease=86400", "domain=cloud.example",
		"staticroutes=192.0.2.0/25 10.0.0.9 169.254.169.254/32 10.0.0.1 0.0.0.0/0 10.0.0.1",
	} {
		if !strings.Contains("\n"+out.String(), "\n"+want+"\n") {
			t.Errorf("the client was not given %q", want)
		}
	}
}

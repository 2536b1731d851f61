package e2e_test

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

const dhcpNetworks = `---
networks:
  - id: blue
    type: vxlan
    segmentation_id: 1
    mtu: 1400
    subnets:
      - {cidr: 10.0.0.0/24, gateway: 10.0.0.254, dns: [%s], routes: [{destination: 10.8.0.0/16, nexthop: 10.0.0.253}]}
      - {cidr: "fd00::/64", dns: ["fd00::53"]}
  - {id: manual, type: vxlan, segmentation_id: 2, subnets: [{cidr: 10.0.0.0/24, dhcp: false}, {cidr: "fd00::/64", dhcp: false}]}
`

// wantLease runs a DHCP client until the environment that it gives its script has every wanted line.
func wantLease(t *testing.T, vm *lab.VM, command func(script string) []string, want ...string) {
	t.Helper()
	dir := t.TempDir()
	script, out := filepath.Join(dir, "script"), filepath.Join(dir, "env")
	args := command(script)
	program, err := exec.LookPath(args[0])
	if err != nil {
		labtest.Unavailable(t, args[0]+" is missing; run scripts/install-packages test")
	}
	labtest.Must(t, os.WriteFile(script, []byte("#!/bin/sh\n/usr/bin/env >>"+out+"\n"), 0o700))
	// A failure prints the environment, so none of the caller's may be in it.
	client := labtest.Get(vm.Start("env", append([]string{"-i", program}, args[1:]...)...))(t)
	defer client.Kill()
	labtest.Must(t, client.Await(func() error {
		env, err := os.ReadFile(out)
		for _, line := range want {
			if err == nil && !slices.Contains(strings.Split(string(env), "\n"), line) {
				return fmt.Errorf("%s was not told %s:\n%s", args[0], line, env)
			}
		}
		return err
	}))
}

func udhcpc(script string) []string {
	return []string{"busybox", "udhcpc", "-f", "-i", "eth0", "-T", "1", "-t", "60", "-O", "mtu", "-O", "staticroutes", "-s", script}
}

func dhclient6(script string) []string {
	return []string{"dhclient", "-6", "-d", "-cf", os.DevNull, "-lf", script + ".leases", "--no-pid", "-sf", script, "eth0"}
}

func dhcpRequest(vm *lab.VM, message []byte) lab.Frame {
	return lab.UDPFrame(vm.MAC, lab.Broadcast(),
		netip.MustParseAddrPort("0.0.0.0:68"), netip.MustParseAddrPort("255.255.255.255:67"), message)
}

// discover has its token as padding.
func discover(t *testing.T, vm *lab.VM) []byte {
	t.Helper()
	return append(labtest.Get(dhcpv4.NewDiscovery(vm.MAC[:]))(t).ToBytes(), token()...)
}

func dhcpReplies(t *testing.T, vm *lab.VM) *lab.Capture {
	t.Helper()
	return labtest.Get(vm.Capture(lab.Containing("\x00\x43\x00\x44")))(t) // From port 67 to port 68.
}

func TestDHCP(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{})
	// A port in no group is allowed nothing else, and must still boot.
	declare(c, fmt.Sprintf(dhcpNetworks, "10.0.0.53"), port{"guest", "blue", "h1", 1, "security_groups: []"})
	guest := c.UnpluggedVM("guest", cloudtest.NoAddrs)
	labtest.Must(t, guest.Plug())
	vms := boot(c, "", port{"open", "blue", "h1", 2, unsecured}, port{"noisy", "blue", "h1", 3, ""},
		port{"clumsy", "blue", "h1", 4, ""}, port{"manual", "manual", "h1", 1, ""}, port{"server", "manual", "h1", 2, unsecured})
	open, noisy, clumsy, manual, w := vms[0], vms[1], vms[2], vms[3], listen(t, vms...)
	c.WaitUp("guest")

	t.Run("udhcpc gets the port's settings", func(t *testing.T) {
		wantLease(t, guest, udhcpc, "ip=10.0.0.1", "mask=24", "router=10.0.0.254", "dns=10.0.0.53", "mtu=1400", "lease=86400",
			"staticroutes=10.8.0.0/16 10.0.0.253 0.0.0.0/0 10.0.0.254")
	})
	t.Run("dhclient gets the IPv6 settings", func(t *testing.T) {
		wantLease(t, guest, dhclient6, "reason=BOUND6", "new_ip6_address=fd00::1", "new_dhcp6_name_servers=fd00::53")
	})
	t.Run("a request stays off the network unless its subnet has no DHCP", func(t *testing.T) {
		answered, unanswered := dhcpReplies(t, open), dhcpReplies(t, manual)
		w.want(t, open, dhcpRequest(open, discover(t, open)))
		labtest.Get(answered.Await(1, lab.Patience))(t)
		w.want(t, manual, dhcpRequest(manual, discover(t, manual)), "server")
		if n := unanswered.Count(); n > 0 {
			t.Errorf("a subnet without DHCP got %d answers", n)
		}
	})
	t.Run("malformed requests get no answer", func(t *testing.T) {
		replies, good := dhcpReplies(t, clumsy), discover(t, clumsy)
		const options = 240
		for _, bad := range [][]byte{
			nil, good[:1], good[:options-1], make([]byte, 1000),
			slices.Concat(good[:options], []byte{53, 200, 1}),
			slices.Concat([]byte{2}, good[1:]), // A server's message.
		} {
			labtest.Must(t, clumsy.Send(dhcpRequest(clumsy, bad)))
		}
		last := discover(t, clumsy)
		labtest.Must(t, clumsy.Send(dhcpRequest(clumsy, last)))
		// Requests are answered in order.
		first := labtest.Get(replies.Await(1, lab.Patience))(t)[0]
		if xid := string(last[4:8]); !lab.Containing(xid)(first) {
			t.Errorf("a malformed request was answered: %s", first)
		}
	})
	t.Run("a flood of requests is limited to its port's share", func(t *testing.T) {
		const burst, perSecond = 20, 10
		replies, request, start := dhcpReplies(t, noisy), dhcpRequest(noisy, discover(t, noisy)), time.Now()
		for range 5 {
			labtest.Must(t, noisy.Send(slices.Repeat([]lab.Frame{request}, 60)...))
		}
		labtest.Get(open.DHCP(lab.Patience))(t)
		got := len(labtest.Get(replies.Await(burst/2, lab.Patience))(t))
		if most := burst + int(perSecond*time.Since(start).Seconds()) + 1; got > most {
			t.Errorf("%d of 300 requests were answered, want at most %d", got, most)
		}
	})
	t.Run("a changed subnet is answered at once, and without NATS", func(t *testing.T) {
		c.Applyf(dhcpNetworks, "10.0.0.54")
		c.WaitUp("guest")
		c.StopNATS()
		wantLease(t, guest, udhcpc, "ip=10.0.0.1", "dns=10.0.0.54")
	})
}

// Package pool_test attaches and releases ports on real switches, and judges them by their packets.
package pool_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/attach"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

const resources = `
networks:
  - {id: front, type: vxlan, subnets: [{cidr: 10.1.0.0/24, gateway: 10.1.0.1}, {cidr: "fd00:1::/64"}]}
  - {id: other, type: local, subnets: [{cidr: 10.1.0.0/24}]}
security_groups:
  - id: web
    rules:
      - {direction: egress}
      - {direction: egress, ethertype: IPv6}
      - {direction: ingress, protocol: icmp, remote_group: web}
      - {direction: ingress, protocol: udp, remote_group: web}
      - {direction: ingress, protocol: tcp, port_range_min: 80, port_range_max: 80}
      - {direction: ingress, protocol: tcp, port_range_min: 80, port_range_max: 80, ethertype: IPv6}
ports:
  - {id: peer, network: front, host: h1, security_groups: [web]}
`

// site is a cloud with those resources. Its methods concern h1.
type site struct {
	*cloudtest.Cloud
	t      *testing.T
	h      *cloudtest.Host
	peer   *lab.VM
	client attach.Client
}

func newSite(t *testing.T, hosts int) *site {
	t.Helper()
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: hosts})
	c.Apply(resources)
	return &site{Cloud: c, t: t, h: c.Hosts[0], peer: c.UpVM("peer"), client: attach.Client{StatePath: c.Hosts[0].StateDir}}
}

func web(id string) natskv.Port {
	return natskv.Port{ID: id, Network: "front", SecurityGroups: []string{"web"}}
}

func (s *site) adopt(h *cloudtest.Host, port natskv.Port, netns string) *lab.VM {
	s.t.Helper()
	config := lab.VMConfig{Name: port.ID, MAC: port.MAC}
	for _, ip := range port.IPs {
		config.Addrs = append(config.Addrs, netip.PrefixFrom(ip, ip.BitLen()))
	}
	for _, row := range s.rows() {
		if row.ExternalIDs["iface-id"] == port.ID {
			config.Device = row.Name
		}
	}
	return labtest.Get(h.AdoptVM(netns, config))(s.t)
}

func (s *site) attach(port natskv.Port) *lab.VM {
	s.t.Helper()
	a := labtest.Get(s.client.Namespace(s.t.Context(), port))(s.t)
	return s.adopt(s.h, a.Port, a.Netns)
}

func (s *site) release(port string) {
	s.t.Helper()
	labtest.Must(s.t, s.client.Release(s.t.Context(), port))
}

// rows returns the pool's Interfaces, by name.
func (s *site) rows() map[string]monitor.Interface {
	s.t.Helper()
	rows := map[string]monitor.Interface{}
	for _, i := range labtest.Get(monitor.Monitor{Endpoint: s.h.OVSDBConnection()}.Snapshot(s.t.Context()))(s.t).Interfaces.Put {
		if i.ExternalIDs["ovsagentd-pool-v1"] != "" {
			rows[i.Name] = i
		}
	}
	return rows
}

func isWarm(i monitor.Interface) bool {
	return i.OFPort > 0 && i.ExternalIDs["iface-id"] == "" && i.ExternalIDs["ovsagentd-close"] == ""
}

func (s *site) waitRow(device, what string, wanted func(monitor.Interface) bool) {
	s.t.Helper()
	labtest.Eventually(s.t, func() error {
		if row := s.rows()[device]; !wanted(row) {
			return fmt.Errorf("%s is not %s: %+v", device, what, row)
		}
		return nil
	})
}

func isGone(i monitor.Interface) bool { return i.UUID == "" }

// reconfigurations returns the switch's count, once that has stopped rising.
func (s *site) reconfigurations() string {
	s.t.Helper()
	watch := labtest.Get(s.h.NewStopwatch())(s.t)
	defer watch.Close()
	// The kernel holds back a new device's link events for up to a second.
	const quiet = 1500 * time.Millisecond
	var count string
	var since time.Time
	labtest.Eventually(s.t, func() error {
		labtest.Must(s.t, watch.Settle())
		if now := labtest.Get(s.h.Appctl("coverage/read-counter", "bridge_reconfigure"))(s.t); now != count {
			count, since = now, time.Now()
		}
		if time.Since(since) < quiet {
			return errors.New("the switch keeps reconfiguring")
		}
		return nil
	})
	return count
}

func (s *site) storedPorts() (ids []string) {
	s.t.Helper()
	s.Publish(func(ctx context.Context, p *natskv.Publisher) error {
		l, err := p.List(ctx, natskv.KindPort)
		for _, port := range l.Ports {
			ids = append(ids, port.ID)
		}
		return err
	})
	return ids
}

// waitOnly waits until the store, the switch, the kernel and /run/netns have nothing of any port but peer and the given
// ones, of which each has a namespace.
func (s *site) waitOnly(ports ...string) {
	s.t.Helper()
	slices.Sort(ports)
	labtest.Eventually(s.t, func() error {
		stored := slices.DeleteFunc(s.storedPorts(), func(id string) bool { return id == "peer" })
		var plugged, linked, named []string
		rows, prefix := s.rows(), ""
		for _, row := range rows {
			if id := row.ExternalIDs["iface-id"]; id != "" {
				plugged = append(plugged, id)
			}
			prefix = strings.TrimPrefix(row.Name[:8], "oap")
		}
		slices.Sort(plugged)
		err := s.h.Do(func() error {
			links, err := netlink.LinkList()
			for _, l := range links {
				if name := l.Attrs().Name; strings.HasPrefix(name, "oap") && rows[name].UUID == "" {
					linked = append(linked, name)
				}
			}
			return err
		})
		if prefix != "" {
			named, _ = filepath.Glob("/run/netns/oap-" + prefix + "*")
		}
		if err != nil || !slices.Equal(stored, ports) || !slices.Equal(plugged, ports) || len(linked) > 0 || prefix != "" && len(named) != len(ports) {
			return fmt.Errorf("want %v; stored %v, plugged %v, namespaces %v, devices without a row %v: %w", ports, stored, plugged, named, linked, err)
		}
		return nil
	})
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

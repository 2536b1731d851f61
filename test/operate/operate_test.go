// Package operate_test runs what an operator uses against real daemons: status, ports, explain, trace, check, the
// metrics and the service manager's protocol.
package operate_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

const resources = `
networks:
  - id: blue
    type: vxlan
    segmentation_id: 1001
    subnets:
      - {cidr: 10.0.0.0/24, gateway: 10.0.0.1, dhcp: true}
      - {cidr: "2001:db8:1::/64", dhcp: false}
  - {id: red, type: geneve, segmentation_id: 7, subnets: [{cidr: 10.0.0.0/24, dhcp: false}]}
  - {id: storage, type: vlan, physical_network: physnet1, segmentation_id: 100, subnets: [{cidr: 10.1.0.0/24, dhcp: false}]}
  - {id: lost, type: vlan, physical_network: nowhere, segmentation_id: 5}
address_groups:
  - {id: office, addresses: [10.0.0.1]}
security_groups:
  - id: clients
    rules:
      - {direction: egress, protocol: tcp, port_range_min: 1, port_range_max: 9999}
      - {direction: egress, protocol: udp, remote_ip_prefix: 10.0.0.0/24}
      - {direction: egress, protocol: icmp}
      - {direction: egress, ethertype: IPv6}
  - id: web
    rules:
      - {direction: ingress, protocol: tcp, port_range_min: 22, remote_address_group: office}
      - {direction: ingress, protocol: tcp, port_range_min: 22, remote_group: clients}
      - {direction: ingress, protocol: tcp, port_range_min: 80, port_range_max: 90}
      - {direction: ingress, ethertype: IPv6, protocol: tcp, port_range_min: 443}
  - id: ping
    rules:
      - {direction: ingress, protocol: icmp, port_range_min: 8}
      - {direction: ingress, ethertype: IPv6, protocol: icmp}
ports:
  - {id: client, network: blue, host: h1, mac: fa:16:3e:00:00:01, ips: [10.0.0.11, "2001:db8:1::11"], security_groups: [clients]}
  - {id: web-1, network: blue, host: h1, mac: fa:16:3e:00:00:02, ips: [10.0.0.12, "2001:db8:1::12"], security_groups: [web, ping]}
  - {id: web-2, network: blue, host: h2, mac: fa:16:3e:00:00:03, ips: [10.0.0.13, "2001:db8:1::13"], security_groups: [web, ping]}
  - {id: router, network: blue, host: h1, mac: fa:16:3e:00:00:04, ips: [10.0.0.1], port_security: false}
  - {id: disabled, network: blue, host: h1, mac: fa:16:3e:00:00:05, ips: [10.0.0.15], port_security: false, admin_up: false}
  - {id: unplugged, network: blue, host: h1, mac: fa:16:3e:00:00:06, ips: [10.0.0.16]}
  - {id: stranger, network: red, host: h1, mac: fa:16:3e:00:00:07, ips: [10.0.0.17], port_security: false}
  - {id: unmapped, network: lost, host: h1, mac: fa:16:3e:00:00:08}
  - {id: sub, network: storage, mac: fa:16:3e:00:01:01, ips: [10.1.0.11], security_groups: [clients, ping]}
  - {id: disk-1, network: storage, host: h1, mac: fa:16:3e:00:01:02, ips: [10.1.0.12], port_security: false}
  - {id: disk-2, network: storage, host: h2, mac: fa:16:3e:00:01:03, ips: [10.1.0.13], port_security: false}
trunks:
  - {id: t1, port: client, subports: [{port: sub, vlan: 42}]}
`

func TestRunningCloud(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Provider: true})
	c.Apply(resources)
	plugged := []string{"client", "web-1", "web-2", "router", "stranger", "disk-1", "disk-2"}
	for _, id := range append(plugged, "disabled") {
		c.VM(id)
	}
	c.WaitUp(append(plugged, "sub")...)

	// The cloud's methods belong to this test, so these are steps and not subtests.
	traceAgreesWithPackets(t, c)
	traceTellsTheWay(t, c)
	portsGiveReasons(t, c)
	explainTellsAll(t, c)
	questionsAreCheckedFirst(t, c)
	metricsAreComplete(t, c.Hosts[0])
}

// missing returns an error unless text has each of parts. Runs of white space count as one space.
func missing(text string, parts ...string) error {
	squeezed := strings.Join(strings.Fields(text), " ")
	for _, part := range parts {
		if !strings.Contains(squeezed, part) {
			return fmt.Errorf("no %q in:\n%s", part, text)
		}
	}
	return nil
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	if err := missing(text, parts...); err != nil {
		t.Error(err)
	}
}

func wantResult(t *testing.T, r cloudtest.Result, status int, parts ...string) {
	t.Helper()
	if r.Status != status {
		t.Errorf("exit status %d, want %d:\n%s%s", r.Status, status, r.Stdout, r.Stderr)
	}
	wantText(t, r.Stdout+r.Stderr, parts...)
}

// eventually runs a command until it succeeds and prints each of parts.
func eventually(t *testing.T, h *cloudtest.Host, line string, parts ...string) {
	t.Helper()
	labtest.Eventually(t, func() error {
		r := h.Try(strings.Fields(line)...)
		if r.Status != 0 {
			return fmt.Errorf("%s: %s", line, r.Stderr)
		}
		return missing(r.Stdout, parts...)
	})
}

func fetch(t *testing.T, h *cloudtest.Host, path string) (status int, body string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(h.MetricsURL + path)
	labtest.Must(t, err)
	defer response.Body.Close()
	return response.StatusCode, string(labtest.Get(io.ReadAll(response.Body))(t))
}

func wantHTTP(t *testing.T, h *cloudtest.Host, path string, status int, parts ...string) {
	t.Helper()
	got, body := fetch(t, h, path)
	if got != status {
		t.Errorf("%s: status %d, want %d: %s", path, got, status, body)
	}
	wantText(t, body, parts...)
}

package main

import (
	"fmt"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/cloud"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const (
	hostName     = "h1"
	networkName  = "net"
	defaultGroup = "default"
	agentMarker  = "ovsagentd-installed"
)

// agentBed is ovsagentd on NATS.
type agentBed struct {
	*bed
	cloud     *cloud.Cloud
	cloudHost *cloud.Host
	stateDir  string
}

// startAgent stores the resources and starts an agent, whose defaults config may override.
func startAgent(t *step, resources natskv.Resources, config string) agentBed {
	c := labtest.Get(cloud.New(t.Context(), labtest.New(t), t.binary))(t)
	t.Cleanup(c.Close)
	h := labtest.Get(c.AddHost(cloud.HostConfig{HostConfig: lab.HostConfig{Name: hostName}}))(t)
	if config != "" {
		labtest.Must(t, h.Configure(config))
	}
	// Other hosts are on the lab's own underlay, where nothing has their addresses.
	for i := range resources.Hosts {
		address := h.TunnelIP.As4()
		address[3] = byte(100 + i)
		resources.Hosts[i].TunnelIP = netip.AddrFrom4(address)
	}
	labtest.Must(t, c.Publish(func(p *natskv.Publisher) error {
		_, err := p.Apply(t.Context(), resources, natskv.ApplyOptions{})
		return err
	}))
	b := launchAgent(t, h)
	profile(t, h.MetricsURL)
	return agentBed{b, c, h, h.StateDir}
}

// launchAgent starts a host's agent, and waits until it is ready.
func launchAgent(t *step, h *cloud.Host) *bed {
	labtest.Must(t, h.Configure(fmt.Sprintf("metrics: {pprof: %t}", t.profileDir != "")))
	labtest.Must(t, h.Launch())
	labtest.Must(t, h.AwaitReady(t.Context()))
	return &bed{plugger: newPlugger(h.Host), subject: ovsagentd, host: h.Host, agent: h.Agent, marker: agentMarker, deferred: t.rest}
}

// newDefaultGroup returns a group like Neutron's default: all egress, and ingress from itself.
func newDefaultGroup() natskv.SecurityGroup {
	group := natskv.SecurityGroup{ID: defaultGroup}
	for _, family := range []string{"IPv4", "IPv6"} {
		group.Rules = append(group.Rules,
			natskv.Rule{Direction: transport.Egress, Ethertype: family},
			natskv.Rule{Direction: transport.Ingress, Ethertype: family, RemoteGroup: defaultGroup})
	}
	return group
}

// resourcesOf binds the ports to this host, in the default group.
func resourcesOf(ports []port) natskv.Resources {
	r := natskv.Resources{
		Networks: []natskv.Network{{
			ID: networkName, Type: transport.VXLAN, SegmentationID: 1001, MTU: 1450, Subnets: []natskv.Subnet{{CIDR: prefix(subnet)}},
		}},
		SecurityGroups: []natskv.SecurityGroup{newDefaultGroup()},
	}
	for _, p := range ports {
		r.Ports = append(r.Ports, p.resource(hostName, defaultGroup))
	}
	return r
}

func (p port) resource(host, group string) natskv.Port {
	return natskv.Port{ID: p.id, Network: networkName, Host: host, MAC: p.mac, IPs: []netip.Addr{p.ip}, SecurityGroups: []string{group}}
}

func prefix(text string) natskv.Prefix { return natskv.Prefix{Prefix: netip.MustParsePrefix(text)} }

package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// firstRulePort is the UDP port that the first added rule opens. Each sample opens another.
const firstRulePort = 5000

func flowCount(t *step, s subject) {
	ports := numbered(0, t.flowPorts)
	b := newBed(t, s, ports)
	b.addDevices(t, ports)
	b.fill(t, ports...)
	t.record(flowTotal, len(ports), s, b.countFlows(t))
}

// firewallChanges times changes to a large group, from the call that publishes each to the first frame that it admits.
// The sender is a local port outside the group, whose address pair lets it stand in for the members to come.
func firewallChanges(t *step, s subject) {
	const (
		remoteHosts = 50
		// The ports from this number on have addresses in newcomerPrefix.
		firstNewcomer, newcomerPrefix = 1 << 15, "10.0.128.0/17"
	)
	local, outside := numbered(0, t.localPorts), numbered(t.localPorts, 1)[0]
	resources := resourcesOf(local)
	group := resources.SecurityGroups[0]
	sender := outside.resource(hostName, "outside")
	sender.AllowedAddressPairs = []natskv.AddressPair{{IP: prefix(newcomerPrefix)}}
	resources.Ports = append(resources.Ports, sender)
	resources.SecurityGroups = append(resources.SecurityGroups, natskv.SecurityGroup{ID: "outside", Rules: []natskv.Rule{{Direction: transport.Egress}}})
	for i, p := range numbered(t.localPorts+1, t.remoteMembers) {
		host := fmt.Sprint("remote-", i%remoteHosts)
		if i < remoteHosts {
			resources.Hosts = append(resources.Hosts, natskv.Host{ID: host})
		}
		resources.Ports = append(resources.Ports, p.resource(host, defaultGroup))
	}
	b := startAgent(t, resources, "")
	from, to := b.addVM(t, outside), b.addVM(t, local[0])
	b.addDevices(t, local[1:])
	b.fill(t, append(local, outside)...)

	conn := labtest.Get(nats.Connect(b.cloud.URL, nats.Timeout(lab.Patience)))(t)
	t.Cleanup(conn.Close)
	publisher := natskv.NewPublisher(conn, natskv.PublisherOptions{})
	var rules, members, calls []float64
	sample := func(frames *probe, change natskv.Resources) float64 {
		b.settle(t)
		start, arrived := frames.acrossChange(t, func() error {
			called := time.Now()
			_, err := publisher.Apply(t.Context(), change, natskv.ApplyOptions{})
			calls = append(calls, millis(time.Since(called)))
			return err
		})
		return millis(arrived.Sub(start))
	}
	for i, newcomer := range numbered(firstNewcomer, t.samples) {
		// Each rule takes the place of the last, so that the group does not grow.
		udpPort, changed := firstRulePort+i, group
		changed.Rules = append(slices.Clone(group.Rules), natskv.Rule{Direction: transport.Ingress, Protocol: "udp", PortRangeMin: new(int64(udpPort))})
		rules = append(rules, sample(datagrams(t, from, outside.ip, to, uint16(udpPort)),
			natskv.Resources{SecurityGroups: []natskv.SecurityGroup{changed}}))
		members = append(members, sample(datagrams(t, from, newcomer.ip, to, 9),
			natskv.Resources{Ports: []natskv.Port{newcomer.resource("remote-0", defaultGroup)}}))
	}
	t.record(ruleTime, t.remoteMembers, s, rules...)
	t.record(memberTime, t.remoteMembers, s, members...)
	t.record(applyTime, t.remoteMembers, s, calls...)
}

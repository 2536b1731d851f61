package config

import (
	"errors"
	"fmt"
	"log/syslog"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// This file holds the parsers of options that have a syntax of their own.

func logLevels() map[string]zerolog.Level {
	return map[string]zerolog.Level{
		"trace": zerolog.TraceLevel, "debug": zerolog.DebugLevel, "info": zerolog.InfoLevel,
		"warn": zerolog.WarnLevel, "warning": zerolog.WarnLevel, "error": zerolog.ErrorLevel,
	}
}

func parseFacility(s string) (syslog.Priority, error) {
	facility, ok := map[string]syslog.Priority{
		"USER": syslog.LOG_USER, "DAEMON": syslog.LOG_DAEMON, "SYSLOG": syslog.LOG_SYSLOG,
		"AUTH": syslog.LOG_AUTH, "AUTHPRIV": syslog.LOG_AUTHPRIV,
		"LOCAL0": syslog.LOG_LOCAL0, "LOCAL1": syslog.LOG_LOCAL1, "LOCAL2": syslog.LOG_LOCAL2, "LOCAL3": syslog.LOG_LOCAL3,
		"LOCAL4": syslog.LOG_LOCAL4, "LOCAL5": syslog.LOG_LOCAL5, "LOCAL6": syslog.LOG_LOCAL6, "LOCAL7": syslog.LOG_LOCAL7,
	}[strings.TrimPrefix(strings.ToUpper(s), "LOG_")]
	if !ok {
		return syslog.LOG_USER, mistyped(s, "a facility such as LOG_USER, LOG_DAEMON or LOG_LOCAL0")
	}
	return facility, nil
}

func parseDirectory(s string) (string, error) {
	if s == "" {
		return "", errors.New("is empty; give a directory")
	}
	return s, nil
}

// parseListen accepts HOST:PORT, or nothing.
func parseListen(s string) (string, error) {
	if s == "" {
		return "", nil
	}
	_, port, err := net.SplitHostPort(s)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return s, mistyped(s, "HOST:PORT, such as 127.0.0.1:9476 or [::1]:9476")
	}
	return s, nil
}

// parseOVSDBConnection gives a missing port its default.
func parseOVSDBConnection(s string) (string, error) {
	method, target, _ := strings.Cut(s, ":")
	switch method = strings.ToLower(method); method {
	case "unix":
		if target != "" {
			return "unix:" + target, nil
		}
	case "tcp", "ssl":
		if host, port, err := splitHostPort(target, 6640); err == nil && host != "" {
			return method + ":" + net.JoinHostPort(host, strconv.Itoa(int(port))), nil
		}
	}
	return "", mistyped(s, "unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT")
}

func parseBridgeMappings(items []string) (map[string]string, error) {
	bridges, physnets := map[string]string{}, map[string]string{}
	for _, item := range items {
		if item == "" {
			continue
		}
		physnet, bridge, ok := cutPair(item)
		if _, err := parseName(bridge); !ok || err != nil || strings.Contains(bridge, ":") {
			return bridges, mistyped(item, "PHYSNET:BRIDGE, such as physnet1:br-ex, with commas between mappings")
		}
		if _, twice := bridges[physnet]; twice {
			return bridges, fmt.Errorf("the physical network %s is mapped twice; keep one mapping", quote(physnet))
		}
		if other, twice := physnets[bridge]; twice {
			return bridges, fmt.Errorf("the bridge %s serves both %s and %s; give each physical network its own bridge",
				quote(bridge), quote(other), quote(physnet))
		}
		bridges[physnet], physnets[bridge] = bridge, physnet
	}
	return bridges, nil
}

func parseSharedDevices(items []string) (map[string][]string, error) {
	if len(items) == 0 {
		return nil, nil //nolint:nilnil // No mappings are no fault.
	}
	devices := map[string][]string{}
	for _, item := range items {
		if item == "" {
			continue
		}
		physnet, device, ok := cutPair(item)
		if _, err := parseName(device); !ok || err != nil || physnet == "" {
			return devices, mistyped(item, "PHYSNET:DEVICE, such as physnet1:eth1, with commas between mappings")
		}
		devices[physnet] = append(devices[physnet], device)
	}
	return devices, nil
}

func parseTunnelTypes(items []string) (types []transport.NetworkType, err error) {
	for _, item := range items {
		switch t := transport.NetworkType(item); {
		case !t.IsTunnel():
			err = mistyped(item, "a tunnel type; use vxlan, gre or geneve, with commas between them")
		case !slices.Contains(types, t):
			types = append(types, t)
		}
	}
	return types, err
}

func parseEthertypes(items []string) ([]uint16, error) {
	const lowest, ipv4, arp, ipv6 = 0x0600, 0x0800, 0x0806, 0x86dd
	var types []uint16
	for _, item := range items {
		digits, isHex := strings.CutPrefix(strings.ToLower(item), "0x")
		n, err := strconv.ParseUint(digits, 16, 16)
		switch {
		case !isHex || err != nil || n < lowest:
			return nil, mistyped(item, fmt.Sprintf("an ethertype from %#04x to %#x, written with 0x", lowest, math.MaxUint16))
		case n == ipv4 || n == arp || n == ipv6:
			return nil, fmt.Errorf("%s would let IP or ARP pass every security group; remove it, and allow the traffic by a rule", item)
		case !slices.Contains(types, uint16(n)):
			types = append(types, uint16(n))
		}
	}
	return types, nil
}

// firewall is a kind of firewall driver.
type firewall int

const (
	firewallUnknown firewall = iota
	firewallNoop
	firewallOVS
	firewallHybrid
	firewallIPTables
)

// firewallOf recognises a driver by its alias or its class path.
func firewallOf(driver string) firewall {
	const linux = "neutron.agent.linux."
	switch strings.ToLower(driver) {
	case "", "noop", "neutron.agent.firewall.noopfirewalldriver":
		return firewallNoop
	case "openvswitch", linux + "openvswitch_firewall.ovsfirewalldriver", linux + "openvswitch_firewall.firewall.ovsfirewalldriver":
		return firewallOVS
	case "iptables_hybrid", linux + "iptables_firewall.ovshybridiptablesfirewalldriver":
		return firewallHybrid
	case "iptables", linux + "iptables_firewall.iptablesfirewalldriver":
		return firewallIPTables
	}
	return firewallUnknown
}

func parseFirewallDriver(s string) (string, error) {
	switch firewallOf(s) {
	case firewallIPTables:
		return s, fmt.Errorf("%.100q is the driver for Linux bridges, and filters no port of Open vSwitch; "+
			"use iptables_hybrid or openvswitch", s)
	case firewallUnknown:
		return s, mistyped(s, "a driver that this agent has; use openvswitch, iptables_hybrid, or noop for no filtering")
	case firewallNoop, firewallOVS, firewallHybrid:
	}
	return s, nil
}

func parseProbeInterval(s string) (time.Duration, error) {
	d, err := time.ParseDuration(s)
	if err != nil || d < 10*time.Millisecond || d > time.Minute {
		return 0, fmt.Errorf("%s is not a time from 10ms to 1m", quote(s))
	}
	return d, nil
}

func parseForwarders(items []string) (servers []netip.AddrPort, _ error) {
	const dnsPort = 53
	for _, item := range items {
		server, err := netip.ParseAddrPort(item)
		if addr, notBare := netip.ParseAddr(item); notBare == nil {
			server, err = netip.AddrPortFrom(addr, dnsPort), nil
		}
		if err != nil || server.Port() == 0 {
			return nil, fmt.Errorf("%s is not an IP address, with or without a port", quote(item))
		}
		servers = append(servers, server)
	}
	return servers, nil
}

func parseMetadataAddress(s string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(s)
	if err != nil || !addr.Is4() || !addr.IsGlobalUnicast() && !addr.IsLinkLocalUnicast() {
		return netip.Addr{}, fmt.Errorf("%s is not a unicast IPv4 address", quote(s))
	}
	return addr, nil
}

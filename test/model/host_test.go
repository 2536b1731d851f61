package model_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/rs/zerolog"
	"pgregory.net/rapid"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// uplink is br-ex's port on the provider wire.
const uplink = "wire"

func bridges() []string { return []string{"br-int", "br-tun", "br-ex"} }

// host is a real switch with dummy ports, and an agent in this process.
type host struct {
	*lab.Host
	t     *rapid.T
	plane *plane
	agent *reconcile.Agent
	// stop is nil while no agent runs.
	stop func() error
	// pcapRead says how much of each device's pcap file has been read.
	pcapRead map[string]int
}

// newHost takes everything off a switch that an earlier history left there.
func newHost(t *rapid.T, machine *lab.Host, p *plane) *host {
	h := &host{Host: machine, t: t, plane: p, pcapRead: map[string]int{}}
	h.vsctl("--if-exists del-br br-int -- --if-exists del-br br-tun -- --if-exists del-br br-ex -- --all destroy QoS -- --all destroy Queue")
	h.vsctl("add-br br-int -- set Bridge br-int datapath_type=dummy fail_mode=secure " +
		"-- add-br br-ex -- set Bridge br-ex datapath_type=dummy -- add-port br-ex " + uplink + " -- set Interface " + uplink + " type=dummy")
	h.must(os.WriteFile(h.logFile(), nil, 0o600))
	for _, device := range devices() {
		h.must(os.RemoveAll(h.pcapFile(device)))
	}
	t.Cleanup(h.stopAgent)
	return h
}

func (h *host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatalf("%s: %v", h.Name, err)
	}
}

func (h *host) checked(out string, err error) string {
	h.t.Helper()
	h.must(err)
	return out
}

func (h *host) vsctl(command string) string { return h.checked(h.Vsctl(strings.Fields(command)...)) }
func (h *host) logFile() string             { return filepath.Join(h.Dir, "agent.log") }

func (h *host) log() string {
	text, _ := os.ReadFile(h.logFile())
	return lab.Tail(string(text), 40)
}

func (h *host) startAgent() {
	if h.stop != nil {
		return
	}
	log, err := os.OpenFile(h.logFile(), os.O_APPEND|os.O_WRONLY, 0)
	h.must(err)
	// An agent cannot be blamed for what its predecessor reported.
	h.plane.change(func() { clear(h.plane.reported) })
	agent, err := reconcile.New(reconcile.Config{
		Host: "h1", ControlPlane: "model", RunDir: h.Dir, OVSDB: monitor.Monitor{Endpoint: h.OVSDBConnection(), Timeout: lab.Patience},
		DatapathType: string(lab.Dummy), BridgeMappings: map[string]string{physnet: "br-ex"},
		Tunnels: reconcile.Tunnels{
			Types: []transport.NetworkType{transport.VXLAN, transport.GRE, transport.Geneve}, LocalIP: h.IPv4, ARPResponder: true,
		},
		DHCP: reconcile.DHCP{ServerMAC: mac(0xdc), IPv6: true}, QoS: true, Log: zerolog.New(log).Level(zerolog.InfoLevel),
	}, h.plane)
	h.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- agent.Run(ctx) }()
	h.agent, h.stop = agent, func() error {
		cancel()
		return errors.Join(<-done, log.Close())
	}
}

func (h *host) stopAgent() {
	if stop := h.stop; stop != nil {
		h.stop = nil
		h.must(stop())
	}
}

func (h *host) synced() bool {
	select {
	case <-h.agent.Synced():
		return true
	default:
		return false
	}
}

// switchPort is a port's bridge and numbers. A patch port has no datapath number.
type switchPort struct{ bridge, ofport, datapath string }

func (h *host) ports() map[string]switchPort {
	all, bridge := map[string]switchPort{}, ""
	for line := range strings.Lines(h.checked(h.Appctl("dpif/show"))) {
		switch fields := strings.Fields(strings.ReplaceAll(line, ":", "")); {
		case len(fields) == 1:
			bridge = fields[0]
		case len(fields) > 1 && strings.Contains(fields[1], "/"):
			ofport, datapath, _ := strings.Cut(fields[1], "/")
			all[fields[0]] = switchPort{bridge, ofport, datapath}
		}
	}
	return all
}

// outcome is what must not depend on the history.
type outcome struct {
	Flows, Meters []string
	// Installed names the devices that carry the marker, and Watched the scopes that the agent follows.
	Installed, Watched []string
	Ports              map[string]transport.PortStatus
}

// outcome fails while a bridge is missing.
func (h *host) outcome() (o outcome, err error) {
	o.Ports, o.Watched = h.plane.view()
	// The agent's own ports get whatever numbers are free, so flows must name them.
	var numbers []string
	for name, port := range h.ports() {
		var n int
		if _, err := fmt.Sscan(port.ofport, &n); err == nil && port.bridge == "br-tun" {
			numbers = append(numbers, fmt.Sprintf("set_field:%#x->reg2", n), "set_field:"+name+"->reg2")
		}
	}
	cookie := regexp.MustCompile(`^cookie=\w+,? *`)
	for _, bridge := range bridges() {
		flows, err := h.Flows(bridge)
		if err != nil {
			return o, err
		}
		for _, flow := range slices.DeleteFunc(flows, isLearned) {
			if bridge == "br-tun" {
				flow = strings.NewReplacer(numbers...).Replace(flow)
			}
			o.Flows = append(o.Flows, bridge+" "+cookie.ReplaceAllString(flow, ""))
		}
	}
	for _, meter := range strings.Split(h.checked(h.Ofctl("dump-meters", "br-int")), "meter=")[1:] {
		o.Meters = append(o.Meters, strings.Join(strings.Fields(meter), " "))
	}
	o.Installed = strings.Fields(h.vsctl("--bare --columns=name find Interface external_ids:ovsagentd-installed=true"))
	for _, lines := range [][]string{o.Flows, o.Meters, o.Installed} {
		slices.Sort(lines)
	}
	return o, nil
}

func isLearned(flow string) bool { return strings.HasPrefix(flow, "cookie=0xa5d1") }

// numbering returns the flows from which an agent learns which numbers an earlier one chose, and nothing else.
func (h *host) numbering() string {
	flows, err := h.Flows("br-int")
	h.must(err)
	return strings.Join(slices.DeleteFunc(flows, func(flow string) bool {
		return strings.Contains(flow, " table=") && !strings.Contains(flow, fmt.Sprintf(" table=%d,", pipeline.Registry))
	}), "\n")
}

func (h *host) adoptNumbering(flows string) {
	file := filepath.Join(h.Dir, "numbering")
	h.must(os.WriteFile(file, []byte(flows+"\n"), 0o600))
	h.checked(h.Ofctl("add-flows", "br-int", file))
}

func (h *host) pcapFile(device string) string { return filepath.Join(h.Dir, device+".pcap") }

func (h *host) plugCommand(device, port string) string {
	return fmt.Sprintf(" -- --if-exists del-port %s -- add-port br-int %[1]s -- set Interface %[1]s type=dummy options:tx_pcap=%s "+
		"external_ids:iface-id=%s", device, h.pcapFile(device), port)
}

func mac(n int) transport.MAC { return transport.MAC{0xfa, 0x16, 0x3e, 0, 0, byte(n + 1)} }
func ip(n int) netip.Addr     { return netip.AddrFrom4([4]byte{10, 0, 0, byte(n + 1)}) }

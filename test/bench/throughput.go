package main

import (
	"encoding/json"
	"errors"
	"net/netip"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// throughput runs TCP between two ports of a default group, and between two ports of a plain learning bridge.
func throughput(t *step) {
	ports, paths := numbered(0, 4), map[subject]*tcpPath{}
	for _, s := range t.among(ovsagentd, ovn) {
		b := newBed(t, s, ports[:2])
		paths[s] = newTCPPath(t, b.addVM(t, ports[0]), b.addVM(t, ports[1]))
		if s == ovsagentd {
			paths[floor] = newTCPPath(t, b.addVM(t, ports[2]), b.addVM(t, ports[3]))
			b.addFloorBridge(t, "actions=normal", paths[floor].from, paths[floor].to)
		}
		b.fill(t, ports[:2]...)
	}
	compare(t, paths, tcpRate, datapathFlows)
}

// compare samples the paths by turns, because a machine's speed drifts by more than they differ. Single samples
// differ by a quarter, so it takes twice the usual number.
func compare(t *step, paths map[subject]*tcpPath, rate, flows measureID) {
	for range 2 * t.samples {
		for _, path := range paths {
			path.sample(t)
		}
	}
	for who, path := range paths {
		t.record(rate, 2, who, path.megabits...)
		t.record(flows, 2, who, path.flows...)
	}
}

// tcpPath is two VMs, and the samples taken between them.
type tcpPath struct {
	from, to *lab.VM
	// target is the address by which from reaches to, through the switches of hosts.
	target          netip.Addr
	hosts           []*lab.Host
	megabits, flows []float64
}

// newTCPPath returns a path within the host of from.
func newTCPPath(t *step, from, to *lab.VM) *tcpPath {
	server := labtest.Get(to.Start("iperf3", "--server", "--forceflush", "--interval", "0"))(t)
	t.Cleanup(server.Kill)
	labtest.Must(t, server.Await(func() error {
		if !strings.Contains(server.Log(), "listening") {
			return errors.New("iperf3 is not listening")
		}
		return nil
	}))
	return &tcpPath{from: from, to: to, target: to.IPv4(), hosts: []*lab.Host{from.Host}}
}

// sample runs iperf3 on emptied datapaths, and counts the IPv4 flows that it leaves there.
func (p *tcpPath) sample(t *step) {
	var report struct {
		End struct {
			Received struct {
				Rate float64 `json:"bits_per_second"`
			} `json:"sum_received"`
		}
		Error string
	}
	// The server refuses a client for a moment after the last one.
	labtest.Eventually(t, func() error {
		for _, h := range p.hosts {
			labtest.Get(h.Appctl("revalidator/purge"))(t)
		}
		text, err := p.from.Exec("iperf3", "--client", p.target.String(), "--time", strconv.Itoa(t.iperfSeconds), "--json")
		report.Error = ""
		if err = errors.Join(err, json.Unmarshal([]byte(text), &report)); report.Error != "" {
			return errors.New("iperf3: " + report.Error)
		}
		return err
	})
	flows := 0
	for _, h := range p.hosts {
		flows += strings.Count(labtest.Get(h.Appctl("dpctl/dump-flows"))(t), "eth_type(0x0800)")
	}
	p.megabits = append(p.megabits, report.End.Received.Rate/1e6)
	p.flows = append(p.flows, float64(flows))
}

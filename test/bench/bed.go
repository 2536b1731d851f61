package main

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	subnet     = "10.0.0.0/16"
	subnetBits = 16
	// floorBridge is on the same switch as br-int, but no agent knows of it.
	floorBridge = "br-floor"
)

// port is a device with its addresses. With no id it is unmanaged.
type port struct {
	id, device string
	mac        transport.MAC
	ip         netip.Addr
}

// numbered returns count ports from number first. Every subject gets the same.
func numbered(first, count int) []port {
	ports := make([]port, count)
	for i := range ports {
		n := first + i + 2 // After the subnet's own address and its gateway.
		ports[i] = port{
			id: fmt.Sprint("port-", n), device: fmt.Sprint("tap", n),
			mac: transport.MAC{0xfa, 0x16, 0x3e, 0, byte(n >> 8), byte(n)}, ip: netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}),
		}
	}
	return ports
}

func unmanaged(ports []port) []port {
	bare := make([]port, len(ports))
	for i, p := range ports {
		bare[i], bare[i].id = p, ""
	}
	return bare
}

// bed is one subject on a host of its own, with its ports declared.
type bed struct {
	*plugger
	subject subject
	host    *lab.Host
	agent   *lab.Process
	// marker is the key in external_ids by which the subject says that a port is installed.
	marker string
	// deferred is how long after a plug the subject may still have work to do, though it looks idle.
	deferred time.Duration
}

// newBed starts ovsagentd or OVN with ports on one network, each with port security and in a default group.
func newBed(t *step, s subject, declared []port) *bed {
	if s == ovn {
		return startOVN(t, declared)
	}
	return startAgent(t, resourcesOf(declared), "").bed
}

func (b *bed) addDevices(t *step, ports []port) {
	for _, p := range ports {
		labtest.Must(t, b.host.AddDevice(p.device))
	}
}

func (b *bed) addVM(t *step, p port) *lab.VM {
	return labtest.Get(b.host.AddVM(lab.VMConfig{
		Name: b.host.Name + p.device, Device: p.device, MAC: p.mac, Addrs: []netip.Prefix{netip.PrefixFrom(p.ip, subnetBits)},
	}))(t)
}

// install plugs ports, and returns the time until the last was installed.
func (b *bed) install(t *step, ports ...port) time.Duration {
	return b.begin(t, lab.IntegrationBridge, ports...).await(t, b.marker)
}

// fill plugs ports that are not timed, and waits until that is over.
func (b *bed) fill(t *step, ports ...port) {
	if len(ports) > 0 {
		b.install(t, ports...)
		b.settle(t)
		time.Sleep(b.deferred)
	}
	b.settle(t)
}

// retire unplugs ports that were just installed, once the subject has tagged them, and waits until all is over.
func (b *bed) retire(t *step, ports ...port) {
	over := time.Now().Add(b.deferred)
	time.Sleep(b.deferred / 4)
	b.settle(t)
	b.remove(t, lab.IntegrationBridge, ports...)
	time.Sleep(time.Until(over))
	b.settle(t)
}

func (b *bed) remove(t *step, bridge string, ports ...port) {
	b.unplug(t, bridge, ports...)
	b.settle(t)
}

// settle waits until the switch and the subject are idle. Using no CPU does not show that, because the switch sleeps
// in the kernel for each device that it closes; it answers only between two passes of its main loop.
func (b *bed) settle(t *step) {
	passes := func() string { return labtest.Get(b.host.Appctl("coverage/read-counter", "bridge_reconfigure"))(t) }
	for deadline := time.Now().Add(lab.Patience); time.Now().Before(deadline); {
		before := passes()
		awaitIdle(t, 40*time.Millisecond, 10*time.Second)
		if passes() == before {
			// Answering made the switch go round its loop.
			awaitIdle(t, 20*time.Millisecond, time.Second)
			return
		}
	}
	t.Fatal("the switch keeps reconfiguring itself")
}

// addFloorBridge makes a bridge that joins its ports with the one flow given.
func (b *bed) addFloorBridge(t *step, flow string, vms ...*lab.VM) {
	labtest.Must(t, b.host.AddBridge(floorBridge, "fail_mode=secure"))
	for _, vm := range vms {
		labtest.Get(b.host.Vsctl("add-port", floorBridge, vm.Device))(t)
	}
	labtest.Get(b.host.Ofctl("add-flow", floorBridge, flow))(t)
}

func (b *bed) countFlows(t *step) float64 { return b.countFlowsOn(t, lab.IntegrationBridge) }

func (b *bed) countFlowsOn(t *step, bridge string) float64 {
	reply := labtest.Get(b.host.Ofctl("-OOpenFlow10,OpenFlow13,OpenFlow14", "dump-aggregate", bridge))(t)
	match := regexp.MustCompile(`flow_count=(\d+)`).FindStringSubmatch(reply)
	if match == nil {
		t.Fatalf("no flow count in %q", reply)
	}
	return labtest.Get(strconv.ParseFloat(match[1], 64))(t)
}

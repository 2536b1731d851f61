package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/sys/unix"
)

// Lease is what a DHCPv4 server granted.
type Lease struct {
	Addr netip.Prefix
	// Gateway is invalid if the server named none.
	Gateway netip.Addr
	// Ack has the other options.
	Ack *dhcpv4.DHCPv4
}

// DHCP gets an IPv4 lease, as a booting guest would, and configures its address and gateway.
func (vm *VM) DHCP(wait time.Duration) (Lease, error) {
	deadline := time.Now().Add(wait)
	discover, err := dhcpv4.NewDiscovery(vm.MAC[:], dhcpv4.WithRequestedOptions(dhcpv4.OptionInterfaceMTU))
	if err != nil {
		return Lease{}, err
	}
	offer, err := vm.askDHCP(discover, dhcpv4.MessageTypeOffer, deadline)
	if err != nil {
		return Lease{}, err
	}
	request, err := dhcpv4.NewRequestFromOffer(offer, dhcpv4.WithRequestedOptions(dhcpv4.OptionInterfaceMTU))
	if err != nil {
		return Lease{}, err
	}
	ack, err := vm.askDHCP(request, dhcpv4.MessageTypeAck, deadline)
	if err != nil {
		return Lease{}, err
	}
	addr, _ := netip.AddrFromSlice(ack.YourIPAddr.To4())
	bits, _ := ack.SubnetMask().Size()
	lease := Lease{Addr: netip.PrefixFrom(addr, bits), Ack: ack}
	err = vm.AddAddrs(lease.Addr)
	if routers := ack.Router(); len(routers) > 0 {
		lease.Gateway, _ = netip.AddrFromSlice(routers[0].To4())
		err = errors.Join(err, vm.AddGateway(lease.Gateway))
	}
	return lease, err
}

func (vm *VM) askDHCP(request *dhcpv4.DHCPv4, want dhcpv4.MessageType, deadline time.Time) (*dhcpv4.DHCPv4, error) {
	replies, err := vm.Capture(func(f Frame) bool {
		reply := parseDHCP(f)
		return reply != nil && reply.TransactionID == request.TransactionID && reply.MessageType() == want
	})
	if err != nil {
		return nil, err
	}
	defer replies.Stop()
	frame := UDPFrame(vm.MAC, Broadcast(),
		netip.MustParseAddrPort("0.0.0.0:68"), netip.MustParseAddrPort("255.255.255.255:67"), request.ToBytes())
	for {
		if err := vm.Send(frame); err != nil {
			return nil, err
		}
		if frames, err := replies.Await(1, min(500*time.Millisecond, time.Until(deadline))); err == nil {
			return parseDHCP(frames[0]), nil
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("DHCP %s from %s: %w", request.MessageType(), vm.Name, ErrNoAnswer)
		}
	}
}

func parseDHCP(f Frame) *dhcpv4.DHCPv4 {
	const headers = 20 + 8
	ip := f.Payload()
	if f.EtherType() != unix.ETH_P_IP || len(ip) < headers || ip[9] != unix.IPPROTO_UDP {
		return nil
	}
	message, _ := dhcpv4.FromBytes(ip[headers:])
	return message
}

// Package plug attaches devices and network namespaces to the integration bridge, for users who have no Nova to do it.
// Every operation can be repeated, and one that fails takes back what it did.
package plug

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// undoTimeout bounds the clean-up after a failure, which must run even if the caller's context has ended.
const undoTimeout = 5 * time.Second

// Result says what an operation found or did.
type Result struct {
	Port string `json:"port"`
	// Changed is false if the port was plugged, or unplugged, already.
	Changed bool   `json:"changed"`
	Device  string `json:"device,omitempty"`
	Netns   string `json:"netns,omitempty"`
	// NIC is the device inside Netns.
	NIC string `json:"nic,omitempty"`
}

// undo is a stack of steps that take back a half-made plug.
type undo []func() error

// after runs the steps, latest first, if *err is not nil.
func (u *undo) after(err *error) {
	if *err == nil {
		return
	}
	for _, step := range slices.Backward(*u) {
		if failure := step(); failure != nil {
			*err = errors.Join(*err, fmt.Errorf("while cleaning up: %w", failure))
		}
	}
}

// Device plugs an existing device, such as a VM's tap, as the port, and sets it up.
func (s Switch) Device(ctx context.Context, port string, mac transport.MAC, device string) (_ Result, err error) {
	result := Result{Port: port, Device: device}
	link, err := netlink.LinkByName(device)
	if err != nil {
		return result, fmt.Errorf("device %.40q: %w; create it first, or let --netns make a veth", device, err)
	}
	br, have, err := s.survey(ctx, port, device)
	if err != nil {
		return result, err
	}
	if have != nil && have.replacedBy(link) {
		have = nil
	}
	if have == nil {
		if err := checkUnused(link); err != nil {
			return result, err
		}
		if err := s.vacate(ctx, device); err != nil {
			return result, err
		}
	}
	var steps undo
	defer steps.after(&err)
	if link.Attrs().Flags&net.FlagUp == 0 {
		if err := netlink.LinkSetUp(link); err != nil {
			return result, fmt.Errorf("set %s up: %w", device, err)
		}
		steps = append(steps, func() error { return netlink.LinkSetDown(link) })
	}
	if have != nil {
		return result, s.setMAC(ctx, *have, mac)
	}
	result.Changed = true
	ids := map[string]string{keyKind: kindDevice, keyIndex: strconv.Itoa(link.Attrs().Index)}
	return result, s.add(ctx, br, Rows(device, port, mac, ids))
}

// checkUnused keeps a slip of the finger from cutting the host off.
func checkUnused(link netlink.Link) error {
	name := link.Attrs().Name
	if link.Attrs().MasterIndex != 0 {
		return fmt.Errorf("device %s belongs to a bridge or bond; take it out with: ip link set %[1]s nomaster", name)
	}
	addrs, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return fmt.Errorf("list the addresses of %s: %w", name, err)
	}
	for _, a := range addrs {
		if !a.IP.IsLinkLocalUnicast() {
			return fmt.Errorf("device %s has this host's address %s, which plugging would cut off; name a VM's device", name, a.IPNet)
		}
	}
	return nil
}

// Unplug takes the port off the switch, and removes the veth and the namespace that Netns made for it.
func (s Switch) Unplug(ctx context.Context, port string) (Result, error) {
	result := Result{Port: port}
	found, err := s.interfaces(ctx, withPortID(port))
	if err != nil {
		return result, err
	}
	for _, i := range found {
		if i.externalIDs[keyKind] == "" {
			return result, fmt.Errorf("port %s was plugged as %s by another program, which should unplug it; "+
				"to force it, run: ovs-vsctl del-port %[2]s", port, i.name)
		}
	}
	// The row goes last, because it is the record of what there is to remove.
	if result.Changed, err = removeVeth(port); err != nil {
		return result, err
	}
	for _, i := range found {
		result.Changed, result.Device, result.Netns = true, i.name, i.externalIDs[keyNetns]
		if err := removeNetnsIfOurs(result.Netns); err != nil {
			return result, err
		}
		if err := s.Remove(ctx, i.name); err != nil {
			return result, err
		}
	}
	return result, nil
}

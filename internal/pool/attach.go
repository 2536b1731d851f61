package pool

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/plug"
	"github.com/ovsagentd/ovsagentd/internal/plug/netif"
	"github.com/ovsagentd/ovsagentd/internal/pool/local"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// askWhyAfter is how long a port may take to open before the store is asked whether it has failed.
const askWhyAfter = 250 * time.Millisecond

func failure(code api.Code, format string, args ...any) *api.Error {
	return &api.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Attach implements api.Pool.
func (p *Pool) Attach(ctx context.Context, req api.AttachRequest) (api.AttachReply, error) {
	attached, _, err := p.attach(ctx, local.Attach{AttachRequest: req})
	return attached.AttachReply, err
}

func (p *Pool) check(req local.Attach) error {
	switch err := req.Check(); {
	case err != nil:
		return err
	case cmp.Or(req.Port.Host, p.options.Host) != p.options.Host:
		return failure(api.Invalid, "port.host: this is the pool of %s, not of %s", p.options.Host, req.Port.Host)
	case req.Descriptor && req.Into != api.IntoTap:
		return failure(api.Invalid, "descriptor: only a tap has one")
	case (req.Netns != "" || req.Device != "") && req.Into != api.IntoNetns:
		return failure(api.Invalid, "netns: a tap stays in the host's namespace, and the pool names it")
	case req.Netns != "" && !filepath.IsAbs(req.Netns):
		return failure(api.Invalid, "netns: %.200q is not an absolute path", req.Netns)
	}
	return nil
}

// attach returns once a frame would pass. isNew is false for the repeat of a request. A failure leaves nothing behind.
func (p *Pool) attach(ctx context.Context, req local.Attach) (_ local.Attached, isNew bool, err error) {
	if err := p.check(req); err != nil {
		return local.Attached{}, false, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(req.Limit()))
	defer cancel()
	p.noteRequest()
	defer p.noteRequest()
	port, ownID := *req.Port, req.Port.ID == ""
	port.ID, port.Host = cmp.Or(port.ID, randomName("p-", 20)), p.options.Host
	labels := map[string]string{}
	maps.Copy(labels, port.Labels.Map())
	labels[api.PoolLabel] = p.options.Host
	port.Labels = natskv.NewLabels(labels)
	req.Port, req.Timeout = &port, nil

	unlock, err := p.lock(ctx, port.ID)
	if err != nil {
		return local.Attached{}, false, api.PoolError(err)
	}
	defer unlock()
	if _, unfinished := p.home.entry(port.ID); unfinished {
		if _, err := p.finish(ctx, port.ID); err != nil {
			return local.Attached{}, false, api.PoolError(err)
		}
	}
	var attached local.Attached
	if d := p.deviceOf(port.ID); d != nil {
		attached, err = p.repeat(ctx, req, d)
	} else if attached, err = p.attachNew(ctx, req, ownID); err == nil {
		isNew = true
	} else if _, unfinished := p.home.entry(port.ID); unfinished {
		p.undo(ctx, port.ID)
	}
	if err != nil {
		return local.Attached{}, false, api.PoolError(err)
	}
	return attached, isNew, nil
}

func digest(req local.Attach) string {
	encoded, _ := json.Marshal(req) // It has been JSON before.
	return fmt.Sprintf("%.8x", sha256.Sum256(encoded))
}

func (p *Pool) repeat(ctx context.Context, req local.Attach, d *device) (local.Attached, error) {
	id := req.Port.ID
	if d.attachment.Request != digest(req) {
		return local.Attached{}, failure(api.Conflict, "port %s is attached already, by a different request; release it first", id)
	}
	port, nic, err := plug.Lookup(ctx, p.options.Store, id)
	if api.HasCode(err, api.NotFound) {
		err = failure(api.Conflict, "port %s is attached already, but has been deleted since; release it first", id)
	}
	if err == nil && d.kind == veth {
		if lost := p.links.withMacvlan(d, func(netlink.Link) error { return nil }); lost != nil {
			err = failure(api.Conflict, "port %s is attached already, but %v; release it first", id, lost)
		}
	}
	if err == nil {
		err = p.awaitOpen(ctx, d, port)
	}
	if err != nil {
		return local.Attached{}, err
	}
	return handOver(d, port, nic, req.Descriptor)
}

func (p *Pool) attachNew(ctx context.Context, req local.Attach, ownID bool) (attached local.Attached, err error) {
	asked := *req.Port
	id := asked.ID
	d, err := p.take(ctx, id, req)
	if err != nil {
		return attached, err
	}
	d.attachment = attachment{Request: digest(req), Device: d.name, Owner: req.Owner, Borrowed: req.Netns != ""}
	if d.kind == veth {
		d.attachment.Netns, d.attachment.Device = cmp.Or(req.Netns, randomName(p.links.netnsPrefix, 10)), cmp.Or(req.Device, "eth0")
	}
	if err := p.home.begin(id, entry{Device: d.name, Netns: d.attachment.Netns, Borrowed: d.attachment.Borrowed}); err != nil {
		p.putBack(id, d, warm)
		return attached, err
	}
	ownMAC := asked.MAC.IsZero()
	if ownMAC { // The device's row needs it before the store could choose one.
		asked.MAC, asked.AutoIPs = inet.RandomMAC(), asked.AutoIPs || asked.IPs == nil
	}

	// The store's round trips take longest, so the rest is done beside them.
	var (
		work                      sync.WaitGroup
		port                      newPort
		network                   natskv.Network
		notStored, unfit, unnamed error
	)
	work.Go(func() { port, notStored = p.store(ctx, asked, ownID || ownMAC) })
	work.Go(func() { network, unfit = p.fit(ctx, d, asked.Network) })
	work.Go(func() {
		// An agent that has the row before the record writes all of the port's flows in one bundle, which saves the
		// switch a pass over its ports. Until the record is stored, the id could turn out to be another port's. So this
		// is done only for an id that is the pool's own, or that is unused while no user can reach the device.
		// An id of the caller's may have been a port's before, and only a MAC of the pool's own tells the two apart this early.
		if ownID || ownMAC && req.Netns == "" && p.isUnused(ctx, id) {
			unnamed = p.name(ctx, d, asked, asked.MAC.String())
		}
	})
	ns := netns.None()
	if d.kind == veth {
		if ns, err = p.furnish(d, req.Netns == ""); err == nil {
			defer func() { _ = ns.Close() }()
		}
	}
	work.Wait()
	if err := cmp.Or(notStored, unfit, unnamed, err); err != nil {
		return attached, err
	}
	nic := plug.NICOf(port.Port, network)
	// An announcement is copied to every port of the network. Machines on a physical one are not in the store.
	announce := !port.firstUse || network.PhysicalNetwork != ""
	if err := p.open(ctx, d, ns, port.Port, nic, announce); err != nil {
		return attached, err
	}
	if attached, err = handOver(d, port.Port, nic, req.Descriptor); err != nil {
		return attached, err
	}
	p.log.Debug().Str("port", id).Str("device", d.name).Msg("attached")
	return attached, p.home.end(id)
}

func (p *Pool) isUnused(ctx context.Context, id string) bool {
	_, err := p.options.Publisher.Get(ctx, portRef(id))
	return errors.Is(err, natskv.ErrNotFound)
}

// fit reads a network, and makes a held device wide enough for it.
func (p *Pool) fit(ctx context.Context, d *device, id string) (natskv.Network, error) {
	found, err := p.options.Publisher.Get(ctx, natskv.Ref{Kind: natskv.KindNetwork, ID: id})
	if err != nil {
		return natskv.Network{}, err
	} else if len(found.Networks) == 0 {
		return natskv.Network{}, fmt.Errorf("the record of network %s is unreadable", id)
	}
	return found.Networks[0], p.links.raiseMTU(d, plug.NICOf(natskv.Port{}, found.Networks[0]).MTU)
}

// name tells the agent which port a held device is for, unless it has been told.
func (p *Pool) name(ctx context.Context, d *device, port natskv.Port, awaited string) error {
	if d.exposed {
		return nil
	}
	d.exposed = true
	return p.db.open(ctx, d.name, port, awaited, d.attachment)
}

// take returns a device that is now held for the port. If none is warm it plugs one.
func (p *Pool) take(ctx context.Context, port string, req local.Attach) (*device, error) {
	kinds := []kind{veth}
	if req.Descriptor {
		kinds = []kind{openTap, tap}
	} else if req.Into == api.IntoTap {
		kinds = []kind{tap}
	}
	d := p.takeWarm(kinds)
	if d == nil {
		p.log.Debug().Str("port", port).Msg("no device is warm, so one is plugged")
		made, err := p.make(ctx, kinds[0], 1)
		if err != nil {
			return nil, err
		}
		d = made[0]
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	d.state, p.byPort[port] = held, d
	return d, nil
}

func (p *Pool) takeWarm(kinds []kind) *device {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, k := range kinds {
		for _, d := range p.devices {
			if d.state == warm && d.kind == k && p.db.row(d.name).usable() {
				d.state = busy
				return d
			}
		}
	}
	return nil
}

// furnish gives a held veth its macvlan, and returns the namespace of that. The caller closes it.
func (p *Pool) furnish(d *device, isNew bool) (ns netns.NsHandle, err error) {
	a := d.attachment
	if isNew {
		ns, err = p.links.addNetns(a.Netns)
	} else if ns, err = plug.OpenNetns(a.Netns); err != nil {
		err = failure(api.Invalid, "namespace %.200q: %v", a.Netns, err)
	}
	if err != nil {
		return ns, err
	}
	err = p.links.addMacvlan(d, ns, a.Device)
	if errors.Is(err, unix.EEXIST) {
		err = failure(api.Conflict, "namespace %s has a device %s already", a.Netns, a.Device)
	} else if errors.Is(err, unix.EOPNOTSUPP) {
		err = fmt.Errorf("%w; the kernel needs its macvlan module", err)
	}
	if err != nil {
		_ = ns.Close()
	}
	return ns, err
}

// open has the agent open a held device, and configures its macvlan meanwhile. That comes up last, so that its first
// frames are not lost.
func (p *Pool) open(ctx context.Context, d *device, ns netns.NsHandle, port natskv.Port, nic plug.NIC, announce bool) error {
	opened := make(chan error, 1)
	go func() {
		err := p.name(ctx, d, port, fingerprint(port))
		if err == nil {
			err = p.awaitOpen(ctx, d, port)
		}
		opened <- err
	}()
	wait := sync.OnceValue(func() error { return <-opened })
	if d.kind != veth {
		return wait()
	}
	err := netif.In(ns, func() error {
		link, err := netlink.LinkByName(d.attachment.Device)
		if err == nil {
			err = prepareMacvlan(link, port, nic, announce)
		}
		if err != nil || wait() != nil {
			return err
		}
		return nic.Start(link)
	})
	if err != nil {
		err = fmt.Errorf("%s in namespace %s: %w", d.attachment.Device, d.attachment.Netns, err)
	}
	return cmp.Or(wait(), err)
}

// awaitOpen waits until the switch has every flow of a port, or the agent says that it never will.
func (p *Pool) awaitOpen(ctx context.Context, d *device, port natskv.Port) error {
	why := "this host's agent has not opened it"
	for ctx.Err() == nil {
		slice, cancel := context.WithTimeout(ctx, askWhyAfter)
		err := p.db.await(slice, d.name, func(r row) bool { return r.isOpenFor(port) })
		cancel()
		if err == nil {
			return nil
		}
		slice, cancel = context.WithTimeout(ctx, askWhyAfter)
		states, err := p.options.Publisher.PortStates(slice, port.ID)
		cancel()
		if err != nil {
			continue
		}
		if s := states[0]; s.State == transport.Failed && s.Current {
			return &api.Error{Code: api.Invalid, Message: s.String(), PortStates: states}
		}
		why = states[0].String()
	}
	if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return context.Cause(ctx)
	}
	return failure(api.Timeout, "port %s did not open in time: %s; see 'ovsagentd status'", port.ID, why)
}

func handOver(d *device, port natskv.Port, nic plug.NIC, descriptor bool) (local.Attached, error) {
	attached := local.Attached{
		AttachReply: api.AttachReply{Port: port, Netns: d.attachment.Netns, Device: d.attachment.Device}, NIC: nic, HostDevice: d.name,
	}
	if !descriptor {
		return attached, nil
	}
	// The pool keeps a descriptor too. Closing the last one is a link event, for which the switch would reconfigure.
	if err := d.openFD(); errors.Is(err, unix.EBUSY) { // The pool has restarted since it gave the tap out.
		return attached, failure(api.Conflict, "port %s is attached already, and its user has the tap open; close that, or release the port", port.ID)
	} else if err != nil {
		return attached, err
	}
	fd, err := unix.FcntlInt(uintptr(d.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		attached.Tap = os.NewFile(uintptr(fd), d.name)
	}
	return attached, err
}

// Check returns why a port does not work as it was attached.
func (p *Pool) Check(ctx context.Context, port string) error {
	unlock, err := p.lock(ctx, port)
	if err != nil {
		return err
	}
	defer unlock()
	d := p.deviceOf(port)
	if d == nil {
		return failure(api.NotFound, "port %s is not attached on this host", port)
	}
	record, nic, err := plug.Lookup(ctx, p.options.Store, port)
	if err != nil {
		return err
	}
	if r := p.db.row(d.name); !r.usable() || !r.isOpenFor(record) {
		return fmt.Errorf("port %s is not open; see 'ovsagentd explain %[1]s'", port)
	}
	if d.kind != veth {
		return nil
	}
	if err := p.links.withMacvlan(d, func(link netlink.Link) error { return checkMacvlan(link, d.attachment.Device, nic) }); err != nil {
		return fmt.Errorf("port %s: %w", port, err)
	}
	return nil
}

// ready returns why an attach to a network would fail now.
func (p *Pool) ready(ctx context.Context, network string) error {
	ctx, cancel := context.WithTimeout(ctx, releaseTime)
	defer cancel()
	if _, err := p.db.findBridge(); err != nil {
		return err
	}
	if status, err := p.options.Agent.Status(ctx); err != nil {
		return err
	} else if !status.Synced {
		return errors.New("the agent has yet to bring the switch up to date; see 'ovsagentd status'")
	}
	_, err := p.options.Publisher.Get(ctx, natskv.Ref{Kind: natskv.KindNetwork, ID: network})
	return err
}

package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const (
	// closePatience is how long the agent gets to close a device that its user may still have. Then the device is deleted.
	closePatience = time.Second
	// releaseTime bounds one attempt at a release. What it leaves undone stays in the journal.
	releaseTime = 4 * time.Second
)

// Release implements api.Pool. Whatever it returns, the port's user has lost the device.
func (p *Pool) Release(ctx context.Context, req api.ReleaseRequest) (api.DeleteReply, error) {
	if err := req.Check(); err != nil {
		return api.DeleteReply{}, err
	}
	p.noteRequest()
	defer p.noteRequest()
	deleted, err := p.release(ctx, req.Port)
	if err != nil {
		return api.DeleteReply{}, api.PoolError(err)
	}
	change := natskv.Change{Ref: portRef(req.Port), Action: natskv.Absent}
	if deleted {
		change.Action = natskv.Deleted
	}
	return api.DeleteReply{Changes: []api.Change{{Change: change}}}, nil
}

func (p *Pool) release(ctx context.Context, port string) (deleted bool, err error) {
	unlock, err := p.lock(ctx, port)
	if err != nil {
		return false, err
	}
	defer unlock()
	known := p.Has(port)
	if _, unfinished := p.home.entry(port); !unfinished {
		if err := p.home.begin(port, entry{Held: known}); err != nil {
			return false, err
		}
	}
	if deleted, err = p.finish(ctx, port); err != nil || deleted || known {
		return deleted, err
	}
	if _, err := p.options.Publisher.Get(ctx, portRef(port)); err == nil {
		return false, failure(api.Invalid, "port %s was not made by an attach on host %s; use 'ovsagentd delete'", port, p.options.Host)
	}
	return false, nil
}

// undo is finish for a caller who has nobody to tell.
func (p *Pool) undo(ctx context.Context, port string) {
	if _, err := p.finish(ctx, port); err != nil {
		p.log.Warn().Err(err).Str("port", port).Msg("cannot release a port")
	}
}

// finish releases a port that is in the journal, and whose lock the caller has. The device goes first, so that the
// addresses are given to nobody else while this port can still use them.
func (p *Pool) finish(ctx context.Context, port string) (deleted bool, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTime)
	defer cancel()
	if d := p.deviceOf(port); d != nil {
		if err := p.takeBack(ctx, port, d); err != nil {
			return false, fmt.Errorf("take back the device of port %s: %w; the pool keeps trying", port, err)
		}
	}
	e, _ := p.home.entry(port)
	deleted, err = p.deleteStored(ctx, port, e.Held)
	if inUse, ok := errors.AsType[*natskv.InUseError](err); ok {
		return false, errors.Join(failure(api.InUse, "the device is released, but the port stays: %v", inUse), p.home.end(port))
	} else if err != nil {
		return false, fmt.Errorf("the device is released, and the pool will delete port %s once it can: %w", port, err)
	}
	p.log.Debug().Str("port", port).Msg("released")
	return deleted, p.home.end(port)
}

// takeBack takes a device from its user, with or without the help of the agent and the switch.
func (p *Pool) takeBack(ctx context.Context, port string, d *device) error {
	if d.kind == veth && !d.cutOff && !d.gone {
		// If the macvlan is not found, isVacant decides later.
		d.cutOff = p.links.withMacvlan(d, netlink.LinkDel) == nil
	}
	if !d.exposed && (d.cutOff || d.kind != veth) {
		err := p.links.removeNetns(d.attachment.ownNetns())
		if err == nil {
			p.putBack(port, d, warm)
		}
		return err
	}
	err := errors.Join(p.links.removeNetns(d.attachment.ownNetns()), p.db.shut(ctx, d.name))
	patience, cancel := context.WithTimeout(ctx, closePatience)
	defer cancel()
	closed := err == nil && p.db.await(patience, d.name, row.isClosed) == nil
	if !closed && !d.cutOff {
		err = errors.Join(err, d.removeLink())
	}
	if err == nil {
		p.putBack(port, d, used)
	}
	return err
}

func (p *Pool) putBack(port string, d *device, s state) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.byPort, port)
	d.state, d.attachment, d.exposed, d.closed = s, attachment{}, false, time.Time{}
	d.cutOff = d.cutOff && s != warm
	p.released[d] = true
}

// deleteStored deletes a port if it has this pool's label, or if it was held here and is still bound here.
func (p *Pool) deleteStored(ctx context.Context, id string, held bool) (deleted bool, err error) {
	stored, err := p.options.Publisher.Get(ctx, portRef(id))
	if errors.Is(err, natskv.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	ours := held // If its record is unreadable, there is nothing else to go by.
	for _, port := range stored.Ports {
		ours = port.Labels.Map()[api.PoolLabel] == p.options.Host || held && port.Host == p.options.Host
	}
	if !ours {
		return false, nil
	}
	_, err = p.options.Publisher.Delete(ctx, []natskv.Ref{portRef(id)}, natskv.DeleteOptions{})
	return err == nil, err
}

// Package pool keeps closed devices on the integration bridge, and gives one to each new port. A port on such a device
// opens by a change of external_ids, which unlike a plug does not make ovs-vswitchd reconfigure every other port.
//
//	warm --attach--> held --release--> used --closed by the agent, and settled--> warm (a veth) or removed (a tap)
//
// No user of a namespace gets the device that is on the bridge. That is a veth, whose other end stays in a namespace of
// the pool's. The user gets a macvlan on that end, in a new namespace, and a release deletes both. So nothing has to be
// cleaned, and nothing that a user does to its device is a link event for the switch.
//
// All that must outlive the process is in the Interface rows, and in a journal of the requests that are under way.
package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// Options configures a Pool.
type Options struct {
	Host, Bridge string
	OVSDB        monitor.Monitor
	Publisher    *natskv.Publisher
	Store        api.Cloud
	Agent        admin.Client
	Size         Size
	Log          zerolog.Logger
}

// DefaultMTU is Ethernet's.
const DefaultMTU = 1500

// Size says what to keep warm.
type Size struct {
	// Taps are opened by their users, and OpenTaps are handed over as descriptors.
	Namespaces, Taps, OpenTaps int
	// MTU is that of the warm devices. A network with a larger one costs a reconfiguration.
	MTU int
}

// kind is a sort of device. The words are stored.
type kind string

const (
	veth    kind = "veth"
	tap     kind = "tap"
	openTap kind = "open-tap"
)

func (s Size) targets() map[kind]int {
	return map[kind]int{veth: s.Namespaces, tap: s.Taps, openTap: s.OpenTaps}
}

type state uint8

const (
	// busy devices are being made, examined or removed.
	busy state = iota
	warm
	// held devices have a port, and belong to whoever has that port's lock.
	held
	// used devices have been released, and wait until the agent has closed them.
	used
	// spent devices are closed, and are to be removed.
	spent
)

// device is one Interface of the pool. Its state and closed are guarded by Pool.mu.
type device struct {
	name  string
	kind  kind
	state state
	mtu   int
	// lower is the ifindex of a veth's other end. It is zero for a tap.
	lower int
	// fd is a tap's descriptor, or noFD.
	fd int
	// gone says that the Linux device is not there.
	gone bool

	attachment attachment
	// exposed says that its row has named a port since it was last warm.
	exposed bool
	// cutOff says that its last user is known to have lost it.
	cutOff bool
	// closed is when the agent was first seen to have closed it.
	closed time.Time
}

// attachment is how a port was handed out. It is stored as JSON.
type attachment struct {
	// Request is a digest, by which a repeat is told from a conflict.
	Request string `json:"request,omitempty"`
	Netns   string `json:"netns,omitempty"`
	Device  string `json:"device,omitempty"`
	Owner   string `json:"owner,omitempty"`
	// Borrowed says that Netns was there before. It may be one that the pool has made for another port.
	Borrowed bool `json:"borrowed,omitempty"`
}

// ownNetns returns the namespace that goes with the port, if there is one.
func (a attachment) ownNetns() string {
	if a.Borrowed {
		return ""
	}
	return a.Netns
}

// Pool is one host's pool. It is safe for concurrent use.
type Pool struct {
	options Options
	log     zerolog.Logger
	home    *home
	links   *links
	db      *database
	wake    chan struct{}
	writes  *writes

	mu      sync.Mutex
	devices map[string]*device
	// byPort has the held devices.
	byPort map[string]*device
	// locked has, for each port that is being worked on, a channel that is closed afterwards.
	locked      map[string]chan struct{}
	lastRequest time.Time
	// released has the devices that this process has taken back and not yet reused or removed.
	released map[*device]bool
}

// Open takes over the pool of a bridge, with the devices that it has. It fails with ErrInUse while another process has
// it. The caller closes the result.
func Open(ctx context.Context, o Options) (_ *Pool, err error) {
	p := &Pool{
		options: o, log: o.Log, wake: make(chan struct{}, 1), writes: &writes{turn: make(chan struct{}, 1)},
		devices: map[string]*device{}, byPort: map[string]*device{}, locked: map[string]chan struct{}{}, released: map[*device]bool{},
	}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	if p.home, err = openHome(o.Bridge); err != nil {
		return nil, err
	}
	if p.links, err = openLinks(p.home); err != nil {
		return nil, err
	}
	if p.db, err = openDatabase(ctx, o, p.poke); err != nil {
		return nil, err
	}
	if err := p.adopt(); err != nil {
		return nil, fmt.Errorf("take over the pool's devices: %w", err)
	}
	return p, nil
}

// Close leaves every device and port as it is. No request may be under way.
func (p *Pool) Close() {
	for _, d := range p.devices {
		d.closeFD()
	}
	if p.db != nil {
		p.db.close()
	}
	if p.links != nil {
		p.links.close()
	}
	if p.home != nil {
		p.home.close()
	}
}

func (p *Pool) poke() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// adopt works out each device's state from its row, and removes what a crash has left without one.
func (p *Pool) adopt() error {
	unfinished, err := p.home.entries()
	if err != nil {
		return err
	}
	found, err := p.links.list()
	if err != nil {
		return err
	}
	for name, row := range p.db.snapshot() {
		d := found.device(name, row.kind())
		p.devices[name] = d
		switch port := row.port(); {
		case port != "":
			d.state, d.exposed, d.attachment, p.byPort[port] = held, true, row.attachment(), d
			if d.gone { // The host has restarted, and the port's user is no more.
				err = errors.Join(err, p.home.begin(port, entry{Held: true}))
			}
		case row.closing():
			d.state = used
		case d.gone || d.kind == openTap && d.openFD() != nil:
			d.state = spent
		default:
			d.state = warm
		}
	}
	// An attach that was cut short may have given its device a macvlan before the row said so.
	for port, e := range unfinished {
		if d := p.devices[e.Device]; d != nil && d.state == warm && p.byPort[port] == nil {
			d.state, d.attachment, p.byPort[port] = held, attachment{Netns: e.Netns, Borrowed: e.Borrowed}, d
		}
	}
	inUse := map[string]bool{}
	for _, d := range p.byPort {
		inUse[d.attachment.ownNetns()] = true
	}
	return errors.Join(err, p.links.removeStrays(found, p.devices, inUse))
}

// lock waits until nobody else works on a port.
func (p *Pool) lock(ctx context.Context, port string) (unlock func(), err error) {
	for {
		unlock, other := p.tryLock(port)
		if unlock != nil {
			return unlock, nil
		}
		select {
		case <-other:
		case <-ctx.Done():
			return nil, fmt.Errorf("another request for port %s is under way: %w", port, context.Cause(ctx))
		}
	}
}

// tryLock returns either a function that unlocks the port, or a channel that is closed when its holder has.
func (p *Pool) tryLock(port string) (unlock func(), other <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if other := p.locked[port]; other != nil {
		return nil, other
	}
	done := make(chan struct{})
	p.locked[port] = done
	return func() {
		p.mu.Lock()
		delete(p.locked, port)
		p.mu.Unlock()
		close(done)
	}, nil
}

// noteRequest keeps work that can wait out of the way of requests.
func (p *Pool) noteRequest() {
	p.mu.Lock()
	p.lastRequest = time.Now()
	p.mu.Unlock()
	p.poke()
}

func (p *Pool) deviceOf(port string) *device {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byPort[port]
}

func (p *Pool) setState(s state, devices ...*device) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, d := range devices {
		d.state = s
	}
}

// Has reports whether a port is attached here, or its release is unfinished.
func (p *Pool) Has(port string) bool {
	_, unfinished := p.home.entry(port)
	return unfinished || p.deviceOf(port) != nil
}

// List returns the ports that were attached for an owner.
func (p *Pool) List(owner string) []string {
	ports := map[string]bool{}
	for _, row := range p.db.snapshot() {
		if row.port() != "" && row.attachment().Owner == owner {
			ports[row.port()] = true
		}
	}
	return slices.Sorted(maps.Keys(ports))
}

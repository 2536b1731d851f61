package lab

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/ovn-org/libovsdb/cache"
	"github.com/ovn-org/libovsdb/client"
	"github.com/ovn-org/libovsdb/model"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/plug"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Stopwatch plugs devices by one OVSDB transaction, and times on one clock what happens to their Interface rows.
// It serves one goroutine, and does not survive a restart of ovsdb-server.
type Stopwatch struct {
	// Marker is the external_ids key that becomes "true" when a port is installed. It starts as ovsagentd's.
	Marker string

	host   *Host
	sw     plug.Switch
	bridge string

	mu      sync.Mutex
	pending map[string]*lap
	done    chan struct{}
}

// Plug is a device to be plugged. With no Port it is unmanaged, which times the switch alone.
type Plug struct {
	Device string
	Port   string
	MAC    transport.MAC
}

// AsPlug describes the VM to a Stopwatch.
func (vm *VM) AsPlug() Plug { return Plug{Device: vm.Device, Port: vm.Port, MAC: vm.MAC} }

// Timing is the course of one plug.
type Timing struct {
	// Start is when the transaction was sent.
	Start time.Time
	// OFPort is the time until the switch published the ofport.
	OFPort time.Duration
	// Installed is the time until the marker appeared, and zero for an unmanaged device.
	Installed time.Duration
}

type lap struct {
	*Timing
	marker string
}

// NewStopwatch connects to a host whose br-int exists.
func (h *Host) NewStopwatch() (*Stopwatch, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	db, err := ovsdb.Dial(ctx, h.OVSDBConnection(), nil)
	if err != nil {
		return nil, err
	}
	s := &Stopwatch{Marker: "ovsagentd-installed", host: h, sw: plug.Switch{DB: db, Bridge: IntegrationBridge}}
	h.lab.onClose(func() error { s.Close(); return nil })
	br, err := s.sw.Find(ctx)
	if err != nil {
		return nil, err
	}
	s.bridge = br.UUID
	db.Cache().AddEventHandler(&cache.EventHandlerFuncs{UpdateFunc: func(_ string, _, row model.Model) {
		if iface, ok := row.(*ovsdb.Interface); ok {
			s.observe(iface, time.Now())
		}
	}})
	var i ovsdb.Interface
	if _, err := db.Monitor(ctx, db.NewMonitor(client.WithTable(&i, &i.Name, &i.OFPort, &i.ExternalIDs))); err != nil {
		return nil, fmt.Errorf("monitor the interfaces of %s: %w", h.Name, err)
	}
	return s, nil
}

// Close disconnects. Closing the lab does that too.
func (s *Stopwatch) Close() { s.sw.DB.Close() }

func (s *Stopwatch) observe(iface *ovsdb.Interface, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.pending[iface.Name]
	if l == nil {
		return
	}
	if l.OFPort == 0 && iface.OFPort != nil && *iface.OFPort > 0 {
		l.OFPort = now.Sub(l.Start)
	}
	if l.Installed == 0 && l.marker != "" && iface.ExternalIDs[l.marker] == "true" {
		l.Installed = now.Sub(l.Start)
	}
	if l.OFPort != 0 && (l.Installed != 0 || l.marker == "") {
		delete(s.pending, iface.Name)
		if len(s.pending) == 0 {
			close(s.done)
		}
	}
}

// Plug adds the devices to br-int in one transaction, and returns once each has its ofport and, if managed, its marker.
func (s *Stopwatch) Plug(ctx context.Context, plugs ...Plug) ([]Timing, error) {
	if len(plugs) == 0 {
		return nil, nil
	}
	timings := make([]Timing, len(plugs))
	pending, done := map[string]*lap{}, make(chan struct{})
	var ops []ovsdb.Operation
	for i, p := range plugs {
		rows := plug.Rows(p.Device, p.Port, p.MAC, nil)
		pending[p.Device] = &lap{Timing: &timings[i], marker: s.Marker}
		if p.Port == "" {
			rows.Interface, pending[p.Device].marker = nil, ""
		}
		ops = append(ops, ovsdb.AddPort(s.bridge, rows)...)
	}
	ctx, cancel := context.WithTimeout(ctx, Patience+time.Duration(len(plugs))*time.Second/4)
	defer cancel()

	s.mu.Lock()
	s.pending, s.done = pending, done
	start := time.Now()
	for i := range timings {
		timings[i].Start = start
	}
	s.mu.Unlock()
	err := ovsdb.Transact(ctx, s.sw.DB, ops...)
	if err == nil {
		select {
		case <-done:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = nil
	for device, l := range pending {
		missing := "ofport"
		if l.OFPort != 0 {
			missing = s.Marker
		}
		return nil, fmt.Errorf("%s: %d of %d plugs did not finish; %s has no %s: %w",
			s.host.Name, len(pending), len(plugs), device, missing, err)
	}
	return timings, err
}

// Unplug removes devices in one transaction, and waits until the switch is idle.
func (s *Stopwatch) Unplug(ctx context.Context, devices ...string) error {
	return errors.Join(s.sw.Remove(ctx, devices...), s.Settle())
}

// Settle waits until ovs-vswitchd has caught up with its database and finished the passes that follow a change, so
// that one sample does not pay for the last.
func (s *Stopwatch) Settle() error {
	const quietFor = 10 * time.Millisecond
	last := ""
	return Until(Patience, func() error {
		time.Sleep(quietFor)
		// The switch answers between two passes of its main loop.
		count, err := s.host.Appctl("coverage/read-counter", "bridge_reconfigure")
		if err == nil && count != last {
			last, err = count, fmt.Errorf("%s keeps reconfiguring its switch", s.host.Name)
		}
		return err
	})
}

// Quantile returns the sample at rank q, from 0 to 1, by the nearest-rank method. It is zero if there are none.
func Quantile(samples []time.Duration, q float64) time.Duration {
	if len(samples) == 0 {
		return 0
	}
	rank := int(math.Ceil(q * float64(len(samples))))
	return slices.Sorted(slices.Values(samples))[min(max(rank, 1), len(samples))-1]
}

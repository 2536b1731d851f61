package lab

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// Load is the traffic that MeasureRate offers.
type Load struct {
	// PacketsPerSecond paces UDP, and defaults to 1000. TCP goes as fast as it can.
	PacketsPerSecond int
	// WarmUp is left out of the measurement, so that a limiter's burst is spent. It defaults to half a second.
	WarmUp time.Duration
	// Duration defaults to two seconds.
	Duration time.Duration
}

// Rate is what arrived.
type Rate struct {
	// Kbps counts whole Ethernet frames for UDP, as a meter does, and payload for TCP.
	Kbps float64
	// PacketsPerSecond is zero for TCP.
	PacketsPerSecond float64
	// MedianPacketsPerSecond is the median rate of all runs of a third of the datagrams. A stall of the machine
	// distorts only the runs that begin or end in it, so this is the figure to judge a limit by.
	MedianPacketsPerSecond float64
}

// medianRate returns the median number of arrivals a second, over each run of a third of them.
func medianRate(arrivals []time.Time) float64 {
	run := len(arrivals) / 3
	if run == 0 {
		return 0
	}
	var spans []time.Duration
	for i, last := range arrivals[run:] {
		spans = append(spans, last.Sub(arrivals[i]))
	}
	slices.Sort(spans)
	return float64(run) / spans[len(spans)/2].Seconds()
}

// MeasureRate sends bulk traffic along a UDP or TCP probe, whose port nothing else may use. Datagrams carry the
// probe's Size, or 1000 bytes.
func (vm *VM) MeasureRate(p Probe, load Load) (Rate, error) {
	open, chunk, headers := vm.tcpPair, make([]byte, 64<<10), 0
	var gap time.Duration
	if p.Protocol != ProtocolTCP {
		open = func(p Probe) (net.Conn, net.Conn, error) { return vm.udpPair(p) }
		chunk, headers = make([]byte, cmp.Or(p.Size, 1000)), ethernetLen+20+8
		if p.target().Addr().Is6() {
			headers += 20
		}
		gap = time.Second / time.Duration(cmp.Or(load.PacketsPerSecond, 1000))
	}
	sender, receiver, err := open(p)
	if err != nil {
		return Rate{}, err
	}
	defer func() { _, _ = (&Conn{conn: sender}).Close(), receiver.Close() }()
	start := time.Now()
	from := start.Add(cmp.Or(load.WarmUp, 500*time.Millisecond))
	end := from.Add(cmp.Or(load.Duration, 2*time.Second))
	if err := errors.Join(sender.SetDeadline(end), receiver.SetDeadline(end)); err != nil {
		return Rate{}, err
	}

	var group errgroup.Group
	group.Go(func() error {
		for due := start; time.Now().Before(end); due = due.Add(gap) {
			time.Sleep(time.Until(due))
			if _, err := sender.Write(chunk); err != nil && !errors.Is(silenceAsNoAnswer(err), ErrNoAnswer) {
				return err
			}
		}
		return nil
	})
	var bytes int
	var arrivals []time.Time
	for buffer := make([]byte, 64<<10); err == nil; {
		var n int
		if n, err = receiver.Read(buffer); err == nil && time.Now().After(from) {
			bytes, arrivals = bytes+n+headers, append(arrivals, time.Now())
		}
	}
	if errors.Is(silenceAsNoAnswer(err), ErrNoAnswer) {
		err = nil
	}
	seconds := end.Sub(from).Seconds()
	rate := Rate{Kbps: float64(bytes) * 8 / 1000 / seconds}
	if p.Protocol != ProtocolTCP {
		rate.PacketsPerSecond, rate.MedianPacketsPerSecond = float64(len(arrivals))/seconds, medianRate(arrivals)
	}
	return rate, errors.Join(err, group.Wait())
}

func (vm *VM) tcpPair(p Probe) (sender, receiver net.Conn, err error) {
	if p.To == nil {
		return nil, nil, errors.New("a rate is measured to a VM")
	}
	listener, err := p.To.listenTCP(p.target())
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = listener.Close() }()
	p.Port = portOf(listener.Addr())
	deadline := time.Now().Add(cmp.Or(p.Wait, Patience))
	if sender, err = vm.dial(p, deadline); err != nil {
		return nil, nil, err
	}
	_ = listener.SetDeadline(deadline)
	if receiver, err = listener.Accept(); err != nil {
		return nil, nil, errors.Join(err, sender.Close())
	}
	return sender, receiver, nil
}

func portOf(a net.Addr) uint16 { return netip.MustParseAddrPort(a.String()).Port() }

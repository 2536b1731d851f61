package conntrack

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/trace"
)

// Entry is one tracked connection.
type Entry struct {
	Protocol uint8
	// From began it. For ICMP its port is the echo's id, and that of To is zero.
	From, To netip.AddrPort
	// State is TCP's, such as "established", and empty for other protocols.
	State string
	// ExpiresSeconds is how long it is kept without another packet.
	ExpiresSeconds uint32
	Mark           uint32
	// Label has the low half first.
	Label [2]pipeline.Key
}

const (
	// maxListed is the largest zone that ovs-vswitchd is asked to list. It formats the whole of a zone in one go, and
	// meanwhile plugs no port.
	maxListed = 200_000
	// readTime is how long the kernel's table is read.
	readTime = 2 * time.Second
	// restFactor keeps listing to a small share of the time: a pause of this many times its length follows each.
	restFactor = 3
	maxRest    = 3 * time.Second
)

// IncompleteError says that some or all of a zone's entries were not read.
type IncompleteError struct{ Reason string }

func (e IncompleteError) Error() string { return e.Reason }

// Lister reads zones, one at a time. Its methods may be called concurrently.
type Lister struct {
	datapath Datapath
	// turn holds, while no zone is being read, when the next may be.
	turn chan time.Time
}

// NewLister returns the Lister of a datapath.
func NewLister(d Datapath) *Lister {
	l := &Lister{datapath: d, turn: make(chan time.Time, 1)}
	l.turn <- time.Time{}
	return l
}

// Each shows visit the entries of a zone, and keeps none.
func (l *Lister) Each(ctx context.Context, zone pipeline.VLAN, visit func(Entry)) error {
	busy := errors.New("the host is busy listing other connections; try again")
	var next time.Time
	select {
	case next = <-l.turn:
		defer func() { l.turn <- next }()
	case <-ctx.Done():
		return busy
	}
	select {
	case <-time.After(time.Until(next)):
	case <-ctx.Done():
		return busy
	}
	began := time.Now()
	defer func() { next = time.Now().Add(min(restFactor*time.Since(began), maxRest)) }()
	if !l.datapath.IsUserspace() {
		// Only the switch may be allowed to read the kernel's table.
		if err := kernelEntries(ctx, zone, readTime, visit); !errors.Is(err, os.ErrPermission) {
			return err
		}
	}
	return l.datapath.entries(ctx, zone, maxListed, visit)
}

// entries has ovs-vswitchd list a zone, unless that has more than most.
func (d Datapath) entries(ctx context.Context, zone pipeline.VLAN, most int, visit func(Entry)) error {
	usage, err := d.Usage(ctx)
	if err != nil {
		return err
	}
	count, whose := usage[zone].Count, "its network has %d connections on this host"
	if usage[zone].Limit == 0 { // The switch counts only the zones that have a limit.
		text, _ := d.call(ctx, "ct-get-nconns")
		count, _ = strconv.Atoi(strings.TrimSpace(text))
		whose = "this host has %d connections"
	}
	if count > most {
		return IncompleteError{fmt.Sprintf(whose+", and listing more than %d would stall the switch", count, most)}
	}
	return trace.AppctlLines(ctx, d.RunDir, func(line string) {
		if e, ok := parseEntry(line); ok {
			visit(e)
		}
	}, "dpctl/dump-conntrack", "-s", d.name(), fmt.Sprint("zone=", zone))
}

// parseEntry reads a line such as
//
//	tcp,orig=(src=10.0.0.1,dst=10.0.0.2,sport=5,dport=80),reply=(...),zone=1,timeout=9,labels=0x1,protoinfo=(state=CLOSING)
func parseEntry(line string) (e Entry, ok bool) {
	protocol, rest, _ := strings.Cut(line, ",orig=(")
	tuple, rest, _ := strings.Cut(rest, "),reply=(")
	_, rest, _ = strings.Cut(rest, ")")
	number := func(text, name string) uint64 {
		n, _ := strconv.ParseUint(valueOf(text, name), 10, 32) // What is left out is zero.
		return n
	}
	from, errFrom := netip.ParseAddr(valueOf(tuple, "src="))
	to, errTo := netip.ParseAddr(valueOf(tuple, ",dst="))
	if e.Protocol, ok = ipproto.Number(protocol); !ok || errFrom != nil || errTo != nil {
		return e, false
	}
	e.From = netip.AddrPortFrom(from, uint16(number(tuple, ",sport=")|number(tuple, ",id=")))
	e.To = netip.AddrPortFrom(to, uint16(number(tuple, ",dport=")))
	e.ExpiresSeconds, e.Mark = uint32(number(rest, ",timeout=")), uint32(number(rest, ",mark="))
	if e.Protocol == ipproto.TCP {
		e.State = strings.ToLower(valueOf(rest, "(state="))
	}
	const halfDigits = 16
	digits := strings.TrimPrefix(valueOf(rest, ",labels="), "0x")
	split := max(len(digits)-halfDigits, 0)
	for i, half := range []string{digits[split:], digits[:split]} {
		n, _ := strconv.ParseUint(half, 16, 64) // Leading zeros are left out.
		e.Label[i] = pipeline.Key(n)
	}
	return e, true
}

// valueOf returns what follows name in text, up to the end of that field.
func valueOf(text, name string) string {
	_, value, _ := strings.Cut(text, name)
	if end := strings.IndexAny(value, ",)"); end >= 0 {
		return value[:end]
	}
	return value
}

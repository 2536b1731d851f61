package igmp_test

import (
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/feature/igmp"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const group, everyGroup = "239.1.2.3", "0.0.0.0"

func groups(addrs ...string) (all []netip.Addr) {
	for _, a := range addrs {
		all = append(all, netip.MustParseAddr(a))
	}
	return all
}

// bench is a Snooper with one listener, and a clock that the test moves.
type bench struct {
	*igmp.Snooper
	listener igmp.Listener
	now      time.Time
	lists    map[igmp.List]igmp.Members
}

func newBench(port pipeline.Key) *bench {
	b := &bench{igmp.NewSnooper(igmp.Options{}), igmp.Listener{VLAN: 1, Port: port}, time.Unix(1, 0), map[igmp.List]igmp.Members{}}
	b.Open(b.listener, false, b.now)
	return b
}

// run lets time pass, in which the listener answers each query with the given groups. It counts the queries.
func (b *bench) run(d time.Duration, answer ...string) (queries int) {
	for end := b.now.Add(d); b.now.Before(end); b.now = b.now.Add(100 * time.Millisecond) {
		for range b.Tick(b.now) {
			queries++
			b.Hear(b.listener, igmp.Message{Joins: groups(answer...)}, b.now)
		}
	}
	return queries
}

func (b *bench) want(t *testing.T, when string, want ...string) {
	t.Helper()
	d := b.Changes()
	for _, l := range d.Delete {
		delete(b.lists, l)
	}
	maps.Copy(b.lists, d.Put)
	var got []string
	for l := range b.lists {
		got = append(got, l.Group.String())
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Fatalf("%s it is on the lists %v, want %v", when, got, want)
	}
}

func TestAMembershipLastsAsLongAsItsQueriesAreAnswered(t *testing.T) {
	for _, port := range []pipeline.Key{pipeline.PortKey("a"), pipeline.UplinkKey} {
		b := newBench(port)
		queries := 0
		for range 360 {
			queries += b.run(10*time.Second, group, "224.0.0.251", "10.0.0.1")
			b.want(t, "while it answers", group)
		}
		if queries > 40 {
			t.Errorf("%d queries in an hour", queries)
		}
		b.run(261 * time.Second)
		b.want(t, "after a silence")
	}
}

func TestALeaveEndsAMembershipUnlessAnotherGuestSpeaksUp(t *testing.T) {
	b := newBench(pipeline.PortKey("a"))
	b.run(time.Minute, group)
	b.Hear(b.listener, igmp.Message{Leaves: groups(group)}, b.now)
	b.want(t, "just after a leave", group)
	b.run(2*time.Second, group)
	b.want(t, "after another guest's report", group)
	b.Hear(b.listener, igmp.Message{Leaves: groups(group)}, b.now)
	b.run(2 * time.Second)
	b.want(t, "after the last leave")
}

func TestAnUplinkIsLeftAloneOnceItHasAnswered(t *testing.T) {
	b := newBench(pipeline.UplinkKey)
	if b.run(time.Minute) == 0 {
		t.Error("it was never asked")
	}
	if n := b.run(time.Hour); n > 0 {
		t.Errorf("it got %d more queries", n)
	}
}

func TestARouterAndAClosedPortAreForgotten(t *testing.T) {
	b := newBench(pipeline.PortKey("a"))
	b.Hear(b.listener, igmp.Message{FromRouter: true, Joins: groups(group)}, b.now)
	b.want(t, "as a router", everyGroup, "224.0.0.2")
	b.run(261*time.Second, group)
	b.want(t, "when it has stopped asking", group)
	b.Close(b.listener)
	b.Hear(b.listener, igmp.Message{Joins: groups(group)}, b.now)
	b.want(t, "when closed")
}

func report() []byte {
	return lab.IPFrame(transport.MAC{2}, transport.MAC{1}, netip.IPv4Unspecified(), netip.MustParseAddr("224.0.0.22"), 2, []byte{
		0x22, 0, 0, 0, 0, 0, 0, 4,
		4, 0, 0, 0, 239, 0, 0, 1, // To exclude none.
		5, 1, 0, 1, 232, 0, 0, 2, 10, 0, 0, 1, 9, 9, 9, 9, // Allow a source, with auxiliary data.
		3, 0, 0, 0, 239, 0, 0, 3, // To include none.
		6, 0, 0, 1, 232, 0, 0, 4, 10, 0, 0, 1, // Block a source.
	})
}

func TestAReportOfVersion3IsReadWholeOrNotAtAll(t *testing.T) {
	m, err := igmp.Parse(report())
	if err != nil || !slices.Equal(m.Joins, groups("239.0.0.1", "232.0.0.2")) || !slices.Equal(m.Leaves, groups("239.0.0.3", "232.0.0.4")) {
		t.Errorf("got %+v, %v", m, err)
	}
	for size := range report() {
		if m, err := igmp.Parse(report()[:size]); err == nil {
			t.Errorf("its first %d bytes read as %+v", size, m)
		}
	}
}

func TestAnotherHostsQueryMakesNoRouter(t *testing.T) {
	if m, err := igmp.Parse(igmp.Query{Group: netip.MustParseAddr(group)}.Frame(transport.MAC{2})); err != nil || m.FromRouter || m.Asks.IsValid() {
		t.Errorf("got %+v, %v", m, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(report())
	f.Fuzz(func(t *testing.T, frame []byte) {
		if m, _ := igmp.Parse(frame); 8*(len(m.Joins)+len(m.Leaves)) > len(frame) {
			t.Errorf("%d bytes read as %+v", len(frame), m)
		}
	})
}

package flows_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

func TestMain(m *testing.M) { labtest.Main(m) }

type bridge struct {
	*flows.Switch
	host      *lab.Host
	disturbed chan struct{}
	packets   chan flows.PacketIn
	ports     *events.Bus[flows.OFPort, string]
}

func connect(t *testing.T) bridge {
	t.Helper()
	t.Parallel()
	b := bridge{
		host:      labtest.Host(t, labtest.New(t), lab.HostConfig{Name: "h1"}),
		disturbed: make(chan struct{}, 1000), packets: make(chan flows.PacketIn, 10), ports: events.NewBus[flows.OFPort, string](nil),
	}
	labtest.Must(t, b.host.AddBridge("br-int", "fail_mode=secure"))
	ready, ended := make(chan *flows.Switch, 1), make(chan error, 1)
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		ended <- flows.Bridge{
			Socket: filepath.Join(b.host.Dir, "br-int.mgmt"), Ports: b.ports.Publish,
			Ready:     func(s *flows.Switch) { ready <- s },
			Disturbed: func() { b.disturbed <- struct{}{} },
			PacketIn:  func(p flows.PacketIn) { b.packets <- p },
		}.Run(ctx)
	}()
	select {
	case b.Switch = <-ready:
	case err := <-ended:
		stop()
		t.Fatal(err)
	}
	t.Cleanup(func() {
		stop()
		t.Log("the connection ended:", <-ended)
	})
	return b
}

func receive[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(lab.Patience):
		t.Fatal("nothing arrived")
	}
	return v
}

// vocabulary has every field and every action.
func vocabulary() []flows.Flow {
	mac := []byte{0xfa, 0x16, 0x3e, 1, 2, 3}
	v4, v6 := netip.MustParsePrefix("10.1.2.3/20"), netip.MustParsePrefix("2001:db8::1/128")
	ip, ipv6, arp := flows.Eq(flows.EthType, 0x800), flows.Eq(flows.EthType, 0x86dd), flows.Eq(flows.EthType, 0x806)
	proto := func(n uint64) flows.Match { return flows.Eq(flows.IPProto, n) }
	return []flows.Flow{
		flows.New(0, 0),
		flows.New(0, 2).Do(flows.ComeFrom(flows.Controller), flows.ToController(3)),
		flows.New(0, 1, flows.Eq(flows.InPort, 7), flows.Eq(flows.VLANVID, 0x1005)).
			Do(flows.Goto(9), flows.PopVLAN(), flows.PushVLAN(6), flows.Limit(3)),
		flows.New(1, 1, flows.Eq(flows.VLANVID, 0), flows.EqBytes(flows.EthSrc, mac), flows.Masked(flows.EthDst, 1<<40, 1<<40)).
			Do(flows.Output(3), flows.Output(flows.Normal), flows.Output(flows.Controller), flows.OutputTo(flows.Reg2), flows.SetQueue(4)),
		flows.New(2, 1, flows.Eq(flows.Reg0, 1), flows.Masked(flows.Reg1, 2, 6), flows.Eq(flows.Reg2, 3), flows.Eq(flows.Reg3, 4),
			flows.Eq(flows.XReg2, 1<<40|5), flows.Eq(flows.XReg3, 6), flows.Eq(flows.XReg4, 7<<32)).
			Do(flows.Clone(flows.Load(flows.XReg2, 1<<63), flows.LoadBits(flows.Reg1, 3, 2, 1), flows.Resubmit(1)), flows.Load(flows.Reg0, 9)),
		flows.New(3, 1, flows.Eq(flows.TunID, 99), flows.InPrefix(flows.TunSrc, v4)).
			Do(flows.Load(flows.TunID, 5), flows.LoadBytes(flows.TunDst, v4.Addr().AsSlice()), flows.Learn(flows.Learning{
				Group: 77, Table: 8, Priority: 2, Seconds: 30, Max: 100,
				Match: []flows.Copy{{From: flows.EthSrc, To: flows.EthDst}, {From: flows.Reg0, To: flows.Reg0}},
				Load:  []flows.Copy{{From: flows.TunSrc, To: flows.TunDst}, {From: flows.XReg2, To: flows.XReg2}},
			})),
		flows.New(3, 2, flows.InPrefix(flows.TunIPv6Src, v6)).Do(flows.Move(flows.TunIPv6Src, flows.TunIPv6Dst)),
		flows.New(4, 1, ip, proto(6), flows.Masked(flows.TCPDst, 1024, 0xfc00), flows.InPrefix(flows.IPv4Src, v4), flows.InPrefix(flows.IPv4Dst, v4)).
			Do(flows.Swap(flows.IPv4Src, flows.IPv4Dst), flows.Swap(flows.TCPSrc, flows.TCPDst), flows.Load(flows.IPDSCP, 26), flows.Track(flows.Reg0, 5)),
		flows.New(4, 2, ipv6, proto(17), flows.Eq(flows.UDPSrc, 546), flows.Eq(flows.UDPDst, 547), flows.InPrefix(flows.IPv6Src, v6),
			flows.Masked(flows.CTState, 0x22, 0x2a), flows.Eq(flows.CTMark, 1)).
			Do(flows.Swap(flows.IPv6Src, flows.IPv6Dst), flows.Swap(flows.UDPSrc, flows.UDPDst), flows.Commit(flows.Reg0, 1)),
		flows.New(4, 3, ip, proto(132), flows.Eq(flows.SCTPDst, 9)).Also(flows.Conjunction(1<<31, 1, 2), flows.Conjunction(5, 2, 2)),
		flows.New(4, 4, flows.Eq(flows.ConjID, 1<<31)),
		flows.New(4, 5, ip, proto(1), flows.Eq(flows.ICMPType, 3), flows.Eq(flows.ICMPCode, 4)),
		flows.New(4, 6, ipv6, proto(58), flows.Eq(flows.ICMPv6Type, 136), flows.Eq(flows.ICMPv6Code, 0), flows.InPrefix(flows.NDTarget, v6)),
		flows.New(4, 7, ipv6, flows.Masked(flows.IPFrag, 3, 3), flows.InPrefix(flows.IPv6Dst, netip.MustParsePrefix("fe80::/10"))),
		flows.New(4, 8, ip, flows.InPrefix(flows.IPv4Src, netip.MustParsePrefix("0.0.0.0/0"))),
		flows.New(4, 9, flows.Masked(flows.XReg7, 1<<40, 0xff<<40), flows.Masked(flows.XReg6, 1, 3), flows.Eq(flows.PacketMark, 7)),
		flows.New(5, 1, arp, flows.Eq(flows.ARPOp, 1), flows.InPrefix(flows.ARPSPA, v4), flows.InPrefix(flows.ARPTPA, v4), flows.EqBytes(flows.ARPSHA, mac)).
			Do(flows.Move(flows.ARPSHA, flows.ARPTHA), flows.Move(flows.ARPSPA, flows.ARPTPA), flows.Move(flows.EthSrc, flows.EthDst),
				flows.LoadBytes(flows.EthSrc, mac), flows.Load(flows.ARPOp, 2), flows.Output(flows.Back)),
	}
}

func TestTheSwitchReadsOurBytesAsItReadsOurText(t *testing.T) {
	b, want := connect(t), vocabulary()
	labtest.Must(t, b.ChangeMeters([]flows.Meter{{ID: 3, Rate: 100, Burst: 10}}, nil, nil))
	labtest.Must(t, b.Apply(flows.Change{Add: want}))
	native := labtest.Get(b.host.Flows("br-int"))(t)
	if c := flows.Diff(labtest.Get(b.Dump())(t), want); len(c.Add)+len(c.Delete) > 0 {
		t.Errorf("these do not come back as they were sent:\n%s", strings.Join(texts(c.Add), "\n"))
	}

	for _, installed := range labtest.Get(b.Dump())(t) {
		if len(installed.Spares()) == 0 {
			t.Errorf("%s cannot be brought back", installed.Flow)
		}
	}

	var text strings.Builder
	for _, f := range want {
		fmt.Fprintf(&text, "cookie=%#x,%s\n", f.Cookie(), f)
	}
	file := filepath.Join(t.TempDir(), "flows")
	labtest.Must(t, os.WriteFile(file, []byte(text.String()), 0o600))
	labtest.Get(b.host.Ofctl("del-flows", "br-int"))(t)
	labtest.Get(b.host.Ofctl("add-flows", "br-int", file))(t)
	if diff := cmp.Diff(labtest.Get(b.host.Flows("br-int"))(t), native); diff != "" || len(native) != len(want) {
		t.Errorf("%d of %d flows; from text (-) and from bytes (+):\n%s", len(native), len(want), diff)
	}
}

func TestDiffUndoesWhatWasDoneByHand(t *testing.T) {
	b := connect(t)
	want := []flows.Flow{
		flows.New(0, 1, flows.Eq(flows.XReg2, 1<<40|5)).Do(flows.Output(1)), flows.New(1, 1).Do(flows.Output(2)), flows.New(2, 1),
	}
	labtest.Must(t, b.Apply(flows.Change{Add: want}))
	before := labtest.Get(b.host.Flows("br-int"))(t)
	if len(b.disturbed) > 0 {
		t.Error("our own change counted as a disturbance")
	}
	for _, edit := range [][]string{
		{"mod-flows", "br-int", "table=1,actions=output:9"},
		{"del-flows", "br-int", "table=2"},
		{"add-flow", "br-int", "table=7,tcp,tun_flags=+oam,tp_src=5,metadata=3,actions=dec_ttl"},
		{"add-flow", "br-int", fmt.Sprintf("cookie=%#x,table=2,priority=1,arp,actions=drop", want[2].Cookie())},
	} {
		labtest.Get(b.host.Ofctl(edit...))(t)
		receive(t, b.disturbed)
		labtest.Must(t, b.Apply(flows.Diff(labtest.Get(b.Dump())(t), want)))
		if diff := cmp.Diff(before, labtest.Get(b.host.Flows("br-int"))(t)); diff != "" {
			t.Errorf("after %v:\n%s", edit, diff)
		}
	}
	dump := labtest.Get(b.Dump())(t)
	if !slices.ContainsFunc(dump, func(i flows.Installed) bool { return i.Own() && i.Flow.Value(flows.XReg2) == 1<<40|5 }) {
		t.Errorf("no dumped flow shows its register: %+v", dump)
	}
}

func TestARejectionNamesItsFlow(t *testing.T) {
	b := connect(t)
	labtest.Get(b.host.Vsctl("--", "--id=@t", "create", "Flow_Table", "flow_limit=0", "overflow_policy=refuse",
		"--", "set", "Bridge", "br-int", "flow_tables:9=@t"))(t)
	onArrival, atCommit := flows.New(1, 1, flows.Eq(flows.TCPDst, 80)), flows.New(9, 1)
	for _, c := range []struct {
		bad    flows.Flow
		others uint16
	}{{atCommit, 3}, {atCommit, 200}, {onArrival, 200}, {onArrival, 0}} {
		change := flows.Change{Add: []flows.Flow{c.bad}}
		for priority := range c.others {
			change.Add = append(change.Add, flows.New(0, priority))
		}
		r, ok := errors.AsType[*flows.RejectionError](b.Apply(change))
		if !ok || !slices.Equal(r.Flows, []flows.Flow{c.bad}) {
			t.Fatalf("%s among %d: got %+v", c.bad, c.others, r)
		}
		if left := labtest.Get(b.Dump())(t); len(left) > 0 {
			t.Fatalf("%s among %d: %d flows were committed", c.bad, c.others, len(left))
		}
	}
	labtest.Must(t, b.Apply(flows.Change{Add: []flows.Flow{flows.New(0, 1)}}))
}

func TestPortsAndPacketsArrive(t *testing.T) {
	b := connect(t)
	labtest.Must(t, b.host.AddDevice("tap1"))
	labtest.Get(b.host.Vsctl("add-port", "br-int", "tap1", "--", "set", "Interface", "tap1", "ofport_request=5"))(t)
	frame := lab.EthernetFrame([6]byte{2}, lab.Broadcast(), 0x88b5, make([]byte, 50))
	labtest.Must(t, b.Send(frame, flows.Load(flows.XReg2, 1<<40|5), flows.Output(flows.Controller)))
	if p := receive(t, b.packets); !slices.Equal(p.Frame, frame) || p.Value(flows.XReg2) != 1<<40|5 {
		t.Errorf("got %+v", p)
	}
	if d := b.ports.Take(); !d.Snapshot || d.Put[5] != "tap1" {
		t.Errorf("got %+v", d)
	}
	labtest.Get(b.host.Vsctl("del-port", "tap1"))(t)
	labtest.Get(b.Dump())(t) // Its answer comes after the notice.
	if d := b.ports.Take(); !slices.Equal(d.Delete, []flows.OFPort{5}) {
		t.Errorf("got %+v", d)
	}
}

func TestMetersGoAheadOfTheirFlowsAndAreBlamedAlone(t *testing.T) {
	b, meter := connect(t), flows.Meter{ID: 3, Rate: 100, Burst: 10}
	limited := func(priority uint16, id uint32) flows.Change {
		return flows.Change{Add: []flows.Flow{flows.New(1, priority).Do(flows.Limit(id), flows.Output(1))}}
	}
	labtest.Must(t, b.ApplyWithMeters([]flows.Meter{meter}, limited(1, meter.ID)))
	impossible := flows.Meter{ID: 4} // It has no rate.
	err := b.ApplyWithMeters([]flows.Meter{impossible}, limited(2, impossible.ID))
	if r, ok := errors.AsType[*flows.RejectionError](err); !ok || len(r.Meters) != 1 || r.Meters[0] != impossible || len(r.Flows) > 0 {
		t.Errorf("a meter without a rate: %#v", err)
	}
	if installed := labtest.Get(b.Dump())(t); len(installed) != 1 || installed[0].Flow.Meter() != meter.ID {
		t.Errorf("the switch has %v", installed)
	}
}

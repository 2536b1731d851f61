package conntrack

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
)

func TestMain(m *testing.M) { labtest.Main(m) }

func TestTheKernelsEntriesAreReadByZone(t *testing.T) {
	ns := labtest.Get(labtest.New(t).AddNamespace("tracking"))(t)
	if out, err := ns.Exec("sh", "-ec", `ip link set lo up
		for t in iptables ip6tables; do
			$t -t raw -A OUTPUT -p tcp -j CT --zone 7
			$t -t raw -A OUTPUT -p udp -j CT --zone 8
			$t -A OUTPUT -j CONNMARK --set-mark 1
			$t -A OUTPUT -m connlabel --label 0 --set
			$t -A OUTPUT -m connlabel --label 65 --set
		done`); err != nil {
		labtest.Unavailable(t, fmt.Sprintf("this kernel cannot label connections with iptables: %v: %s", err, out))
	}
	var want, got []Entry
	labtest.Must(t, ns.Do(func() error {
		for _, address := range []string{"127.0.0.1:8000", "[::1]:8000"} {
			listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
			if err != nil {
				return err
			}
			defer listener.Close()
			for _, network := range []string{"udp", "tcp"} {
				conn, err := new(net.Dialer).DialContext(t.Context(), network, address)
				if err != nil {
					return err
				}
				defer conn.Close()
				if _, err := conn.Write([]byte{0}); err != nil {
					return err
				}
				if network == "tcp" {
					want = append(want, Entry{
						Protocol: ipproto.TCP, From: netip.MustParseAddrPort(conn.LocalAddr().String()), To: netip.MustParseAddrPort(address),
						State: "established", Mark: 1, Label: [2]pipeline.Key{1, 2},
					})
				}
			}
		}
		if err := kernelEntries(t.Context(), 7, 0, func(Entry) {}); !errors.As(err, new(IncompleteError)) {
			t.Errorf("without time to read, the error is %v", err)
		}
		return kernelEntries(t.Context(), 7, time.Minute, func(e Entry) {
			if e.ExpiresSeconds == 0 {
				t.Errorf("%+v has no time left", e)
			}
			e.ExpiresSeconds = 0
			got = append(got, e)
		})
	}))
	if slices.SortFunc(got, func(a, b Entry) int { return a.To.Compare(b.To) }); !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTheSwitchIsNotAskedForAHugeZone(t *testing.T) {
	if datapath, _ := lab.DefaultDatapath(); datapath != lab.Netdev {
		t.Skip("this needs the userspace datapath")
	}
	h := labtest.Host(t, labtest.New(t), lab.HostConfig{Name: "h1"})
	labtest.Must(t, h.AddBridge("br-test"))
	d := Datapath{RunDir: h.Dir, Type: "netdev"}
	labtest.Must(t, d.SetLimits(t.Context(), []pipeline.VLAN{1, 2}, 100))
	for port, zone := range []string{"1", "2", "2", "2"} {
		from, to := netip.AddrPortFrom(netip.MustParseAddr("10.0.0.1"), uint16(port+1)), netip.MustParseAddrPort("10.0.0.2:53")
		frame := lab.UDPFrame(lab.Broadcast(), lab.Broadcast(), from, to, nil)
		labtest.Get(h.Ofctl("packet-out", "br-test", "in_port=controller packet="+hex.EncodeToString(frame)+" actions=ct(commit,zone="+zone+")"))(t)
	}
	var got []Entry
	visit := func(e Entry) { got = append(got, e) }
	if err := d.entries(t.Context(), 2, 2, visit); !errors.As(err, new(IncompleteError)) || len(got) > 0 {
		t.Errorf("a zone beyond the bound gave %v, and the error %v", got, err)
	}
	if err := d.entries(t.Context(), 1, 2, visit); err != nil || len(got) != 1 || got[0].From.Port() != 1 {
		t.Errorf("its small neighbour gave %v, and the error %v", got, err)
	}
}

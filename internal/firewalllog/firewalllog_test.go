package firewalllog

import (
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestExtensionHeadersDoNotHideThePorts(t *testing.T) {
	const hopByHop, options, udp = 0, 60, 17
	const addresses = `"source":"fd00::1","destination":"fd00::2"`
	for want, payload := range map[string][]byte{
		`{"protocol":"udp","source":"fd00::1","source_port":0,"destination":"fd00::2","destination_port":53}`: {
			0: options, 8: udp, 9: 1, 27: 53, 31: 0,
		},
		`{"protocol":"udp",` + addresses + `}`: {0: udp, 1: 200, 7: 0}, // The header claims more than there is.
		`{"protocol":"0",` + addresses + `}`:   {udp},
	} {
		header := []byte{0: 6 << 4, 5: byte(len(payload)), 6: hopByHop, 8: 0xfd, 23: 1, 24: 0xfd, 39: 2}
		p, err := ReadPacket(inet.Ethernet(transport.MAC{}, transport.MAC{}, 0x86dd, header, payload))
		if got, _ := json.Marshal(p); err != nil || string(got) != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

func denial(port string) Record {
	return Record{Port: port, Verdict: transport.LogDenied, Packet: Packet{Source: netip.IPv6Loopback()}}
}

func TestAStuckOutputCostsOnlyTheFloodingPortsRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		written := make(chan Record)
		q := NewQueue("h1", func(r Record) error { written <- r; return nil })
		go q.Run(t.Context())
		for range 100 {
			q.Add(denial("loud"), 2)
		}
		q.Add(denial("quiet"), 2)
		got := []string{(<-written).Port, (<-written).Port, (<-written).Port}
		if tally := <-written; !slices.Equal(got, []string{"loud", "loud", "quiet"}) || tally.Port != "loud" || tally.LeftOut != 98 || q.Lost() != 98 {
			t.Errorf("got records of %v and then %+v, with %d lost", got, tally, q.Lost())
		}
	})
}

func TestWhatAnOutputRefusedIsCountedWhenItIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back, written := time.Now().Add(time.Minute), make(chan Record)
		q := NewQueue("h1", func(r Record) error {
			if time.Now().Before(back) {
				return errors.New("not connected")
			}
			written <- r
			return nil
		})
		go q.Run(t.Context())
		q.LeaveOut("a", transport.LogDenied, 5)
		q.Add(denial("a"), 2)
		if r := <-written; r.LeftOut != 6 || r.Source.IsValid() || r.Host != "h1" || q.Lost() != 1 {
			t.Errorf("got %+v, with %d lost", r, q.Lost())
		}
	})
}

package guard

import (
	"testing"
	"time"

	"github.com/cilium/ebpf"
)

const (
	xdpDrop = 1
	xdpPass = 2
	// loopback is the device that BPF_PROG_TEST_RUN says a frame came from.
	loopback = uint32(1)
)

// loadProgram gives the loopback device's index these sources, without attaching anything.
func loadProgram(t testing.TB, cfg Config, tap bool, sources ...Source) *Guard {
	t.Helper()
	g, _ := start(t, cfg)
	must(t, g.objects.Tallies.Put(loopback, xdpTally{}))
	g.mu.Lock()
	defer g.mu.Unlock()
	g.enforce("lo", &attachment{ifindex: loopback, tap: tap, keys: map[xdpSource]struct{}{}}, wish{plug: 1, sources: sources})
	return g
}

func verdict(t testing.TB, g *Guard, f []byte, repeat uint32) uint32 {
	t.Helper()
	got, err := g.objects.OvsagentdGuard.Run(&ebpf.RunOptions{Data: f, Repeat: repeat})
	must(t, err)
	return got
}

func TestVerdicts(t *testing.T) {
	plain := []Source{{MAC: own}}
	trunk := []Source{{MAC: own}, {VLAN: 100, MAC: paired}}
	openSubport := []Source{{MAC: own}, {VLAN: 100, AnyMAC: true}}
	serviceTagged := frame(foreign, 100)
	serviceTagged[12], serviceTagged[13] = 0x88, 0xa8

	for _, tt := range []struct {
		name      string
		sources   []Source
		frame     []byte
		tap, veth uint32
	}{
		{"own MAC", plain, frame(own), xdpPass, xdpPass},
		{"foreign MAC", plain, frame(foreign), xdpDrop, xdpDrop},
		{"zero MAC", plain, frame([6]byte{}), xdpDrop, xdpDrop},
		{"no sources", nil, frame(own), xdpDrop, xdpDrop},
		{"own MAC under tags that the guard was not told of", plain, frame(own, 7, 8), xdpPass, xdpPass},
		{"foreign MAC under a tag", trunk, frame(foreign, 100), xdpDrop, xdpDrop},
		{"subport", trunk, frame(paired, 100), xdpPass, xdpPass},
		{"subport with its tag in metadata", trunk, frame(paired), xdpPass, xdpPass},
		{"open port", []Source{{AnyMAC: true}}, frame(foreign), xdpPass, xdpPass},
		{"open port sending a tag", []Source{{AnyMAC: true}}, frame(foreign, 9), xdpPass, xdpPass},
		{"open subport", openSubport, frame(foreign, 100), xdpPass, xdpPass},
		{"open subport with a priority", openSubport, frame(foreign, 0xe000|100), xdpPass, xdpPass},
		{"open subport under 802.1ad", openSubport, serviceTagged, xdpPass, xdpPass},
		{"untagged beside an open subport", openSubport, frame(foreign), xdpDrop, xdpPass},
		{"another tag beside an open subport", openSubport, frame(foreign, 200), xdpDrop, xdpPass},
		{"cut off inside its tag", plain, frame(foreign, 100)[:15], xdpPass, xdpPass},
	} {
		t.Run(tt.name, func(t *testing.T) {
			for tap, want := range map[bool]uint32{true: tt.tap, false: tt.veth} {
				if got := verdict(t, loadProgram(t, Config{}, tap, tt.sources...), tt.frame, 1); got != want {
					t.Errorf("tap = %t: verdict %d, want %d", tap, got, want)
				}
			}
		})
	}
}

func TestRateLimit(t *testing.T) {
	const rate, sent = 1000, 20000
	g := loadProgram(t, Config{MaxPacketsPerSecond: rate}, true, Source{MAC: own})
	verdict(t, g, frame(foreign), sent) // Foreign frames must not use up the allowance.
	began := time.Now()
	verdict(t, g, frame(own), sent)
	const burst = rate / 10
	most := burst + 2 + uint64(time.Since(began).Seconds()*rate)

	got := g.counts(loopback)
	if got.Passed < burst || got.Passed > most || got.Passed+got.DroppedRate < sent {
		t.Errorf("counts = %+v, want %d to %d passed and the rest of %d over the rate", got, burst, most, sent)
	}
	eventually(t, "the allowance returns", func() bool { return verdict(t, g, frame(own), 1) == xdpPass })
}

func BenchmarkProgram(b *testing.B) {
	for name, f := range map[string][]byte{"pass": frame(own), "drop": frame(foreign)} {
		b.Run(name, func(b *testing.B) {
			g := loadProgram(b, Config{}, true, Source{MAC: own})
			b.ResetTimer()
			verdict(b, g, f, uint32(b.N))
		})
	}
}

package guard

import (
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// startOnTCX starts a guard as for the kernel datapath.
func startOnTCX(t *testing.T, cfg Config) (g *Guard, stop func()) {
	t.Helper()
	cfg.KernelDatapath = true
	if g, stop = start(t, cfg); g.Hook() != TCX {
		labtest.Unavailable(t, "tcx needs Linux 6.6")
	}
	return g, stop
}

// behindTCX moves the device's listener to where the kernel datapath takes its frames. A socket for one protocol comes
// after tcx, and one for all before it.
func (d *device) behindTCX() *device {
	d.host = socketFor(d.t, d.index, testProtocol)
	return d
}

func TestOnTCXNothingIsCopiedAndTheVerdictsAreTheSame(t *testing.T) {
	forEachKind(t, func(t *testing.T, newDevice func(testing.TB, string) *device) {
		g, _ := startOnTCX(t, Config{})
		d := newDevice(t, "vm0").behindTCX()
		protect(t, g, d.name, Source{MAC: own}, Source{VLAN: 100, MAC: paired})
		if d.hasProgram() {
			t.Error("the device has an XDP program")
		}
		d.want(false, frame(foreign), "a foreign MAC")
		d.want(false, frame(foreign, 100), "a foreign MAC under a tag")
		d.want(true, frame(paired, 100), "a subport")
		g.Set(d.name, "plug", []Source{{MAC: own}, {VLAN: 100, AnyMAC: true}})
		d.want(true, frame(foreign, 0xe000|100), "a subport without port security")
		if got, _ := g.Stats(d.name); got.DroppedForeign != 2 {
			t.Errorf("Stats = %+v, want 2 drops", got)
		}
		g.Remove(d.name)
		d.want(true, frame(foreign), "any MAC without the guard")
	})
}

func TestARestartMovesAPinnedGuardToItsHook(t *testing.T) {
	cfg, d := Config{PinPath: newPinPath(t), lease: time.Hour}, newTap(t, "vm0").behindTCX()
	for _, hook := range []Hook{XDP, TCX, TCX, XDP} {
		begin := func(t *testing.T, cfg Config) (*Guard, func()) { return start(t, cfg) }
		if hook == TCX {
			begin = startOnTCX
		}
		g, stop := begin(t, cfg)
		g.Set(d.name, "plug", []Source{{MAC: own}})
		eventually(t, "the program is on "+string(hook), func() bool {
			g.mu.Lock()
			defer g.mu.Unlock()
			a := g.devices[d.name]
			return a != nil && a.plug != 0 && placeOf(a.link).hook == hook
		})
		stop()
		d.want(false, frame(foreign), "a foreign MAC while no daemon runs")
		if d.hasProgram() != (hook == XDP) {
			t.Errorf("with the guard on %s, an XDP program is attached: %t", hook, d.hasProgram())
		}
	}
}

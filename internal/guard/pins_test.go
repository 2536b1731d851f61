package guard

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"
)

func TestRestart(t *testing.T) {
	cfg := Config{PinPath: newPinPath(t), lease: time.Hour}
	kept, unbound, deleted := newTap(t, "kept"), newVeth(t, "unbound"), newVeth(t, "deleted")
	g, stop := start(t, cfg)
	for _, d := range []*device{kept, unbound, deleted} {
		protect(t, g, d.name, Source{MAC: own}, Source{MAC: paired})
	}
	stop()
	kept.want(false, frame(foreign), "a foreign MAC while no daemon runs")
	deleted.delete()

	var stamped atomic.Bool
	cfg.OnFirstPacket = func(string, time.Time) { stamped.Store(true) }
	g, _ = start(t, cfg)
	unbound.want(false, frame(foreign), "a foreign MAC before the first sync")
	g.Set(kept.name, "plug", []Source{{MAC: own}, {MAC: foreign}})
	kept.want(true, frame(foreign), "a source added while no daemon ran")
	kept.want(false, frame(paired), "a source removed while no daemon ran")
	if got, _ := g.Stats(kept.name); got.DroppedForeign != 2 {
		t.Errorf("Stats = %+v, want a drop from before the restart and one from after", got)
	}

	g.Sweep()
	unbound.want(true, frame(foreign), "any MAC after Sweep")
	eventually(t, "only one device's entries are left", func() bool { return entries(t, g) == 4 && !unbound.hasProgram() })
	eventually(t, "only one link is pinned", func() bool {
		links, err := filepath.Glob(filepath.Join(g.pins.dir, linkPrefix+"*"))
		return err == nil && len(links) == 1
	})

	plugs := 0
	eventually(t, "the adopted link reports to this process", func() bool {
		if stamped.Load() {
			return true
		}
		plugs++
		g.Set(kept.name, numbered("plug", plugs), []Source{{MAC: own}})
		kept.send(frame(own))
		return false
	})
}

func TestLease(t *testing.T) {
	cfg := Config{PinPath: newPinPath(t), lease: 300 * time.Millisecond}
	d := newVeth(t, "vm0")
	g, stop := start(t, cfg)
	protect(t, g, d.name, Source{MAC: own})
	granted := time.Now()
	eventually(t, "a renewed lease is enforced", func() bool { return time.Since(granted) > 2*cfg.lease && !d.passes(frame(foreign)) })

	stop()
	eventually(t, "the lease of a stopped daemon ends", func() bool { return d.passes(frame(foreign)) })
	if !d.hasProgram() {
		t.Fatal("the program was detached, not left to expire")
	}

	g, _ = start(t, cfg)
	g.renew()
	d.want(true, frame(foreign), "any MAC on a device whose sources may be stale")
	protect(t, g, d.name, Source{MAC: own})
	eventually(t, "the guard is in force again", func() bool { return !d.passes(frame(foreign)) })
}

func TestWithoutBPFFS(t *testing.T) {
	pinPath := filepath.Join(t.TempDir(), "pins")
	g, stop := start(t, Config{PinPath: pinPath})
	d := newVeth(t, "vm0")
	protect(t, g, d.name, Source{MAC: own})
	d.want(false, frame(foreign), "a foreign MAC")
	stop()
	eventually(t, "the program goes with the daemon", func() bool { return !d.hasProgram() })
	if _, err := os.Stat(pinPath); err == nil {
		t.Error("a pin directory was created outside a bpffs")
	}

	g.Set(d.name, "late", nil)
	if got := g.Totals(); got.Devices != 0 || got.DroppedForeign != 1 {
		t.Errorf("Totals after Run = %+v, want no device and one drop", got)
	}
}

func TestUnusablePinsAreReplaced(t *testing.T) {
	for name, spoil := range map[string]func(dir string) error{
		"another version": func(dir string) error { return os.Rename(dir, filepath.Join(filepath.Dir(dir), "v2")) },
		"a missing map":   func(dir string) error { return os.Remove(filepath.Join(dir, xdpMapSources)) },
		"maps of another shape": func(dir string) error {
			a, b, spare := filepath.Join(dir, xdpMapSources), filepath.Join(dir, xdpMapLeases), filepath.Join(dir, "spare")
			must(t, os.Rename(a, spare))
			must(t, os.Rename(b, a))
			return os.Rename(spare, b)
		},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := Config{PinPath: newPinPath(t), lease: time.Hour}
			d := newVeth(t, "vm0")
			g, stop := start(t, cfg)
			protect(t, g, d.name, Source{MAC: own})
			stop()
			must(t, spoil(g.pins.dir))

			g, stop = start(t, cfg)
			d.want(true, frame(paired), "any MAC once the old guard is gone")
			protect(t, g, d.name, Source{MAC: own}, Source{MAC: paired})
			stop()
			d.want(true, frame(paired), "a new source")
			d.want(false, frame(foreign), "a foreign MAC")
		})
	}
}

func TestPurgeLeavesOthersPins(t *testing.T) {
	cfg := Config{PinPath: newPinPath(t), lease: time.Hour}
	must(t, Purge(cfg.PinPath))
	d := newVeth(t, "vm0")
	g, stop := start(t, cfg)
	protect(t, g, d.name, Source{MAC: own})
	stop()
	theirs := filepath.Join(cfg.PinPath, "theirs")
	must(t, os.Mkdir(theirs, 0o700))

	must(t, Purge(cfg.PinPath))
	if d.hasProgram() {
		t.Error("the program is still attached")
	}
	if left, _ := filepath.Glob(filepath.Join(cfg.PinPath, "*")); len(left) != 1 || left[0] != theirs {
		t.Errorf("Purge left %q, want only %q", left, theirs)
	}
}

package natskv_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// messageDir returns the folder in which the server keeps the desired state.
func (c *cloud) messageDir() string {
	return must(filepath.Glob(c.node.opts.StoreDir + "/jetstream/*/streams/KV_ovsagentd/msgs"))[0]
}

func (c *cloud) whileStopped(do func()) {
	c.node.stop()
	do()
	c.node.start()
	until(c.t, func() bool { return c.nc.Flush() == nil })
}

func (c *cloud) editBlock(edit func([]byte) []byte) {
	path := filepath.Join(c.messageDir(), "1.blk")
	check(c.t, os.WriteFile(path, edit(must(os.ReadFile(path))), 0o600))
}

// flipBit changes a bit at a distance from the end of a key.
func flipBit(key string, offset int) func(*cloud) {
	return func(c *cloud) {
		c.whileStopped(func() {
			c.editBlock(func(data []byte) []byte {
				subject := []byte("$KV.ovsagentd." + key)
				data[bytes.Index(data, subject)+len(subject)+offset] ^= 4
				return data
			})
		})
	}
}

func purge(keys ...string) func(*cloud) {
	return func(c *cloud) {
		for _, key := range keys {
			check(c.t, c.stream().Purge(c.t.Context(), jetstream.WithPurgeSubject("$KV.ovsagentd."+key)))
		}
		c.whileStopped(func() {})
	}
}

func TestDamagedStoreIsNotReadAsDeletions(t *testing.T) {
	t.Parallel()
	cutInHalf := func(data []byte) []byte { return data[:len(data)/2] }
	for name, damage := range map[string]func(*cloud){
		"cut in half": func(c *cloud) { c.whileStopped(func() { c.editBlock(cutInHalf) }) },
		"cut in half and written to": func(c *cloud) {
			c.whileStopped(func() {
				c.editBlock(cutInHalf)
				check(c.t, os.Remove(filepath.Join(c.messageDir(), "index.db")))
			})
			for i := range 40 {
				must(c.kv().PutString(c.t.Context(), fmt.Sprint("v1.qos_policy.q", i), fmt.Sprintf(`{"id":"q%d"}`, i)))
			}
		},
		"a bit of a value":     flipBit("v1.bound.h1.port.b", 20),
		"a bit of a key":       flipBit("v1.bound.h1.port.b", -1),
		"a bit of the marker":  flipBit("format", 20),
		"a copy is missing":    purge("v1.bound.h1.port.b"),
		"a network is missing": purge("v1.network.blue"),
		"a whole port is gone": purge("v1.bound.h1.port.b", "v1.port.b", "v1.use.*.*.port.b"),
		"a member is missing":  purge("v1.use.security_group.web.port.c"),
	} {
		for _, restart := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " restart=", restart), func(t *testing.T) {
				t.Parallel()
				c := newCloud(t)
				c.apply(base)
				c.apply(`{'address_groups': [{'id': 'last'}]}`)
				opts := natskv.Options{Host: "h1", StateDir: t.TempDir()}
				var h *host
				var all []*watched
				const whole = "[a b blue 10.0.0.1/32 10.0.0.2/32 10.0.0.3/32]"
				start := func() {
					h = startHost(t, c.url, opts)
					all = []*watched{
						h.watch(transport.PortScope, "a"), h.watch(transport.PortScope, "b"),
						h.watch(transport.NetworkScope, "blue"), h.watch(transport.MembersScope, "web"),
					}
				}
				start()
				eventually(t, whole, func() string { return fmt.Sprint(all) })
				h.waitFresh()

				if restart {
					h.stop()
					damage(c)
					start()
				} else {
					damage(c)
				}
				h.waitStale("damaged")
				if reason := h.Health().Reason; !strings.Contains(reason, "--takeover") {
					t.Errorf("%q does not say how to recover", reason)
				}
				if got := fmt.Sprint(all); got != whole && got != "[unknown unknown unknown unknown]" {
					t.Errorf("the host holds %s", got)
				}
				until(t, func() bool { return errors.Is(c.Verify(t.Context()), natskv.ErrDamaged) })

				must(c.Apply(t.Context(), parse(base), natskv.ApplyOptions{Takeover: true}))
				h.waitFresh()
				eventually(t, whole, func() string { return fmt.Sprint(all) })
				for _, w := range all {
					w.wantNothingRemoved()
				}
				check(t, c.Verify(t.Context()))
				if !strings.HasPrefix(name, "cut") {
					must(c.Get(t.Context(), natskv.Ref{Kind: natskv.KindAddressGroup, ID: "last"}))
				}

				// The server checks every message again, and drops all from the first that is damaged.
				mended := c.dump()
				c.whileStopped(func() { check(t, os.Remove(filepath.Join(c.messageDir(), "index.db"))) })
				wantEqual(t, mended, c.dump())
			})
		}
	}
}

func TestRolledBackStoreIsFollowedOnlyAfterATakeover(t *testing.T) {
	t.Parallel()
	for name, later := range map[string]func(*cloud){
		"a new port":      func(c *cloud) { c.applyAll(manyPorts(0, 1, "h1")) },
		"a deleted port":  func(c *cloud) { c.remove(natskv.KindPort, "b") },
		"a changed group": func(c *cloud) { c.apply(`{'security_groups': [{'id': 'web'}]}`) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, backup := newCloud(t), t.TempDir()
			c.apply(base)
			c.whileStopped(func() { check(t, os.CopyFS(backup, os.DirFS(c.messageDir()))) })
			later(c)
			opts := natskv.Options{Host: "h1", StateDir: t.TempDir()}
			h := startHost(t, c.url, opts)
			bindings := h.watch(transport.HostScope, "")
			h.watch(transport.GroupScope, "web").want("web")
			h.waitFresh()
			latest := bindings.String()

			c.whileStopped(func() {
				dir := c.messageDir()
				check(t, errors.Join(os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(backup))))
			})
			h.waitStale("damaged")
			wantEqual(t, latest, bindings.String())
			h.stop()
			h = startHost(t, c.url, opts)
			bindings = h.watch(transport.HostScope, "")
			h.watch(transport.GroupScope, "web")
			h.waitStale("damaged")
			c.wantNotUp("a", "has found the store damaged")

			must(c.Apply(t.Context(), natskv.Resources{}, natskv.ApplyOptions{Takeover: true}))
			h.waitFresh()
			bindings.want("binding/a binding/b")
		})
	}
}

func TestVerifyRefusesWhatWouldBeAnIncompleteBackup(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	want := func(target error, text string) {
		t.Helper()
		until(t, func() bool {
			err := c.Verify(t.Context())
			return errors.Is(err, target) && strings.Contains(err.Error(), text) && strings.Contains(err.Error(), "--takeover")
		})
	}
	want(natskv.ErrNoStore, "lost")
	c.apply(base)
	check(t, c.Verify(t.Context()))
	check(t, c.stream().Purge(t.Context(), jetstream.WithPurgeSubject("$KV.ovsagentd.v1.port.c")))
	want(natskv.ErrDamaged, "port c")

	c.host("h1", "192.0.2.1").waitFresh()
	c.wipe()
	check(t, c.Init(t.Context()))
	want(natskv.ErrDamaged, "host h1")
}

func TestHostFollowsTheStoreWithoutItsFiles(t *testing.T) {
	t.Parallel()
	c, dir := newCloud(t), t.TempDir()
	c.apply(base)
	check(t, os.WriteFile(filepath.Join(dir, "nats-memory.json.gz"), []byte("\x1f\x8b cut short"), 0o600))
	check(t, os.Mkdir(filepath.Join(dir, "nats-store.json.new"), 0o700)) // So that the identity cannot be written.
	h := startHost(t, c.url, natskv.Options{Host: "h1", StateDir: dir})
	h.watch(transport.PortScope, "a").want("a")
	h.waitFresh()
}

func TestUnreadableRecordIsNamedAndHoldsOnlyItsScopes(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	c.apply(`{'networks': [{'id': 'red', 'type': 'vxlan', 'segmentation_id': 7}]}`)
	must(c.kv().PutString(t.Context(), "v1.network.blue", `{"id":"blue","type":"vxlan","segmentation_id":1001,"colour":1}`))
	h := c.host("h1", "192.0.2.1")
	for _, kind := range []transport.ScopeKind{transport.NetworkScope, transport.EndpointsScope} {
		updates := make(chan transport.Update, 100)
		stop := h.Watch(transport.Scope{Kind: kind, ID: "blue"}, func(u transport.Update) { updates <- u })
		t.Cleanup(stop)
		if u := <-updates; !u.Unreadable || !strings.Contains(u.Problem, "v1.network.blue") || !strings.Contains(u.Problem, "colour") {
			t.Errorf("%s: got %+v", kind, u)
		}
	}
	h.watch(transport.NetworkScope, "red").want("red")
	h.watch(transport.EndpointsScope, "red").want("")
	port := single[transport.Port](h.watch(transport.PortScope, "a"))
	until(t, func() bool {
		agents := must(c.Agents(t.Context()))
		return len(agents) == 1 && strings.Contains(agents[0].Problem, "v1.network.blue")
	})

	must(h.Report(t.Context(), transport.Status{
		Host: transport.HostStatus{SwitchUp: true, Synced: true, Awaited: []string{"address group office"}},
		Ports: []transport.PortStatus{
			{ID: "a", State: transport.Up, Revision: port.Revision, Uses: []transport.Version{{Scope: transport.Scope{Kind: transport.NetworkScope, ID: "blue"}, Revision: 1}}},
			{ID: "b", State: transport.Waiting},
		},
	}))
	c.wantNotUp("a", "the record of network blue is unreadable")
	c.wantNotUp("b", "host h1 awaits address group office")
	until(t, func() bool {
		return strings.Contains(must(c.Agents(t.Context()))[0].Problem, "awaits address group office")
	})
}

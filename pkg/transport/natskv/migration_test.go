package natskv_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const (
	guest     = `'id': 'vm', 'network': 'net', 'mac': '02:00:00:00:00:01', 'ips': ['10.0.0.1'], 'labels': {'app': 'shop'}`
	guestOnH1 = `{
'networks': [{'id': 'net', 'type': 'vxlan', 'segmentation_id': 7}],
'ports': [{` + guest + `, 'host': 'h1'}, {'id': 'sub', 'network': 'net', 'mac': '02:00:00:00:00:02'}],
'trunks': [{'id': 'trunk', 'port': 'vm', 'subports': [{'port': 'sub', 'vlan': 5}]}]}`
	guestMigrating = `{'ports': [{` + guest + `, 'host': 'h1', 'migrating_to': 'h2'}]}`
)

func (c *cloud) guest() natskv.Port {
	return must(c.Get(c.t.Context(), natskv.Ref{Kind: natskv.KindPort, ID: "vm"})).Ports[0]
}

func TestEndedMoveLeavesTheKeysOfAPortThatNeverMoved(t *testing.T) {
	t.Parallel()
	for _, host := range []string{"h1", "h2", "h3"} {
		moved, direct := newCloud(t), newCloud(t)
		moved.apply(guestOnH1)
		moved.apply(guestMigrating)
		for key, value := range moved.dump() {
			if strings.Contains(value, "migrating") {
				t.Errorf("%s has a field that released agents refuse: %s", key, value)
			}
		}
		moved.apply(`{'ports': [{` + guest + `, 'host': '` + host + `'}]}`)
		direct.apply(strings.Replace(guestOnH1, "h1", host, 1))
		wantEqual(t, direct.dump(), moved.dump())
	}
}

func TestMigratingPortCanBeDeletedWithItsNetwork(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(guestOnH1)
	c.apply(guestMigrating)
	check(t, c.Verify(t.Context()))
	must(c.Delete(t.Context(), parse(guestOnH1).Refs(), natskv.DeleteOptions{}))
	wantEqual(t, map[string]string{}, c.dump())
}

func TestBothEndsAndThirdHostsHearOfAMove(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(guestOnH1)
	source, target, third := c.host("h1", "192.0.2.1"), c.host("h2", "192.0.2.2"), c.host("h3", "192.0.2.3")
	onSource, remote := source.watch(transport.PortScope, "vm"), third.watch(transport.EndpointsScope, "net")
	const endpoints = "endpoint/02:00:00:00:00:01@192.0.2.1 endpoint/02:00:00:00:00:02@192.0.2.1 "
	remote.want(endpoints + "peer/192.0.2.1")

	c.apply(guestMigrating)
	remote.want(endpoints + "move/02:00:00:00:00:01 move/02:00:00:00:00:02 peer/192.0.2.1 peer/192.0.2.2")
	until(t, func() bool { return single[transport.Port](onSource).Replicated })
	onTarget := target.watch(transport.PortScope, "vm")
	onTarget.want("vm")
	arriving := single[transport.Port](onTarget).Arriving
	if arriving == 0 || single[transport.Port](onSource).Arriving != 0 {
		t.Errorf("the source has %+v, and the target %+v", single[transport.Port](onSource), single[transport.Port](onTarget))
	}
	wantEqual(t, 1, len(single[transport.Trunk](target.watch(transport.TrunkScope, "vm")).Subports))

	c.apply(strings.Replace(guestMigrating, "10.0.0.1", "10.0.0.9", 1))
	until(t, func() bool { return single[transport.Port](onTarget).IPs[0].String() == "10.0.0.9" })
	wantEqual(t, arriving, single[transport.Port](onTarget).Arriving)
}

func TestMoveEndsWhenTheGuestArrivesOrTheMoveIsAbandoned(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(guestOnH1)
	target := c.host("h2", "192.0.2.2")
	port := target.watch(transport.PortScope, "vm")
	begin := func() <-chan error {
		done := make(chan error, 1)
		go func() {
			_, err := c.Move(t.Context(), "vm", "h2", natskv.MoveOptions{Wait: true})
			done <- err
		}()
		port.want("vm")
		return done
	}
	done := begin()
	first := single[transport.Port](port)
	if _, err := c.Move(t.Context(), "vm", "h3", natskv.MoveOptions{}); !errors.Is(err, natskv.ErrConflict) ||
		!strings.HasPrefix(err.Error(), "port vm is migrating to h2; ") {
		t.Errorf("a second move: %v", err)
	}
	must(c.Move(t.Context(), "vm", "h1", natskv.MoveOptions{}))
	port.want("")
	target.report(transport.PortStatus{ID: "vm", State: transport.Up, Revision: first.Revision, Arrived: first.Arriving})
	if err := <-done; !errors.Is(err, natskv.ErrConflict) || c.guest().Host != "h1" {
		t.Fatalf("an abandoned move left the port on %s: %v", c.guest().Host, err)
	}
	if _, err := c.Move(t.Context(), "vm", "h2", natskv.MoveOptions{Resume: true}); !errors.Is(err, natskv.ErrConflict) {
		t.Fatalf("resuming an abandoned move: %v", err)
	}

	done = begin()
	if m := must(c.PortStates(t.Context(), "vm"))[0].Migration; m == nil || m.Arrived {
		t.Errorf("after a report of the earlier move, the migration is %+v", m)
	}
	second := single[transport.Port](port)
	target.report(transport.PortStatus{ID: "vm", State: transport.Up, Revision: second.Revision, Arrived: second.Arriving})
	check(t, <-done)
	if got := c.guest(); got.Host != "h2" || got.MigratingTo != "" || got.Labels.String() != "app=shop" {
		t.Errorf("after the move the port is %+v", got)
	}
}

func TestMoveThatIsCutShortStaysAndSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(guestOnH1)
	if _, err := c.Move(t.Context(), "vm", "h2", natskv.MoveOptions{Timeout: time.Millisecond}); !errors.Is(err, natskv.ErrStillMigrating) {
		t.Errorf("a move to a host without an agent: %v", err)
	}
	if m := must(c.PortStates(t.Context(), "vm"))[0].Migration; m == nil || m.Ready || !strings.Contains(m.Reason, "no agent has reported from host h2") {
		t.Errorf("the migration is %+v", m)
	}
}

func TestBadMovesAreRefused(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(guestOnH1)
	c.apply(`{'ports': [{'id': 'unbound', 'network': 'net', 'mac': '02:00:00:00:00:03'}]}`)
	before := c.dump()
	for _, bad := range []struct{ port, host, cause string }{
		{"missing", "h2", "not found"},
		{"sub", "h2", "move its parent, port vm"},
		{"unbound", "h2", "needs a host to migrate from"},
		{"vm", "", "needs the name of a host"},
		{"vm", "h2.>", "migrating_to"},
	} {
		if _, err := c.Move(t.Context(), bad.port, bad.host, natskv.MoveOptions{}); err == nil || !strings.Contains(err.Error(), bad.cause) {
			t.Errorf("moving %s to %q: got %v, want %q", bad.port, bad.host, err, bad.cause)
		}
	}
	if _, err := c.Apply(t.Context(), parse(strings.Replace(guestMigrating, "h2", "h1", 1)), natskv.ApplyOptions{}); err == nil {
		t.Error("a port may migrate to its own host")
	}
	wantEqual(t, before, c.dump())
}

func TestKeepPlacementLeavesHostsAndMovesAlone(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	keep := natskv.ApplyOptions{KeepPlacement: true}
	must(c.Apply(t.Context(), parse(guestOnH1), keep))
	wantEqual(t, "h1", c.guest().Host)

	c.apply(`{'ports': [{` + guest + `, 'host': 'h2', 'migrating_to': 'h3'}]}`)
	before := c.dump()
	for _, change := range must(c.Apply(t.Context(), parse(guestOnH1), keep)) {
		wantEqual(t, natskv.Unchanged, change.Action)
	}
	wantEqual(t, before, c.dump())

	must(c.Apply(t.Context(), parse(strings.Replace(guestOnH1, "shop", "blog", 1)), keep))
	if got := c.guest(); got.Host != "h2" || got.MigratingTo != "h3" || got.Labels.String() != "app=blog" {
		t.Errorf("the port is %+v", got)
	}
}

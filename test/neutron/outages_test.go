//go:build neutron

package neutron_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

// outage is two hosts that both run ovsagentd. Things happen to ours, which has server.
type outage struct {
	*pair
	network         neutronrig.Network
	serving, remote neutronrig.SecurityGroup
	// The client is let in by fixed rules, and the member by being in the remote group.
	server, client, member *lab.VM
}

func testOutages(t *testing.T, c *cloud) {
	// Without the responder, finding a neighbour takes the flood lists.
	const flood = "agent.arp_responder=false"
	o := &outage{pair: &pair{cloud: c, ours: c.addHost(t, flood), theirs: c.addHost(t, flood)}}
	for _, h := range o.hosts() {
		h.launch(t, c.binary)
	}
	o.network, o.remote = c.Network(t, transport.VXLAN, "10.0.0.0/24"), c.Group(t)
	byMembership := allowTCP(22, 22)
	byMembership.RemoteGroup = o.remote.ID
	o.serving = c.Group(t, allowStreams(), allowTCP(80, 80), byMembership)
	for _, h := range o.hosts() {
		h.waitInSync(t)
	}
	o.server = o.ours.plug(t, portIn(o.network, o.serving))
	o.client, o.member = o.theirs.plug(t, c.openPort(o.network)), o.theirs.plug(t, portIn(o.network, o.remote))
	c.waitActive(t, o.server, o.client, o.member)
	runAll(t, o, []scenario[*outage]{
		{"a restart writes and loses nothing", testRestart},
		{"a restart with the server stalled writes and loses nothing", testRestartWithoutServer},
		{"changes during a partition apply after it", testPartition},
		{"ports work after a reboot with the broker out of reach", testRebootWithoutBroker},
		{"ports work after a reboot with the server stalled", testRebootWithoutServer},
		{"the switch and the agent restart with the broker down", testBrokerDown},
	})
}

// undisturbed runs events, and fails the test if they cost a packet, a flood list or a write to the switch.
func (o *outage) undisturbed(t *testing.T, events func()) {
	t.Helper()
	traffic := newTraffic(t)
	traffic.allow(t, o.client, o.server)
	traffic.allow(t, o.server, o.client)
	traffic.connect(t, o.client, o.server)
	traffic.forbid(t, o.member, o.server)
	wantNoWrites, before := o.ours.watchWrites(t), o.reports(t, o.server)
	events()
	traffic.finish(t)
	wantNoWrites()
	if told := strings.TrimPrefix(o.reports(t, o.server), before); strings.Contains(told, "down") {
		t.Errorf("the server was told %q of a working port", told)
	}
}

func (o *outage) wantFloods(t *testing.T) {
	t.Helper()
	labtest.Must(t, errors.Join(o.server.FlushNeighbours(), o.client.FlushNeighbours()))
	labtest.WantReach(t, o.server, lab.Ping(o.client))
}

// killAndLaunch restarts the agent by SIGKILL, and waits only until it has read the switch.
func (o *outage) killAndLaunch(t *testing.T) {
	t.Helper()
	o.ours.agent.Kill()
	o.ours.launch(t, o.binary)
	o.ours.waitLog(t, "keeping the flows as they are")
}

func testRestart(t *testing.T, o *outage) {
	o.undisturbed(t, func() {
		o.ours.stop(t)
		o.ours.launch(t, o.binary)
		o.ours.waitInSync(t)
		o.killAndLaunch(t)
		o.ours.waitInSync(t)
		o.wantFloods(t)
	})
}

func testRestartWithoutServer(t *testing.T, o *outage) {
	o.undisturbed(t, func() {
		resume := o.PauseServer(t)
		o.killAndLaunch(t)
		o.wantFloods(t)
		resume()
		o.ours.waitInSync(t)
		o.wantFloods(t)
	})
}

// revokeUnheard cuts the host off from the broker, and then removes a rule and a member. The result waits until the
// host has caught up.
func (o *outage) revokeUnheard(t *testing.T) (wantRevoked func()) {
	t.Helper()
	rule := o.addRule(t, o.serving, allowTCP(443, 443))
	o.updatePort(t, o.member, neutronrig.Fields{"security_groups": []string{o.remote.ID}})
	labtest.WaitBlocked(t, o.client, lab.Ping(o.member))
	wantAllowed := func() {
		t.Helper()
		labtest.WantReach(t, o.client, lab.TCP(o.server, 443))
		labtest.WantReach(t, o.member, lab.TCP(o.server, 22))
	}
	wantAllowed()
	labtest.Must(t, o.ours.SetManagement(false))
	o.Delete(t, rule)
	o.updatePort(t, o.member, neutronrig.Fields{"security_groups": []string{o.open.ID}})
	// The server pushes in the background. Once the other host has heard, this one has missed it.
	labtest.WantReach(t, o.client, lab.Ping(o.member))
	wantAllowed()
	return func() {
		t.Helper()
		neutronrig.Eventually(t, func() error {
			_, err := o.client.Probe(lab.TCP(o.server, 443).Within(labtest.Silence))
			if !errors.Is(err, lab.ErrNoAnswer) {
				return errors.Join(errors.New("the deleted rule is still in force"), err)
			}
			return nil
		})
		labtest.WaitBlocked(t, o.member, lab.TCP(o.server, 22))
		labtest.WantReach(t, o.member, lab.TCP(o.server, 80))
		labtest.WantBlocked(t, o.client, lab.TCP(o.server, 443))
	}
}

func testPartition(t *testing.T, o *outage) {
	wantRevoked := o.revokeUnheard(t)
	labtest.Must(t, o.ours.SetManagement(true))
	wantRevoked()
}

func testBrokerDown(t *testing.T, o *outage) {
	wantRevoked := o.revokeUnheard(t)
	o.StopBroker() // The pushes are lost with it.
	labtest.Must(t, o.ours.SetManagement(true))

	o.ours.waitFresh(t, false)
	flows := o.ours.flows(t)
	labtest.Must(t, o.ours.StartVswitchd())
	o.wantFloods(t)
	labtest.WantReach(t, o.member, lab.TCP(o.server, 22))
	labtest.WantBlocked(t, o.client, lab.TCP(o.server, 22))
	if now := o.ours.flows(t); !slices.Equal(now, flows) {
		t.Errorf("the restored flows differ:\ngone: %q\nnew: %q", without(flows, now), without(now, flows))
	}

	// The other host's agent restarts, so that this one has to notice the gap by itself.
	other := &outage{pair: &pair{cloud: o.cloud, ours: o.theirs}, server: o.server, client: o.client, member: o.member}
	other.undisturbed(t, func() {
		other.killAndLaunch(t)
		o.wantFloods(t)
		o.StartBroker(t)
		wantRevoked()
		o.ours.waitFresh(t, true)
		o.theirs.waitInSync(t)
		o.wantFloods(t)
	})
	wantTalk(t, o.ours.Boot(t, o.openPort(o.network)), o.client)
}

func testRebootWithoutBroker(t *testing.T, o *outage) {
	o.reboot(t, o.revokeUnheard(t), func() { labtest.Must(t, o.ours.SetManagement(true)) })
}

func testRebootWithoutServer(t *testing.T, o *outage) {
	wantRevoked := o.revokeUnheard(t)
	o.ours.stop(t)
	resume := o.PauseServer(t)
	labtest.Must(t, o.ours.SetManagement(true))
	o.reboot(t, wantRevoked, resume)
}

// reboot leaves the host as a boot does, with no flows and its VM plugged anew. It must work from its saved state
// until reconnect is called, and from the server's data afterwards.
func (o *outage) reboot(t *testing.T, wantRevoked, reconnect func()) {
	t.Helper()
	if o.ours.agent.Running() {
		o.ours.stop(t)
	}
	labtest.Must(t, errors.Join(o.ours.StartVswitchd(), o.server.Replug()))
	labtest.WantBlocked(t, o.member, lab.TCP(o.server, 22))
	o.ours.launch(t, o.binary)
	o.ours.waitLog(t, "the host is in sync")
	o.wantFloods(t)
	labtest.WantReach(t, o.member, lab.TCP(o.server, 22))
	labtest.WantBlocked(t, o.client, lab.TCP(o.server, 22))
	o.ours.wantCommand(t, []string{"status"}, 0, "stale: using the saved state")

	traffic := newTraffic(t)
	traffic.allow(t, o.client, o.server)
	reconnect()
	wantRevoked()
	o.ours.waitFresh(t, true)
	traffic.finish(t)
	o.wantFloods(t)
	o.waitActive(t, o.server)
}

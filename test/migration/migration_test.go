package migration_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestOnlyTheGuestsOwnFrameOnTheTargetMovesItsTraffic(t *testing.T) {
	onEachKindOfNetwork(t, func(t *testing.T, s *scene) {
		twin := s.begin()
		early := labtest.Get(twin.Capture(func(f lab.Frame) bool { return f.Src() != twin.MAC }))(t)
		wantAllArrived := s.startStreams(s.guest)

		const solicitation = 133
		labtest.Must(t, twin.Send(
			lab.ARPRequest(twin.MAC, s.clients[0].IPv4(), s.clients[0].IPv4()),
			lab.IPFrame(twin.MAC, lab.Broadcast(), netip.IPv6Unspecified(), netip.IPv6LinkLocalAllRouters(), 58, []byte{solicitation, 7: 0})))
		labtest.Must(t, s.clients[1].Send(announcement(twin)))
		for _, client := range s.clients {
			labtest.Must(t, client.Send(labtest.Shout(client, "to all")))
		}
		if r := s.Hosts[0].Try("move", guestPort, "h2", "--wait", "--timeout", "1s"); r.Status != 1 || !strings.Contains(r.Stderr, "has sent no frame") {
			t.Errorf("waiting for a guest that has not arrived: %+v", r)
		}
		wantAllArrived()
		labtest.WantSilence(t, "the target before the switch-over", early)

		s.StopNATS()
		for _, h := range s.Hosts {
			h.KillAgent()
		}
		// Without its address the twin answers nothing, so that only its announcement can tell the hosts where it is.
		labtest.Get(twin.Exec("ip", "address", "flush", "eth0"))(t)
		s.switchOver(twin)
		for _, client := range s.clients {
			heard := labtest.Listen(t, twin, "from "+client.Name)
			stop := labtest.Repeat(t, client, datagram(client, twin, "from "+client.Name))
			labtest.Get(heard.Await(1, lab.Patience))(t)
			stop()
		}
	})
}

// The switches count the source's last frames after the announcement, which must not take the traffic back.
func TestSwitchOverOfABusyGuestLosesLittle(t *testing.T) {
	onEachKindOfNetwork(t, func(t *testing.T, s *scene) {
		twin := s.begin()
		guest, _ := s.VMConfig(guestPort)
		var clients []*client
		for _, vm := range s.clients {
			clients = append(clients, &client{vm, guest})
			labtest.Must(t, twin.SetNeighbour(vm.IPv4(), vm.MAC))
		}
		wantLoss := startPings(t, clients)
		began := time.Now()
		s.switchOver(twin)
		wantLoss(time.Since(began) + maxLoss)
	})
}

// A switch counts frames up to a second late, and learns from them then. A frame that is sent late stands in for that.
func TestALateFrameFromTheSourceCutsNeitherHostOff(t *testing.T) {
	t.Parallel()
	s := newScene(t, cloudtest.New(t, cloudtest.Options{Hosts: 3, Provider: true}), provider)
	twin := s.begin()
	s.switchOver(twin)
	s.wantAnsweredBy(twin)
	// The twin is to say no more, so that it cannot put the bridges right.
	labtest.Get(twin.Exec("sh", "-ec", silence))(t)

	heard, echoes := labtest.Listen(t, s.clients[1], "late"), labtest.Listen(t, s.guest, "late")
	labtest.Must(t, s.guest.Send(append(lab.ARPRequest(twin.MAC, twin.IPv4(), twin.IPv4()), "late"...)))
	labtest.Get(heard.Await(1, lab.Patience))(t)
	// A frame that is only counted teaches the physical network nothing, so that is made to forget.
	labtest.Must(t, s.Lab.FlushProvider())
	for _, client := range s.clients {
		arrived := labtest.Listen(t, twin, "from "+client.Name)
		stop := labtest.Repeat(t, client, datagram(client, twin, "from "+client.Name))
		labtest.Get(arrived.Await(10, lab.Patience))(t)
		stop()
	}
	labtest.WantSilence(t, "the source's own device", echoes)
}

func TestCompletingAMoveLosesNothingAndTheTargetIsFiltered(t *testing.T) {
	onEachKindOfNetwork(t, func(t *testing.T, s *scene) {
		h1, far := s.Hosts[0], s.clients[2]
		twin := s.begin()
		s.switchOver(twin)
		s.wantAnsweredBy(twin)
		labtest.WantBlocked(t, far, lab.TCP(twin, forbiddenPort))
		labtest.WantBlocked(t, twin, lab.Ping(s.clients[1]))

		atSource := labtest.Get(s.guest.Capture(func(f lab.Frame) bool { return f.Src() == far.MAC && f.Dst() == twin.MAC }))(t)
		wantAllArrived := s.startStreams(twin)
		for _, h := range s.Hosts {
			h.StopAgent()
			h.StartAgent()
		}
		s.wantAnsweredBy(twin)
		if out := h1.CLI("move", guestPort, "h2", "--wait"); !strings.HasSuffix(out, "port net-guest is on h2\n") {
			t.Errorf("move printed %q", out)
		}
		s.WaitUp(guestPort)
		h1.WaitInstalled(s.guest, false)
		wantAllArrived()
		labtest.WantSilence(t, "the source after the switch-over", atSource)

		if out := h1.Apply(network("net", s.segment, 0), "--keep-placement"); strings.Contains(out, "updated") {
			t.Errorf("the first file, applied again:\n%s", out)
		}
		s.wantAnsweredBy(twin)
	})
}

func TestAbandonedMoveChangesNothing(t *testing.T) {
	onEachKindOfNetwork(t, func(t *testing.T, s *scene) {
		state := func() (all []string) {
			for _, h := range s.Hosts {
				for _, bridge := range []string{"br-int", "br-tun", "br-ex"} {
					all = append(all, labtest.Get(h.Flows(bridge))(t)...)
				}
			}
			// The switch keeps these for two seconds after any broadcast of a client.
			all = slices.DeleteFunc(all, func(flow string) bool { return strings.Contains(flow, " hard_timeout=2,") })
			return append(all, s.Hosts[0].CLI("get", "ports"))
		}
		twin := s.plugTwin()
		wantAllArrived := s.startStreams(s.guest)
		before := state()
		s.Hosts[0].CLI("move", guestPort, "h2")
		s.Host("h2").WaitInstalled(twin, true)
		s.Hosts[0].CLI("move", guestPort, "h1")
		s.Host("h2").WaitInstalled(twin, false)
		labtest.Must(t, twin.Send(announcement(twin)))
		labtest.Eventually(t, func() error {
			if diff := cmp.Diff(before, state()); diff != "" {
				return fmt.Errorf("-before +after:\n%s", diff)
			}
			return nil
		})
		wantAllArrived()
	})
}

func TestMoveThatIsAbandonedAfterTheSwitchOverGoesBack(t *testing.T) {
	t.Parallel()
	s := newScene(t, cloudtest.New(t, cloudtest.Options{Hosts: 3}), tunnel)
	twin := s.begin()
	labtest.Must(t, twin.Send(announcement(twin)))
	// Both are running, so either may answer until the third host has followed.
	awaitAnswer := func(from *lab.VM) {
		t.Helper()
		labtest.Eventually(t, func() error {
			_, err := s.clients[2].Probe(lab.UDP(from, allowedPort).Within(labtest.Silence))
			return err
		})
	}
	awaitAnswer(twin)
	s.Hosts[0].CLI("move", guestPort, "h1")
	s.Host("h2").WaitInstalled(twin, false)
	awaitAnswer(s.guest)
	s.wantAnsweredBy(s.guest)
}

func TestSubportsAndPortsWithoutSecurityGoAlong(t *testing.T) {
	t.Parallel()
	s := newScene(t, cloudtest.New(t, cloudtest.Options{Hosts: 3}), tunnel)
	s.Apply(`
ports:
  - {id: net-guest, network: net, host: h1, mac: "fa:16:3e:00:00:09", ips: [10.0.0.9], port_security: false}
  - {id: sub, network: inner, mac: "fa:16:3e:00:01:09", ips: [10.1.0.9], port_security: false}
  - {id: inner-h3, network: inner, host: h3, mac: "fa:16:3e:00:01:03", ips: [10.1.0.3], port_security: false}
networks: [{id: inner, type: geneve, segmentation_id: 7, subnets: [{cidr: 10.1.0.0/24}]}]
trunks: [{id: trunk, port: net-guest, subports: [{port: sub, vlan: 5}]}]`)
	far, old := s.UpVM("inner-h3"), s.SubportVM(s.guest, 5, "sub")
	labtest.WantReach(t, far, lab.UDP(old, allowedPort))

	twin := s.begin()
	s.wantAnsweredBy(s.guest)
	labtest.WantReach(t, far, lab.UDP(old, allowedPort))
	s.switchOver(twin)
	labtest.Get(old.Exec("ip", "address", "flush", "eth0"))(t)
	config, _ := s.VMConfig("sub")
	config.Name, config.MTU = "subtwin", 0
	sub := labtest.Get(twin.AddVLAN(5, config))(t)
	labtest.Must(t, sub.Send(announcement(sub)))
	s.wantAnsweredBy(twin)
	labtest.WantReach(t, far, lab.UDP(sub, allowedPort))

	s.Hosts[0].CLI("move", guestPort, "h2", "--wait")
	s.WaitUp(guestPort, "sub")
	s.wantAnsweredBy(twin)
	labtest.WantReach(t, far, lab.UDP(sub, allowedPort))
}

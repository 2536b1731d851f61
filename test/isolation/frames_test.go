package isolation_test

import (
	"crypto/rand"
	"fmt"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// datagram carries text between two VMs, from and to the same UDP port.
func datagram(from, to *lab.VM, port uint16, text string) lab.Frame {
	return lab.UDPFrame(from.MAC, to.MAC, netip.AddrPortFrom(from.IPv4(), port), netip.AddrPortFrom(to.IPv4(), port), []byte(text))
}

// wantPass requires that a datagram to a UDP port gets from one VM to another, now or soon.
func (s *site) wantPass(from, to *lab.VM, port uint16) {
	s.t.Helper()
	text := rand.Text()
	heard := labtest.Listen(s.t, to, text)
	defer heard.Stop()
	defer labtest.Repeat(s.t, from, datagram(from, to, port, text))()
	if _, err := heard.Await(1, lab.Patience); err != nil {
		s.t.Fatalf("UDP port %d from %s to %s: %v", port, from.Name, to.Name, err)
	}
}

// cutOff returns an error if one VM hears the broadcasts of another. A witness must hear them, which shows that the
// switch has dealt with them.
func (s *site) cutOff(from, to, witness *lab.VM) error {
	s.t.Helper()
	text := rand.Text()
	heard, witnessed := labtest.Listen(s.t, to, text), labtest.Listen(s.t, witness, text)
	defer witnessed.Stop()
	defer labtest.Repeat(s.t, from, labtest.Shout(from, text))()
	labtest.Get(witnessed.Await(10, lab.Patience))(s.t)
	if frames := heard.Stop(); len(frames) > 0 {
		return fmt.Errorf("%s hears %s: %v", to.Name, from.Name, frames[0])
	}
	return nil
}

// waitCutOff waits until cutOff holds.
func (s *site) waitCutOff(from, to, witness *lab.VM) {
	s.t.Helper()
	labtest.Eventually(s.t, func() error { return s.cutOff(from, to, witness) })
}

// passTime returns once the switch has delivered ten broadcasts, and so whatever the sender sent before them.
func (s *site) passTime(from, to *lab.VM) {
	s.t.Helper()
	text := rand.Text()
	heard := labtest.Listen(s.t, to, text)
	defer heard.Stop()
	defer labtest.Repeat(s.t, from, labtest.Shout(from, text))()
	labtest.Get(heard.Await(10, lab.Patience))(s.t)
}

// waitDenied waits until datagrams to a UDP port no longer get from one VM to another. The witness hears the sender.
func (s *site) waitDenied(from, to *lab.VM, port uint16, witness *lab.VM) {
	s.t.Helper()
	labtest.Eventually(s.t, func() error {
		text := rand.Text()
		heard := labtest.Listen(s.t, to, text)
		defer labtest.Repeat(s.t, from, datagram(from, to, port, text))()
		s.passTime(from, witness)
		if len(heard.Stop()) > 0 {
			return fmt.Errorf("UDP port %d is open from %s to %s", port, from.Name, to.Name)
		}
		return nil
	})
}

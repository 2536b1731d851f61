package faults_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// mortal is a host on which the device of port a is deleted and made again under its name.
type mortal struct {
	*cloudtest.Cloud
	t     *testing.T
	h     *cloudtest.Host
	a, b  *lab.VM
	lives int
}

func newMortal(t *testing.T) *mortal {
	t.Helper()
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{})
	c.Apply(singleHost)
	m := &mortal{Cloud: c, t: t, h: c.Hosts[0], a: c.UpVM("a"), b: c.UpVM("b")}
	labtest.WantReach(t, m.a, lab.Ping(m.b))
	return m
}

func (m *mortal) die() { labtest.Get(m.h.Exec("ip", "link", "delete", m.a.Device))(m.t) }

// succeed makes a VM whose device has the dead one's name, and does not plug it.
func (m *mortal) succeed(mac transport.MAC) {
	config, _ := m.VMConfig("a")
	m.lives++
	config.Name, config.Port, config.Device, config.MAC = fmt.Sprint("life", m.lives), "a", m.a.Device, mac
	m.a = labtest.Get(m.h.AddVM(config))(m.t)
}

// waitRecorded waits until the agent has noted on the switch which device is the port's.
func (m *mortal) waitRecorded() {
	m.t.Helper()
	index, _, _ := strings.Cut(labtest.Get(m.h.Exec("ip", "-o", "link", "show", m.a.Device))(m.t), ":")
	labtest.Eventually(m.t, func() error {
		if ids, err := m.h.Vsctl("get", "Interface", m.a.Device, "external_ids"); !strings.Contains(ids, `ovsagentd-device="`+index+"/") {
			return errors.Join(fmt.Errorf("ifindex %s is not in %s", index, ids), err)
		}
		return nil
	})
}

func (m *mortal) wantWorking() {
	m.t.Helper()
	labtest.WantReach(m.t, m.a, lab.Ping(m.b))
	m.WaitUp("a")
}

func TestAPortIsUpOnlyWhileItHasItsDevice(t *testing.T) {
	m := newMortal(t)
	m.die()
	m.WaitState("a", transport.Waiting, m.a.Device)
	m.h.WaitInstalled(m.a, false)
	m.succeed(m.a.MAC)
	m.wantWorking()

	t.Log("deleted, made and plugged again in one transaction, as by libvirt")
	m.die()
	m.succeed(m.a.MAC)
	labtest.Must(t, m.a.Plug())
	m.wantWorking()

	for _, plugged := range []bool{false, true} {
		t.Log("with the agent stopped; plugged again:", plugged)
		m.waitRecorded()
		m.h.StopAgent()
		m.die()
		m.succeed(m.a.MAC)
		if plugged {
			labtest.Must(t, m.a.Plug())
		}
		m.h.StartAgent()
		m.wantWorking()
	}

	t.Log("deleted with the agent stopped")
	m.h.StopAgent()
	m.die()
	m.h.StartAgent()
	m.WaitState("a", transport.Waiting, m.a.Device)
}

func TestADeviceThatIsSetDownSaysSo(t *testing.T) {
	m := newMortal(t)
	labtest.Get(m.h.Exec("ip", "link", "set", m.a.Device, "down"))(t)
	m.WaitState("a", transport.Up, "is set down")
}

func TestAStrangersDeviceDoesNotInheritAPortWithItsName(t *testing.T) {
	m := newMortal(t)
	m.waitRecorded()
	m.die()
	m.succeed(transport.MAC{2, 0, 0, 0, 0, 9})
	m.WaitState("a", transport.Waiting, "another device has taken its name")

	// A restarted switch opens the new device by itself.
	heard := labtest.Listen(t, m.a, "secret")
	defer labtest.Repeat(t, m.b, labtest.Shout(m.b, "secret"))()
	m.h.KillAgent()
	labtest.Must(t, m.h.StartVswitchd())
	m.h.StartAgent()
	m.WaitUp("b")
	m.WaitState("a", transport.Waiting, "another device has taken its name")
	labtest.WantBlocked(t, m.b, lab.Ping(m.a))
	labtest.WantSilence(t, "the stranger", heard)

	heard = labtest.Listen(t, m.a, "secret")
	labtest.Must(t, m.a.Plug())
	labtest.Get(heard.Await(1, lab.Patience))(t)
}

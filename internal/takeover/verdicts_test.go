package takeover

import (
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/neutron"
)

func TestEachChangeOfVerdictsIsNamed(t *testing.T) {
	filtering := func(d Driver) Outgoing { return Outgoing{Present: true, Driver: d, Filtering: d != Noop} }
	for name, c := range map[string]struct {
		was        Outgoing
		will       Driver
		hybridPlug bool
		want       string
	}{
		"openvswitch stays":      {filtering(OpenVSwitch), OpenVSwitch, false, ""},
		"hybrid stays":           {filtering(Hybrid), Hybrid, true, ""},
		"noop stays":             {filtering(Noop), Noop, false, "source addresses"},
		"the firewall goes":      {filtering(Hybrid), Noop, true, "no longer be enforced"},
		"the firewall comes":     {filtering(Noop), OpenVSwitch, false, "not enforced now"},
		"a direct plug":          {filtering(Hybrid), Hybrid, false, "not enforced now"},
		"hybrid to openvswitch":  {filtering(Hybrid), OpenVSwitch, true, "need no ingress rule"},
		"openvswitch to hybrid":  {filtering(OpenVSwitch), Hybrid, false, "need an ingress rule"},
		"no agent to compare to": {Outgoing{Driver: Noop}, Noop, false, ""},
	} {
		groups := load(t, "securitygroup.firewall_driver="+string(c.will)).SecurityGroup
		got := strings.Join(c.was.Changes(groups, neutron.SecuredPort{}, c.hybridPlug), "; ")
		if (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

package cloudtest_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

const resources = `
networks: [{id: blue, type: vxlan, segmentation_id: 1, subnets: [{cidr: 10.0.0.0/24}]}]
ports:
  - {id: a, network: blue, host: h1, mac: "fa:16:3e:00:00:01", ips: [10.0.0.1], port_security: false}
  - {id: b, network: blue, host: h2, mac: "fa:16:3e:00:00:02", ips: [10.0.0.2], port_security: false}
`

func TestAgentsCanBeStoppedAndKilled(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Provider: true})
	c.Apply(resources)
	a, b := c.UpVM("a"), c.UpVM("b")
	labtest.WantReach(t, a, lab.TCP(b, 80))

	h1, h2 := c.Hosts[0], c.Hosts[1]
	h1.StopAgent()
	h2.KillAgent()
	h1.StartAgent()
	h2.StartAgent()
	labtest.WantReach(t, a, lab.TCP(b, 80))

	c.Apply(strings.Replace(resources, "host: h1,", "host: h1, admin_up: false,", 1))
	c.WaitState("a", transport.Down, "")
	c.Delete(natskv.KindPort, "b")
	h2.WaitInstalled(b, false)
}

func TestStoreSurvivesARestartButNotAWipe(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{NoAgents: true})
	c.Apply(resources)
	c.StopNATS()
	if r := c.Hosts[0].Try("get", "ports"); r.Status != 1 {
		t.Errorf("with NATS stopped: %+v", r)
	}
	c.StartNATS()
	if out := c.Hosts[0].CLI("get", "ports"); !strings.Contains(out, "fa:16:3e:00:00:02") {
		t.Errorf("after a restart:\n%s", out)
	}
	c.WipeNATS()
	c.Publish(func(ctx context.Context, p *natskv.Publisher) error {
		left, err := p.List(ctx)
		if refs := left.Refs(); len(refs) > 0 {
			t.Errorf("after a wipe: %v", refs)
		}
		return err
	})
}

func TestFlowDumpsAreAlikeInEveryLab(t *testing.T) {
	t.Parallel()
	h := cloudtest.New(t, cloudtest.Options{NoAgents: true}).Hosts[0]
	labtest.Must(t, h.AddBridge("br0", "fail_mode=secure"))
	labtest.Get(h.Ofctl("add-flow", "br0", fmt.Sprintf("cookie=7,table=1,tun_src=%s,actions=set_field:%s->tun_ipv6_dst", h.IPv4, h.IPv6)))(t)
	want := []string{"br0 table=1, tun_src=198.18.0.1 actions=set_field:2001:db8::1->tun_ipv6_dst"}
	if got := h.DumpFlows(); !slices.Equal(got, want) {
		t.Error(cmp.Diff(want, got))
	}
}

package faults_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestRestartWaitsForAnUnreadableRecordOnlyIfAWorkingPortNeedsIt(t *testing.T) {
	t.Parallel()
	const resources = `
networks: [{id: blue, type: local, subnets: [{cidr: 10.0.0.0/24}]}, {id: idle, type: local}]
security_groups: [{id: all, rules: [{direction: egress}, {direction: ingress}]}]
ports:
  - {id: a, network: blue, host: h1, mac: "fa:16:3e:00:00:01", ips: [10.0.0.1], security_groups: [all]}
  - {id: b, network: blue, host: h1, mac: "fa:16:3e:00:00:02", ips: [10.0.0.2], security_groups: [all]}
  - {id: unplugged, network: idle, host: h1, mac: "fa:16:3e:00:00:03"}
`
	c := cloudtest.New(t, cloudtest.Options{})
	c.Apply(resources)
	h, a, b := c.Hosts[0], c.UpVM("a"), c.UpVM("b")
	nc := labtest.Get(nats.Connect(c.URL))(t)
	defer nc.Close()
	store := labtest.Get(labtest.Get(nc.JetStream())(t).KeyValue("ovsagentd"))(t)

	for key, want := range map[string]string{
		"v1.network.idle":       `"synced": true`,
		"v1.security_group.all": "a readable record for port a",
		"v1.bound.h1.port.b":    "a readable record for port b",
	} {
		h.StopAgent()
		good := labtest.Get(store.Get(key))(t).Value()
		labtest.Get(store.Put(key, []byte("{")))(t)
		h.LaunchAgent()
		labtest.Eventually(t, func() error {
			if status := h.Try("status", "-o", "json").Stdout; !strings.Contains(status, want) {
				return fmt.Errorf("with %s unreadable, the status lacks %s:\n%s", key, want, status)
			}
			return nil
		})
		labtest.WantReach(t, a, lab.Ping(b))
		labtest.Get(store.Put(key, good))(t)
		c.WaitUp("a", "b")
	}
}

func TestUnreadableRecordIsNamedWhereOperatorsLook(t *testing.T) {
	t.Parallel()
	c, a, b := startSingleHost(t)
	h, s := c.Hosts[0], scene{Cloud: c, t: t}
	const key = "v1.network.blue"
	good := s.overwrite(key, []byte("{"))
	waitOutput(t, h, key, "get", "agents")
	waitOutput(t, h, "the record of network blue is unreadable", "get", "ports")
	labtest.WantReach(t, a, lab.Ping(b))

	h.StopAgent()
	h.LaunchAgent()
	waitOutput(t, h, "waiting", "get", "ports")
	waitOutput(t, h, key, "get", "agents")
	labtest.WantReach(t, a, lab.Ping(b))
	s.overwrite(key, good)
	c.WaitUp("a", "b")
	h.WaitHealth("ok")
}

package faults_test

import (
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

func TestNoHalfOfAnApplyIsEverInForce(t *testing.T) {
	t.Parallel()
	c, a, b := startSingleHost(t)
	// Each round moves b to a new group, and opens the group that it leaves.
	const round = `
security_groups:
  - {id: g%d, rules: [{direction: egress}, {direction: ingress}]}
  - {id: g%d, rules: [{direction: egress}, {direction: ingress, protocol: icmp}]}
ports: [{id: b, network: blue, host: h1, mac: "fa:16:3e:00:00:02", ips: [10.0.0.2], security_groups: [g%[2]d]}]`
	c.Applyf(round, 0, 1)
	c.WaitUp("b")
	labtest.WaitBlocked(t, a, lab.UDP(b, 22))
	forbidden := labtest.Get(a.Stream(lab.UDP(b, 23), 500*time.Microsecond))(t)
	for i := 1; i <= 25; i++ {
		c.Applyf(round, i, i+1)
		c.WaitUp("b")
	}
	labtest.WantReach(t, a, lab.Ping(b))
	if counts := forbidden.Stop(); counts.Received > 0 || counts.Sent == 0 {
		t.Errorf("datagrams that no applied state allows: %v", counts)
	}
}

package natskv_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestAGroupsLogReachesNewHostsAndSparesOldOnes(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(`{'networks': [{'id': 'n', 'type': 'local'}], 'security_groups': [{'id': 'web'}],
		'ports': [{'id': 'p', 'network': 'n', 'host': 'h2', 'security_groups': ['web']}]}`)
	record := c.dump()["v1.security_group.web"]
	must(must(c.js.KeyValue(t.Context(), "ovsagentd-status")).PutString(t.Context(), "v1.agent.h2", `{"version":"v0.1.0"}`))
	group := c.host("h1", "192.0.2.1").watch(transport.GroupScope, "web")

	if warnings := fmt.Sprint(c.submit(`{'security_groups': [{'id': 'web', 'log': 'Denied'}]}`).Warnings); !strings.Contains(warnings, "host h2 is too old") {
		t.Errorf("the warnings are %s", warnings)
	}
	wantEqual(t, true, record != "" && record == c.dump()["v1.security_group.web"])
	until(t, func() bool { return single[transport.Group](group).Log == transport.LogDenied })
	c.apply(`{'security_groups': [{'id': 'web'}]}`)
	until(t, func() bool { return single[transport.Group](group).Log == "" })
}

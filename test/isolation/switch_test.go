package isolation_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// With a full table, each flush blocks the switch for seconds. Together they outlast any one request's timeout.
func TestManyNetworksComeUpThoughConntrackFlushesAreSlow(t *testing.T) {
	t.Parallel()
	s := newSite(t, cloudtest.Options{NoAgents: true, Config: "ovs: {of_request_timeout: 3}"})
	sw := s.newSlowSwitch()
	sw.perFlush.Store(int64(400 * time.Millisecond))
	var resources, ports []string
	for i := range 12 {
		id := fmt.Sprint("n", i)
		resources, ports = append(resources, network(id, 100+i), port(id, id, 1, in("open"))), append(ports, id)
	}
	s.store(append(resources, port("peer", "n11", 2, in("open")))...)
	s.boot(append(ports, "peer")...)
	sw.perFlush.Store(0)
	labtest.WantReach(t, s.VM("peer"), lab.Ping(s.VM("n11")))
}

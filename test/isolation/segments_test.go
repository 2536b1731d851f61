package isolation_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestTheWorkingNetworkKeepsAContestedSegmentAcrossRestarts(t *testing.T) {
	t.Parallel()
	// A restart that chose at random would be right for all the pairs, every time, by rare luck only.
	const pairs, restarts = 6, 3
	s := newSite(t, cloudtest.Options{Hosts: 2})
	var owners, rivals []string
	for i := range pairs {
		// The rivals' names sort both before and after the owners'.
		owner, rival := fmt.Sprint("m", i), fmt.Sprint([]string{"a", "z"}[i%2], i)
		s.store(network(owner, 100+i), port(owner, owner, 1, unsecured), network(rival, 200+i), port(rival, rival, 1, unsecured))
		s.boot(owner, rival)
		s.rewrite("v1.network."+rival, replacing(fmt.Sprint(200+i), fmt.Sprint(100+i)))
		s.WaitState(rival, transport.Failed, "in use by network "+owner)
		owners, rivals = append(owners, owner), append(rivals, rival)
	}
	s.store(portOn("h2", "far", owners[0], 2, unsecured))
	far := s.UpVM("far")
	labtest.WantReach(t, far, lab.Ping(s.VM(owners[0])))
	leak := labtest.Listen(t, s.VM(rivals[0]), "from afar")
	labtest.Repeat(t, far, labtest.Shout(far, "from afar"))

	before := s.h1.Wiring()
	for range restarts {
		s.restartAgent()
		if diff := cmp.Diff(before, s.h1.Wiring()); diff != "" {
			t.Fatalf("a restart changed the flows (-before +after):\n%s", diff)
		}
		s.waitFlawless(owners...)
	}
	s.passTime(far, s.VM(owners[0]))
	labtest.WantSilence(t, "the rival heard the owner's network", leak)
}

//go:build upgrade

package migration_test

import (
	"os"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestReleasedHostKeepsTheGuestAndFollowsACompletedMove(t *testing.T) {
	t.Parallel()
	released := os.Getenv("OVSAGENTD_RELEASED")
	if released == "" {
		labtest.Unavailable(t, "OVSAGENTD_RELEASED is not set; run ./task test:upgrade")
	}
	c := cloudtest.New(t, cloudtest.Options{Hosts: 3, NoAgents: true})
	c.Host("h3").Binary = released
	for _, h := range c.Hosts {
		h.StartAgent()
	}
	s, h1 := newScene(t, c, tunnel), c.Hosts[0]
	twin := s.plugTwin()
	wantAllArrived := s.startStreams(s.guest)
	s.Host("h2").CLI("move", guestPort, "h2")
	s.Host("h2").WaitInstalled(twin, true)
	wantAllArrived()
	if log := c.Host("h3").Agent.Log(); strings.Contains(log, "undecodable") {
		t.Errorf("the released agent cannot read the move:\n%s", log)
	}

	s.switchOver(twin)
	h1.CLI("move", guestPort, "h2", "--wait")
	s.WaitUp(guestPort)
	labtest.WantReach(t, s.clients[2], lab.UDP(twin, allowedPort))

	if r := h1.Try("move", guestPort, "h3"); r.Status != 0 || !strings.Contains(r.Stderr, "host h3 is too old") {
		t.Errorf("a move to the released host: %+v", r)
	}
}

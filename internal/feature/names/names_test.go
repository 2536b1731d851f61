package names_test

import (
	"fmt"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/feature/names"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
)

// The records of a network and of its router arrive apart, so either can be the newer.
func TestAGuestSeesItsOwnNetworkAndOnlyARouterThatListsIt(t *testing.T) {
	for routers, want := range map[string]string{
		"[{id: main, networks: [blue, red]}]": "[blue red]",
		"[{id: main, networks: [blue]}]":      "[red]",
		"[]":                                  "[red]",
	} {
		h := drivetest.New(t, `
networks:
  - {id: red, domain: red.internal, router: main, segment: {type: local}}
  - {id: blue, domain: blue.internal, router: main, segment: {type: local}}
ports: [{id: a, network: red, mac: "02:00:00:00:00:01", ips: [10.0.0.2], adminup: true}]
plugs: {a: 1}
routers: `+routers)
		responder, _ := h.Wishes.Responders.One(wish.Request{Table: names.Table, Port: pipeline.PortKey("a")})
		if _, err := responder.Answerer.Answer(nil); err != nil {
			t.Fatal(err)
		}
		var networks []string
		for _, z := range (<-h.Features.Names.Calls).From {
			networks = append(networks, z.Network)
		}
		if fmt.Sprint(networks) != want {
			t.Errorf("with the routers %s it sees %s, want %s", routers, networks, want)
		}
	}
}

package api

import "testing"

func TestMoveIsBegunKeptAndAbandoned(t *testing.T) {
	t.Parallel()
	s, _ := newSite(t, 0)
	const resources = `'resources': {'networks': [{'id': 'n', 'type': 'vxlan'}], 'ports': [{'id': 'p', 'network': 'n', 'host': 'h1'}]}`
	s.ask("apply", `{`+resources+`}`)
	s.ask("move", `{'port': 'p'}`, `'code':'invalid'`, `'field':'host'`)
	s.ask("move", `{'port': 'p', 'host': 'h 2'}`, `'code':'invalid'`, "migrating_to")
	s.ask("move", `{'port': 'q', 'host': 'h2'}`, `'code':'not_found'`)

	s.ask("move", `{'port': 'p', 'host': 'h2', 'timeout': '0s'}`, `'code':'timeout'`, "no agent has reported from host h2")
	s.ask("move", `{'port': 'p', 'host': 'h3'}`, `'code':'conflict'`)
	s.ask("apply", `{`+resources+`, 'keep_placement': true}`, `'migrating_to':'h2'`)
	s.ask("get", `{'kind': 'ports'}`, `'migration':{'to':'h2','ready':false,'arrived':false`)

	s.ask("move", `{'port': 'p', 'host': 'h1'}`, `'host':'h1','mac'`)
	s.ask("move", `{'port': 'p', 'host': 'h2', 'resume': true}`, `'code':'conflict'`, "abandoned")
}

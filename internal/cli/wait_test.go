package cli

import (
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const portsToWaitFor = `
networks: [{id: n, type: local}]
ports:
- {id: a, network: n, host: h1, mac: fa:16:3e:00:00:01}
- {id: unbound, network: n, mac: fa:16:3e:00:00:02}
- {id: disabled, network: n, host: h1, mac: fa:16:3e:00:00:03, admin_up: false}
`

func TestWait(t *testing.T) {
	r := newCloudRig(t)
	r.pipe(portsToWaitFor, "apply -f -").want(exitOK)
	host := r.startHost("h1")

	host.report("a", transport.Failed, "no VLAN left")
	r.run("wait port a --timeout 0").want(exitFailure, "1 of 1 ports not up", "port a is failed: no VLAN left")

	done := make(chan cloudResult, 1)
	go func() { done <- r.run("wait port a --timeout 2m") }()
	host.report("a", transport.Up, "")
	(<-done).want(exitOK, "port a is up")
	r.run("wait ports a -o json").want(exitOK, `"state": "up"`)
	r.run("get agents h1").want(exitOK, "h1 yes 192.0.2.11 up yes 1 v0.0.1")

	r.run("wait port typo --timeout 0").want(exitFailure, "port typo")
	result := r.run("wait port a unbound --timeout 0 -o json").want(exitFailure, "1 of 2 ports not up", "not bound")
	if !strings.Contains(result.stdout, `"id": "unbound"`) {
		t.Errorf("no state in %q", result.stdout)
	}

	r.pipe(strings.Replace(portsToWaitFor, "00:01}", "00:09}", 1), "apply -f -").want(exitOK, "port a updated")
	r.run("wait port a --timeout 200ms").want(exitFailure, "not up after 200ms", "port a")
	r.run("get port a").want(exitOK, "up (stale)")
}

func TestApplyWaits(t *testing.T) {
	r := newCloudRig(t)
	r.pipe(portsToWaitFor, "apply -f - --wait --timeout 200ms").want(exitFailure, "the resources are stored, but 1 of 1 ports not up")

	done := make(chan cloudResult, 1)
	go func() { done <- r.pipe(portsToWaitFor, "apply -f - --wait --timeout 2m") }()
	r.startHost("h1").report("a", transport.Up, "")
	(<-done).want(exitOK, "port a unchanged", "port a is up")

	// The port is not in this file, but its host has yet to acknowledge the new network.
	r.pipe("networks: [{id: n, type: local, mtu: 1400}]", "apply -f - --wait --timeout 200ms").want(exitFailure, "port a")
}

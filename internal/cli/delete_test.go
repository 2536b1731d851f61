package cli

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestDelete(t *testing.T) {
	r := newCloudRig(t)
	r.run("apply -f " + exampleResources).want(exitOK)

	r.run("delete security-group web").want(exitFailure, "in use by", "port web-2")
	r.run("delete ports web-2 web-1").want(exitFailure, "port web-1 is in use by trunk t1")
	r.run("delete port web-2 --dry-run").want(exitOK, "port web-2 deleted (dry run)")
	r.pipe("ports: [{id: web-2}, {idd: x}]", "delete -f -").want(exitFailure, "nothing was deleted", "stdin:1: ports[1].idd")
	r.run("delete port *").want(exitFailure, `"*"`)
	r.run("get port web-2").want(exitOK, "fa:16:3e:00:00:02")

	r.run("delete port web-2 web-2").want(exitOK, "port web-2 deleted")
	r.run("delete port web-2").want(exitFailure, "port web-2 not found", "ovsagentd get ports")
	r.run("delete port web-2 --ignore-missing").want(exitOK, "port web-2 absent")

	r.run("delete -f "+exampleResources).want(exitOK, "network blue deleted", "port web-2 absent")
	r.run("get").want(exitOK, "No resources")
}

func TestDeleteAgent(t *testing.T) {
	r := newCloudRig(t)
	r.pipe(portsToWaitFor, "apply -f -").want(exitOK)
	r.startHost("h1").report("a", transport.Up, "")
	r.run("wait port a --timeout 2m").want(exitOK)

	r.run("delete agent h1").want(exitFailure, "agent h1 is alive")
	r.run("delete agent h9").want(exitFailure, "agent h9 not found", "ovsagentd get agents")
}

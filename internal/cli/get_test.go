package cli

import "testing"

func TestGetTables(t *testing.T) {
	r := newCloudRig(t)
	r.run("get ports").want(exitOK, "No ports")
	r.run("get agents").want(exitOK, "No agent has reported")
	r.run("get agents -o json").want(exitOK, `"agents": []`)
	r.run("apply -f " + exampleResources).want(exitOK)

	r.run("get").want(exitOK,
		"blue vxlan 1001 - 1450 10.0.0.0/24,2001:db8:1::/64",
		"office 198.51.100.0/24,203.0.113.7/32",
		"web yes 6",
		"small 10000 kbps 20000 kbps - 26",
		"gateway 192.0.2.254 blue",
		"web-2 blue h2 fa:16:3e:00:00:02 10.0.0.12 web waiting",
		"web-1-storage storage h1 fa:16:3e:00:01:01 10.1.0.11 (security off)",
		"t1 web-1 web-1-storage:100")
	r.run("get security_group web").want(exitOK, "web egress IPv6 any any any", "tcp 8000-8099 group web", "tcp 22 address group office")
	r.run("get port-state web-2").want(exitOK, "web-2 h2 waiting no")
	r.run("get network red").want(exitFailure, "network red", "not found", "ovsagentd get networks")
	r.run("get agent h9").want(exitFailure, "agent h9", "not found", "ovsagentd get agents")
}

func TestGetOutputAppliesAgain(t *testing.T) {
	source := newCloudRig(t)
	source.pipe("{}", "apply -f -").want(exitOK)
	source.pipe(source.run("get -o yaml").want(exitOK).stdout, "apply -f -").want(exitOK, "no resources given")
	source.run("apply -f " + exampleResources).want(exitOK)
	source.pipe("networks: [{id: 007, type: local}, {id: 'null', type: local}]", "apply -f -").want(exitOK)
	want := source.run("get -o yaml").want(exitOK, `id: "007"`, `id: "null"`).stdout

	for _, format := range []string{formatYAML, formatJSON} {
		restored := newCloudRig(t)
		restored.pipe(source.run("get -o "+format).want(exitOK).stdout, "apply -f -").want(exitOK, "trunk t1 created")
		if got := restored.run("get -o yaml").want(exitOK).stdout; got != want {
			t.Errorf("restored from %s:\n%s\nwant:\n%s", format, got, want)
		}
		source.pipe(source.run("get port web-1 -o "+format).want(exitOK).stdout, "apply -f -").want(exitOK, "port web-1 unchanged")
	}
}

func TestGetMakesNoBackupOfALostStore(t *testing.T) {
	r := newCloudRig(t)
	for _, command := range []string{"get -o yaml", "get -o json", "get ports -o yaml"} {
		if got := r.run(command).want(exitFailure, "no ovsagentd store", "--takeover").stdout; got != "" {
			t.Errorf("%s printed %q", command, got)
		}
	}
}

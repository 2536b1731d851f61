package cli

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func TestApplyExample(t *testing.T) {
	r := newCloudRig(t)
	r.run("apply --dry-run -f "+exampleResources).want(exitOK, "port web-1 created (dry run)")
	r.run("get").want(exitOK, "No resources")

	var changes []natskv.Change
	if err := json.Unmarshal([]byte(r.run("apply -o json -f "+exampleResources).want(exitOK).stdout), &changes); err != nil {
		t.Fatal(err)
	}
	created := map[natskv.Kind]bool{}
	for _, change := range changes {
		created[change.Kind] = change.Action == natskv.Created
	}
	for _, kind := range natskv.Kinds() {
		if !created[kind] {
			t.Errorf("the example creates no %s", kind)
		}
	}

	example, err := os.ReadFile(exampleResources)
	if err != nil {
		t.Fatal(err)
	}
	saved := "\ufeff" + strings.NewReplacer("\n", "\r\n", "vxlan", "VXLAN", "tcp", "TCP", "ingress,", "Ingress,",
		"1450", `"1450"`, "fa:16:3e:00:00:01", "FA-16-3E-00-00-01", "\nports:", "\n---\nports:").Replace(string(example))
	if out := r.pipe(saved, "apply -f -").want(exitOK).stdout; strings.Count(out, " unchanged\n") != len(changes) {
		t.Errorf("another spelling of the example changed something:\n%s", out)
	}

	r.pipe("networks: [{id: blue, type: gre, segmentation_id: 7}]", "apply -f -").want(exitOK, "network blue updated")
	r.run("get networks").want(exitOK, "blue gre 7 - 1438 -", "storage vlan 100 physnet1")
}

func TestApplyStoresNothingIfAnythingIsWrong(t *testing.T) {
	r := newCloudRig(t)
	r.run("apply -f " + exampleResources).want(exitOK)
	before := r.run("get -o yaml").want(exitOK).stdout

	const good = "address_groups: [{id: fine}]\n"
	port := func(fields string) string { return "ports:\n- id: p\n  network: blue\n  " + fields }
	for input, want := range map[string]string{
		port("mac: 01:00:5e:00:00:01"):                                              "stdin:5: ports[0].mac: 01:00:5e:00:00:01 is a multicast",
		port("mac: fa:16:3e:00:00:01"):                                              "stdin:5: ports[0].mac: ",
		port("mac: fa:16:3e:00:00:09\n  ips:\n  - 10.0.0.9\n  - 10.0.0.12"):         "stdin:8: ports[0].ips[1]: ",
		port("mac: fa:16:3e:00:00:09\n  security_groups: [web, nope]"):              "stdin:6: ports[0].security_groups[1]: ",
		port("mac: fa:16:3e:00:00:09\n  hots: h1"):                                  "stdin:6: ports[0].hots: unknown field; did you mean host?",
		port("mac: 00:00:00:00:00:00"):                                              "stdin:5: ports[0].mac: cannot be all zeros",
		"networks:\n- {id: n, type: vxlan, segmentation_id: 1001}":                  "stdin:3: networks[0].segmentation_id: ",
		"networks:\n- {id: n, type: vxlan, segmentation_id: 16777216}":              "stdin:3: networks[0].segmentation_id: 16777216 is out of range",
		"networks:\n- {id: 'a.>', type: local}":                                     `stdin:3: networks[0].id: "a.>" is not safe`,
		"networks:\n- {id: n, type: local}\n---\nnetworks:\n- {id: n, type: local}": "stdin:6: networks[0].id: ",
		"networks: " + strings.Repeat("[", 100) + strings.Repeat("]", 100):          "stdin:2: is nested deeper",
	} {
		result := r.pipe(good+input, "apply -f -").want(exitFailure, "nothing was stored", want)
		if result.stdout != "" {
			t.Errorf("a refused file printed %q", result.stdout)
		}
	}
	r.pipe("networks:\n- {id: a, type: local, mtu: 1}\n- {id: b, typ: local}", "apply -f -").
		want(exitFailure, "stdin:2: networks[0].mtu: 1 is out of range", "stdin:3: networks[1].typ: unknown field")

	if after := r.run("get -o yaml").want(exitOK).stdout; after != before {
		t.Errorf("the store changed from\n%s\nto\n%s", before, after)
	}
}

package natskv_test

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const docs = "../../../docs/"

func manual(page string) string { return string(must(os.ReadFile(docs + "reference/" + page))) }

func TestDocumentedPutsBindAPort(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(`{}`)
	_, section, _ := strings.Cut(manual("store.md"), "These bind a port:")
	for _, row := range regexp.MustCompile("(?m)^\\| `(v1.*)` \\| `(.*)` \\|$").FindAllStringSubmatch(strings.Split(section, "\n\n")[1], -1) {
		must(c.kv().PutString(t.Context(), row[1], row[2]))
	}
	applied := newCloud(t)
	applied.applyAll(must(c.List(t.Context())).Resources)
	wantEqual(t, applied.dump(), c.dump())
	wantEqual(t, true, c.dump()["v1.use.security_group.web.port.web-1"] != "")
	h := c.host("h1", "192.0.2.1")
	port := single[transport.Port](h.watch(transport.PortScope, "web-1"))
	h.watch(transport.NetworkScope, port.Network).want("blue")
	c.host("h2", "192.0.2.2").watch(transport.EndpointsScope, "blue").want("endpoint/fa:16:3e:00:00:01@192.0.2.1 peer/192.0.2.1")
	h.report(transport.PortStatus{ID: "web-1", State: transport.Up, Revision: port.Revision})
	check(t, c.Wait(t.Context(), "web-1"))
}

// restrictedCloud has the users of the manual. It also returns the URL for the host h1.
func restrictedCloud(t *testing.T) (*cloud, string) {
	t.Helper()
	conf := regexp.MustCompile("(?s)```conf\n(.*?)```").FindStringSubmatch(manual("nats.md"))[1]
	path := filepath.Join(t.TempDir(), "nats.conf")
	check(t, os.WriteFile(path, []byte("CONTROL_PASSWORD: one\nCLIENT_PASSWORD: three\nH1_PASSWORD: two\n"+conf), 0o600))
	n := startNode(t, must(server.ProcessConfigFile(path)))
	return cloudAt(t, "nats://control:one@"+n.Addr().String(), 0), "nats://h1:two@" + n.Addr().String()
}

func TestDocumentedPermissionsLetAHostWriteOnlyItsStatus(t *testing.T) {
	t.Parallel()
	c, hostURL := restrictedCloud(t)
	c.apply(base)
	c.host("h2.example.org", "192.0.2.2")

	h := startHost(t, hostURL, natskv.Options{Host: "h1"})
	h.watch(transport.EndpointsScope, "blue").wantCount(2)
	bindings := h.watch(transport.HostScope, "")
	h.report(transport.PortStatus{ID: "a", State: transport.Up, Revision: single[transport.Port](h.watch(transport.PortScope, "a")).Revision})
	check(t, c.Wait(t.Context(), "a"))
	c.applyAll(manyPorts(0, 200, "h1"))
	bindings.wantCount(202)
	h.waitFresh()
	check(t, h.nc.LastError())

	before := c.dump()
	for _, subject := range []string{
		"$KV.ovsagentd.v1.bound.h1.port.a", "$KV.ovsagentd.format", "$KV.ovsagentd-status.format",
		"$KV.ovsagentd-status.v1.port.h2=example=org.c", "$KV.ovsagentd-status.v1.tunnel.h2=example=org",
		"$JS.API.STREAM.DELETE.KV_ovsagentd", "$JS.API.STREAM.PURGE.KV_ovsagentd-status",
	} {
		nc := connect(t, hostURL)
		check(t, nc.Publish(subject, []byte("{}")))
		until(t, func() bool { return nc.LastError() != nil && strings.Contains(nc.LastError().Error(), subject) })
	}
	rollup := &nats.Msg{Subject: "$KV.ovsagentd-status.v1.port.h1.a", Header: nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupAll}}}
	if _, err := must(jetstream.New(h.nc)).PublishMsg(t.Context(), rollup); err == nil {
		t.Error("the status bucket accepted a rollup")
	}
	wantEqual(t, before, c.dump())
}

func validate(schema, text string) error {
	compiled := jsonschema.NewCompiler().MustCompile(docs + "schema/" + schema)
	return compiled.Validate(must(jsonschema.UnmarshalJSON(strings.NewReader(text))))
}

func TestEveryStoredValueFitsTheSchema(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(everything)
	h := c.host("h1", "192.0.2.1")
	h.waitFresh()
	h.report(transport.PortStatus{ID: "a", State: transport.Up, Uses: []transport.Version{{Scope: transport.Scope{Kind: transport.TrunkScope, ID: "a"}}}})
	const store = "store.v1.json#/$defs/"
	routers, values := newCloud(t), c.dump()
	routers.apply(routed)
	maps.Copy(values, routers.dump())
	for k, value := range values {
		tokens := strings.Split(k, ".")
		schema := "resources.v1.json#/$defs/" + tokens[1]
		switch kind := tokens[len(tokens)-2]; {
		case tokens[1] == "claim" || tokens[1] == "note":
			schema = store + tokens[1]
		case tokens[1] == "use" && value == "{}", tokens[1] == "ext":
			continue
		case tokens[1] == "use" && kind == "floating_ip":
			schema = "resources.v1.json#/$defs/floating_ip"
		case tokens[1] == "use":
			schema = store + "port_addresses"
		case kind == "port" || kind == "trunk":
			schema = store + kind
		}
		if err := validate(schema, value); err != nil {
			t.Errorf("%s: %v", k, err)
		}
	}
	status := must(c.js.KeyValue(t.Context(), "ovsagentd-status"))
	for k, name := range map[string]string{"format": "format", "v1.agent.h1": "agent", "v1.tunnel.h1": "tunnel", "v1.port.h1.a": "port_status"} {
		check(t, validate(store+name, string(must(status.Get(t.Context(), k)).Value())))
	}
}

func TestSchemaAndApplyAgreeAtTheLimits(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	for text, valid := range map[string]bool{
		base: true,
		`{'networks': [{'id': 'n', 'type': 'gre', 'segmentation_id': 4294967295, 'mtu': 68}]}`:           true,
		`{'networks': [{'id': 'n', 'type': 'gre', 'segmentation_id': 4294967296}]}`:                      false,
		`{'networks': [{'id': 'n', 'type': 'vxlan', 'segmentation_id': 16777216}]}`:                      false,
		`{'networks': [{'id': 'n', 'type': 'vlan', 'segmentation_id': 4094, 'physical_network': 'p'}]}`:  true,
		`{'networks': [{'id': 'n', 'type': 'vlan', 'segmentation_id': 4095, 'physical_network': 'p'}]}`:  false,
		`{'networks': [{'id': 'n', 'type': 'flat'}]}`:                                                    false,
		`{'networks': [{'id': 'n', 'type': 'local', 'segmentation_id': 1}]}`:                             false,
		`{'networks': [{'id': 'n.1', 'type': 'local'}]}`:                                                 false,
		`{'hosts': [{'id': 'h.1', 'tunnel_ip': 'fd00::1'}]}`:                                             true,
		`{'qos_policies': [{'id': 'q', 'dscp': 63, 'egress_kbps': 2147483647}]}`:                         true,
		`{'qos_policies': [{'id': 'q', 'egress_kbps': 2147483648}]}`:                                     false,
		`{'security_groups': [{'id': 'g', 'rules': [{'direction': 'egress', 'protocol': 'vrrp'}]}]}`:     true,
		`{'security_groups': [{'id': 'g', 'rules': [{'direction': 'egress', 'protocol': '255'}]}]}`:      true,
		`{'security_groups': [{'id': 'g', 'rules': [{'direction': 'egress', 'protocol': 256}]}]}`:        false,
		`{'security_groups': [{'id': 'g', 'rules': [{'direction': 'egress', 'port_range_min': 1}]}]}`:    false,
		`{'address_groups': [{'id': 'g', 'addresses': [` + strings.Repeat("'::1',", 9999) + `'::1']}]}`:  true,
		`{'address_groups': [{'id': 'g', 'addresses': [` + strings.Repeat("'::1',", 10000) + `'::1']}]}`: false,
	} {
		_, applyErr := c.Apply(t.Context(), parse(text), natskv.ApplyOptions{DryRun: true})
		schemaErr := validate("resources.v1.json", strings.ReplaceAll(text, "'", `"`))
		if (applyErr == nil) != valid || (schemaErr == nil) != valid {
			t.Errorf("%.120s: want valid=%t\napply: %v\nschema: %v", text, valid, applyErr, schemaErr)
		}
	}
}

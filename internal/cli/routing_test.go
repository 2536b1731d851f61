package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const (
	routedNetworks = `
networks:
- {id: front, type: vxlan, domain: front.internal, subnets: [{cidr: 10.1.0.0/24, gateway: 10.1.0.1}]}
- {id: back, type: vxlan, subnets: [{cidr: 10.2.0.0/24, gateway: 10.2.0.1}]}
- {id: public, type: flat, physical_network: p, subnets: [{cidr: 203.0.113.0/24, gateway: 203.0.113.1}, {cidr: "2001:db8::/64"}]}
ports:
- {id: web-1, network: front, host: h1, hostname: web-1, user_data: "#cloud-config\n"}
- {id: db-1, network: back, host: h2}
`
	routing = `
routers:
- id: main
  labels: {app: shop}
  networks: [front, back]
  external: {network: public, hosts: [gw]}
  routes: [{destination: 192.168.0.0/16, nexthop: 10.2.0.9}]
floating_ips: [{id: shop, network: public, port: web-1, labels: {app: shop}}, {id: kept, network: public, ip: 203.0.113.20}]
`
)

func newRoutedRig(t *testing.T) *cloudRig {
	t.Helper()
	r := newCloudRig(t)
	r.pipe(routedNetworks+routing, "apply -f -").want(exitOK, "router main created", "floating_ip shop created")
	return r
}

func TestRoutersAreShownDeletedAndPruned(t *testing.T) {
	r := newRoutedRig(t)
	r.pipe(routedNetworks+routing, "diff -f -").want(exitOK).wantStdout("")
	r.run("get").want(exitOK, "main front,back public 203.0.113.2,2001:db8::1 gw 1", "shop public 203.0.113.3 web-1 10.1.0.2 main", "kept public 203.0.113.20 - - -")
	r.run("get router main").want(exitOK, "main 192.168.0.0/16 10.2.0.9")
	r.run("delete router main").want(exitFailure, "floating_ip shop")
	r.pipe("routers: [{id: r, external: {network: public, ip: 203.0.113.20, hosts: [gw]}}]", "apply -f -").
		want(exitFailure, "stdin:1: routers[0].external.ip: ", "floating_ip kept")
	r.pipe(strings.Replace(routing, "id: main", "id: next", 1), "apply -f - --prune -l app=shop").
		want(exitOK, "router next created", "floating_ip shop updated", "router main deleted")
	r.pipe("{}", "apply -f - --prune -l app=shop").want(exitOK).wantStdout("floating_ip shop deleted\nrouter next deleted\n")
	r.run("delete floating-ip kept").want(exitOK)
}

func TestGetFiltersRouters(t *testing.T) {
	r := newRoutedRig(t)
	for flags, want := range map[string]string{
		"--on h1":                               "front web-1 main shop",
		"--on gw":                               "main",
		"--network back":                        "back db-1 main",
		"--network public":                      "public main kept shop",
		"routers --on h2":                       "main",
		"routers --on h2 --network front":       "Nothing",
		"routers --on gw --network public":      "main",
		"floating-ips --on h2":                  "Nothing",
		"floating-ips --network front":          "shop",
		"floating-ips --on h1 --network public": "shop",
		"networks --on h1":                      "front",
	} {
		if got := r.run("get " + flags).want(exitOK).ids(); got != want {
			t.Errorf("get %s shows %q, want %q", flags, got, want)
		}
	}
}

func TestDiffPromisesNoExternalAddress(t *testing.T) {
	r := newCloudRig(t)
	out := r.pipe(routedNetworks+routing, "diff -f -").want(exitFailure).stdout
	if strings.Contains(out, "10.1.0.2") {
		t.Errorf("a floating IP shows the address that its port may get:\n%s", out)
	}
	r.pipe(routedNetworks+"routers: [{id: main, networks: [front]}]", "apply -f -").want(exitOK)
	out += r.pipe(routing, "diff -f -").want(exitFailure).stdout
	for text, want := range map[string]bool{`"203.0.113.2"`: false, `"203.0.113.3"`: false, `"2001:db8::1"`: false, `"203.0.113.20"`: true, `"gw"`: true} {
		if strings.Contains(out, text) != want {
			t.Errorf("showing %s should be %t:\n%s", text, want, out)
		}
	}
}

func TestBackupKeepsRoutersAndUserData(t *testing.T) {
	source := newRoutedRig(t)
	var file natskv.Resources
	for i, text := range []string{"  indented\n\tand a tab\n\n\n", "\nlate", "a\r\nb\r\n", "a \nb\x1b[0m\u202e\u2028\u0085\n", "a\n\u200d\u00a0b\n", "\ta\nb", "007", "null", " ", "\n"} {
		file.Ports = append(file.Ports, natskv.Port{ID: "p" + string(rune('a'+i)), Network: "front", UserData: text})
	}
	data, err := json.Marshal(file)
	if err != nil {
		t.Fatal(err)
	}
	source.pipe(strings.ReplaceAll(string(data), "\u0085", `\u0085`), "apply -f -").want(exitOK)
	want := source.run("get -o json").want(exitOK, `indented\n\tand a tab\n\n\n"`).stdout
	for _, format := range []string{formatYAML, formatJSON} {
		restored := newCloudRig(t)
		restored.pipe(source.run("get -o "+format).want(exitOK).stdout, "apply -f -").want(exitOK)
		if diff := cmp.Diff(want, restored.run("get -o json").stdout); diff != "" {
			t.Errorf("restored from %s: %s", format, diff)
		}
	}
}

func TestWaitCoversThePortsOfARouter(t *testing.T) {
	r := newRoutedRig(t)
	h := r.startHost("h1")
	h.report("web-1", transport.Up, "")
	r.run("wait port web-1").want(exitOK)
	for _, file := range []string{"routers: [{id: main, networks: [front], external: {network: public, hosts: [gw]}}]", "floating_ips: [{id: shop, network: public, port: web-1}]"} {
		r.pipe(file, "apply -f - --wait").want(exitOK, "port web-1 is up")
	}
}

package resource

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/ovsagentd/ovsagentd/internal/yamldoc"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// read reads each input as a file, named a.yaml, b.yaml and so on.
func read(t *testing.T, inputs ...string) *Set {
	t.Helper()
	s := new(Set)
	for i, input := range inputs {
		if err := s.Read(fmt.Sprintf("%c.yaml", 'a'+i), strings.NewReader(input)); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func wantResources(t *testing.T, s *Set, want natskv.Resources) {
	t.Helper()
	if err := s.Err(); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, s.Resources, cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})); diff != "" {
		t.Errorf("resources (-want +got):\n%s", diff)
	}
}

func TestSpellingsReadAlike(t *testing.T) {
	want := natskv.Resources{
		Networks: []natskv.Network{{ID: "007", Type: transport.VXLAN, SegmentationID: 1000, MTU: 1450}},
		Ports: []natskv.Port{{
			ID: "1e3", Network: "007", Host: "no", MAC: transport.MAC{0x12, 0x34, 0x56, 0, 0, 0x01},
			IPs: []netip.Addr{netip.MustParseAddr("10.0.0.1")}, AdminUp: new(false),
		}},
	}
	const (
		network = "networks: [{id: 007, type: vxlan, segmentation_id: 1000, mtu: 1450}]\n"
		port    = "ports: [{id: 1e3, network: 007, host: no, mac: 12:34:56:00:00:01, ips: [10.0.0.1], admin_up: false}]\n"
	)
	with := func(pairs ...string) []string { return []string{strings.NewReplacer(pairs...).Replace(network + port)} }
	for name, files := range map[string][]string{
		"clean":             with(),
		"two documents":     {network + "---\n" + port},
		"two files":         {network, port},
		"quoted":            with("1450", `"1450"`, "false", `'false'`),
		"spaces":            with("007", `" 007 "`, "1450", "\"1450\u00a0\"", "10.0.0.1", `" 10.0.0.1"`),
		"dashes":            with("12:34:56:00:00:01", "12-34-56-00-00-01"),
		"dots":              with("12:34:56:00:00:01", "1234.5600.0001"),
		"MAC as a number":   with("12:34:56:00:00:01", "123456000001"),
		"booleans":          with("false", "No"),
		"leading zero":      with("1000", "01000"),
		"hexadecimal":       with("1000", "0x3E8"),
		"floats":            with("1000", "1e+03", "1450", "1450.0"),
		"underscore":        with("1000", "1_000"),
		"one for a list":    with("[10.0.0.1]", "10.0.0.1"),
		"host prefix":       with("10.0.0.1", "10.0.0.1/32"),
		"unset fields":      with("mtu:", `qos_policy: null, physical_network: "", subnets: [], mtu:`),
		"empty lists":       {network + port + "trunks:\nhosts: []\n"},
		"status beside":     {network + port + "agents: [{host: h1}]\nport_states: []\n"},
		"anchors elsewhere": {"x-base: &base {type: vxlan}\n" + with("type: vxlan", "<<: *base")[0]},
	} {
		t.Run(name, func(t *testing.T) { wantResources(t, read(t, files...), want) })
	}
}

func TestFaults(t *testing.T) {
	port := func(fields string) string { return "ports:\n- id: p\n  " + fields }
	network := func(fields string) string { return "networks:\n- id: n\n  " + fields }
	rule := func(fields string) string { return "security_groups:\n- id: g\n  rules:\n  - " + fields }
	for _, tt := range []struct{ input, want string }{
		{"# nothing", "a.yaml: is empty"},
		{"- id: p", "a.yaml:1: the file holds a list; give a mapping with any of networks,"},
		{"ovs: {}", "a.yaml:1: ovs: unknown field; this is configuration, not a resource; give its file with --config-file"},
		{"netwroks: []", "a.yaml:1: netwroks: unknown field; did you mean networks?"},
		{"Security-Groups: []", "a.yaml:1: Security-Groups: unknown field; did you mean security_groups?"},
		{"ports:\n  id: p", `a.yaml:2: ports: is a mapping, not a list; start each entry with "- "`},
		{"ports: [p]", `a.yaml:1: ports[0]: is the text "p"; give a mapping such as {id: ...}`},
		{"ports:\n-\n", "a.yaml:2: ports[0]: is an empty entry"},
		{"ports:\n- network: n", "a.yaml:2: ports[0].id: is required"},
		{"ports: [{id:p}]", "a.yaml:1: ports[0].id:p: unknown field; put a space after the colon"},
		{port("mac_address: x"), "a.yaml:3: ports[0].mac_address: unknown field; did you mean mac?"},
		{port("fixed_ips: []"), "a.yaml:3: ports[0].fixed_ips: unknown field; did you mean ips?"},
		{port("colour: red"), "a.yaml:3: ports[0].colour: unknown field; use one of id, network, host,"},
		{port("mac: fa:16:3e"), `a.yaml:3: ports[0].mac: "fa:16:3e" is not a MAC address`},
		{port("host: [h1]"), "a.yaml:3: ports[0].host: is a list; give a single value"},
		{port("host: !env HOST"), `a.yaml:3: ports[0].host: has the tag "!env"`},
		{port("admin_up: maybe"), `a.yaml:3: ports[0].admin_up: "maybe" is not a boolean`},
		{port("ips:\n  - 10.0.0.1\n  - 10.0.0.256"), `a.yaml:5: ports[0].ips[1]: "10.0.0.256" is not an IP address`},
		{port("ips: [10.0.0.1/24]"), "a.yaml:3: ports[0].ips[0]: 10.0.0.1/24 is a range; give one address"},
		{port(`"\e[2J": 1`), `a.yaml:3: ports[0].\x1b[2J: unknown field`},
		{network("vni: 5"), "a.yaml:3: networks[0].vni: unknown field; did you mean segmentation_id?"},
		{network("mtu: 1.500"), `a.yaml:3: networks[0].mtu: "1.500" is not a whole number`},
		{network("mtu: 9.000"), `a.yaml:3: networks[0].mtu: "9.000" is ambiguous; write 9 or 9000`},
		{network("mtu: 9k"), `a.yaml:3: networks[0].mtu: "9k" is not a whole number`},
		{network("mtu: NaN"), `a.yaml:3: networks[0].mtu: "NaN" is not a whole number`},
		{network("mtu: 99999999999999999999"), `a.yaml:3: networks[0].mtu: "99999999999999999999" is out of range`},
		{network("subnets: [{cidr: 10.0.0.0/33}]"), `a.yaml:3: networks[0].subnets[0].cidr: "10.0.0.0/33" is not`},
		{rule("remote_ip_prefix:"), "a.yaml:4: security_groups[0].rules[0].remote_ip_prefix: is empty"},
		{rule("{remote_group: ''}"), "a.yaml:4: security_groups[0].rules[0].remote_group: is empty"},
	} {
		err := read(t, tt.input).Err()
		if err == nil || !strings.HasPrefix(err.Error(), tt.want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q:\n got %v\nwant %s...", tt.input, err, tt.want)
		}
	}
}

func TestFaultsAreCapped(t *testing.T) {
	err := read(t, "ports:\n"+strings.Repeat("- {id: p, mac: x}\n", 1000)).Err()
	lines := strings.Split(err.Error(), "\n")
	if len(lines) != MaxFaults+1 || !strings.HasPrefix(lines[MaxFaults], "and more") {
		t.Errorf("got %d lines, ending in %q", len(lines), lines[len(lines)-1])
	}
}

func TestReadFailure(t *testing.T) {
	if err := new(Set).Read("f", iotest.ErrReader(os.ErrClosed)); !errors.Is(err, os.ErrClosed) {
		t.Errorf("got %v, want the reader's error", err)
	}
}

func TestExplain(t *testing.T) {
	s := read(t,
		"ports:\n- id: p0\n  mac: bad\n---\nports:\n- id: p1\n  ips:\n  - 10.0.0.1\n  - 10.0.0.2\n",
		"ports:\n- id: p2\n  network: n\n")
	if !s.Checkable() {
		t.Error("a bad value stops validation")
	}
	err := s.Explain(&natskv.ValidationError{Fields: []natskv.FieldError{
		{Kind: natskv.KindPort, Index: 2, Field: "network", Cause: "does not exist"},
		{Kind: natskv.KindPort, Index: 2, Field: "mac", Cause: "is required"},
		{Kind: natskv.KindPort, Index: 1, Field: "ips[1]", Cause: "is taken"},
		{Kind: natskv.KindPort, Index: 0, Field: "mac", Cause: "is required"},
	}})
	want := []string{
		`a.yaml:3: ports[0].mac: "bad" is not a MAC address such as fa:16:3e:00:00:01`,
		"a.yaml:9: ports[0].ips[1]: is taken",
		"b.yaml:2: ports[0].mac: is required",
		"b.yaml:3: ports[0].network: does not exist",
	}
	if diff := cmp.Diff(want, strings.Split(err.Error(), "\n")); diff != "" {
		t.Errorf("faults (-want +got):\n%s", diff)
	}
}

// TestEveryFieldIsReadable fails when natskv gains a field of a type that setScalar does not know.
func TestEveryFieldIsReadable(t *testing.T) {
	var check func(reflect.Type)
	check = func(typ reflect.Type) {
		switch kind := typ.Kind(); {
		case kind == reflect.Pointer, kind == reflect.Slice:
			check(typ.Elem())
		case isMapping(typ):
			for f := range typ.Fields() {
				check(f.Type)
			}
		case kind == reflect.String, kind == reflect.Struct, typ == reflect.TypeFor[transport.MAC]():
		case typ != reflect.TypeFor[bool]() && typ != reflect.TypeFor[int64]():
			t.Errorf("no way to read a %v", typ)
		}
	}
	check(reflect.TypeFor[natskv.Resources]())
}

func TestAffected(t *testing.T) {
	stored := read(t, `
networks: [{id: n, qos_policy: q}, {id: m}]
ports:
- {id: a, network: n, host: h, security_groups: [g]}
- {id: b, network: n, host: h, qos_policy: other}
- {id: unbound, network: n}
- {id: disabled, network: n, host: h, admin_up: false}
- {id: sub, network: m}
- {id: orphan, network: m, host: h}
trunks:
- {id: t, port: a, subports: [{port: sub}]}
- {id: u, port: unbound, subports: [{port: orphan}]}
`).Resources
	for applied, want := range map[string]string{
		"ports: [{id: unbound}, {id: disabled}, {id: sub}, {id: orphan}]": "[sub] []",
		"{networks: [{id: n}], ports: [{id: b}]}":                         "[b] [a]",
		"security_groups: [{id: g}]":                                      "[] [a]",
		"qos_policies: [{id: q}]":                                         "[] [a]",
		"trunks: [{id: t}]":                                               "[] [a sub]",
	} {
		if got := fmt.Sprint(Affected(stored, read(t, applied).Resources.Refs())); got != want {
			t.Errorf("%s: got %s, want %s", applied, got, want)
		}
	}
}

// FuzzRead checks that faults are printable, and that whatever is accepted survives being written and read again.
func FuzzRead(f *testing.F) {
	example, err := os.ReadFile("../../examples/resources.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(example))
	f.Add(`{"ports": [{"id": "007", "mac": "FA-16-3E-00-00-01", "ips": "::1", "admin_up": "no"}]}`)
	f.Add("x-a: &a {id: n, mtu: 0x10}\nnetworks: [*a, {<<: *a, vni: 1}]\n---\ntrunks: {}")
	f.Fuzz(func(t *testing.T, input string) {
		s := read(t, input)
		if err := s.Err(); err != nil {
			if strings.ContainsFunc(err.Error(), func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
				t.Fatalf("unprintable error %q", err)
			}
			return
		}
		asJSON, err := json.Marshal(s.Resources)
		if err != nil {
			t.Fatal(err)
		}
		// Validation refuses such text long before it could be written.
		if strings.ContainsFunc(string(asJSON), func(r rune) bool { return r == '\\' || !unicode.IsPrint(r) }) {
			return
		}
		asYAML, err := yamldoc.Marshal(s.Resources)
		if err != nil {
			t.Fatal(err)
		}
		again := read(t, string(asJSON))
		if got, err := json.Marshal(again.Resources); err != nil || string(got) != string(asJSON) {
			t.Fatalf("wrote %s, read %s, %v", asJSON, got, errors.Join(err, again.Err()))
		}
		wantResources(t, read(t, string(asYAML)), again.Resources)
	})
}

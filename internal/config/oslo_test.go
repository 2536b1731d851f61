package config

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/yamldoc"
)

// These tests compare Load with the recorded results of the real oslo.config.

func readJSON(t testing.TB, file string, into any) {
	t.Helper()
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// asJSON returns v as a reader of its JSON sees it.
func asJSON(t *testing.T, v any) (decoded any) {
	t.Helper()
	data, err := json.Marshal(v)
	if err == nil {
		err = json.Unmarshal(data, &decoded)
	}
	if err != nil {
		t.Fatal(err)
	}
	return decoded
}

func TestDeployments(t *testing.T) {
	// What each deployment must change before the daemon starts.
	for name, obstacles := range map[string][]string{
		"kolla":           nil,
		"charm-dpdk":      nil,
		"devstack":        {`extension "metadata_path"`, `extension "dns_forwarder"`},
		"guide-vlan-only": nil,
		"legacy-pasted":   {"legacy-pasted.ini:31: oslo_messaging_rabbit.ssl_ca_file"},
	} {
		t.Run(name, func(t *testing.T) {
			var want struct {
				Files    []string          `json:"files"`
				Options  map[string]any    `json:"options"`
				Mappings map[string]string `json:"bridge_mappings"`
			}
			readJSON(t, "testdata/"+name+".expected.json", &want)
			var sources Sources
			for _, file := range want.Files {
				sources.Paths = append(sources.Paths, Path{Name: "testdata/" + file})
			}
			c := mustLoad(t, sources)

			for key, value := range want.Options {
				got, ok := c.loaded.values[key]
				if diff := cmp.Diff(value, asJSON(t, got)); diff != "" || !ok {
					t.Errorf("%s (known: %t):\n%s", key, ok, diff)
				}
			}
			wantEqual(t, want.Mappings, c.OVS.BridgeMappings)
			wantEqual(t, KindNeutron, c.Kind())
			wantEqual(t, want.Options[keyTransportURL], any(c.Rabbit.URL))
			if flat := fmt.Sprint(c.Flat()); strings.Contains(flat, "madeup") {
				t.Errorf("Flat shows a secret: %s", flat)
			}
			_, err := c.Check()
			wantEach(t, Obstacles(err), obstacles...)
		})
	}
}

type grammarCase struct {
	Name     string            `json:"name"`
	Files    []string          `json:"files"`
	Env      map[string]string `json:"env"`
	Dir      map[string]string `json:"config_dir"`
	DirFirst bool              `json:"config_dir_first"`
	Option   string            `json:"option"`
	Value    any               `json:"value"`
	Error    string            `json:"error"`
}

func (g grammarCase) sources(t *testing.T) Sources {
	t.Helper()
	var s Sources
	for _, text := range g.Files {
		s.Paths = append(s.Paths, file(t, "agent.ini", text))
	}
	if g.Dir != nil {
		s.Paths = append(s.Paths, directory(t, g.Dir))
	}
	if g.DirFirst {
		slices.Reverse(s.Paths)
	}
	for name, value := range g.Env {
		s.Environ = append(s.Environ, name+"="+value)
	}
	return s
}

func TestGrammar(t *testing.T) {
	var cases []grammarCase
	readJSON(t, "testdata/grammar.cases.json", &cases)
	for _, g := range cases {
		t.Run(g.Name, func(t *testing.T) {
			// oslo.config refuses these two, though each has only one possible meaning.
			switch g.Name {
			case "byte order mark":
				g.Error, g.Value = "", "x"
			case "url: IPv6 host then IPv4 host":
				g.Error = ""
			}
			c, err := Load(g.sources(t))
			if err == nil && !strings.Contains(g.Option, ".") {
				_, err = c.Check() // These cases are about what Neutron parses after oslo.config.
			}
			switch {
			case g.Error != "":
				if err == nil || !strings.Contains(err.Error(), "agent.ini:") {
					t.Fatalf("got error %v, want one with a file and line, like %s", err, g.Error)
				}
			case err != nil:
				t.Fatal(err)
			case g.Option == "transport":
				_, written, _ := strings.Cut(strings.TrimSpace(g.Files[0]), "=")
				wantEqual(t, written, c.Rabbit.URL)
			default:
				wantEqual(t, g.Value, asJSON(t, c.Flat()[g.Option]))
			}
		})
	}
}

func seedINI(f *testing.F) {
	f.Helper()
	var cases []grammarCase
	readJSON(f, "testdata/grammar.cases.json", &cases)
	for _, g := range cases {
		f.Add(g.Files[0])
	}
	samples, _ := filepath.Glob("testdata/*.ini")
	for _, name := range samples {
		data, err := os.ReadFile(name)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(string(data))
	}
}

// FuzzParseINI requires that what was parsed, written out plainly, parses to the same again.
func FuzzParseINI(f *testing.F) {
	seedINI(f)
	rewrite := func(text string) (string, error) {
		assignments, err := parseINI("a.ini", text)
		var b strings.Builder
		for _, a := range assignments {
			// The form feed keeps a key that starts with # or [ from starting the line.
			fmt.Fprintf(&b, "[%s]\n\f%s = \"%s\"\n %s\n", a.section, a.key, a.lines[0], strings.Join(a.lines[1:], "\n "))
		}
		return b.String(), err
	}
	f.Fuzz(func(t *testing.T, data string) {
		text, _ := yamldoc.Text("f", []byte(data))
		once, err := rewrite(text)
		if err != nil {
			return
		}
		if twice, err := rewrite(once); err != nil || twice != once {
			t.Errorf("%q became %q, %v", once, twice, err)
		}
	})
}

func FuzzLoadINI(f *testing.F) {
	seedINI(f)
	f.Fuzz(func(t *testing.T, text string) { fuzzLoad(t, "a.ini", text) })
}

func FuzzLoadYAML(f *testing.F) {
	f.Add("host: h1\ntransport_url: nats://u:p@a,b\novs:\n  bridge_mappings: {p: br-ex}\n")
	f.Add("agent: &a {tunnel_types: [vxlan], dscp: '7'}\n---\novs.resource_provider_bandwidths: [b:1:]\n")
	f.Fuzz(func(t *testing.T, text string) { fuzzLoad(t, "a.yaml", text) })
}

// fuzzLoad requires that any file gives either a printable configuration or errors that name it.
func fuzzLoad(t *testing.T, name, text string) {
	t.Helper()
	c, err := Load(Sources{Paths: []Path{file(t, name, text)}})
	if err == nil {
		asJSON(t, c.Flat())
		return
	}
	for _, line := range Obstacles(err) {
		if !strings.Contains(line, name) && !strings.HasPrefix(line, "and ") || strings.ContainsAny(line, "\x1b\r\x00") {
			t.Errorf("the error %q does not name the file, or is not printable", line)
		}
	}
}

func FuzzHidePasswords(f *testing.F) {
	for _, seed := range []string{"", "a,b", "1234,", "x/y?z#", "://", "a@b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, middle string) {
		if at := strings.Index(middle, "@"); at >= 0 && strings.Contains(middle[at:], ",") {
			return // That is a second server.
		}
		wantEqual(t, "rabbit://u:***@h1,v:***@h2/", hidePasswords("rabbit://u:s"+middle+"@h1,v:s"+middle+"@h2/"))
	})
}

package metadata

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func web() Instance {
	return instanceOf(transport.Port{
		ID: "Web_1", MAC: transport.MAC{2, 5: 1}, IPs: []netip.Addr{netip.MustParseAddr("fd00::2"), netip.MustParseAddr("10.0.0.2")},
		Guest: transport.Guest{SSHKeys: []string{"ssh-ed25519 AAAA one", "ssh-rsa BBBB two"}, UserData: "#cloud-config\n"},
	}, transport.Network{Domain: "red.internal"})
}

// read returns a response's status and body.
func read(t *testing.T, response []byte) string {
	t.Helper()
	r, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(response)), nil)
	if err != nil || !r.Close {
		t.Fatalf("the response is %q: %v", response, err)
	}
	defer r.Body.Close()
	body, _ := io.ReadAll(r.Body) // That of HEAD is missing.
	return fmt.Sprint(r.StatusCode, " ", string(body))
}

func get(path string) []byte { return []byte("GET " + path + " HTTP/1.1\r\nHost: lab\r\n\r\n") }

func TestDocuments(t *testing.T) {
	for path, want := range map[string]string{
		"/openstack": "200 2012-08-10\n2018-08-27\nlatest",
		"/openstack/2018-08-27/meta_data.json": `200 {"uuid":"Web_1-020000000001","name":"web-1","hostname":"web-1.red.internal","launch_index":0,` +
			`"public_keys":{"key-0":"ssh-ed25519 AAAA one","key-1":"ssh-rsa BBBB two"}}`,
		"/openstack/latest/user_data?port=other":      "200 #cloud-config\n",
		"/openstack/latest/network_data.json":         "404 ",
		"/2009-04-04/":                                "200 meta-data/\nuser-data",
		"/latest/meta-data/":                          "200 hostname\ninstance-id\nlocal-hostname\nlocal-ipv4\npublic-keys/",
		"//latest/meta-data/local-ipv4":               "200 10.0.0.2",
		"/latest/meta-data/public-keys/":              "200 0=key-0\n1=key-1",
		"/latest/meta-data/public-keys/1/":            "200 openssh-key",
		"/latest/meta-data/public-keys/1/openssh-key": "200 ssh-rsa BBBB two",
		"/latest/meta":                                "404 ",
		"/other/user-data":                            "404 ",
	} {
		if got := read(t, web().Respond(get(path))); got != want {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}

func TestRequests(t *testing.T) {
	const line = "GET /latest/user-data HTTP/1.1\r\n"
	for request, want := range map[string]string{
		"GET /latest/user-data HTTP/1.0\n\n":                           "200 #cloud-config\n",
		"HEAD /latest/user-data HTTP/1.1\r\n\r\n":                      "200 ",
		"POST /latest/user-data HTTP/1.1\r\nContent-Length: 9\r\n\r\n": "405 ",
		"PUT /latest/api/token HTTP/1.1\r\n\r\n":                       "404 ", // Clients then do without a token.
		"hello\r\n\r\n":                                                "400 ",
		line + "X-Forwarded-For: 192.0.2.1\r\n\r\n":                    "403 ",
		line + "X-Forwarded-For:\r\nX-Forwarded-For: a\r\n\r\n":        "403 ",
		line + "Forwarded: for=192.0.2.1\r\n\r\n":                      "403 ",
		line + "A: " + strings.Repeat("a", MaxRequestBytes) + "\n\n":   "431 ",
	} {
		if got := read(t, web().Respond([]byte(request))); got != want {
			t.Errorf("%.80q: got %q, want %q", request, got, want)
		}
	}
	for request := get("/"); len(request) > 0; {
		if request = request[:len(request)-1]; web().Respond(request) != nil {
			t.Errorf("%q is answered before its end", request)
		}
	}
}

func TestAGuestWithoutANameIsToldNone(t *testing.T) {
	in := instanceOf(transport.Port{ID: "no.label"}, transport.Network{Domain: "red.internal"})
	if got := read(t, in.Respond(get("/latest/meta-data/hostname"))); got != "200 " {
		t.Errorf("got %q", got)
	}
}

func FuzzRequest(f *testing.F) {
	for _, path := range []string{"/", "/openstack/latest/meta_data.json", "/latest/meta-data/public-keys/0", "http://lab/%6catest/../user-data"} {
		f.Add(get(path))
	}
	f.Add([]byte("POST /latest HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"))
	in := web()
	f.Fuzz(func(t *testing.T, request []byte) {
		if response := in.Respond(request); response != nil {
			read(t, response)
		} else if len(request) >= MaxRequestBytes {
			t.Error("it waits for more")
		}
	})
}

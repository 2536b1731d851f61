package metadata

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/guest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// MaxRequestBytes bounds a request's line and headers. A body is never read.
const MaxRequestBytes = 8 << 10

// Instance is what one guest is told.
type Instance struct {
	ID, Domain string
	IPv4       netip.Addr
	MAC        transport.MAC
	transport.Guest
}

func instanceOf(p transport.Port, n transport.Network) Instance {
	in := Instance{ID: p.ID, Domain: n.Domain, MAC: p.MAC, Guest: p.Guest}
	in.Hostname = guest.Hostname(p.Guest.Hostname, p.ID, p.IPs)
	if i := slices.IndexFunc(p.IPs, netip.Addr.Is4); i >= 0 {
		in.IPv4 = p.IPs[i]
	}
	return in
}

// Respond returns the response to the request at the start of received, or nil if that is not complete yet. The
// connection ends after it.
func (in Instance) Respond(received []byte) []byte {
	received = received[:min(len(received), MaxRequestBytes)]
	if !bytes.Contains(received, []byte("\n\r\n")) && !bytes.Contains(received, []byte("\n\n")) {
		if len(received) < MaxRequestBytes {
			return nil
		}
		return response(nil, http.StatusRequestHeaderFieldsTooLarge, "")
	}
	r, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(received)))
	if err != nil {
		return response(nil, http.StatusBadRequest, "")
	}
	// A program in the guest that passes on others' requests must not give them the guest's secrets.
	if r.Header["X-Forwarded-For"] != nil || r.Header["Forwarded"] != nil {
		return response(r, http.StatusForbidden, "")
	}
	body, found := in.document(strings.FieldsFunc(r.URL.Path, func(c rune) bool { return c == '/' }))
	switch {
	case !found:
		return response(r, http.StatusNotFound, "")
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		return response(r, http.StatusMethodNotAllowed, "")
	}
	return response(r, http.StatusOK, body)
}

func response(to *http.Request, status int, body string) []byte {
	r := http.Response{
		Request: to, StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Close: true,
		Header: http.Header{"Content-Type": {"text/plain; charset=utf-8"}}, ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body)),
	}
	var out bytes.Buffer
	_ = r.Write(&out) // Neither end can fail.
	return out.Bytes()
}

var version = regexp.MustCompile(`^(latest|1\.0|\d{4}-\d\d-\d\d)$`)

// document gives the same contents under every version.
func (in Instance) document(path []string) (string, bool) {
	documents := in.forEC2
	if len(path) > 0 && path[0] == "openstack" {
		documents, path = in.forOpenStack, path[1:]
		if len(path) == 0 {
			return "2012-08-10\n2018-08-27\nlatest", true
		}
	} else if len(path) == 0 {
		return "2009-04-04\nlatest", true
	}
	if !version.MatchString(path[0]) {
		return "", false
	}
	all, name := documents(), strings.Join(path[1:], "/")
	if body, found := all[name]; found {
		return body, true
	}
	return listing(all, name)
}

// listing names what is directly beneath a directory.
func listing(all map[string]string, directory string) (string, bool) {
	var entries []string
	for path := range all {
		if rest, beneath := strings.CutPrefix("/"+path, strings.TrimSuffix("/"+directory, "/")+"/"); beneath {
			if name, _, deeper := strings.Cut(rest, "/"); deeper || name == "public-keys" {
				rest = name + "/"
			}
			entries = append(entries, rest)
		}
	}
	slices.Sort(entries)
	return strings.Join(slices.Compact(entries), "\n"), len(entries) > 0
}

func (in Instance) fullName() string {
	if in.Hostname == "" || in.Domain == "" {
		return in.Hostname
	}
	return in.Hostname + "." + in.Domain
}

// instanceID changes with the MAC, so that a disk which boots on a new port of the same id is set up anew.
func (in Instance) instanceID() string { return fmt.Sprintf("%s-%x", in.ID, in.MAC[:]) }

func keyName(i int) string { return "key-" + strconv.Itoa(i) }

func (in Instance) forOpenStack() map[string]string {
	meta := struct {
		UUID        string            `json:"uuid"`
		Name        string            `json:"name"`
		Hostname    string            `json:"hostname"`
		LaunchIndex int               `json:"launch_index"`
		PublicKeys  map[string]string `json:"public_keys,omitempty"`
	}{UUID: in.instanceID(), Name: in.Hostname, Hostname: in.fullName(), PublicKeys: map[string]string{}}
	for i, key := range in.SSHKeys {
		meta.PublicKeys[keyName(i)] = key
	}
	encoded, _ := json.Marshal(meta) // It has nothing but strings and a number.
	all := map[string]string{"meta_data.json": string(encoded), "vendor_data.json": "{}", "vendor_data2.json": "{}"}
	if in.UserData != "" {
		all["user_data"] = in.UserData
	}
	return all
}

func (in Instance) forEC2() map[string]string {
	all := map[string]string{"meta-data/instance-id": in.instanceID(), "meta-data/hostname": in.fullName(), "meta-data/local-hostname": in.fullName()}
	if in.IPv4.IsValid() {
		all["meta-data/local-ipv4"] = in.IPv4.String()
	}
	var keys []string
	for i, key := range in.SSHKeys {
		all["meta-data/public-keys/"+strconv.Itoa(i)+"/openssh-key"] = key
		keys = append(keys, strconv.Itoa(i)+"="+keyName(i))
		all["meta-data/public-keys"] = strings.Join(keys, "\n")
	}
	if in.UserData != "" {
		all["user-data"] = in.UserData
	}
	return all
}

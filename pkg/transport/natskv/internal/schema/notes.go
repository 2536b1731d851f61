package schema

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

// A note is a key by which a resource tells some hosts what released agents would refuse in the keys that they read.
// It is v1.note.AUDIENCE.NAME.KIND.ID, where the last two name the resource. A host reads all notes of an audience as
// one feed. Readers ignore fields that they do not know, since no note restricts what a port may do.

// The features of an agent that notes are for.
const (
	FeatureRouters     = "routers"
	FeatureDNS         = "dns"
	FeatureMetadata    = "metadata"
	FeatureFirewallLog = "firewall-log"
)

// Audience says who reads a note. Its name is that of a host or a network.
type Audience string

// The audiences.
const (
	// ForHost is one host.
	ForHost Audience = "host"
	// ForNetwork is every host that has the network.
	ForNetwork Audience = "network"
	// ForStations is the hosts that route into the network, or answer for its names.
	ForStations Audience = "stations"
	// ForAll is every host, under the name AllHosts. It is for notes that are few, and spares a host a feed for each resource.
	ForAll Audience = "all"
)

// AllHosts is the one name of the audience ForAll.
const AllHosts = "hosts"

// Note is the value of such a key. A router's is empty: its key says all.
type Note struct {
	Version int `json:"version"`
	// MAC is in every note of a port. A writer that knows no notes may have given the id to another port since.
	MAC transport.MAC `json:"mac,omitzero"`

	Hostname string   `json:"hostname,omitempty"`
	SSHKeys  []string `json:"ssh_keys,omitempty"`
	UserData string   `json:"user_data,omitempty"`

	Unsecured bool           `json:"unsecured,omitempty"`
	Pairs     []netip.Prefix `json:"pairs,omitempty"`

	Domain string `json:"domain,omitempty"`
	// IPv6Modes is keyed by subnet.
	IPv6Modes map[netip.Prefix]transport.IPv6Mode `json:"ipv6_modes,omitempty"`

	Log transport.Log `json:"log,omitempty"`
}

const noteVersion = 1

// NoteKey is the key of a resource's note to an audience.
func NoteKey(to Audience, name string, from Ref) string {
	return Key("note", string(to), name, string(from.Kind), from.ID)
}

// NotesTo is the filter for all notes to an audience.
func NotesTo(to Audience, name string) string { return NoteKey(to, name, Ref{"*", "*"}) }

// IsNoteKey reports whether NoteKey made the key.
func IsNoteKey(key string) bool { return strings.HasPrefix(key, "v1.note.") }

// To returns the write that stores n.
func (n Note) To(to Audience, name string, from Ref) kv.Write {
	n.Version = noteVersion
	return kv.Write{Key: NoteKey(to, name, from), Value: kv.Encode(n)}
}

// DecodeNote reads the value of a NoteKey.
func DecodeNote(data []byte) (n Note, err error) {
	if err = json.Unmarshal(data, &n); err == nil && n.Version != noteVersion {
		err = fmt.Errorf("it has version %d, and this program reads %d", n.Version, noteVersion)
	}
	return n, err
}

func (r described[R]) notes(hosts []string) []kv.Write {
	if r.Notes == nil {
		return nil
	}
	return r.Notes(r.value, hosts)
}

package schema

import (
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The buckets, and the version of what they hold. docs/reference/store.md describes every key.
const (
	DesiredBucket = "ovsagentd"
	StatusBucket  = "ovsagentd-status"
	FormatVersion = 1
	MarkerKey     = "format"
	// TurnKey exists while a writer that needs the bucket to itself asks the others to wait.
	TurnKey = "turn"
)

// token makes a name one token of a key. Only host and physical network names have dots.
func token(name string) string { return strings.ReplaceAll(name, ".", "=") }

func untoken(t string) string { return strings.ReplaceAll(t, "=", ".") }

// LastToken returns the name with which a key ends.
func LastToken(key string) string { return untoken(key[strings.LastIndexByte(key, '.')+1:]) }

// Key joins names into a key. A name may be a wildcard.
func Key(names ...string) string {
	var b strings.Builder
	b.WriteString("v1")
	for _, name := range names {
		b.WriteByte('.')
		b.WriteString(token(name))
	}
	return b.String()
}

// RecordKey is the key of the resource itself.
func RecordKey(r Ref) string { return Key(string(r.Kind), r.ID) }

// BoundKey is the key of a host's copy of a resource. A follower's copy goes by its leader's id.
func BoundKey(host string, kind Kind, id string) string {
	return Key("bound", host, string(kind), id)
}

// ExtensionKey is the key of one of a resource's extensions.
func ExtensionKey(r Ref, name string) string { return Key("ext", string(r.Kind), r.ID, name) }

// RouterClaimKey is the claim of the router that a network is on.
func RouterClaimKey(network string) string { return ClaimKey("router", network) }

// IsBoundKey reports whether key is that of a host's copy.
func IsBoundKey(key string) bool { return strings.HasPrefix(key, "v1.bound.") }

// IsExtensionKey reports whether key is that of an extension.
func IsExtensionKey(key string) bool { return strings.HasPrefix(key, "v1.ext.") }

// UseKey is the key which says that user names used.
func UseKey(used, user Ref) string {
	return Key("use", string(used.Kind), used.ID, string(user.Kind), user.ID)
}

// ParseUseKey is the inverse of UseKey and of TargetUseKey.
func ParseUseKey(key string) (used, user Ref, ok bool) {
	key, _ = CutTarget(key)
	t := strings.Split(key, ".")
	if len(t) != 6 || t[1] != "use" {
		return Ref{}, Ref{}, false
	}
	return Ref{Kind(t[2]), untoken(t[3])}, Ref{Kind(t[4]), untoken(t[5])}, true
}

// ClaimKey is the key of the claim on what the names say.
func ClaimKey(names ...string) string { return Key(append([]string{"claim"}, names...)...) }

// FollowerKey is the claim that names the follower of that kind which follows, or carries, the resource with that id.
func FollowerKey(follower Kind, id string) string { return ClaimKey(string(follower), id) }

// AgentKey is the key of a host's Heartbeat, in the status bucket.
func AgentKey(host string) string { return Key("agent", host) }

// TunnelKey is the key of a host's Tunnel, in the status bucket.
func TunnelKey(host string) string { return Key("tunnel", host) }

// CopyKey is the key of a host's copy of what it has read of the desired state, in the status bucket.
func CopyKey(host string) string { return Key("copy", host) }

// GroupStatusKey is the key of a GroupReport, in the status bucket.
func GroupStatusKey(host, group string) string { return Key("group", host, group) }

// PortStatusKey is the key of a PortReport, in the status bucket.
func PortStatusKey(host, port string) string { return Key("port", host, port) }

// SegmentStatusKey is the key of a SegmentReport, in the status bucket. It is among the keys of the host's groups, so
// that permissions written for the first release allow it, and its `delete agent` removes it. No group's id has a '='.
func SegmentStatusKey(host string, s transport.Segment) string {
	name := string(s.Type)
	if s.PhysicalNetwork != "" {
		name += "." + s.PhysicalNetwork
	}
	if s.ID != 0 {
		name += "." + strconv.FormatUint(uint64(s.ID), 10)
	}
	return GroupStatusKey(host, name)
}

// OutletKey says, in the status bucket, that a host has a bridge on a physical network. It is kept as its segments' keys are.
func OutletKey(host, physicalNetwork string) string {
	return GroupStatusKey(host, "outlet."+physicalNetwork)
}

// IsSegmentStatusKey tells the results of SegmentStatusKey and OutletKey from a host's other keys.
func IsSegmentStatusKey(key string) bool {
	return strings.HasPrefix(key, "v1.group.") && strings.Contains(LastToken(key), ".")
}

// HostOfStatusKey returns the host that writes a key of the status bucket.
func HostOfStatusKey(key string) string {
	if tokens := strings.SplitN(key, ".", 4); len(tokens) > 2 {
		return untoken(tokens[2])
	}
	return ""
}

// IsClaimKey reports whether ClaimKey made the key.
func IsClaimKey(key string) bool { return strings.HasPrefix(key, "v1.claim.") }

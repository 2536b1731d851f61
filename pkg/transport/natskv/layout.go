package natskv

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The buckets, and the version of what they hold. docs/nats.md describes every key.
const (
	desiredBucket = "ovsagentd"
	statusBucket  = "ovsagentd-status"
	formatVersion = 1
	markerKey     = "format"
)

// marker says that a bucket is a store of ours, and which one.
type marker struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	// Replaces lists the stores whose hosts are to follow this one.
	Replaces []string `json:"replaces,omitempty"`
}

func decodeMarker(e entry) (marker, error) {
	var m marker
	if !e.live() {
		return m, ErrNoStore
	}
	if err := json.Unmarshal(e.value, &m); err != nil || !isID(m.ID) {
		return m, fmt.Errorf("key %q of bucket %q is not an ovsagentd format marker", markerKey, desiredBucket)
	}
	if m.Version != formatVersion {
		return m, fmt.Errorf("the store has format %d and this program reads format %d; upgrade it", m.Version, formatVersion)
	}
	return m, nil
}

// token makes a name one token of a key. Only host and physical network names have dots.
func token(name string) string { return strings.ReplaceAll(name, ".", "=") }

func untoken(t string) string { return strings.ReplaceAll(t, "=", ".") }

func lastToken(key string) string { return untoken(key[strings.LastIndexByte(key, '.')+1:]) }

// key joins names into a key. A name may be a wildcard.
func key(names ...string) string {
	var b strings.Builder
	b.WriteString("v1")
	for _, name := range names {
		b.WriteByte('.')
		b.WriteString(token(name))
	}
	return b.String()
}

func recordKey(r Ref) string { return key(string(r.Kind), r.ID) }

// boundKey is a host's copy of a port, or of the trunk whose parent is that port.
func boundKey(host string, kind Kind, port string) string {
	return key("bound", host, string(kind), port)
}

func useKey(used, user Ref) string {
	return key("use", string(used.Kind), used.ID, string(user.Kind), user.ID)
}

func trunkClaimKey(port string) string { return key("claim", "trunk", port) }

func agentKey(host string) string { return key("agent", host) }

func tunnelKey(host string) string { return key("tunnel", host) }

func groupStatusKey(host, group string) string { return key("group", host, group) }

func portStatusKey(host, port string) string { return key("port", host, port) }

// placement is where a trunk, or one of its subports, follows the parent port to.
type placement struct {
	// Parent is set on subports only.
	Parent     string `json:"parent,omitempty"`
	ParentHost string `json:"parent_host,omitempty"`
}

// record is a resource as it is stored. It alone decides which other keys exist for the resource.
type record struct {
	resource
	placement
}

type storedPort struct {
	Port
	placement
}

type storedTrunk struct {
	Trunk
	placement
}

// host returns the host that a port or a trunk is bound to.
func (r record) host() string {
	if p, ok := r.resource.(Port); ok && r.Parent == "" {
		return p.Host
	}
	return r.ParentHost
}

// portAddresses is what other hosts learn of a port: for its network, where it is; for its groups, what it may send as.
type portAddresses struct {
	Host                string        `json:"host,omitempty"`
	MAC                 transport.MAC `json:"mac"`
	IPs                 []netip.Addr  `json:"ips,omitempty"`
	AllowedAddressPairs []AddressPair `json:"allowed_address_pairs,omitempty"`
}

// owner is the value of a claim.
type owner struct {
	ID string `json:"id"`
}

// encode returns the JSON of one of this package's types, none of which can fail to marshal.
func encode[T any](v T) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(fmt.Sprintf("natskv: encode %T: %v", v, err))
	}
	return data
}

func (r record) encode() []byte {
	switch res := r.resource.(type) {
	case Port:
		return encode(storedPort{res, r.placement})
	case Trunk:
		return encode(storedTrunk{res, r.placement})
	}
	return encode(r.resource)
}

// decodeStrict refuses unknown fields: a misspelled remote_ip_prefix would otherwise open a rule to everyone.
func decodeStrict[T any](data []byte) (T, error) {
	var v T
	if len(data) > maxRecordBytes {
		return v, fmt.Errorf("the value has %d bytes; the limit is %d", len(data), maxRecordBytes)
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	if err := dec.Decode(&v); err != nil {
		return v, fmt.Errorf("not the expected JSON: %.200s", err.Error())
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return v, errors.New("text follows the JSON value")
	}
	return v, nil
}

func decodeAs[R resource](data []byte) (record, error) {
	r, err := decodeStrict[R](data)
	return record{resource: r}, err
}

func decodeKind(kind Kind, data []byte) (record, error) {
	switch kind {
	case KindNetwork:
		return decodeAs[Network](data)
	case KindAddressGroup:
		return decodeAs[AddressGroup](data)
	case KindSecurityGroup:
		return decodeAs[SecurityGroup](data)
	case KindQoSPolicy:
		return decodeAs[QoSPolicy](data)
	case KindHost:
		return decodeAs[Host](data)
	case KindPort:
		p, err := decodeStrict[storedPort](data)
		return record{p.Port, p.placement}, err
	case KindTrunk:
		t, err := decodeStrict[storedTrunk](data)
		return record{t.Trunk, t.placement}, err
	}
	return record{}, fmt.Errorf("%.40q is not a kind of resource", kind)
}

// decodeValid reads a stored resource, holding it to the same checks as one that is applied.
func decodeValid(kind Kind, data []byte) (record, error) {
	r, err := decodeKind(kind, data)
	if err != nil {
		return record{}, err
	}
	var c checker
	r.resource = c.canonical(item{resource: r.resource})
	c.optionalID("parent", r.Parent)
	if r.ParentHost != "" {
		c.hostName("parent_host", r.ParentHost)
	}
	if len(c.faults) > 0 {
		return record{}, c.faults[0]
	}
	return r, nil
}

// decodeRecord is decodeValid for a value whose key says which resource it must be.
func decodeRecord(ref Ref, data []byte) (record, error) {
	r, err := decodeValid(ref.Kind, data)
	if err == nil && r.ref() != ref {
		return record{}, fmt.Errorf("the key is that of %s but the value is %s", ref, r.ref())
	}
	return r, err
}

// reference is one resource naming another.
type reference struct {
	to    Ref
	field string
}

func references(res resource) []reference {
	var all []reference
	add := func(kind Kind, id, field string) {
		if to := (Ref{kind, id}); id != "" && to != res.ref() {
			all = append(all, reference{to, field})
		}
	}
	switch r := res.(type) {
	case Network:
		add(KindQoSPolicy, r.QoSPolicy, "qos_policy")
	case SecurityGroup:
		for i, rule := range r.Rules {
			add(KindSecurityGroup, rule.RemoteGroup, element("rules", i)+".remote_group")
			add(KindAddressGroup, rule.RemoteAddressGroup, element("rules", i)+".remote_address_group")
		}
	case Host:
		for i, id := range r.Networks {
			add(KindNetwork, id, element("networks", i))
		}
	case Port:
		add(KindNetwork, r.Network, "network")
		for i, id := range r.SecurityGroups {
			add(KindSecurityGroup, id, element("security_groups", i))
		}
		add(KindQoSPolicy, r.QoSPolicy, "qos_policy")
	case Trunk:
		add(KindPort, r.Port, "port")
		for i, s := range r.Subports {
			add(KindPort, s.Port, element("subports", i)+".port")
		}
	}
	return all
}

// claim is something that only one resource may have. Those who can make one claim are all of one kind.
type claim struct {
	key, field, what string
}

func claims(res resource) []claim {
	var all []claim
	switch r := res.(type) {
	case Network:
		id := fmt.Sprint(r.SegmentationID)
		switch {
		case r.Type.IsTunnel():
			all = append(all, claim{key("claim", string(r.Type), id), "segmentation_id", string(r.Type) + " id " + id})
		case r.Type == transport.VLAN:
			what := "VLAN " + id + " on " + r.PhysicalNetwork
			all = append(all, claim{key("claim", "vlan", r.PhysicalNetwork, id), "segmentation_id", what})
		case r.Type == transport.Flat:
			what := "the untagged segment of " + r.PhysicalNetwork
			all = append(all, claim{key("claim", "flat", r.PhysicalNetwork), "physical_network", what})
		}
	case Host:
		k := key("claim", "tunnel", hex.EncodeToString(r.TunnelIP.AsSlice()))
		all = append(all, claim{k, "tunnel_ip", r.TunnelIP.String()})
	case Port:
		on := " on network " + r.Network
		all = append(all, claim{key("claim", "mac", r.Network, hex.EncodeToString(r.MAC[:])), "mac", r.MAC.String() + on})
		for i, ip := range r.IPs {
			k := key("claim", "ip", r.Network, hex.EncodeToString(ip.AsSlice()))
			all = append(all, claim{k, element("ips", i), ip.String() + on})
		}
	case Trunk:
		for _, u := range references(r) {
			all = append(all, claim{trunkClaimKey(u.to.ID), u.field, u.to.String()})
		}
	}
	return all
}

// write sets a key, or deletes it if value is nil.
type write struct {
	key   string
	value []byte
}

// keys returns every key that exists for r, with its value: claims, uses, the host's copy, and last the record.
func (r record) keys() []write {
	ref, value := r.ref(), r.encode()
	var all []write
	for _, c := range claims(r.resource) {
		all = append(all, write{c.key, encode(owner{ref.ID})})
	}
	port, isPort := r.resource.(Port)
	seen := map[Ref]bool{}
	for _, u := range references(r.resource) {
		if seen[u.to] || u.to.Kind == KindPort { // A trunk's claims say which ports it uses.
			continue
		}
		seen[u.to] = true
		use := write{useKey(u.to, ref), []byte("{}")}
		if isPort && u.to.Kind == KindNetwork {
			use.value = encode(portAddresses{Host: r.host(), MAC: port.MAC, IPs: port.IPs})
		} else if isPort && u.to.Kind == KindSecurityGroup {
			use.value = encode(portAddresses{MAC: port.MAC, IPs: port.IPs, AllowedAddressPairs: port.AllowedAddressPairs})
		}
		all = append(all, use)
	}
	if trunk, isTrunk := r.resource.(Trunk); isTrunk && r.host() != "" {
		all = append(all, write{boundKey(r.host(), KindTrunk, trunk.Port), value})
	} else if r.host() != "" {
		all = append(all, write{boundKey(r.host(), KindPort, ref.ID), value})
	}
	return append(all, write{recordKey(ref), value})
}

package names

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

const (
	// ttlSeconds is short, since ports come and go.
	ttlSeconds = 10
	// MaxQueryBytes bounds the work that one query can cause.
	MaxQueryBytes = 4096
)

// Directory answers queries from the Entries. It does no I/O. The zero value is empty.
type Directory struct {
	entries map[EntryKey]Entry
	// ports lists the ports that have a host name or an address, on one network.
	ports map[indexKey][]string
}

type indexKey struct {
	network, hostname string
	addr              netip.Addr
}

func indexKeys(network string, e Entry) []indexKey {
	keys := []indexKey{{network: network, hostname: e.Hostname}}
	for _, addr := range e.Addrs {
		keys = append(keys, indexKey{network: network, addr: addr})
	}
	return keys
}

// Set takes in a port's entry, or with false its end.
func (d *Directory) Set(key EntryKey, e Entry, exists bool) {
	if d.entries == nil {
		d.entries, d.ports = map[EntryKey]Entry{}, map[indexKey][]string{}
	}
	for _, k := range indexKeys(key.Network, d.entries[key]) {
		if d.ports[k] = slices.DeleteFunc(d.ports[k], func(port string) bool { return port == key.Port }); len(d.ports[k]) == 0 {
			delete(d.ports, k)
		}
	}
	if delete(d.entries, key); !exists || e.Hostname == "" {
		return
	}
	d.entries[key] = e
	for _, k := range indexKeys(key.Network, e) {
		d.ports[k] = append(d.ports[k], key.Port)
	}
}

// Parse returns the query in a message. It fails for anything that takes no answer.
func Parse(message []byte) (*dns.Msg, error) {
	query := new(dns.Msg)
	if len(message) > MaxQueryBytes {
		return nil, fmt.Errorf("the query takes %d bytes and the limit is %d", len(message), MaxQueryBytes)
	} else if err := query.Unpack(message); err != nil {
		return nil, err
	} else if query.Response {
		return nil, errors.New("the message is a response")
	}
	return query, nil
}

// Reply returns an empty answer to a query.
func Reply(query *dns.Msg, code int) *dns.Msg {
	reply := new(dns.Msg).SetRcode(query, code)
	reply.RecursionAvailable = true
	if opt := query.IsEdns0(); opt != nil {
		reply.SetEdns0(MaxQueryBytes, opt.Do())
	}
	return reply
}

// Answer returns the reply to a guest that has a view, or nil if the name is for other servers to answer.
func (d *Directory) Answer(view View, query *dns.Msg) *dns.Msg {
	switch opt := query.IsEdns0(); {
	case query.Opcode != dns.OpcodeQuery:
		return Reply(query, dns.RcodeNotImplemented)
	case len(query.Question) != 1:
		return Reply(query, dns.RcodeFormatError)
	case opt != nil && opt.Version() != 0:
		return Reply(query, dns.RcodeBadVers)
	}
	q := query.Question[0]
	if q.Qclass != dns.ClassINET && q.Qclass != dns.ClassANY || q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR {
		return Reply(query, dns.RcodeRefused)
	}
	reply, name := Reply(query, dns.RcodeNameError), strings.ToLower(q.Name)
	addr, complete := reversed(name), true
	for _, z := range view {
		apex := z.Domain + "."
		switch {
		case z.Domain == "":
		case dns.IsSubDomain(apex, name):
			d.addAddresses(reply, z, strings.TrimSuffix(name, "."+apex))
			if name == apex || slices.ContainsFunc(view, func(other Zone) bool { return strings.HasSuffix(other.Domain+".", "."+name) }) {
				reply.Rcode = dns.RcodeSuccess // It has no records, but there are names beneath it.
			}
		case slices.ContainsFunc(z.Subnets, func(p netip.Prefix) bool { return p.Contains(addr) }):
			d.addPointers(reply, z, addr)
		default:
			continue
		}
		reply.Authoritative, complete = reply.Authoritative || z.Domain != "", complete && z.Known
	}
	switch {
	case len(reply.Answer) > 0:
		return reply
	case !complete: // The name may be a tenant's, so it is neither denied nor shown to others.
		return Reply(query, dns.RcodeServerFailure)
	case reply.Authoritative:
		return reply
	}
	return nil
}

func header(q dns.Question, kind uint16) dns.RR_Header {
	return dns.RR_Header{Name: q.Name, Rrtype: kind, Class: dns.ClassINET, Ttl: ttlSeconds}
}

func wants(q dns.Question, kind uint16) bool { return q.Qtype == kind || q.Qtype == dns.TypeANY }

func (d *Directory) addAddresses(reply *dns.Msg, z Zone, hostname string) {
	q := reply.Question[0]
	for _, port := range d.ports[indexKey{network: z.Network, hostname: hostname}] {
		reply.Rcode = dns.RcodeSuccess
		for _, addr := range d.entries[EntryKey{z.Network, port}].Addrs {
			if addr.Is4() && wants(q, dns.TypeA) {
				reply.Answer = append(reply.Answer, &dns.A{Hdr: header(q, dns.TypeA), A: addr.AsSlice()})
			} else if addr.Is6() && wants(q, dns.TypeAAAA) {
				reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header(q, dns.TypeAAAA), AAAA: addr.AsSlice()})
			}
		}
	}
}

func (d *Directory) addPointers(reply *dns.Msg, z Zone, addr netip.Addr) {
	q := reply.Question[0]
	for _, port := range d.ports[indexKey{network: z.Network, addr: addr}] {
		if reply.Rcode = dns.RcodeSuccess; wants(q, dns.TypePTR) {
			reply.Answer = append(reply.Answer, &dns.PTR{Hdr: header(q, dns.TypePTR), Ptr: d.entries[EntryKey{z.Network, port}].Hostname + "." + z.Domain + "."})
		}
	}
}

// reversed returns the address that a name under in-addr.arpa or ip6.arpa stands for. It is invalid for any other name.
func reversed(name string) (addr netip.Addr) {
	labels := dns.SplitDomainName(name)
	slices.Reverse(labels)
	switch {
	case len(labels) == 2+4 && strings.HasSuffix(name, ".in-addr.arpa."):
		addr, _ = netip.ParseAddr(strings.Join(labels[2:], "."))
	case len(labels) == 2+32 && strings.HasSuffix(name, ".ip6.arpa."):
		var groups []string
		for group := range slices.Chunk(labels[2:], 4) {
			groups = append(groups, strings.Join(group, ""))
		}
		addr, _ = netip.ParseAddr(strings.Join(groups, ":"))
	}
	return addr
}

// Pack encodes a reply, and cuts it to what the asker can take in a datagram of at most room bytes. Zero room is TCP.
func Pack(query, reply *dns.Msg, room int) ([]byte, error) {
	limit := dns.MaxMsgSize
	if opt := query.IsEdns0(); room > 0 && opt != nil {
		limit = min(room, int(opt.UDPSize()))
	} else if room > 0 {
		limit = dns.MinMsgSize
	}
	reply.Truncate(limit)
	return reply.Pack()
}

package connections

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/conntrack"
	"github.com/ovsagentd/ovsagentd/internal/feature/firewall"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
)

// Fingerprint stands for a connection's protocol, addresses and ports, and is the same at both ends.
type Fingerprint string

func (c Connection) fingerprint() Fingerprint {
	a, b := netip.AddrPortFrom(c.LocalAddress, c.LocalPort), netip.AddrPortFrom(c.RemoteAddress, c.RemotePort)
	if a.Compare(b) > 0 {
		a, b = b, a
	}
	sum := sha256.Sum256(fmt.Append(nil, c.Protocol, c.ICMPID, a, b))
	return Fingerprint(base64.RawURLEncoding.EncodeToString(sum[:9]))
}

// Inquiry asks a host which of some of its ports have which of some connections.
type Inquiry struct {
	Host        string        `json:"-"`
	Ports       []string      `json:"ports"`
	Connections []Fingerprint `json:"connections"`
}

// Confirmation is the answer to an Inquiry. It has an entry for each port whose connections are tracked and could be read.
type Confirmation map[string][]Fingerprint

// Inquiries returns what to ask the hosts of the Candidates. Each is small enough for a question over NATS.
func (l *List) Inquiries() (all []Inquiry) {
	const maxBytes, quoting = 12 << 10, 3
	latest, size := map[string]int{}, map[string]int{}
	for _, c := range l.Connections {
		for _, candidate := range c.Candidates {
			host := candidate.Host
			if size[host] == 0 || size[host] > maxBytes {
				all, latest[host], size[host] = append(all, Inquiry{Host: host}), len(all), 0
			}
			q, id := &all[latest[host]], c.fingerprint()
			q.Connections, size[host] = append(q.Connections, id), size[host]+len(id)+quoting
			if !slices.Contains(q.Ports, candidate.Port) {
				q.Ports, size[host] = append(q.Ports, candidate.Port), size[host]+len(candidate.Port)+quoting
			}
		}
	}
	return all
}

// Confirmer returns what answers q for the tracked ports of one zone, by id, when it is shown that zone's entries.
func (q Inquiry) Confirmer(ports map[string]pipeline.Port) (_ Confirmation, visit func(conntrack.Entry)) {
	answer, ends, asked := Confirmation{}, map[pipeline.Key]string{}, map[Fingerprint]bool{}
	for id, p := range ports {
		answer[id], ends[firewall.EndOf(p.Key, p.MAC)] = []Fingerprint{}, id
	}
	for _, id := range q.Connections {
		asked[id] = true
	}
	return answer, func(e conntrack.Entry) {
		for _, half := range e.Label {
			if port, named := ends[half]; named {
				if id := connectionOf(e, true).fingerprint(); asked[id] {
					answer[port] = append(answer[port], id)
				}
			}
		}
	}
}

// Confirm takes in a host's answer, which is nil if it gave none.
func (l *List) Confirm(q Inquiry, answer Confirmation) {
	for i := range l.Connections {
		c := &l.Connections[i]
		isAsked := func(p Peer) bool { return p.Host == q.Host && slices.Contains(q.Ports, p.Port) }
		if !slices.ContainsFunc(c.Candidates, isAsked) || !slices.Contains(q.Connections, c.fingerprint()) {
			continue
		}
		for _, candidate := range c.Candidates {
			switch has, tracked := answer[candidate.Port]; {
			case !isAsked(candidate) || !tracked || c.Peer.Confirmed:
			case slices.Contains(has, c.fingerprint()):
				c.Peer = candidate
				c.Peer.Confirmed = true
			// An attempt that nobody has answered is on its way to whoever has the address.
			case c.Peer.Port == candidate.Port && (c.Direction == In || c.State != "syn_sent"):
				c.Peer = Peer{Disowned: true}
			}
		}
		if c.Candidates = slices.DeleteFunc(c.Candidates, isAsked); c.Peer.Confirmed {
			c.Candidates = nil
		}
	}
}

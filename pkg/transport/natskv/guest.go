package natskv

import (
	"net/netip"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// This file has what networks and ports tell guests: names, IPv6 modes and metadata.

const (
	maxLabel = 63
	// maxDomain leaves room for a label and its dot.
	maxDomain   = 253 - maxLabel - 1
	maxSSHKeys  = 16
	maxSSHKey   = 4096
	maxUserData = 64 << 10
)

var dnsLabel = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

const labelAdvice = "up to 63 letters, digits and '-', which cannot come first or last"

func domainExtension() schema.Extension[Network] {
	x := schema.NewExtension("dns",
		func(n *Network) (domain string) {
			domain, n.Domain = n.Domain, ""
			return domain
		},
		func(n *Network, domain string) { n.Domain = domain })
	x.Check = func(c *schema.Checker, n *Network) {
		if n.Domain == "" {
			return
		}
		if n.Domain = strings.TrimSuffix(lower(n.Domain), "."); len(n.Domain) > maxDomain {
			c.Fail("domain", "has %d characters; the limit is %d", len(n.Domain), maxDomain)
			return
		}
		for label := range strings.SplitSeq(n.Domain, ".") {
			if !dnsLabel.MatchString(label) {
				c.Fail("domain", "%.64q is no DNS name; between its dots, use %s", n.Domain, labelAdvice)
				return
			}
		}
	}
	return x
}

func domainNeeds(n Network) []schema.Need {
	if n.Domain == "" {
		return nil
	}
	return []schema.Need{{Feature: schema.FeatureDNS, Field: "domain"}}
}

func networkNotes(n Network, _ []string) []kv.Write {
	note := schema.Note{Domain: n.Domain, IPv6Modes: map[netip.Prefix]transport.IPv6Mode{}}
	for _, s := range n.Subnets {
		if s.IPv6Mode != "" {
			note.IPv6Modes[s.CIDR.Prefix] = transport.IPv6Mode(s.IPv6Mode)
		}
	}
	if note.Domain == "" && len(note.IPv6Modes) == 0 {
		return nil
	}
	return []kv.Write{note.To(schema.ForNetwork, n.ID, schema.Ref{Kind: schema.KindNetwork, ID: n.ID})}
}

// guest is the extension that holds what a port's guest is told.
type guest struct {
	// MAC keeps the rest from a later port of the same id, if a writer that knows no extensions made that.
	MAC      transport.MAC `json:"mac,omitzero"`
	Hostname string        `json:"hostname,omitempty"`
	SSHKeys  []string      `json:"ssh_keys,omitempty"`
	UserData string        `json:"user_data,omitempty"`
}

func (p Port) hasGuestData() bool { return p.Hostname != "" || len(p.SSHKeys) > 0 || p.UserData != "" }

func guestExtension() schema.Extension[Port] {
	x := schema.NewExtension("guest",
		func(p *Port) (g guest) {
			if p.hasGuestData() {
				g = guest{p.MAC, p.Hostname, p.SSHKeys, p.UserData}
			}
			p.Hostname, p.SSHKeys, p.UserData = "", nil, ""
			return g
		},
		func(p *Port, g guest) {
			if g.MAC == p.MAC {
				p.Hostname, p.SSHKeys, p.UserData = g.Hostname, g.SSHKeys, g.UserData
			}
		})
	x.Check = checkGuest
	return x
}

// checkGuest quotes neither keys nor user data, which may hold secrets.
func checkGuest(c *schema.Checker, p *Port) {
	if p.Hostname = lower(p.Hostname); p.Hostname != "" && !dnsLabel.MatchString(p.Hostname) {
		c.Fail("hostname", "%.64q is no host name; use %s. The rest of the name is the network's domain", p.Hostname, labelAdvice)
	}
	p.SSHKeys = schema.Each(c, "ssh_keys", p.SSHKeys, maxSSHKeys, func(field, key string) string {
		switch key = strings.TrimSpace(key); {
		case len(key) > maxSSHKey:
			c.Fail(field, "has %d bytes; the limit is %d", len(key), maxSSHKey)
		case key == "" || strings.ContainsFunc(key, unicode.IsControl):
			c.Fail(field, "is not one line of text; give a public key, as in authorized_keys")
		}
		return key
	})
	if len(p.UserData) > maxUserData {
		c.Fail("user_data", "has %d bytes; the limit is %d", len(p.UserData), maxUserData)
	} else if !utf8.ValidString(p.UserData) {
		c.Fail("user_data", "is not UTF-8")
	}
}

func guestNeeds(p Port) []schema.Need {
	need := schema.Need{Feature: schema.FeatureMetadata}
	switch {
	case p.UserData != "":
		need.Field = "user_data"
	case len(p.SSHKeys) > 0:
		need.Field = "ssh_keys"
	case p.Hostname != "":
		need.Field = "hostname"
	default:
		return nil
	}
	return []schema.Need{need}
}

func portNotes(p Port, hosts []string) (all []kv.Write) {
	ref := schema.Ref{Kind: schema.KindPort, ID: p.ID}
	station := schema.Note{MAC: p.MAC, Hostname: p.Hostname, Unsecured: !isOn(p.PortSecurity)}
	station.Pairs = convert(p.AllowedAddressPairs, func(pair AddressPair) netip.Prefix { return pair.IP.Prefix })
	if station.Hostname != "" || station.Unsecured || len(station.Pairs) > 0 {
		all = append(all, station.To(schema.ForStations, p.Network, ref))
	}
	if !p.hasGuestData() {
		return all
	}
	for _, host := range hosts {
		all = append(all, schema.Note{MAC: p.MAC, Hostname: p.Hostname, SSHKeys: p.SSHKeys, UserData: p.UserData}.To(schema.ForHost, host, ref))
	}
	return all
}

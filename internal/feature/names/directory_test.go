package names_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/ovsagentd/ovsagentd/internal/feature/names"
)

func zone(network, domain string, subnets ...string) names.Zone {
	z := names.Zone{Network: network, Domain: domain, Known: true}
	for _, s := range subnets {
		z.Subnets = append(z.Subnets, netip.MustParsePrefix(s))
	}
	return z
}

func set(d *names.Directory, network, port, hostname string, addrs ...string) {
	e := names.Entry{Hostname: hostname}
	for _, addr := range addrs {
		e.Addrs = append(e.Addrs, netip.MustParseAddr(addr))
	}
	d.Set(names.EntryKey{Network: network, Port: port}, e, true)
}

// cloud has another tenant, with the same domain and subnet as the view's first zone.
func cloud() (*names.Directory, names.View) {
	d := new(names.Directory)
	set(d, "front", "a", "web", "10.1.0.2", "fd00::2")
	set(d, "back", "b", "db", "10.2.0.2")
	set(d, "other", "c", "secret", "10.1.0.99")
	set(d, "other", "d", "web", "10.1.0.99")
	return d, names.View{zone("front", "shop.internal", "10.1.0.0/24", "fd00::/64"), zone("back", "back.eu.shop.internal", "10.2.0.0/24")}
}

func ask(d *names.Directory, view names.View, name string, kind uint16) string {
	reply := d.Answer(view, new(dns.Msg).SetQuestion(name, kind))
	if reply == nil {
		return "forwarded"
	}
	text := dns.RcodeToString[reply.Rcode]
	for _, rr := range reply.Answer {
		text += " " + dns.Field(rr, 1)
	}
	return text
}

func TestAnswers(t *testing.T) {
	d, view := cloud()
	reverse6, _ := dns.ReverseAddr("fd00::2")
	for _, c := range []struct {
		name string
		kind uint16
		want string
	}{
		{"wEb.Shop.internal.", dns.TypeA, "NOERROR 10.1.0.2"},
		{"web.shop.internal.", dns.TypeANY, "NOERROR 10.1.0.2 fd00::2"},
		{"db.back.eu.shop.internal.", dns.TypeA, "NOERROR 10.2.0.2"},
		{"db.back.eu.shop.internal.", dns.TypeAAAA, "NOERROR"},
		{"shop.internal.", dns.TypeA, "NOERROR"},
		{"eu.shop.internal.", dns.TypeA, "NOERROR"},
		{"db.shop.internal.", dns.TypeA, "NXDOMAIN"},
		{"x.web.shop.internal.", dns.TypeA, "NXDOMAIN"},
		{"secret.shop.internal.", dns.TypeA, "NXDOMAIN"},
		{"99.0.1.10.in-addr.arpa.", dns.TypePTR, "NXDOMAIN"},
		{"2.0.1.10.IN-ADDR.arpa.", dns.TypePTR, "NOERROR web.shop.internal."},
		{reverse6, dns.TypePTR, "NOERROR web.shop.internal."},
		{"shop.internal.", dns.TypeAXFR, "REFUSED"},
		{"2.0.3.10.in-addr.arpa.", dns.TypePTR, "forwarded"},
		{"workshop.internal.", dns.TypeA, "forwarded"},
		{`web\.shop.internal.`, dns.TypeA, "forwarded"},
		{".", dns.TypeNS, "forwarded"},
	} {
		if got := ask(d, view, c.name, c.kind); got != c.want {
			t.Errorf("%s %s: got %s, want %s", c.name, dns.TypeToString[c.kind], got, c.want)
		}
	}
}

func TestANameThatMayBeATenantsIsNeitherDeniedNorForwarded(t *testing.T) {
	d, view := cloud()
	view[0].Known = false
	if got := ask(d, view, "new.shop.internal.", dns.TypeA) + ", " + ask(d, view, "example.org.", dns.TypeA); got != "SERVFAIL, forwarded" {
		t.Errorf("with a zone's ports unknown: %s", got)
	}
	if got := ask(d, append(view, names.Zone{}), "example.org.", dns.TypeA); got != "SERVFAIL" {
		t.Errorf("with a zone's domain unknown: %s", got)
	}
}

func TestNamesFollowTheirPorts(t *testing.T) {
	d, view := cloud()
	want := func(want string) {
		t.Helper()
		if got := ask(d, view, "web.shop.internal.", dns.TypeA) + ", " + ask(d, view, "2.0.1.10.in-addr.arpa.", dns.TypePTR); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	set(d, "front", "e", "web", "10.1.0.3")
	want("NOERROR 10.1.0.2 10.1.0.3, NOERROR web.shop.internal.")
	set(d, "front", "a", "www", "10.1.0.2")
	want("NOERROR 10.1.0.3, NOERROR www.shop.internal.")
	d.Set(names.EntryKey{Network: "front", Port: "a"}, names.Entry{}, false)
	d.Set(names.EntryKey{Network: "front", Port: "e"}, names.Entry{}, false)
	want("NXDOMAIN, NXDOMAIN")
}

func TestALongAnswerIsCutToWhatTheAskerTakes(t *testing.T) {
	d, view := cloud()
	for i := range 200 {
		set(d, "front", fmt.Sprint(i), "pool", fmt.Sprint("10.1.0.", i))
	}
	for _, c := range []struct{ edns, room, most int }{{0, 1400, 512}, {1232, 1400, 1232}, {4096, 1400, 1400}, {512, 0, dns.MaxMsgSize}} {
		query, got := new(dns.Msg).SetQuestion("pool.shop.internal.", dns.TypeA), new(dns.Msg)
		if c.edns > 0 {
			query.SetEdns0(uint16(c.edns), false)
		}
		packed, err := names.Pack(query, d.Answer(view, query), c.room)
		if err != nil || got.Unpack(packed) != nil || len(packed) > c.most || got.Truncated != (c.room > 0) || (got.IsEdns0() != nil) != (c.edns > 0) {
			t.Errorf("%+v: %d bytes, truncated %t, %v", c, len(packed), got.Truncated, err)
		}
	}
}

func FuzzQuery(f *testing.F) {
	reverse6, _ := dns.ReverseAddr("fd00::2")
	for _, name := range []string{"web.shop.internal.", "secret.shop.internal.", "99.0.1.10.in-addr.arpa.", reverse6, "example.org."} {
		packed, _ := new(dns.Msg).SetQuestion(name, dns.TypeANY).SetEdns0(1232, true).Pack()
		f.Add(packed)
	}
	d, view := cloud()
	f.Fuzz(func(t *testing.T, message []byte) {
		query, err := names.Parse(message)
		if err != nil {
			return
		}
		reply, got := d.Answer(view, query), new(dns.Msg)
		if reply == nil {
			_ = query.Question[0] // The forwarders are asked that.
			return
		}
		packed, err := names.Pack(query, reply, 1400)
		if err != nil || got.Unpack(packed) != nil || len(packed) > 1400 || got.Id != query.Id || !got.Response {
			t.Fatalf("the reply is %x: %v", packed, err)
		}
		for _, rr := range got.Answer {
			if data := dns.Field(rr, 1); data == "10.1.0.99" || strings.HasPrefix(data, "secret") {
				t.Errorf("the reply has another tenant's %s", rr)
			}
		}
	})
}

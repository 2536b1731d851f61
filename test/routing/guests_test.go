package routing_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/mdlayher/ndp"
	"github.com/miekg/dns"

	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// metadataAddress is an address of the lab. Nothing is ever sent to the default one.
const metadataAddress = "198.18.255.254"

// dial opens a connection from inside a VM.
func dial(vm *lab.VM) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		err = vm.Do(func() error {
			conn, err = new(net.Dialer).DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
}

// dig asks as dig does, with a cookie. It repeats a query that gets no answer or a failure, as any resolver does.
func dig(t *testing.T, vm *lab.VM, network, server, name string, kind uint16) (code int, answers []string) {
	t.Helper()
	query := new(dns.Msg).SetQuestion(name, kind).SetEdns0(1232, false)
	query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "24a5ac1223344556"}}
	var reply *dns.Msg
	labtest.Eventually(t, func() error {
		conn, err := dial(vm)(t.Context(), network, net.JoinHostPort(server, "53"))
		if err != nil {
			return err
		}
		defer conn.Close()
		if reply, _, err = new(dns.Client).ExchangeWithConn(query, &dns.Conn{Conn: conn}); err == nil && reply.Rcode == dns.RcodeServerFailure {
			return errors.New("SERVFAIL")
		}
		return err
	})
	if reply.Question[0] != query.Question[0] {
		t.Errorf("the answer to %s has the question %v", name, reply.Question)
	}
	for _, rr := range reply.Answer {
		answers = append(answers, dns.Field(rr, 1))
	}
	return reply.Rcode, answers
}

func fetch(t *testing.T, vm *lab.VM, path string) (status int, body string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DialContext: dial(vm), DisableKeepAlives: true}, Timeout: lab.Patience}
	response := labtest.Get(client.Get("http://" + metadataAddress + path))(t) //nolint:bodyclose // The next line does.
	defer response.Body.Close()
	return response.StatusCode, string(labtest.Get(io.ReadAll(response.Body))(t))
}

// startForwarder serves one name on the management wire, which only hosts can reach.
func startForwarder(t *testing.T, l *lab.Lab) string {
	t.Helper()
	conn := labtest.Get(net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(l.Addr, 0))))(t)
	started := make(chan struct{})
	server := &dns.Server{PacketConn: conn, NotifyStartedFunc: func() { close(started) }, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
		if query.Question[0].Name == "www.example.org." {
			rr, _ := dns.NewRR("www.example.org. 60 A 192.0.2.80")
			reply.Rcode, reply.Answer = dns.RcodeSuccess, []dns.RR{rr}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() { _ = server.Shutdown() })
	return conn.LocalAddr().String()
}

func TestAGuestGetsAllThatItNeedsToBoot(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, NoAgents: true})
	config := fmt.Sprintf("{metadata: {address: %s}, dns: {forwarders: [%q]}}", metadataAddress, startForwarder(t, c.Lab))
	for _, h := range c.Hosts {
		h.Configure(config)
		h.StartAgent()
	}
	userData := "#cloud-config\n" + strings.Repeat("# a line of a long file\n", 2500)
	c.Applyf(`
networks:
  - {id: front, type: vxlan, domain: front.internal, subnets: [{cidr: 10.1.0.0/24, gateway: 10.1.0.1}, {cidr: "fd00:1::/64", gateway: "fd00:1::1", ipv6_mode: slaac}]}
  - {id: back, type: vxlan, domain: back.internal, subnets: [{cidr: 10.2.0.0/24, gateway: 10.2.0.1}, {cidr: "fd00:2::/80", gateway: "fd00:2::1", ipv6_mode: dhcpv6-stateful}]}
  - {id: other, type: vxlan, domain: front.internal, subnets: [{cidr: 10.1.0.0/24}]}
routers: [{id: main, networks: [front, back]}]
security_groups:
  - {id: closed}
  - {id: open, rules: [{direction: egress, ethertype: IPv6}, {direction: ingress, ethertype: IPv6}]}
ports:
  - {id: web_1, network: front, host: h1, mac: "02:00:00:00:00:01", ips: [10.1.0.2, "fd00:1::ff:fe00:1"], security_groups: [open],
     ssh_keys: [ssh-ed25519 AAAA one], user_data: %q}
  - {id: p-42, hostname: DB, network: back, host: h2, ips: [10.2.0.2, "fd00:2::2"], security_groups: [open]}
  - {id: old, network: back, host: h1, ips: [10.2.0.3], security_groups: [closed]}
  - {id: stranger, network: other, host: h1, mac: "02:00:00:00:00:01", ips: [10.1.0.2], security_groups: [closed]}`, userData)
	web, stranger := c.UnpluggedVM("web_1", cloudtest.NoAddrs), c.UnpluggedVM("stranger", cloudtest.NoAddrs)
	labtest.Get(web.Exec("sysctl", "-w", "net.ipv6.conf.eth0.accept_ra=1", "net.ipv6.conf.eth0.autoconf=1"))(t)
	labtest.Must(t, errors.Join(web.Plug(), stranger.Plug()))
	db, old := c.UpVM("p-42"), c.UpVM("old")
	c.WaitUp("web_1", "stranger")

	t.Run("DHCP names the resolver and the guest", func(t *testing.T) {
		for vm, want := range map[*lab.VM]string{web: "[10.1.0.1] web-1.front.internal", stranger: "[169.254.0.53] stranger.front.internal"} {
			lease := labtest.Get(vm.DHCP(lab.Patience))(t)
			if got := fmt.Sprint(lease.Ack.DNS(), " ", lease.Ack.HostName()); got != want {
				t.Errorf("%s is told %s, want %s", vm.Name, got, want)
			}
			for _, route := range lease.Ack.ClasslessStaticRoute() {
				if route.Router.IsUnspecified() {
					labtest.Get(vm.Exec("ip", "route", "add", route.Dest.String(), "dev", "eth0"))(t)
				}
			}
		}
	})
	t.Run("an advertisement gives it an IPv6 address and a route", func(t *testing.T) {
		labtest.WantReach(t, db, pingOf("fd00:1::ff:fe00:1"))
	})
	t.Run("a solicitation is answered to its sender alone", func(t *testing.T) {
		isAdvert := func(p inet.Packet) bool { return p.Protocol == ipproto.ICMPv6 && p.Payload[0] == match.RouterAdvert }
		leaked := packets(t, web, func(p inet.Packet) bool { return isAdvert(p) && bytes.Contains(p.Payload, addr("fd00:2::").AsSlice()) })
		for from, to := range map[string]string{"::": "ff02::1", "fe80::1234": "fe80::1234"} {
			adverts := packets(t, old, func(p inet.Packet) bool { return isAdvert(p) && p.Dst == addr(to) })
			labtest.Must(t, old.Send(inet.Discovery(inet.Packet{SrcMAC: old.MAC, Src: addr(from), Dst: addr("ff02::2")}, &ndp.RouterSolicitation{})))
			a := labtest.Get(ndp.ParseMessage(first(t, adverts).Payload))(t).(*ndp.RouterAdvertisement)
			if !a.ManagedConfiguration || a.RouterLifetime == 0 || !slices.ContainsFunc(a.Options, func(o ndp.Option) bool {
				p, ok := o.(*ndp.PrefixInformation)
				return ok && p.Prefix == addr("fd00:2::") && p.PrefixLength == 80 && p.OnLink && !p.AutonomousAddressConfiguration
			}) {
				t.Errorf("the advertisement for a stateful /80 is %+v", a)
			}
		}
		labtest.WantSilence(t, "an advertisement crossed the router", leaked)
	})
	t.Run("it resolves the names of its router's networks, and no others", func(t *testing.T) {
		for _, q := range []struct {
			vm           *lab.VM
			server, name string
			kind         uint16
			want         string
		}{
			{web, "10.1.0.1", "dB.BaCk.internal.", dns.TypeA, "NOERROR [10.2.0.2]"},
			{web, "fd00:1::1", "db.back.internal.", dns.TypeAAAA, "NOERROR [fd00:2::2]"},
			{old, "10.2.0.1", "web-1.front.internal.", dns.TypeA, "NOERROR [10.1.0.2]"},
			{web, "10.1.0.1", "old.back.internal.", dns.TypeAAAA, "NOERROR []"},
			{web, "10.1.0.1", "2.0.2.10.in-addr.arpa.", dns.TypePTR, "NOERROR [db.back.internal.]"},
			{web, "10.1.0.1", labtest.Get(dns.ReverseAddr("fd00:2::2"))(t), dns.TypePTR, "NOERROR [db.back.internal.]"},
			{web, "10.1.0.1", "www.example.org.", dns.TypeA, "NOERROR [192.0.2.80]"},
			{web, "10.1.0.1", "stranger.front.internal.", dns.TypeA, "NXDOMAIN []"},
			{stranger, "169.254.0.53", "web-1.front.internal.", dns.TypeA, "NXDOMAIN []"},
			{stranger, "169.254.0.53", "db.back.internal.", dns.TypeA, "NXDOMAIN []"},
			{stranger, "169.254.0.53", "2.0.1.10.in-addr.arpa.", dns.TypePTR, "NOERROR [stranger.front.internal.]"},
		} {
			for _, network := range []string{"udp", "tcp"} {
				if code, answers := dig(t, q.vm, network, q.server, q.name, q.kind); fmt.Sprint(dns.RcodeToString[code], " ", answers) != q.want {
					t.Errorf("%s asks for %s over %s: got %s %v, want %s", q.vm.Name, q.name, network, dns.RcodeToString[code], answers, q.want)
				}
			}
		}
	})
	t.Run("it gets its own metadata, and nobody else does", func(t *testing.T) {
		for _, path := range []string{"/openstack/latest/user_data", "/2009-04-04/user-data"} {
			if status, body := fetch(t, web, path); status != http.StatusOK || body != userData {
				t.Errorf("%s: status %d, with %d bytes of %d", path, status, len(body), len(userData))
			}
			// It has the same MAC and address, on the same host.
			if status, body := fetch(t, stranger, path); status != http.StatusNotFound {
				t.Errorf("another guest got %s: status %d, %.40q", path, status, body)
			}
		}
		if _, body := fetch(t, web, "/openstack/latest/meta_data.json"); !strings.Contains(body, `"hostname":"web-1.front.internal"`) || !strings.Contains(body, "AAAA one") {
			t.Errorf("its metadata is %s", body)
		}
		if _, body := fetch(t, db, "/latest/meta-data/hostname"); body != "db.back.internal" {
			t.Errorf("the other host's guest is told that it is %q", body)
		}
		if log := c.Hosts[0].Agent.Log() + c.Hosts[0].CLI("explain", "web_1"); strings.Contains(log, "a line of a long file") {
			t.Error("the user data is in the log, or in what explain says")
		}
	})
}

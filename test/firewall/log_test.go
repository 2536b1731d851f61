package firewall_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/internal/firewalllog"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func logging(what, group string) string {
	return strings.Replace(group, "rules:", "log: "+what+", rules:", 1)
}

// logReader has the records that the hosts have published.
type logReader struct {
	mu      sync.Mutex
	records []firewalllog.Record
}

func (s *site) readLog() *logReader {
	r, conn := &logReader{}, labtest.Get(nats.Connect(s.URL))(s.t)
	s.t.Cleanup(conn.Close)
	labtest.Get(conn.Subscribe("ovsagentd.log.v1.h1.*", func(m *nats.Msg) {
		var record firewalllog.Record
		if err := json.Unmarshal(m.Data, &record); err != nil || !strings.HasSuffix(m.Subject, "."+record.Port) || record.Version != 1 {
			s.t.Errorf("%s has %s: %v", m.Subject, m.Data, err)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.records = append(r.records, record)
	}))(s.t)
	labtest.Must(s.t, conn.Flush())
	return r
}

// to returns in words the records of a port's packets for a range of destination ports, and all that it has left out.
func (r *logReader) to(port int, low, high uint16) (lines []string, leftOut uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, x := range r.records {
		if x.Port != idOf(port) {
			continue
		}
		if leftOut += x.LeftOut; x.DestinationPort != nil && low <= *x.DestinationPort && *x.DestinationPort <= high {
			lines = append(lines, fmt.Sprint(x.Verdict, " ", x.Direction, " ", x.Group, " ", x.Protocol, " ", x.Source, " ", *x.DestinationPort))
		}
	}
	return lines, leftOut
}

func (r *logReader) want(t *testing.T, port int, low, high uint16, want ...string) {
	t.Helper()
	labtest.Eventually(t, func() error {
		if got, _ := r.to(port, low, high); !slices.Equal(got, want) {
			return fmt.Errorf("p%d has the records %q, want %q", port, got, want)
		}
		return nil
	})
}

func TestFirewallLog(t *testing.T) {
	quiet, web := group("quiet", allOut, ingress("protocol: udp")), group("web", ingress("protocol: udp, port_range_min: 80, port_range_max: 89, remote_group: open"))
	s := newSite(t, cloudtest.Options{Config: "network_log: {rate_limit: 5, burst_limit: 20}"},
		group("open", allOut, allIn), quiet, logging("all", web), logging("denied", group("shut")),
		logging("allowed", statelessGroup("fast", allOut, allIn)),
		port(1, "h1", in("open")), port(2, "h1", in("quiet", "web")), port(3, "h1", in("shut")), port(4, "h1", in("fast")))
	log, h := s.readLog(), s.Hosts[0]
	s.boot(1, 2, 3, 4)
	v4, v6 := family(ipv4Of), family(ipv6Of)

	// One record for each connection that the logging group allows, although the other group allows them all.
	for range 3 {
		s.wantPass("a datagram", 1, 2, udp(v4.at(1, 999), v4.at(2, 80)))
	}
	s.wantPass("a reply", 2, 1, udp(v4.at(2, 80), v4.at(1, 999)))
	s.wantPass("what only the quiet group allows", 1, 2, udp(v4.at(1, 999), v4.at(2, 90)))
	s.wantPass("IPv6", 1, 2, udp(v6.at(1, 999), v6.at(2, 81)))
	log.want(t, 2, 1, 999, "allowed ingress web udp 10.0.0.1 80", "allowed ingress web udp fd00::1 81")
	h.WaitLog(`"port":"p2","verdict":"allowed","group":"web"`)

	s.wantDrop("a datagram in", 1, 3, udp(v4.at(1, 999), v4.at(3, 22)))
	s.wantDrop("a datagram out", 3, 1, udp(v6.at(3, 999), v6.at(1, 23)))
	log.want(t, 3, 1, 999, "denied ingress shut udp 10.0.0.1 22", "denied egress shut udp fd00::3 23")

	// A stateless port gives one record for a TCP connection, and one for each datagram.
	labtest.WantReach(t, s.vm(1), lab.TCP(s.vm(4), 443))
	for range 2 {
		s.wantPass("a datagram", 1, 4, udp(v4.at(1, 999), v4.at(4, 444)))
	}
	log.want(t, 4, 443, 444, "allowed ingress fast tcp 10.0.0.1 443", "allowed ingress fast udp 10.0.0.1 444", "allowed ingress fast udp 10.0.0.1 444")

	// Beyond the rate every packet still arrives, and each is either recorded or counted.
	const flood = 80
	for n := range uint16(flood) {
		s.wantPass("one of many", 1, 4, udp(v4.at(1, 999), v4.at(4, 2000+n)))
	}
	s.wantDrop("a neighbour's datagram", 1, 3, udp(v4.at(1, 999), v4.at(3, 1024)))
	log.want(t, 3, 1024, 1024, "denied ingress shut udp 10.0.0.1 1024")
	labtest.Eventually(t, func() error {
		// The guest's own multicast reports may have been left out too.
		if got, leftOut := log.to(4, 2000, 2999); len(got)+int(leftOut) < flood || len(got)+int(leftOut) > flood+10 {
			return fmt.Errorf("%d records and %d left out, of %d", len(got), leftOut, flood)
		}
		return nil
	})

	for _, c := range []struct{ want, command string }{
		{"denied (web), up to 5 records a second; allowed (web)", "explain p2"},
		{"allowed by group", "trace --from p1 --to 10.0.0.2 --udp 80"},
		{"reaches port p2", "trace --from p1 --to 10.0.0.2 --udp 80"},
		{"no ingress rule of its security groups (shut)", "trace --from p1 --to 10.0.0.3 --udp 80"},
		{"log: all", "get security-group web -o yaml"},
	} {
		if got := h.Try(strings.Fields(c.command)...).Stdout; !strings.Contains(got, c.want) {
			t.Errorf("%s lacks %q:\n%s", c.command, c.want, got)
		}
	}

	h.StopAgent()
	s.wantPass("a new connection without the agent", 1, 2, udp(v4.at(1, 999), v4.at(2, 82)))
	s.wantDrop("a denied datagram without the agent", 1, 3, udp(v4.at(1, 999), v4.at(3, 22)))
	writes := h.WatchOpenFlow()
	h.StartAgent()
	if got := writes(); len(got) > 0 {
		t.Errorf("a restart wrote %q", got)
	}

	// The log moves to the other group, and waiting for the ports covers that.
	stream := labtest.Get(s.vm(1).Stream(lab.UDP(s.vm(2), 5000), lab.Patience/3000))(t)
	labtest.Must(t, stream.Await(5, lab.Patience))
	s.store(web, logging(string(transport.LogAllowed), quiet))
	s.waitBooted()
	s.wantPass("a datagram", 1, 2, udp(v4.at(1, 999), v4.at(2, 1083)))
	log.want(t, 2, 1000, 5000, "allowed ingress quiet udp 10.0.0.1 1083")
	if counts := stream.Stop(); counts.Lost() > 0 {
		t.Errorf("changing what is logged lost packets: %s", counts)
	}
}

func TestARecordNamesThePortThatHasTheOfportNow(t *testing.T) {
	s := newSite(t, cloudtest.Options{}, group("open", allOut, allIn), logging("denied", group("shut")),
		port(1, "h1", in("open")), port(2, "h1", in("shut")), port(3, "h1", in("shut")))
	log, v4 := s.readLog(), family(ipv4Of)
	ofportOf := func(vm *lab.VM) string {
		return strings.TrimSpace(labtest.Get(s.Hosts[0].Vsctl("get", "Interface", vm.Device, "ofport"))(t))
	}
	s.boot(1, 2)
	s.wantDrop("the first port's datagram", 2, 1, udp(v4.at(2, 999), v4.at(1, 22)))
	log.want(t, 2, 1, 999, "denied egress shut udp 10.0.0.2 22")

	ofport, successor := ofportOf(s.vm(2)), s.UnpluggedVM(idOf(3))
	labtest.Must(t, successor.Plug("ofport_request="+ofport, "--", "del-port", s.vm(2).Device))
	if got := ofportOf(successor); got != ofport {
		t.Fatalf("the successor has ofport %s, want %s", got, ofport)
	}
	delete(s.captures, 2)
	s.boot(1, 3)
	s.wantDrop("the successor's datagram", 3, 1, udp(v4.at(3, 999), v4.at(1, 23)))
	s.wantDrop("a datagram for the successor", 1, 3, udp(v4.at(1, 999), v4.at(3, 24)))
	log.want(t, 3, 1, 999, "denied egress shut udp 10.0.0.3 23", "denied ingress shut udp 10.0.0.1 24")
	log.want(t, 2, 1, 999, "denied egress shut udp 10.0.0.2 22")
}

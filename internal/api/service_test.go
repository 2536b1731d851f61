package api

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/micro"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const (
	network = `'networks': [{'id': 'n', 'type': 'vxlan', 'subnets': [{'cidr': '10.0.0.0/30'}]}]`
	onePort = `{'resources': {` + network + `, 'ports': [{'id': 'a', 'network': 'n', 'host': 'h1', 'labels': {'app': 'shop'}}]}`
)

func TestRequestsFromFirstApplyToLastDelete(t *testing.T) {
	t.Parallel()
	s, _ := newSite(t, 0)
	s.ask("get", "{}", "'code':'unavailable'", "no ovsagentd store")
	s.ask("apply", onePort+`, 'dry_run': true}`, "'id':'a','action':'created'")
	first := s.ask("apply", onePort+`}`, "'id':'a','action':'created'", "'segmentation_id':1,'mtu':1430", "'ips':['10.0.0.1']")
	if again := s.ask("apply", onePort+`}`); again != strings.ReplaceAll(first, "created", "unchanged") {
		t.Errorf("the first reply was %s, and the second %s", first, again)
	}
	s.ask("get", `{'kind': 'ports', 'ids': ['a']}`, "'labels':{'app':'shop'}", "'port_states':[{'id':'a','host':'h1','state':'waiting'")
	s.ask("get", `{'kind': 'ports', 'ids': ['b']}`, "'code':'not_found'", "port b")
	s.ask("wait", `{'ports': ['a'], 'timeout': '0s'}`, "'code':'timeout'", "no agent has reported from host h1")
	s.ask("apply", onePort+`, 'wait': true, 'timeout': '50ms'}`, "'code':'timeout'", "the resources are stored", "'ips':['10.0.0.1']")

	applied, waited := s.send("apply", onePort+`, 'wait': true}`), s.send("wait", `{'ports': ['a']}`)
	s.ask("apply", `{'resources': {'ports': [{'id': 'b', 'network': 'n', 'mac': '02:00:00:00:00:01', 'ips': 'auto'}]}}`, "10.0.0.2")
	s.bringUp("h1", "a")
	wantTexts(t, applied()+waited(), "'changes'", "'port_states':[{'id':'a','host':'h1','state':'up'")

	s.ask("apply", `{'resources': {'ports': [{'id': 'c', 'network': 'n'}]}}`, "'code':'exhausted'", "no free IPv4 address")
	s.ask("apply", `{'resources': {'ports': [{'id': 'c', 'network': 'n', 'ips': ['10.9.0.1']}]}}`, "'warnings':[{'field':'resources.ports[0].ips[0]'")
	s.ask("delete", `{'kind': 'network', 'ids': ['n']}`, "'code':'in_use'", "port a")
	s.ask("delete", `{'kind': 'agent', 'ids': ['h1']}`, "'code':'in_use'", "alive")
	s.ask("delete", `{'kind': 'port', 'ids': ['a', 'b']}`, "'id':'b','action':'deleted'")
	s.ask("delete", `{'kind': 'port', 'ids': ['a']}`, "'action':'absent'")
	s.ask("delete", `{'refs': [{'kind': 'network', 'id': 'n'}, {'kind': 'port', 'id': 'c'}]}`, "'id':'n','action':'deleted'")
}

func TestBadRequestsNameTheirFieldAndStoreNothing(t *testing.T) {
	t.Parallel()
	s, _ := newSite(t, 0)
	s.ask("apply", onePort+"}")
	before := s.ask("get", "{}")
	port := func(fields string) string {
		return `{'resources': {'qos_policies': [{'id': 'q'}], 'ports': [{'id': 'p', 'network': 'n', ` + fields + `}]}}`
	}
	for _, c := range []struct{ verb, body, want string }{
		{"aply", "{}", "subject: unknown verb"},
		{"apply.more", "{}", "use one of apply, attach, delete"},
		{"attach", "{'port': {'network': 'n'}}", "into: is "},
		{"attach", "{'into': 'tap'}", "port: is required"},
		{"attach", "{'into': 'tap', 'port': {'netwrk': 'n'}}", "port.netwrk: unknown field; did you mean network?"},
		{"attach", "{'into': 'tap', 'port': {'network': 'n', 'id': '../x'}}", "port.id: "},
		{"attach", "{'into': 'tap', 'port': {'network': 'n', 'host': '>'}}", "port.host: "},
		{"attach", "{'into': 'tap', 'port': {'network': 'n', 'ips': 'auto', 'admin_up': false}}", "port.admin_up: "},
		{"release", "{}", "port: is required"},
		{"apply", "", "resources: is required"},
		{"apply", "resources: {}", "request: is not valid JSON at byte 1"},
		{"apply", "{} {}", "not valid JSON"},
		{"apply", "[]", "is not a JSON object"},
		{"apply", "null", "is not a JSON object"},
		{"apply", "{'resources': " + strings.Repeat("[", 100) + strings.Repeat("]", 100) + "}", "nested deeper"},
		{"apply", strings.Repeat("[", 500_000), "exceeded max depth"},
		{"apply", "{'resources': {}, 'resources': {}}", "resources: "},
		{"apply", "{'resources': {}, 'dryrun': true}", "dryrun: unknown field; did you mean dry_run?"},
		{"apply", "{'resources': {}, 'wait': 'false'}", "wait: is the text"},
		{"apply", "{'resources': {}, 'wait': true, 'dry_run': true}", "wait: a dry run"},
		{"apply", "{'resources': {}, 'timeout': 30}", "is not a time such as"},
		{"apply", "{'resources': {}, 'timeout': '-1s'}", "timeout: "},
		{"apply", "{'resources': {}, 'timeout': '2h'}", "timeout: 2h0m0s is more than the limit"},
		{"apply", "{'resources': {}, 'prune': '!app'}", "prune: "},
		{"apply", "{'resources': 5}", "resources holds the text"},
		{"apply", "{'resources': {'ports': {}}}", "resources.ports: is a mapping, not a list"},
		{"apply", port("'hots': 'h1'"), "resources.ports[0].hots: unknown field; did you mean host?"},
		{"apply", port("'mac': 'x'"), "resources.ports[0].mac: "},
		{"apply", port("'ips': ['10.0.0.1']"), "resources.ports[0].ips[0]: 10.0.0.1 on network n is already used by port a"},
		{"apply", port("'labels': {'a.>': 'x'}"), "resources.ports[0].labels: "},
		{"apply", port("'description': '" + strings.Repeat("x", 900_000) + "'"), "description: has 900000 characters; the limit is 1024"},
		{"apply", port(`'x\r\nInjected: yes': 1`), "unknown field"},
		{"delete", "{'ids': ['a']}", "kind: is required"},
		{"delete", "{'kind': 'port', 'ids': []}", "ids: is required"},
		{"delete", "{'kind': 'port', 'ids': 'a'}", "ids: is the text"},
		{"delete", "{'kind': 'port', 'ids': ['a', '*']}", "ids: "},
		{"delete", "{'refs': [{'kind': 'prot', 'id': 'a'}]}", "refs[0].kind: unknown kind"},
		{"get", "{'kind': 5}", "kind: 5 is not a string"},
		{"get", "{'ids': ['a']}", "kind: is required with ids"},
		{"get", "{'selector': '=x'}", "selector: "},
		{"wait", "{}", "ports: is required"},
		{"wait", "{'ports': ['>']}", "ports: "},
		{"watch", "{'kind': 'pods'}", "kind: unknown kind"},
	} {
		s.ask(c.verb, c.body, "'code':'invalid'", c.want)
	}
	if after := s.ask("get", "{}"); after != before {
		t.Errorf("the store changed from %s to %s", before, after)
	}
}

func TestReplySubjectCannotReachTheStore(t *testing.T) {
	t.Parallel()
	s, only := newSite(t, 0)
	s.ask("apply", onePort+"}")
	written, err := s.nc.SubscribeSync("$KV.ovsagentd.>")
	check(t, err)
	for _, verb := range []string{"get", "unknown"} {
		check(t, s.nc.PublishRequest(subjectPrefix+verb, "$KV.ovsagentd.v1.port.a", nil))
		s.send(verb, "{}")()
	}
	only.stop()
	check(t, s.nc.Flush())
	if count, _, _ := written.Pending(); count != 0 {
		t.Errorf("%d replies were stored", count)
	}
}

func TestServiceCanBeDiscovered(t *testing.T) {
	t.Parallel()
	s, _ := newSite(t, 0)
	s.ask("wait", "{}", "'code':'invalid'")
	msg, err := s.nc.Request("$SRV.STATS.ovsagentd", nil, patience)
	check(t, err)
	var stats micro.Stats
	check(t, json.Unmarshal(msg.Data, &stats))
	wantTexts(t, string(msg.Data), "'subject':'ovsagentd.v1.apply'", "'data':{'failed':1}")
}

func TestStoppingInstanceHandsItsWaitsToAnother(t *testing.T) {
	t.Parallel()
	s, first := newSite(t, 0)
	s.ask("apply", onePort+"}")
	plain, done := s.send("wait", `{'ports': ['a']}`), make(chan error, 1)
	go func() {
		_, err := Client{s.nc}.Wait(t.Context(), WaitRequest{Ports: []string{"a"}, Timeout: new(Duration(2 * time.Hour))})
		done <- err
	}()
	s.awaitWatchers(2)
	s.startInstance()
	first.stop()
	wantTexts(t, plain(), "'code':'unavailable'", "'retry':true")
	s.bringUp("h1", "a")
	check(t, <-done)
}

func TestCutInstanceLosesNothingThatItAcknowledged(t *testing.T) {
	t.Parallel()
	s, victim := newSite(t, 0)
	s.ask("apply", `{'resources': {'networks': [{'id': 'n', 'type': 'vxlan', 'subnets': [{'cidr': '10.0.0.0/24'}]}]}}`)
	const count = 40
	request := func(i int) string { return fmt.Sprintf(`{'resources': {'ports': [{'id': 'p%d', 'network': 'n'}]}}`, i) }
	replies, err := s.nc.SubscribeSync(s.nc.NewInbox())
	check(t, err)
	for i := range count {
		check(t, s.nc.PublishRequest(subjectPrefix+"apply", replies.Subject, []byte(quoted(request(i)))))
	}
	var acknowledged []string
	for range count / 4 {
		msg, err := replies.NextMsg(patience)
		check(t, err)
		acknowledged = append(acknowledged, strings.ReplaceAll(string(msg.Data), "created", "unchanged"))
	}
	victim.nc.Close()

	s.startInstance()
	s.startInstance()
	var repeated []func() string
	for i := range count {
		repeated = append(repeated, s.send("apply", request(i)))
	}
	var all string
	for _, reply := range repeated {
		all += reply()
	}
	wantTexts(t, all, acknowledged...)
	// Racing writers set addresses aside for themselves, so these need not be the first ones.
	addresses := regexp.MustCompile(`"10\.0\.0\.\d+"`).FindAllString(all, -1)
	if len(addresses) != count || len(slices.Compact(slices.Sorted(slices.Values(addresses)))) != count {
		t.Errorf("want %d different addresses, got %v", count, addresses)
	}
}

func TestLargeReplyComesInPartsOrNamesTheLimit(t *testing.T) {
	t.Parallel()
	s, _ := newSite(t, 32<<10)
	client := Client{s.nc}
	r := natskv.Resources{Networks: []natskv.Network{{ID: "n", Type: "local"}}}
	for i := range 200 {
		r.Ports = append(r.Ports, natskv.Port{ID: fmt.Sprint("p", i), Network: "n"})
	}
	for ports := range slices.Chunk(r.Ports, 10) { // The store's own reads must fit max_payload too.
		_, err := client.Apply(t.Context(), ApplyRequest{Resources: &natskv.Resources{Networks: r.Networks, Ports: ports}})
		check(t, err)
	}
	s.ask("get", "{}", "'code':'exhausted'", "max_payload", partsHeader)
	if v, err := client.Get(t.Context(), GetRequest{}); err != nil || len(v.Ports) != len(r.Ports) {
		t.Errorf("got %d ports, %v", len(v.Ports), err)
	}
	r.Ports = slices.Repeat(r.Ports, 10)
	if _, err := client.Apply(t.Context(), ApplyRequest{Resources: &r}); !HasCode(err, Invalid) || !strings.Contains(err.Error(), "allows 32768") {
		t.Errorf("got %v, want the request to be too large", err)
	}
}

func TestWatchAnswersOnlyForWhatItSelects(t *testing.T) {
	t.Parallel()
	s, _ := newSite(t, 0)
	s.ask("apply", onePort+"}")
	var seen WatchReply
	check(t, json.Unmarshal([]byte(s.ask("watch", `{'kind': 'ports', 'on': 'h2'}`)), &seen))
	next := `{'kind': 'ports', 'on': 'h2', 'cursor': '` + seen.Cursor + `'`
	if reply := s.ask("watch", next+`, 'timeout': '10ms'}`, seen.Cursor); strings.Contains(reply, "view") {
		t.Errorf("nothing changed, and the reply is %s", reply)
	}
	reply := s.send("watch", next+"}")
	s.ask("apply", `{'resources': {'ports': [{'id': 'a', 'network': 'n', 'host': 'h3'}]}}`)
	s.ask("apply", `{'resources': {'ports': [{'id': 'b', 'network': 'n', 'host': 'h2'}]}}`)
	wantTexts(t, reply(), "'view':{'ports':[{'id':'b'")
}

func TestOnlyASilentAgentIsForgotten(t *testing.T) {
	changes, err := planForgetting([]natskv.Agent{{Host: "h1"}}, refsOf(KindAgent, []string{"h1"}))
	if err != nil || len(changes) != 1 || changes[0].Action != natskv.Deleted {
		t.Errorf("got %v, %v", changes, err)
	}
}

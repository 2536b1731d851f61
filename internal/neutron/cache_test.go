package neutron

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestPushedPortNeedsNoPull(t *testing.T) {
	w := newWorld(t)
	host := w.known(transport.HostScope, "")
	w.commit(vm("10", "h1"), vm("11", "h2"))
	w.wantKeys(host, "binding/p10")
	w.wantKeys(w.follow(transport.PortScope, "p10"), "p10")
	if p, _ := w.cache.port("p11"); p != nil {
		t.Error("a port of another host was kept though no scope covers it")
	}
}

func TestPushLeftFromAnEarlierRunIsNotTrusted(t *testing.T) {
	w := newWorld(t)
	old := vm("10", "h1", fields{"admin_state_up": false})
	w.save(old.next(fields{"admin_state_up": true}))
	w.push("updated", old)
	port := w.known(transport.PortScope, "p10")
	wantEqual(t, port.updates[0].Put[0].(transport.Port).AdminUp, true)
}

func TestSlowPullLosesToANewerPush(t *testing.T) {
	p := vm("10", "h1")
	for name, c := range map[string]struct {
		event        string
		push         wire
		port, member []string
	}{
		"update":     {"updated", p.next(on("h2")), nil, []string{"10.1.0.10/32"}},
		"deletion":   {"deleted", p, nil, nil},
		"left group": {"updated", p.next(fields{"security_group_ids": nil}), []string{"p10"}, nil},
	} {
		for kind, want := range map[transport.ScopeKind][]string{transport.PortScope: c.port, transport.MembersScope: c.member} {
			t.Run(name+" "+kind.String(), func(t *testing.T) {
				w := newWorld(t)
				w.settle()
				w.save(p)
				scope := w.follow(kind, map[transport.ScopeKind]string{transport.PortScope: "p10", transport.MembersScope: recordedGroup}[kind])
				release := w.hold()
				w.push(c.event, c.push)
				release()
				w.wantKeys(scope, want...)
				w.push("updated", p)
				w.wantKeys(scope, want...)
			})
		}
	}
}

func TestEmptyPullLosesToAPushThatOvertookIt(t *testing.T) {
	w := newWorld(t)
	w.settle()
	port := w.follow(transport.PortScope, "p10")
	release := w.hold()
	w.commit(vm("10", "h1"))
	release()
	w.wantKeys(port, "p10")
}

func TestDeletedRuleStaysDeletedInsideAnOlderGroup(t *testing.T) {
	w := newWorld(t)
	r := like(resRule, fields{"security_group_id": recordedGroup})
	g := like(resGroup, fields{"rules": []wire{}})
	w.save(g)
	group := w.known(transport.GroupScope, recordedGroup)
	w.push("updated", r)
	w.push("updated", g)
	wantEqual(t, len(only[transport.Group](t, group).Rules), 1)
	w.push("deleted", r)
	w.push("updated", g.next(fields{"rules": []wire{r}}))
	wantEqual(t, len(only[transport.Group](t, group).Rules), 0)
}

func TestResyncIsFollowedByAPullThatFindsDeletions(t *testing.T) {
	w := newWorld(t)
	local, remote, g := vm("10", "h1"), vm("11", "h2"), like(resGroup)
	w.save(local, remote, g)
	host, port := w.known(transport.HostScope, ""), w.known(transport.PortScope, "p10")
	group, members := w.known(transport.GroupScope, recordedGroup), w.known(transport.MembersScope, recordedGroup)
	wantEqual(t, w.fresh(), true)

	w.resync()
	tooEarly := w.hold()
	w.erase(local)
	w.erase(remote)
	w.save(g.next(fields{"rules": []wire{}}))
	w.resync()
	tooEarly()
	wantEqual(t, w.fresh(), false)
	w.wantKeys(port, "p10")

	w.settle()
	wantEqual(t, w.fresh(), true)
	w.push("updated", remote)
	w.wantKeys(port)
	w.wantKeys(members)
	w.wantKeys(host)
	wantEqual(t, len(only[transport.Group](t, group).Rules), 0)
}

func TestNothingIsPulledOrDeliveredWhileTheServerIsDown(t *testing.T) {
	w := newWorld(t)
	port := w.follow(transport.PortScope, "p10")
	for range 5 {
		pulls := w.nextPulls(w.later())
		wantEqual(t, []any{len(pulls), pulls[0].kind}, []any{1, serverAlive})
		w.pullFailed(pulls[0], failure{at: w.clock})
		w.flush()
		clock := timer{now: w.clock}
		wantEqual(t, len(w.nextPulls(&clock)), 0)
		wantEqual(t, clock.wakeAt.After(w.clock), true)
	}
	wantEqual(t, port.known, false)
}

func TestWatchesShareCallsAndOneFailingIDBlocksNoOther(t *testing.T) {
	w := newWorld(t)
	w.settle()
	ports := map[string]*mirror{}
	for n := 10; n < 50; n++ {
		w.save(vm(strconv.Itoa(n), "h1"))
		ports["p"+strconv.Itoa(n)] = w.follow(transport.PortScope, "p"+strconv.Itoa(n))
	}
	calls := 0
	for round := range 7 {
		pulls := w.nextPulls(w.later())
		if round == 0 {
			wantEqual(t, len(pulls), 1)
		}
		for _, p := range pulls {
			if calls++; slices.Contains(p.ids, "p23") {
				w.pullFailed(p, failure{at: w.clock})
			} else {
				w.pullSucceeded(p, w.read(p))
			}
			w.flush()
		}
	}
	for id, port := range ports {
		wantEqual(t, port.known, id != "p23")
	}
	if calls > 15 {
		t.Errorf("finding the id at fault took %d calls", calls)
	}
}

func TestMalformedPushNeverClosesAPort(t *testing.T) {
	p := vm("10", "h1")
	for name, args := range map[string]json.RawMessage{
		"not JSON":      []byte(`{"resource_list": [`),
		"no list":       []byte(`{"event_type": "updated"}`),
		"null object":   []byte(`{"event_type": "deleted", "resource_list": [null]}`),
		"unknown event": pushArgs("exploded", p),
		"wrong type":    pushArgs("deleted", like(resNetwork, fields{"id": "p10"})),
		"only an id":    pushArgs("updated", wrap("Port", fields{"id": "p10", "revision_number": 99})),
		"field's type":  pushArgs("updated", p.next(fields{"bindings": "none"})),
		"bad MAC":       pushArgs("updated", p.next(fields{"mac_address": "nonsense"})),
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.save(p)
			port := w.known(transport.PortScope, "p10")
			if w.cast(pushDecoder(resPort), args) == nil {
				t.Error("no error")
			}
			w.settle()
			wantEqual(t, len(port.updates), 1)
		})
	}
}

func TestProblemIsDeliveredOnceAPullConfirmsIt(t *testing.T) {
	w := newWorld(t)
	p := vm("10", "h1")
	w.save(p)
	port := w.known(transport.PortScope, "p10")
	p = p.next(fields{"binding_levels": []wire{bindingLevel("h1", 0, "opflex", 1)}})
	w.save(p)
	_ = w.cast(pushDecoder(resPort), pushArgs("updated", p))
	w.settle()
	wantEqual(t, only[transport.Port](t, port).Problem, `binding_levels: network type "opflex" is not supported`)
}

func TestUnreadableResultIsAnErrorAndNotAnEmptyList(t *testing.T) {
	for _, result := range []string{``, `null`, `{}`, `[null]`, `[{"versioned_object.name": "Port"}]`} {
		if objects, err := decodeList(resPort, []byte(result)); err == nil {
			t.Errorf("%s gave %v", result, objects)
		}
	}
}

func TestMemoryIsBounded(t *testing.T) {
	w := newWorld(t)
	w.save(vm("11", "h2"), like(resGroup), like(resTrunk, fields{"port_id": "p11"}))
	for kind, id := range map[transport.ScopeKind]string{
		transport.HostScope: "", transport.PortScope: "p11", transport.EndpointsScope: recordedNetwork,
		transport.GroupScope: recordedGroup, transport.MembersScope: recordedGroup, transport.TrunkScope: "p11",
	} {
		w.known(kind, id).stop()
	}
	for i := range 5 * historySize {
		w.cache.applyDeletion(ref{resPort, strconv.Itoa(i)}, true)
	}
	wantEqual(t, len(w.cache.entries)+len(w.views)+len(w.fdbs)+len(w.parents)+len(w.subports), 0)
	wantEqual(t, len(w.cache.answers), 2)
	if n := len(w.cache.history.current) + len(w.cache.history.previous); n > 2*historySize {
		t.Errorf("%d ids are remembered", n)
	}
}

// TestAnyHistoryEndsLikeAFreshStart reorders, repeats and loses pushes, and delays and fails pulls.
func TestAnyHistoryEndsLikeAFreshStart(t *testing.T) {
	scopes := []transport.Scope{
		{Kind: transport.HostScope}, {Kind: transport.EndpointsScope, ID: recordedNetwork},
		{Kind: transport.MembersScope, ID: "a"}, {Kind: transport.MembersScope, ID: "b"},
		{Kind: transport.PortScope, ID: "p10"}, {Kind: transport.PortScope, ID: "p11"},
	}
	start := map[string]wire{"10": vm("10", "h1"), "11": vm("11", "h2"), "12": vm("12", "h3")}
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		ports := map[string]wire{"10": start["10"], "11": start["11"], "12": start["12"]}
		mirrors := map[transport.Scope]*mirror{}
		var pushes, replies []func()
		take := func(from *[]func(), repeat bool) {
			if len(*from) > 0 {
				i := rapid.IntRange(0, len(*from)-1).Draw(t, "which")
				f := (*from)[i]
				if !repeat {
					*from = slices.Delete(*from, i, i+1)
				}
				f()
			}
		}
		pick := func() (string, wire) {
			n := rapid.SampledFrom([]string{"10", "11", "12"}).Draw(t, "port")
			return n, ports[n]
		}
		t.Repeat(map[string]func(*rapid.T){
			"edit": func(t *rapid.T) {
				if n, p := pick(); p != nil {
					p = p.next(on(rapid.SampledFrom([]string{"h1", "h2", "h3"}).Draw(t, "host")), fields{
						"security_group_ids": rapid.SampledFrom([][]string{{}, {"a"}, {"b"}, {"a", "b"}}).Draw(t, "groups"),
					})
					ports[n], pushes = p, append(pushes, func() { w.push("updated", p) })
					w.save(p)
				}
			},
			"delete": func(t *rapid.T) {
				if n, p := pick(); p != nil && rapid.IntRange(0, 3).Draw(t, "really") == 0 {
					ports[n], pushes = nil, append(pushes, func() { w.push("deleted", p) })
					w.erase(p)
				}
			},
			"toggle": func(t *rapid.T) {
				if s := rapid.SampledFrom(scopes).Draw(t, "scope"); mirrors[s] == nil {
					mirrors[s] = w.follow(s.Kind, s.ID)
				} else {
					mirrors[s].stop()
					delete(mirrors, s)
				}
			},
			"pull": func(t *rapid.T) {
				for _, p := range w.nextPulls(w.later()) {
					result, fail := w.read(p), rapid.IntRange(0, 5).Draw(t, "fail") == 5
					replies = append(replies, func() {
						if fail {
							w.pullFailed(p, failure{at: w.clock})
						} else {
							w.pullSucceeded(p, result)
						}
						w.flush()
					})
				}
			},
			"reply":  func(*rapid.T) { take(&replies, false) },
			"settle": func(*rapid.T) { w.settle() },
			"push":   func(t *rapid.T) { take(&pushes, rapid.Bool().Draw(t, "repeat")) },
			"gap":    func(*rapid.T) { pushes = nil; w.resync() },
		})
		for len(pushes)+len(replies) > 0 {
			take(&pushes, false)
			take(&replies, false)
		}
		w.settle()

		fresh := newWorld(t)
		fresh.db = w.db
		for s, m := range mirrors {
			wantEqual(t, m.known, true)
			wantEqual(t, m.records, fresh.known(s.Kind, s.ID).records)
		}
		wantEqual(t, w.fresh(), true)
	})
}

// BenchmarkPush measures how fast a host absorbs the cloud's port pushes, from JSON to delivery.
func BenchmarkPush(b *testing.B) {
	for _, members := range []int{0, 100, 10000} {
		b.Run(fmt.Sprintf("members=%d", members), func(b *testing.B) {
			w, template := newWorld(b), like(resPort, on("h2"))
			member := func(id, address int) wire {
				ip := fmt.Sprintf("10.2.%d.%d", address>>8, address&255)
				return template.with(fields{"id": strconv.Itoa(id), "fixed_ips": []wire{wrap("IPAllocation", fields{"ip_address": ip})}})
			}
			for i := range members {
				w.save(member(i, i))
			}
			if members > 0 {
				w.watch(transport.Scope{Kind: transport.MembersScope, ID: recordedGroup}, func(transport.Update) {})
				w.flush()
			}
			w.settle()
			pushes := [2]json.RawMessage{pushArgs("updated", member(0, 60000)), pushArgs("updated", member(0, 60001))}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if err := w.cast(pushDecoder(resPort), pushes[i%2]); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "pushes/s")
		})
	}
}

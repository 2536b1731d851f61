package trace

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// nestedTrace has the forms in which Open vSwitch 3.1 nests tables and bridges.
const nestedTrace = `bridge("a")
-----------
    thaw
        Resuming from table 1
 1. ip, priority 5
    resubmit(,2)
     2. conj_id=7, priority 7
            load:0x1->NXM_NX_REG1[6]
    resubmit(,9)
     9. No match.
            drop
    goto_table:130
130. priority 0
    push_vlan:0x8100
    set_field:4101->vlan_vid
    output:3

    bridge("b")
    -----------
         0. priority 5
            set_field:2001:db8::1->tun_ipv6_dst
            output:NXM_NX_REG2[]
             -> output port is 2
             -> output to native tunnel

        bridge("c")
        -----------
         0. priority 0
            NORMAL
    pop_vlan
    output:1
     >> skipping output to input port
    CONTROLLER:65535

Final flow: unchanged
`

func TestParseFollowsNesting(t *testing.T) {
	c := parse(nestedTrace)
	var got []string
	for _, l := range c.lookups {
		got = append(got, fmt.Sprintf("%s table %d, %d actions", l.bridge, l.table, l.actions))
	}
	for _, o := range c.outputs {
		got = append(got, fmt.Sprintf("%s to %s, VLAN %d, %q", o.bridge, o.port, o.fields.vlan(), o.refusal))
	}
	want := []string{
		"a table 1, 3 actions", "a table 2, 1 actions", "a table 9, 0 actions",
		"a table 130, 6 actions", "b table 0, 2 actions", "c table 0, 1 actions",
		`a to 3, VLAN 5, ""`, `b to 2, VLAN 5, ""`, `c to NORMAL, VLAN 5, ""`,
		`a to 1, VLAN 0, "skipping output to input port"`, `a to CONTROLLER, VLAN 0, ""`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestParseFindsALearnedPeer(t *testing.T) {
	for load, want := range map[string]string{
		"load:0xc0000201->NXM_NX_TUN_IPV4_DST[]":                                                     "192.0.2.1",
		"load:0x1->NXM_NX_TUN_IPV6_DST[0..63],load:0x20010db800010000->NXM_NX_TUN_IPV6_DST[64..127]": "2001:db8:1::1",
	} {
		c := parse("bridge(\"b\")\n 0. priority 5\n    " + load + "\n    output:2\n")
		if got := c.outputs[0].fields.peer().String(); got != want {
			t.Errorf("%s: got %s, want %s", load, got, want)
		}
	}
}

func FuzzAnyTraceGetsAVerdict(f *testing.F) {
	f.Add(nestedTrace)
	f.Add("bridge(\"a\")\n 0. priority 9\n    drop\nTranslation failed (Too many resubmits), packet is dropped.\n")
	f.Add(" >> \n-> output port is\n300. x\n 1. conj_id=x\n    set_field:\n")
	host := Host{
		IntegrationBridge: "a", Bridges: map[string]Bridge{"a": {Role: pipeline.IntegrationRole}, "b": {Role: pipeline.TunnelRole}},
		Sender: Port{Port: transport.Port{ID: "a"}, State: transport.Up}, Groups: map[pipeline.Key]transport.Group{7: {ID: "web"}},
	}
	f.Fuzz(func(t *testing.T, text string) {
		r := host.judge(frame{}, Header{Destination: netip.MustParseAddr("10.0.0.1"), Protocol: ICMP}, parse(text))
		if r.Reason == "" || r.Verdict == Dropped && len(r.Receivers)+len(r.Exits) > 0 {
			t.Errorf("got %+v", r)
		}
	})
}

func TestParseUndoesWhatACloneChanges(t *testing.T) {
	c := parse(`Flow: reg0=0x7,dl_dst=02:00:00:00:00:01
bridge("a")
 0. priority 5
    clone(set_field:02:00:00:00:00:02->eth_dst,resubmit(,1))
    set_field:02:00:00:00:00:02->eth_dst
    resubmit(,1)
     1. priority 5
            load:0x1->NXM_NX_REG0[3]
            output:1
    output:2
`)
	var got []string
	for _, o := range c.outputs {
		got = append(got, fmt.Sprint(o.fields.mac("eth_dst"), " ", o.fields.number("reg0")))
	}
	if diff := cmp.Diff([]string{"02:00:00:00:00:02 15", "02:00:00:00:00:01 7"}, got); diff != "" {
		t.Error(diff)
	}
}

package trace

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestNoTextOfAQuestionReachesTheSwitch(t *testing.T) {
	const header = `{"source": "10.0.0.1", "destination": "10.0.0.2", "protocol": "tcp"}`
	const arrive = `"arrive": {"link": {"type": "vxlan", "id": 7}, "from": "192.0.2.1", "header": ` + header + `}`
	edit := func(old, text string) string { return strings.Replace(arrive, old, text, 1) }
	for text, fault := range map[string]string{
		arrive:                                         "",
		``:                                             "exactly one",
		arrive + `, "probe": {}`:                       "exactly one",
		edit(`"tcp"`, `"tcp,reg0=1"`):                  "not icmp, tcp or udp",
		edit(`"vxlan"`, `"vxlan,reg0=1"`):              "no way into a host",
		edit(`"192.0.2.1"`, `"fe80::1%a,b=1"`):         "zone",
		edit(`"10.0.0.1"`, `"fd00::1"`):                "one family",
		edit(`"10.0.0.1"`, `""`):                       "two plain",
		edit(`"10.0.0.2"`, `"fe80::1%a,b=1"`):          "zone",
		edit(`"vxlan", "id": 7`, `"vlan", "id": 4095`): "no way into a host",

		`"send": {"from": "a", "to": "fe80::1%a,b=1", "protocol": "udp"}`:                    "zone",
		`"seek": {"link": {"type": "flat"}, "ip": "fe80::1%a,b=1"}`:                          "only an IPv4 address",
		arrive + `, "connections": [{"request": ` + header + `, "masquerade": "::1%a,b=1"}]`: "only IPv4",
		arrive + `, "neighbours": [{}` + strings.Repeat(", {}", maxListed) + `]`:             "at most 32",
	} {
		var q Question
		if err := json.Unmarshal([]byte("{"+text+"}"), &q); err != nil {
			t.Fatal(text, err)
		}
		if err := q.Validate(); (err == nil) != (fault == "") || err != nil && !strings.Contains(err.Error(), fault) {
			t.Errorf("%s: got %v, want %q", text, err, fault)
		}
	}
}

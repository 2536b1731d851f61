package ipproto_test

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
)

func TestEveryNameReadsBackAsItsNumber(t *testing.T) {
	for n := range 256 {
		name := ipproto.Name(uint8(n))
		if got, ok := ipproto.Number(name); !ok || int(got) != n {
			t.Errorf("%d is named %q, which reads as %d, %t", n, name, got, ok)
		}
	}
}

func TestNumber(t *testing.T) {
	for text, want := range map[string]uint8{"tcp": 6, "6": 6, "vrrp": 112, "icmpv6": 58, "ipv6-icmp": 58, "ip": 0} {
		if got, ok := ipproto.Number(text); !ok || got != want {
			t.Errorf("%q reads as %d, %t; want %d", text, got, ok, want)
		}
	}
	for _, text := range []string{"", "any", "TCP", "256", "-1", "0x6"} {
		if got, ok := ipproto.Number(text); ok {
			t.Errorf("%q reads as %d", text, got)
		}
	}
}

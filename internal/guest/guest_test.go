package guest_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/guest"
)

func TestHostname(t *testing.T) {
	for _, c := range []struct{ given, port, addr, want string }{
		{"db", "p-42", "10.0.0.2", "db"},
		{"", "Web_1", "10.0.0.2", "web-1"},
		{"", "web.1", "10.0.0.2", "host-10-0-0-2"},
		{"", strings.Repeat("a", 64), "fd00::2", "host-fd00--2"},
	} {
		if got := guest.Hostname(c.given, c.port, []netip.Addr{netip.MustParseAddr(c.addr)}); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

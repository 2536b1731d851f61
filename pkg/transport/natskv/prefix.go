package natskv

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// Prefix is an address range. In text, a bare address is the range that holds it alone.
type Prefix struct {
	netip.Prefix
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Prefix) UnmarshalText(text []byte) error {
	s := strings.TrimSpace(string(text))
	if addr, err := netip.ParseAddr(s); err == nil && addr.Zone() == "" {
		p.Prefix = netip.PrefixFrom(addr, addr.BitLen())
		return nil
	}
	prefix, err := netip.ParsePrefix(s)
	if err != nil {
		return fmt.Errorf("%.60q is not an address or a prefix such as 10.0.0.0/24", s)
	}
	p.Prefix = prefix
	return nil
}

// prefixCheck returns the check of a required prefix, in the form that schema.Each takes.
func prefixCheck(c *schema.Checker) func(string, Prefix) Prefix {
	return func(field string, p Prefix) Prefix { return Prefix{c.Prefix(field, p.Prefix)} }
}

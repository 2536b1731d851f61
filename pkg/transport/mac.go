package transport

import (
	"encoding/hex"
	"fmt"
	"net"
	"strings"
)

// MAC is an Ethernet address. The zero value means none.
type MAC [6]byte

// ParseMAC reads an address written with colons, dashes, dots or no separators, in either letter case.
func ParseMAC(s string) (MAC, error) {
	raw, err := net.ParseMAC(strings.TrimSpace(s))
	if err != nil {
		raw, err = hex.DecodeString(strings.TrimSpace(s))
	}
	if err != nil || len(raw) != len(MAC{}) {
		return MAC{}, fmt.Errorf("%.40q is not a MAC address such as fa:16:3e:00:00:01", s)
	}
	return MAC(raw), nil
}

// String returns the address in lower case with colons.
func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// IsZero reports whether m is unset.
func (m MAC) IsZero() bool { return m == MAC{} }

// IsMulticast reports whether m is a group address, broadcast included.
func (m MAC) IsMulticast() bool { return m[0]&1 != 0 }

// MarshalText implements encoding.TextMarshaler.
func (m MAC) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler, accepting what ParseMAC does.
func (m *MAC) UnmarshalText(text []byte) error {
	parsed, err := ParseMAC(string(text))
	if err != nil {
		return err
	}
	*m = parsed
	return nil
}

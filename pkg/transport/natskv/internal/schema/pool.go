package schema

import (
	"encoding/hex"
	"net/netip"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/alloc"
)

// Pool is a family of claims from which values are allocated. Its zero value is none.
type Pool struct {
	// claims is the start of the claims' keys.
	claims    string
	addresses bool
}

// AddressPool returns the pool of the claims whose keys have these names and then an address.
func AddressPool(names ...string) Pool { return Pool{ClaimKey(names...), true} }

// NumberPool returns the pool of the claims whose keys have these names and then a number.
func NumberPool(names ...string) Pool { return Pool{ClaimKey(names...), false} }

// Key is that of the pool's alloc.History. It is apart from the keys of the desired state, since it can be made anew.
func (p Pool) Key() string { return "pool.v1." + strings.TrimPrefix(p.claims, ClaimKey()+".") }

// Filter matches the keys of the pool's claims.
func (p Pool) Filter() string { return p.claims + ".*" }

// ClaimKey returns the key of the claim on v.
func (p Pool) ClaimKey(v alloc.Value) string {
	if p.addresses {
		return p.claims + "." + hex.EncodeToString(v.Address().AsSlice())
	}
	return p.claims + "." + strconv.FormatUint(uint64(v.Number()), 10)
}

// Claim returns the claim that a field makes on v.
func (p Pool) Claim(v alloc.Value, field, what string) Claim {
	return Claim{Key: p.ClaimKey(v), Field: field, What: what, Pool: p}
}

// Value is the inverse of ClaimKey.
func (p Pool) Value(claimKey string) (alloc.Value, bool) {
	text, ours := strings.CutPrefix(claimKey, p.claims+".")
	if p.addresses {
		bytes, err := hex.DecodeString(text)
		addr, ok := netip.AddrFromSlice(bytes)
		return alloc.Address(addr), ours && ok && err == nil
	}
	n, err := strconv.ParseUint(text, 10, 32)
	return alloc.Number(uint32(n)), ours && err == nil
}

package alloc

import (
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestCandidatesAreTheUnusedAndThenTheLongestFree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var h History
		unused, freed := []uint32{2, 3, 4, 5, 6, 9, 10}, []uint32{}
		allowed := []Range{{Number(2), Number(6)}, {Number(9), Number(10)}}
		for range 30 {
			n := rapid.Uint32Range(0, 12).Draw(t, "value")
			isN := func(m uint32) bool { return m == n }
			unused, freed = slices.DeleteFunc(unused, isN), slices.DeleteFunc(freed, isN)
			h.Take(Number(n))
			if rapid.Bool().Draw(t, "release") {
				h.Release(Number(n))
				if allowed[0].Contains(Number(n)) || allowed[1].Contains(Number(n)) {
					freed = append(freed, n)
				}
			}
			data, err := h.Encode()
			h = Decode(data)
			var got []uint32
			for c := range h.Candidates(allowed) {
				got = append(got, c.Number())
			}
			if want := slices.Concat(unused, freed); err != nil || !slices.Equal(got, want) {
				t.Fatalf("got %v, want %v: %s, %v", got, want, data, err)
			}
		}
	})
}

func TestAScatteredHistoryStaysSmall(t *testing.T) {
	var h History
	for n := range uint32(1 << 14) {
		h.Release(Number(2 * n))
	}
	data, err := h.Encode()
	if err != nil || len(data) > 16<<10 || !Decode(data).Partial {
		t.Errorf("it takes %d bytes: %v", len(data), err)
	}
}

func TestSubnetsOfEverySize(t *testing.T) {
	for prefix, last := range map[string]string{
		"10.1.0.0/16": "10.1.255.255", "10.0.0.7/32": "10.0.0.7", "0.0.0.0/0": "255.255.255.255",
		"fd00::/64": "fd00::ffff:ffff:ffff:ffff", "fd00::/48": "fd00::ffff:ffff:ffff:ffff:ffff",
		"::/0": "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff",
	} {
		if got := Subnet(netip.MustParsePrefix(prefix)).Last.Address(); got != netip.MustParseAddr(last) {
			t.Errorf("%s ends at %s", prefix, got)
		}
	}
}

package client

import (
	"errors"
	"hash/crc32"
	"net/netip"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// value is the decoded value of a key. Which of Record, shared and tunnel is set depends on the key.
type value struct {
	schema.Record
	shared schema.Shared
	tunnel netip.Addr
	// good says that the key has had a value that could be decoded, and revision is that of the last such.
	good     bool
	revision uint64
	// seen and sum identify the key's latest message. If it was undecodable, problem says why.
	seen    uint64
	sum     uint32
	problem string
}

// differs also tells apart messages of one sequence in two stores.
func (v value) differs(e kv.Entry) bool {
	return v.seen != e.Seq || v.sum != crc32.ChecksumIEEE(e.Value) || e.Deleted
}

// withProblem returns v, with its last good value, after an undecodable message.
func (v value) withProblem(e kv.Entry, cause error) value {
	v.seen, v.sum, v.problem = e.Seq, crc32.ChecksumIEEE(e.Value), schema.Plain(cause.Error())
	if !v.good {
		v.revision = e.Seq
	}
	return v
}

func decodeValue(catalog schema.Catalog, e kv.Entry) (value, error) {
	v := value{good: true, revision: e.Seq, seen: e.Seq, sum: crc32.ChecksumIEEE(e.Value)}
	tokens := strings.Split(e.Key, ".")
	if len(tokens) < 3 {
		return v, errors.New("the key is not of this format")
	}
	ref := schema.Ref{Kind: schema.Kind(tokens[len(tokens)-2]), ID: schema.LastToken(e.Key)}
	var err error
	switch tokens[1] {
	case "tunnel":
		v.tunnel, err = schema.DecodeTunnel(e.Value)
	case "use":
		v.shared, err = catalog.DecodeUse(schema.Kind(tokens[2]), ref.Kind, e.Value)
	case "bound":
		v.Record, err = catalog.DecodeCopy(ref, e.Value)
	default:
		v.Record, err = catalog.DecodeRecord(ref, e.Value)
	}
	return v, err
}

// describeProblem says which key cannot be read, and why.
func (v value) describeProblem(key string) string {
	return "undecodable record in the store: " + schema.Plain(key) + ": " + v.problem
}

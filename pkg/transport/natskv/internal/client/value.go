package client

import (
	"encoding/json"
	"errors"
	"hash/crc32"
	"net/netip"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// value is the decoded value of a key. Which of Record, shared, note, move, tunnel, owner and borrowers is set
// depends on the key.
type value struct {
	schema.Record
	shared    schema.Shared
	note      *schema.Note
	move      schema.Move
	tunnel    netip.Addr
	owner     string
	borrowers borrowers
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

// refOf returns the kind and the id with which a key ends.
func refOf(key string) schema.Ref {
	key, _ = schema.CutTarget(key)
	rest := key[:max(strings.LastIndexByte(key, '.'), 0)]
	return schema.Ref{Kind: schema.Kind(schema.LastToken(rest)), ID: schema.LastToken(key)}
}

func decodeValue(catalog schema.Catalog, e kv.Entry) (value, error) {
	v := value{good: true, revision: e.Seq, seen: e.Seq, sum: crc32.ChecksumIEEE(e.Value)}
	tokens := strings.Split(e.Key, ".")
	if len(tokens) < 3 {
		return v, errors.New("the key is not of this format")
	}
	ref := refOf(e.Key)
	var err error
	switch tokens[1] {
	case "tunnel":
		v.tunnel, err = schema.DecodeTunnel(e.Value)
	case "group":
		v.borrowers = decodeBorrowers(e.Value)
	case "claim":
		var o schema.Owner
		_ = json.Unmarshal(e.Value, &o) // A host can do without claims, so one that is unreadable counts as none.
		v.owner = o.ID
	case "use":
		v.shared, err = catalog.DecodeUse(schema.Kind(tokens[2]), ref.Kind, e.Value)
	case "note":
		v.note = new(schema.Note)
		*v.note, err = schema.DecodeNote(e.Value)
	case "moving":
		v.move, err = schema.DecodeMove(e.Value)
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

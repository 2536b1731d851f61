package schema

import (
	"fmt"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

// While a resource migrates it has, besides its usual keys, a second copy for the target host, a Move for each of the
// two hosts, and a second use key on each network. Agents of the first release read the copy and the use key, and so
// wire the target and admit it to the network.

// FeatureMigration says that the host follows a guest from one host to another by its frames.
const FeatureMigration = "migration"

// Move is the value of a MoveKey.
type Move struct {
	Version int    `json:"version"`
	From    string `json:"from"`
	To      string `json:"to"`
}

const moveVersion = 1

// MoveKey is the key that tells a host that it is one end of a resource's move.
func MoveKey(host string, kind Kind, id string) string { return Key("moving", host, string(kind), id) }

// DecodeMove reads the value of a MoveKey.
func DecodeMove(data []byte) (Move, error) {
	m, err := DecodeStrict[Move](data)
	if err == nil && m.Version != moveVersion {
		err = fmt.Errorf("it has version %d, and this program reads %d", m.Version, moveVersion)
	}
	return m, err
}

// targetSuffix makes a key that no id can have, and that sorts after the usual one.
const targetSuffix = "=to"

// TargetUseKey is UseKey for the host that user is migrating to.
func TargetUseKey(used, user Ref) string { return UseKey(used, user) + targetSuffix }

// CutTarget returns the usual use key that goes with one of TargetUseKey, and whether key is such a one.
func CutTarget(key string) (string, bool) {
	usual, found := strings.CutSuffix(key, targetSuffix)
	if !found {
		return key, false
	}
	// The name of a host can end in the same way.
	if t := strings.Split(usual, "."); len(t) != 6 || t[1] != "use" || t[4] != string(KindPort) {
		return key, false
	}
	return usual, true
}

// IsTargetUseKey reports whether TargetUseKey made the key.
func IsTargetUseKey(key string) bool {
	_, is := CutTarget(key)
	return is
}

// Target returns the host that the resource is migrating to, or "".
func (r Record) Target() string {
	if r.Host() == "" {
		return ""
	}
	if r.goesWithLeader() {
		return r.ParentTarget
	}
	return r.ownTarget()
}

// carriedExtension holds Record.ParentTarget.
const carriedExtension = "carried"

func carriedTo() Extension[Record] {
	return NewExtension(carriedExtension,
		func(r *Record) string { return r.ParentTarget }, func(r *Record, target string) { r.ParentTarget = target })
}

// moveKeys returns the keys that r has only while it migrates. copyID and value are those of its usual copy.
func (r Record) moveKeys(copyID string, value []byte) []kv.Write {
	ref, move := r.Ref(), Move{moveVersion, r.Host(), r.Target()}
	if move.To == "" {
		return nil
	}
	var all []kv.Write
	if data := carriedTo().take(&r); data != nil {
		all = append(all, kv.Write{Key: ExtensionKey(ref, carriedExtension), Value: data})
	}
	for _, u := range r.References() {
		if data := r.targetUseValue(u.To.Kind, move.To); data != nil {
			all = append(all, kv.Write{Key: TargetUseKey(u.To, ref), Value: data})
		}
	}
	if _, follows := r.Leader(); !follows {
		for _, host := range []string{move.From, move.To} {
			all = append(all, kv.Write{Key: MoveKey(host, ref.Kind, ref.ID), Value: kv.Encode(move)})
		}
	}
	return append(all, kv.Write{Key: BoundKey(move.To, ref.Kind, copyID), Value: value})
}

func (r described[R]) ownTarget() string {
	if r.Binding == nil || r.Binding.Target == nil {
		return ""
	}
	return r.Binding.Target(r.value)
}

func (r described[R]) targetUseValue(used Kind, target string) []byte {
	if encode := r.Shares[used].EncodeTarget; encode != nil {
		return encode(r.value, target)
	}
	return nil
}

func (r described[R]) PlacedLike(stored Resource) Resource {
	if old := storedAs[R](stored); old != nil && r.Binding != nil && r.Binding.PlaceLike != nil {
		return r.Resource(r.Binding.PlaceLike(r.value, *old))
	}
	return r
}

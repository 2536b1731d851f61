package schema

import (
	"encoding/json"
	"fmt"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

// Marker says that a bucket is a store of ours, and which one.
type Marker struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	// Replaces lists the stores whose hosts are to follow this one.
	Replaces []string `json:"replaces,omitempty"`
}

// DecodeMarker reads the value of MarkerKey. Without one the error is kv.ErrNoStore.
func DecodeMarker(e kv.Entry) (Marker, error) {
	var m Marker
	if !e.Live() {
		return m, kv.ErrNoStore
	}
	if err := json.Unmarshal(e.Value, &m); err != nil || !IsID(m.ID) {
		return m, fmt.Errorf("key %q of bucket %q is not an ovsagentd format marker", MarkerKey, DesiredBucket)
	}
	if m.Version != FormatVersion {
		return m, fmt.Errorf("the store has format %d and this program reads format %d; upgrade it", m.Version, FormatVersion)
	}
	return m, nil
}

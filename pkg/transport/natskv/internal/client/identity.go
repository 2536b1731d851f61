package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/ovsagentd/ovsagentd/internal/disk"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

const identityFile = "nats-store.json"

// identity is the content of the file in which a host remembers the store that it follows.
type identity struct {
	Version int    `json:"version"`
	Store   string `json:"store"`
}

// readIdentity returns the id of the store that the host follows, or "" if it has never followed one.
func readIdentity(dir string) (string, error) {
	path := filepath.Join(dir, identityFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	var id identity
	if json.Unmarshal(data, &id) != nil || id.Version != schema.FormatVersion || !schema.IsID(id.Store) {
		return "", fmt.Errorf("%s does not name a store; start with --takeover to follow the present one", path)
	}
	return id.Store, nil
}

func writeIdentity(dir, store string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return disk.WriteFile(filepath.Join(dir, identityFile), append(kv.Encode(identity{schema.FormatVersion, store}), '\n'))
}

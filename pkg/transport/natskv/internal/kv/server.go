package kv

import (
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
)

// CheckServer refuses at once a server that waiting cannot mend.
func CheckServer(nc *nats.Conn) error {
	var major, minor int
	if _, err := fmt.Sscanf(nc.ConnectedServerVersion(), "%d.%d", &major, &minor); err != nil {
		return nil //nolint:nilerr // Not connected; the request that follows says so.
	}
	if major == 2 && minor < 12 {
		return errOldServer(nc)
	}
	if on, _ := nc.ConnectedServerJetStream(); !on && nc.ConnectedClusterName() == "" && nc.IsConnected() {
		return errors.New("the NATS server has JetStream turned off; start it with --jetstream")
	}
	return nil
}

func errOldServer(nc *nats.Conn) error {
	return fmt.Errorf("the NATS server is version %.20s; ovsagentd needs 2.12 or later", nc.ConnectedServerVersion())
}

package ovsdb

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/go-logr/logr"
	"github.com/ovn-org/libovsdb/client"
	"github.com/ovn-org/libovsdb/model"
	libovsdb "github.com/ovn-org/libovsdb/ovsdb"
)

// ErrRefused marks a transaction that the server answered and did not commit. After any other error the outcome is
// unknown.
var ErrRefused = errors.New("transaction refused")

// Dial connects to an endpoint such as unix:/run/openvswitch/db.sock, tcp:HOST:PORT or ssl:HOST:PORT.
//
// The client serves one connection, and the caller dials again when it is lost: libovsdb's own reconnection can
// panic, and it loses the deletions made meanwhile.
func Dial(ctx context.Context, endpoint string, tlsConfig *tls.Config) (client.Client, error) {
	db, err := model.NewClientDBModel("Open_vSwitch", map[string]model.Model{
		RootTable: &Root{}, BridgeTable: &Bridge{}, PortTable: &Port{}, InterfaceTable: &Interface{},
		QoSTable: &QoS{}, QueueTable: &Queue{},
	})
	if err != nil {
		return nil, fmt.Errorf("OVSDB model: %w", err)
	}
	c, err := client.NewOVSDBClient(db,
		client.WithEndpoint(endpoint), client.WithTLSConfig(tlsConfig), client.WithLogger(new(logr.Discard())))
	if err != nil {
		return nil, fmt.Errorf("OVSDB endpoint %s: %w", endpoint, err)
	}
	if err := c.Connect(ctx); err != nil {
		c.Close()
		return nil, fmt.Errorf("connect to ovsdb-server at %s: %w", endpoint, err)
	}
	return c, nil
}

// Transact commits ops as one transaction.
func Transact(ctx context.Context, c client.Client, ops ...Operation) error {
	results, err := c.Transact(ctx, ops...)
	if err != nil {
		return fmt.Errorf("OVSDB transaction: %w", err)
	}
	for _, r := range results {
		if r.Error != "" {
			return fmt.Errorf("%w: %s: %s", ErrRefused, r.Error, r.Details)
		}
	}
	if len(results) < len(ops) {
		return fmt.Errorf("%w: %d results for %d operations", ErrRefused, len(results), len(ops))
	}
	return nil
}

// Commit is Transact on a connection of its own.
func Commit(ctx context.Context, endpoint string, tlsConfig *tls.Config, ops ...Operation) error {
	c, err := Dial(ctx, endpoint, tlsConfig)
	if err != nil {
		return err
	}
	defer c.Close()
	return Transact(ctx, c, ops...)
}

// Operation is one step of a transaction.
type Operation = libovsdb.Operation

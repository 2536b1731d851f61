package pool

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/ovn-org/libovsdb/client"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/plug"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// Keys of an Interface's external_ids, besides those of package stored.
const (
	portKey       = "iface-id"
	macKey        = "attached-mac"
	statusKey     = "iface-status"
	attachmentKey = stored.AttachmentKey
)

// row is the Interface of a device. It is zero if there is none.
type row struct{ monitor.Interface }

func (r row) kind() kind    { return kind(r.ExternalIDs[stored.PoolKey]) }
func (r row) port() string  { return r.ExternalIDs[portKey] }
func (r row) closing() bool { return r.ExternalIDs[stored.CloseKey] != "" }

// usable reports whether the switch has the device open.
func (r row) usable() bool { return r.OFPort > 0 && r.Error == "" && r.Index >= 0 }

func (r row) isOpenFor(port natskv.Port) bool {
	return r.port() == port.ID && r.ExternalIDs[stored.InstalledKey] == "true" && stored.IsOpenedOn(r.Interface, port.Network)
}

// isClosed reports whether the agent has answered the latest request to close, and said its last word on the last port.
func (r row) isClosed() bool {
	return r.closing() && r.ExternalIDs[stored.ClosedKey] == r.ExternalIDs[stored.CloseKey] && r.ExternalIDs[stored.InstalledKey] == ""
}

func (r row) attachment() (a attachment) {
	_ = json.Unmarshal([]byte(r.ExternalIDs[attachmentKey]), &a) // Without it the port can still be released.
	return a
}

// database follows and changes the pool's rows.
type database struct {
	options Options
	stop    func()

	dialing sync.Mutex
	conn    client.Client

	mu     sync.Mutex
	rows   map[string]row    // By name.
	names  map[string]string // By UUID.
	bridge monitor.Bridge
	// changed is closed and replaced with each update.
	changed chan struct{}
}

// openDatabase returns once it has the rows. It calls onChange after each update.
func openDatabase(ctx context.Context, o Options, onChange func()) (*database, error) {
	db := &database{options: o, changed: make(chan struct{})}
	following, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	db.stop = func() { cancel(); running.Wait() }
	first, failed := db.changed, make(chan error, 1)
	running.Go(func() {
		for following.Err() == nil {
			err := o.OVSDB.Run(following, func(u monitor.Update) { db.apply(u); onChange() })
			select {
			case failed <- err:
			default:
			}
			pause(following, 200*time.Millisecond)
		}
	})
	var err error
	select {
	case <-first:
		return db, nil
	case err = <-failed:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	db.stop()
	return nil, fmt.Errorf("%w: %w", ErrNoDatabase, err)
}

// ErrNoDatabase says that ovsdb-server is out of reach.
var ErrNoDatabase = errors.New("cannot read the switch's database")

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (db *database) close() {
	db.stop()
	if db.conn != nil {
		db.conn.Close()
	}
}

func (db *database) apply(u monitor.Update) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if u.Interfaces.Snapshot {
		db.rows, db.names = map[string]row{}, map[string]string{}
	}
	forget := func(uuid string) {
		if name := db.names[uuid]; db.rows[name].UUID == uuid {
			delete(db.rows, name)
		}
		delete(db.names, uuid)
	}
	for _, uuid := range u.Interfaces.Delete {
		forget(uuid)
	}
	for uuid, i := range u.Interfaces.Put {
		forget(uuid)
		if stored.IsPooled(i) && i.Bridge == db.options.Bridge {
			db.rows[i.Name], db.names[uuid] = row{i}, i.Name
		}
	}
	if b, ok := u.Bridges.Put[db.options.Bridge]; ok || u.Bridges.Snapshot {
		db.bridge = b
	}
	close(db.changed)
	db.changed = make(chan struct{})
}

func (db *database) row(name string) row {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.rows[name]
}

func (db *database) snapshot() map[string]row {
	db.mu.Lock()
	defer db.mu.Unlock()
	return maps.Clone(db.rows)
}

// await waits until a device's row is as wanted.
func (db *database) await(ctx context.Context, name string, wanted func(row) bool) error {
	for {
		db.mu.Lock()
		r, changed := db.rows[name], db.changed
		db.mu.Unlock()
		if wanted(r) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// findBridge fails with plug.ErrNoBridge until the agent has made the bridge.
func (db *database) findBridge() (plug.Bridge, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.bridge.UUID == "" {
		return plug.Bridge{}, fmt.Errorf("%w %s; 'ovsagentd run' creates it", plug.ErrNoBridge, db.options.Bridge)
	}
	return plug.Bridge{UUID: db.bridge.UUID, Userspace: db.bridge.DatapathType != "" && db.bridge.DatapathType != "system"}, nil
}

// connection returns one that is not the lost one.
func (db *database) connection(ctx context.Context, lost client.Client) (_ client.Client, err error) {
	db.dialing.Lock()
	defer db.dialing.Unlock()
	if db.conn != nil && db.conn != lost {
		return db.conn, nil
	} else if db.conn != nil {
		db.conn.Close()
	}
	db.conn, err = ovsdb.Dial(ctx, db.options.OVSDB.Endpoint, db.options.OVSDB.TLS)
	return db.conn, err
}

// transact runs to its end even if ctx does not, so that its outcome is known as often as it can be.
func (db *database) transact(ctx context.Context, ops ...ovsdb.Operation) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), db.options.OVSDB.Timeout)
	defer cancel()
	if len(ops) == 0 {
		return nil
	}
	conn, err := db.connection(ctx, nil)
	if err != nil {
		return err
	}
	if err = ovsdb.Transact(ctx, conn, ops...); err == nil || errors.Is(err, ovsdb.ErrRefused) {
		return err
	}
	// Only a request shows that a connection is lost.
	conn, unreachable := db.connection(ctx, conn)
	if unreachable == nil && errors.Is(err, client.ErrNotConnected) { // It was never sent.
		return ovsdb.Transact(ctx, conn, ops...)
	}
	return err
}

// setIDs writes keys of a device's external_ids, and removes those whose value is empty. It does not go by what the row
// seems to have, which may lag behind an earlier write.
func (db *database) setIDs(ctx context.Context, name string, ids map[string]string) error {
	r, unknown := db.row(name), map[string]string{}
	if r.UUID == "" {
		return nil
	}
	for key, value := range ids {
		unknown[key] = "not " + value
	}
	return db.transact(ctx, ovsdb.Merge(ovsdb.InterfaceTable, r.UUID, "external_ids", unknown, ids)...)
}

// fingerprint returns that of the record which the agent gets for a stored port.
func fingerprint(port natskv.Port) string {
	record := transport.Port{
		Network: port.Network, MAC: port.MAC, IPs: port.IPs, Groups: port.SecurityGroups, PortSecurity: port.PortSecurity == nil || *port.PortSecurity,
	}
	for _, pair := range port.AllowedAddressPairs {
		record.AddressPairs = append(record.AddressPairs, transport.AddressPair{MAC: pair.MAC, Prefix: pair.IP.Prefix})
	}
	return stored.Fingerprint(record)
}

// open asks the agent to open a device as a port, once it has the awaited record.
func (db *database) open(ctx context.Context, name string, port natskv.Port, awaited string, a attachment) error {
	encoded, err := json.Marshal(a)
	if err != nil {
		return err
	}
	return db.setIDs(ctx, name, map[string]string{
		portKey: port.ID, macKey: port.MAC.String(), statusKey: "active", attachmentKey: string(encoded), stored.AwaitedKey: awaited,
		stored.InstalledKey: "", stored.CloseKey: "", stored.ClosedKey: "",
	})
}

// shut asks the agent to close a device, and returns once the row that is followed says so.
func (db *database) shut(ctx context.Context, name string) error {
	token := rand.Text()
	err := db.setIDs(ctx, name, map[string]string{
		portKey: "", macKey: "", statusKey: "", attachmentKey: "", stored.AwaitedKey: "", stored.DeviceKey: "", stored.CloseKey: token,
	})
	if err != nil {
		return err
	}
	return db.await(ctx, name, func(r row) bool { return r.UUID == "" || r.ExternalIDs[stored.CloseKey] == token })
}

// add puts devices on the bridge, in one transaction and so for one reconfiguration.
func (db *database) add(ctx context.Context, bridge plug.Bridge, devices []*device) error {
	var ops []ovsdb.Operation
	for _, d := range devices {
		ops = append(ops, ovsdb.AddPort(bridge.UUID, ovsdb.NewPort{
			Name: d.name, Port: ovsdb.Row{"tag": stored.DeadVLAN},
			Interface: ovsdb.Row{"external_ids": ovsdb.Map(map[string]string{stored.PoolKey: string(d.kind)})},
		})...)
	}
	return db.transact(ctx, ops...)
}

func (db *database) remove(ctx context.Context, devices []*device) error {
	var ops []ovsdb.Operation
	for _, d := range devices {
		if r := db.row(d.name); r.UUID != "" {
			ops = append(ops, ovsdb.RemovePort(r.Port.UUID))
		}
	}
	return db.transact(ctx, ops...)
}

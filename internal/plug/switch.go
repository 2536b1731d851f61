package plug

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/ovn-org/libovsdb/client"
	libovsdb "github.com/ovn-org/libovsdb/ovsdb"
	"github.com/vishvananda/netlink"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Keys of an Interface's external_ids. Ours carry the version of their format in their names.
const (
	keyPort  = "iface-id"
	keyMAC   = "attached-mac"
	keyKind  = "ovsagentd-plug-v1"
	keyNetns = "ovsagentd-plug-v1-netns"
	// keyIndex is the device's ifindex when it was plugged, which tells it from a later device of the same name.
	keyIndex = "ovsagentd-plug-v1-ifindex"

	kindDevice = "device"
	kindNetns  = "netns"
)

const (
	// deadVLAN keeps a new port from acting as a trunk on a bridge that forwards by NORMAL.
	deadVLAN = 4095
	// defaultAcceptTimeout applies when the context has no deadline.
	defaultAcceptTimeout = 30 * time.Second
)

// Switch is the bridge that ports are plugged into.
type Switch struct {
	DB     client.Client
	Bridge string
}

// Rows describes a VM's port as os-vif writes it, with any further external_ids.
func Rows(device, port string, mac transport.MAC, more map[string]string) ovsdb.NewPort {
	ids := map[string]string{keyPort: port, keyMAC: mac.String(), "iface-status": "active"}
	maps.Copy(ids, more)
	return ovsdb.NewPort{Name: device, Interface: ovsdb.Row{"external_ids": ovsdb.Map(ids)}, Port: ovsdb.Row{"tag": deadVLAN}}
}

// Bridge is what plugging needs to know of a bridge.
type Bridge struct {
	UUID string
	// Userspace says that the bridge is not on the kernel's datapath.
	Userspace bool
}

type iface struct {
	uuid, name  string
	externalIDs map[string]string
}

func named(name string) libovsdb.Condition {
	return libovsdb.NewCondition("name", libovsdb.ConditionEqual, name)
}

func withPortID(port string) libovsdb.Condition {
	return libovsdb.NewCondition("external_ids", libovsdb.ConditionIncludes, ovsdb.Map(map[string]string{keyPort: port}))
}

func (s Switch) query(ctx context.Context, table string, columns []string, where ...libovsdb.Condition) ([]ovsdb.Row, error) {
	ops := []ovsdb.Operation{{Op: libovsdb.OperationSelect, Table: table, Where: where, Columns: append(columns, "_uuid")}}
	results, err := s.DB.Transact(ctx, ops...)
	if err == nil {
		_, err = libovsdb.CheckOperationResults(results, ops)
	}
	if err != nil {
		return nil, fmt.Errorf("read the switch's %s table: %w", table, err)
	}
	return results[0].Rows, nil
}

// column returns the zero value for an optional column that is empty.
func column[T any](row ovsdb.Row, name string) T {
	value, _ := row[name].(T)
	return value
}

func uuidOf(row ovsdb.Row) string { return column[libovsdb.UUID](row, "_uuid").GoUUID }

// ErrNoBridge says that the bridge does not exist. Nothing has been changed.
var ErrNoBridge = errors.New("there is no bridge")

// Find looks the bridge up.
func (s Switch) Find(ctx context.Context) (Bridge, error) {
	rows, err := s.query(ctx, ovsdb.BridgeTable, []string{"datapath_type"}, named(s.Bridge))
	if err != nil {
		return Bridge{}, err
	}
	if len(rows) == 0 {
		return Bridge{}, fmt.Errorf("%w %s; 'ovsagentd run' creates it", ErrNoBridge, s.Bridge)
	}
	datapath := column[string](rows[0], "datapath_type")
	return Bridge{UUID: uuidOf(rows[0]), Userspace: datapath != "" && datapath != "system"}, nil
}

func (s Switch) interfaces(ctx context.Context, where libovsdb.Condition) ([]iface, error) {
	rows, err := s.query(ctx, ovsdb.InterfaceTable, []string{"name", "external_ids"}, where)
	found := make([]iface, len(rows))
	for i, row := range rows {
		found[i] = iface{uuid: uuidOf(row), name: column[string](row, "name"), externalIDs: map[string]string{}}
		for k, v := range column[libovsdb.OvsMap](row, "external_ids").GoMap {
			found[i].externalIDs[fmt.Sprint(k)] = fmt.Sprint(v)
		}
	}
	return found, err
}

// survey returns the bridge, and the device's row if it is plugged as this port already. It refuses a port or a
// device that is in use in another way, and takes away a plug of this port as another device that is gone.
func (s Switch) survey(ctx context.Context, port, device string) (Bridge, *iface, error) {
	br, err := s.Find(ctx)
	if err != nil {
		return br, nil, err
	}
	samePort, err := s.interfaces(ctx, withPortID(port))
	if err != nil {
		return br, nil, err
	}
	for _, other := range slices.DeleteFunc(samePort, func(i iface) bool { return i.name == device }) {
		if !other.abandoned() {
			return br, nil, alreadyPlugged(port, other)
		}
		if _, err := s.Unplug(ctx, port); err != nil {
			return br, nil, err
		}
	}
	sameName, err := s.interfaces(ctx, named(device))
	if err != nil || len(sameName) == 0 {
		return br, nil, err
	}
	switch other := sameName[0].externalIDs[keyPort]; other {
	case port:
		return br, &sameName[0], nil
	case "":
		return br, nil, fmt.Errorf("device %s is on the switch already; if nothing needs it there, run: ovs-vsctl del-port %[1]s", device)
	default:
		return br, nil, fmt.Errorf("device %s is plugged as port %s; first run: ovsagentd unplug %[2]s", device, other)
	}
}

// abandoned reports whether i is a plug of ours whose device or namespace is gone, as after a container's restart.
func (i iface) abandoned() bool {
	switch i.externalIDs[keyKind] {
	case kindDevice:
		link, err := netlink.LinkByName(i.name)
		return errors.As(err, new(netlink.LinkNotFoundError)) || err == nil && i.replacedBy(link)
	case kindNetns:
		return guestIsGone(i.externalIDs[keyNetns], i.name)
	}
	return false
}

// replacedBy reports whether link, which has i's name, is known to be another device than the one that was plugged.
func (i iface) replacedBy(link netlink.Link) bool {
	index := i.externalIDs[keyIndex]
	return index != "" && index != strconv.Itoa(link.Attrs().Index)
}

func alreadyPlugged(port string, i iface) error {
	where := "as device " + i.name
	if name := i.externalIDs[keyNetns]; name != "" {
		where = "into namespace " + name
	}
	return fmt.Errorf("port %s is already plugged %s; first run: ovsagentd unplug %[1]s", port, where)
}

func (s Switch) setMAC(ctx context.Context, i iface, mac transport.MAC) error {
	ops := ovsdb.Merge(ovsdb.InterfaceTable, i.uuid, "external_ids", i.externalIDs, map[string]string{keyMAC: mac.String()})
	if len(ops) == 0 {
		return nil
	}
	return ovsdb.Transact(ctx, s.DB, ops...)
}

// add leaves the port on the bridge only if ovs-vswitchd accepts its device.
func (s Switch) add(ctx context.Context, br Bridge, p ovsdb.NewPort) error {
	err := ovsdb.Transact(ctx, s.DB, ovsdb.AddPort(br.UUID, p)...)
	if errors.Is(err, ovsdb.ErrRefused) {
		return fmt.Errorf("add %s to %s: %w", p.Name, s.Bridge, err)
	}
	if err == nil {
		err = s.awaitOFPort(ctx, p.Name)
	}
	if err == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	return errors.Join(fmt.Errorf("add %s to %s: %w", p.Name, s.Bridge, err), s.Remove(ctx, p.Name))
}

// awaitChange waits until ovs-vswitchd has changed a column of one row from the value old.
func (s Switch) awaitChange(ctx context.Context, table string, row libovsdb.Condition, column string, old any) error {
	limit := defaultAcceptTimeout
	if deadline, ok := ctx.Deadline(); ok {
		limit = max(time.Until(deadline), 0)
	}
	err := ovsdb.Transact(ctx, s.DB, ovsdb.Operation{
		Op: libovsdb.OperationWait, Table: table, Where: []libovsdb.Condition{row},
		Columns: []string{column}, Until: "!=", Rows: []ovsdb.Row{{column: old}},
		Timeout: new(int(limit.Milliseconds())),
	})
	if err != nil {
		return fmt.Errorf("no answer from ovs-vswitchd; check that it is running: %w", err)
	}
	return nil
}

// vacate removes the row of that name, if there is one, and waits until ovs-vswitchd has closed every device that was
// removed. If it saw a name go and come back in one step, it would keep its socket on the old device.
func (s Switch) vacate(ctx context.Context, device string) error {
	if err := s.Remove(ctx, device); err != nil {
		return err
	}
	for wanted := -1.0; ; {
		rows, err := s.query(ctx, ovsdb.RootTable, []string{"next_cfg", "cur_cfg"}, anyRoot())
		if err != nil || len(rows) == 0 {
			return err
		}
		if wanted < 0 {
			wanted = column[float64](rows[0], "next_cfg")
		}
		done := column[float64](rows[0], "cur_cfg")
		if done >= wanted {
			return nil
		}
		if err := s.awaitChange(ctx, ovsdb.RootTable, anyRoot(), "cur_cfg", int(done)); err != nil {
			return err
		}
	}
}

func anyRoot() libovsdb.Condition {
	return libovsdb.NewCondition("next_cfg", libovsdb.ConditionGreaterThanOrEqual, 0)
}

func (s Switch) awaitOFPort(ctx context.Context, device string) error {
	if err := s.awaitChange(ctx, ovsdb.InterfaceTable, named(device), "ofport", ovsdb.Set[int]()); err != nil {
		return err
	}
	rows, err := s.query(ctx, ovsdb.InterfaceTable, []string{"ofport", "error"}, named(device))
	switch {
	case err != nil:
		return err
	case len(rows) == 0:
		return errors.New("another program removed it")
	case column[float64](rows[0], "ofport") <= 0:
		return fmt.Errorf("ovs-vswitchd refused it: %s", column[string](rows[0], "error"))
	}
	return nil
}

// Remove takes devices off the switch in one transaction. It passes over those that are not on it.
func (s Switch) Remove(ctx context.Context, devices ...string) error {
	var ops []ovsdb.Operation
	for _, device := range devices {
		rows, err := s.query(ctx, ovsdb.PortTable, nil, named(device))
		if err != nil {
			return err
		}
		for _, row := range rows {
			ops = append(ops, ovsdb.RemovePort(uuidOf(row)))
		}
	}
	if len(ops) == 0 {
		return nil
	}
	// ovs-vswitchd copies next_cfg to cur_cfg when it has done this, which vacate waits for.
	return ovsdb.Transact(ctx, s.DB, append(ops, ovsdb.Operation{
		Op: libovsdb.OperationMutate, Table: ovsdb.RootTable, Where: []libovsdb.Condition{anyRoot()},
		Mutations: []libovsdb.Mutation{{Column: "next_cfg", Mutator: libovsdb.MutateOperationAdd, Value: 1}},
	})...)
}

package ovsdb

import (
	"encoding/hex"
	"maps"
	"slices"

	libovsdb "github.com/ovn-org/libovsdb/ovsdb"
)

// Row holds the columns that an operation writes.
type Row = libovsdb.Row

// Map returns the value of a column of string pairs.
func Map(pairs map[string]string) libovsdb.OvsMap {
	m := libovsdb.OvsMap{GoMap: make(map[any]any, len(pairs))}
	for k, v := range pairs {
		m.GoMap[k] = v
	}
	return m
}

// Set returns the value of a set column. An optional column is a set of at most one element.
func Set[T string | int | libovsdb.UUID](elements ...T) libovsdb.OvsSet {
	s := libovsdb.OvsSet{GoSet: make([]any, len(elements))}
	for i, e := range elements {
		s.GoSet[i] = e
	}
	return s
}

// Ref refers to a row by its UUID, or by the name that Insert gave it in the same transaction.
func Ref(uuid string) libovsdb.UUID { return libovsdb.UUID{GoUUID: uuid} }

func byUUID(uuid string) []libovsdb.Condition {
	return []libovsdb.Condition{libovsdb.NewCondition("_uuid", libovsdb.ConditionEqual, Ref(uuid))}
}

// Insert adds a row, which later operations of the transaction can refer to by name.
func Insert(table, name string, row Row) Operation {
	return Operation{Op: libovsdb.OperationInsert, Table: table, UUIDName: name, Row: row}
}

// Update writes columns of a row. It does nothing if the row is gone.
func Update(table, uuid string, row Row) Operation {
	return Operation{Op: libovsdb.OperationUpdate, Table: table, Where: byUUID(uuid), Row: row}
}

// Delete removes a row of a table that is not garbage-collected.
func Delete(table, uuid string) Operation {
	return Operation{Op: libovsdb.OperationDelete, Table: table, Where: byUUID(uuid)}
}

func mutate(table string, where []libovsdb.Condition, mutations ...libovsdb.Mutation) Operation {
	return Operation{Op: libovsdb.OperationMutate, Table: table, Where: where, Mutations: mutations}
}

// Merge brings the wanted keys of a map column, which now holds have, to their values and leaves other keys alone.
// An empty value removes its key. There is no operation if nothing differs.
func Merge(table, uuid, column string, have, want map[string]string) []Operation {
	var stale []string
	fresh := map[string]string{}
	for _, k := range slices.Sorted(maps.Keys(want)) {
		if have[k] == want[k] {
			continue
		}
		stale = append(stale, k)
		if want[k] != "" {
			fresh[k] = want[k]
		}
	}
	if stale == nil {
		return nil
	}
	return []Operation{mutate(table, byUUID(uuid),
		libovsdb.Mutation{Column: column, Mutator: libovsdb.MutateOperationDelete, Value: Set(stale...)},
		libovsdb.Mutation{Column: column, Mutator: libovsdb.MutateOperationInsert, Value: Map(fresh)})}
}

// NewPort describes a port with one interface of the same name.
type NewPort struct {
	Name string
	// Interface and Port hold the other columns of the two rows.
	Interface, Port Row
}

func (p NewPort) insert() (ops []Operation, port libovsdb.UUID) {
	suffix := hex.EncodeToString([]byte(p.Name))
	ifaceRow, portRow := Row{"name": p.Name}, Row{"name": p.Name, "interfaces": Ref("i" + suffix)}
	maps.Copy(ifaceRow, p.Interface)
	maps.Copy(portRow, p.Port)
	return []Operation{Insert(InterfaceTable, "i"+suffix, ifaceRow), Insert(PortTable, "p"+suffix, portRow)},
		Ref("p" + suffix)
}

// AddPort adds p to the bridge of that UUID.
func AddPort(bridge string, p NewPort) []Operation {
	ops, port := p.insert()
	return append(ops, mutate(BridgeTable, byUUID(bridge),
		libovsdb.Mutation{Column: "ports", Mutator: libovsdb.MutateOperationInsert, Value: Set(port)}))
}

// RemovePort removes the port of that UUID, with its interfaces, from whichever bridge has it.
func RemovePort(port string) Operation {
	holder := []libovsdb.Condition{libovsdb.NewCondition("ports", libovsdb.ConditionIncludes, Set(Ref(port)))}
	return mutate(BridgeTable, holder,
		libovsdb.Mutation{Column: "ports", Mutator: libovsdb.MutateOperationDelete, Value: Set(Ref(port))})
}

// AddBridge adds a bridge, with its internal port, to the root row of that UUID.
func AddBridge(root, name string, columns Row) []Operation {
	ops, port := NewPort{Name: name, Interface: Row{"type": "internal"}}.insert()
	row := Row{"name": name, "ports": port}
	maps.Copy(row, columns)
	alias := "b" + hex.EncodeToString([]byte(name))
	return append(ops, Insert(BridgeTable, alias, row), mutate(RootTable, byUUID(root),
		libovsdb.Mutation{Column: "bridges", Mutator: libovsdb.MutateOperationInsert, Value: Set(Ref(alias))}))
}

// QueueRefs returns the value of a QoS row's queues column.
func QueueRefs(queues map[int]string) libovsdb.OvsMap {
	m := libovsdb.OvsMap{GoMap: make(map[any]any, len(queues))}
	for number, uuid := range queues {
		m.GoMap[number] = Ref(uuid)
	}
	return m
}

package ovsdb

import (
	"encoding/hex"

	libovsdb "github.com/ovn-org/libovsdb/ovsdb"
)

// placeholderController is a socket in the switch's run directory on which nobody listens.
const placeholderController = "unix:ovsagentd-placeholder"

// EnsureController gives a bridge a controller that never answers, unless it has one.
//
// The switch erases a bridge's flows when it gets its first controller, but not when one replaces another. So this
// erases them now, in order that a later start of Neutron's agent, which sets its own, does not.
func EnsureController(bridge string) []Operation {
	alias := "c" + hex.EncodeToString([]byte(bridge))
	return []Operation{
		// A row that no bridge takes is collected as garbage.
		Insert("Controller", alias, Row{"target": placeholderController, "connection_mode": "out-of-band"}),
		{
			Op: libovsdb.OperationUpdate, Table: BridgeTable, Row: Row{"controller": Set(Ref(alias))},
			Where: []libovsdb.Condition{
				libovsdb.NewCondition("name", libovsdb.ConditionEqual, bridge),
				libovsdb.NewCondition("controller", libovsdb.ConditionEqual, Set[libovsdb.UUID]()),
			},
		},
	}
}

// AddManager makes ovsdb-server listen on a target such as ptcp:6640:127.0.0.1, and keeps its other listeners. It is
// refused if the target is there already.
func AddManager(root, target string) []Operation {
	return []Operation{
		Insert("Manager", "manager", Row{"target": target, "connection_mode": "out-of-band"}),
		mutate(RootTable, byUUID(root),
			libovsdb.Mutation{Column: "manager_options", Mutator: libovsdb.MutateOperationInsert, Value: Set(Ref("manager"))}),
	}
}

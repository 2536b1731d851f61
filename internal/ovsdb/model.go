// Package ovsdb holds the rows of the Open_vSwitch database that the agent uses, a way to connect that avoids
// libovsdb's reconnection, and builders for the operations that change the rows.
package ovsdb

import (
	"maps"
	"slices"

	"github.com/ovn-org/libovsdb/model"
)

// Table names.
const (
	RootTable      = "Open_vSwitch"
	BridgeTable    = "Bridge"
	PortTable      = "Port"
	InterfaceTable = "Interface"
	QoSTable       = "QoS"
	QueueTable     = "Queue"
)

// The models name only columns that every supported schema has, because one that is missing fails the connection.
// They are narrower than their tables, so a monitor must name its fields: libovsdb drops the rest of a notification
// that holds a column which the model lacks.

// Root is the single row of the Open_vSwitch table.
type Root struct {
	UUID           string            `ovsdb:"_uuid"`
	DatapathTypes  []string          `ovsdb:"datapath_types"`
	InterfaceTypes []string          `ovsdb:"iface_types"`
	OtherConfig    map[string]string `ovsdb:"other_config"`
	Version        *string           `ovsdb:"ovs_version"`
}

// Bridge is a row of the Bridge table.
type Bridge struct {
	UUID          string            `ovsdb:"_uuid"`
	Name          string            `ovsdb:"name"`
	Ports         []string          `ovsdb:"ports"`
	DatapathType  string            `ovsdb:"datapath_type"`
	DatapathID    *string           `ovsdb:"datapath_id"`
	FailMode      *string           `ovsdb:"fail_mode"`
	Protocols     []string          `ovsdb:"protocols"`
	Controllers   []string          `ovsdb:"controller"`
	McastSnooping bool              `ovsdb:"mcast_snooping_enable"`
	OtherConfig   map[string]string `ovsdb:"other_config"`
	ExternalIDs   map[string]string `ovsdb:"external_ids"`
}

// Port is a row of the Port table.
type Port struct {
	UUID        string            `ovsdb:"_uuid"`
	Name        string            `ovsdb:"name"`
	Interfaces  []string          `ovsdb:"interfaces"`
	Tag         *int              `ovsdb:"tag"`
	Trunks      []int             `ovsdb:"trunks"`
	VLANMode    *string           `ovsdb:"vlan_mode"`
	QoS         *string           `ovsdb:"qos"`
	OtherConfig map[string]string `ovsdb:"other_config"`
}

// Interface is a row of the Interface table.
type Interface struct {
	UUID         string            `ovsdb:"_uuid"`
	Name         string            `ovsdb:"name"`
	Type         string            `ovsdb:"type"`
	OFPort       *int              `ovsdb:"ofport"`
	Error        *string           `ovsdb:"error"`
	Index        *int              `ovsdb:"ifindex"`
	MAC          *string           `ovsdb:"mac_in_use"`
	AdminState   *string           `ovsdb:"admin_state"`
	PolicingKbps int               `ovsdb:"ingress_policing_rate"`
	Options      map[string]string `ovsdb:"options"`
	OtherConfig  map[string]string `ovsdb:"other_config"`
	ExternalIDs  map[string]string `ovsdb:"external_ids"`
}

// QoS is a row of the QoS table.
type QoS struct {
	UUID        string            `ovsdb:"_uuid"`
	Type        string            `ovsdb:"type"`
	Queues      map[int]string    `ovsdb:"queues"`
	ExternalIDs map[string]string `ovsdb:"external_ids"`
}

// Queue is a row of the Queue table.
type Queue struct {
	UUID        string            `ovsdb:"_uuid"`
	OtherConfig map[string]string `ovsdb:"other_config"`
}

// Without these methods libovsdb copies a row through JSON, which triples the cost of an update.

// CloneModel implements model.CloneableModel.
func (b *Bridge) CloneModel() model.Model {
	c := *b
	c.Ports, c.Protocols, c.Controllers = slices.Clone(b.Ports), slices.Clone(b.Protocols), slices.Clone(b.Controllers)
	c.DatapathID, c.FailMode = clone(b.DatapathID), clone(b.FailMode)
	c.OtherConfig, c.ExternalIDs = maps.Clone(b.OtherConfig), maps.Clone(b.ExternalIDs)
	return &c
}

// CloneModel implements model.CloneableModel.
func (p *Port) CloneModel() model.Model {
	c := *p
	c.Interfaces, c.Trunks = slices.Clone(p.Interfaces), slices.Clone(p.Trunks)
	c.Tag, c.VLANMode, c.QoS = clone(p.Tag), clone(p.VLANMode), clone(p.QoS)
	c.OtherConfig = maps.Clone(p.OtherConfig)
	return &c
}

// CloneModel implements model.CloneableModel.
func (i *Interface) CloneModel() model.Model {
	c := *i
	c.OFPort, c.Error = clone(i.OFPort), clone(i.Error)
	c.Index, c.MAC, c.AdminState = clone(i.Index), clone(i.MAC), clone(i.AdminState)
	c.Options, c.OtherConfig, c.ExternalIDs = maps.Clone(i.Options), maps.Clone(i.OtherConfig), maps.Clone(i.ExternalIDs)
	return &c
}

// CloneModelInto implements model.CloneableModel.
func (b *Bridge) CloneModelInto(dst model.Model) { cloneInto[Bridge](b, dst) }

// CloneModelInto implements model.CloneableModel.
func (p *Port) CloneModelInto(dst model.Model) { cloneInto[Port](p, dst) }

// CloneModelInto implements model.CloneableModel.
func (i *Interface) CloneModelInto(dst model.Model) { cloneInto[Interface](i, dst) }

func cloneInto[T any](src model.CloneableModel, dst model.Model) {
	from, _ := src.CloneModel().(*T)
	if to, ok := dst.(*T); ok {
		*to = *from
	}
}

func clone[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

package main

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

const ovnMarker = "ovn-installed"

// startOVN starts a one-chassis OVN, and pauses ovn-northd once it has done its part, since it would run elsewhere.
func startOVN(t *step, declared []port) *bed {
	h := labtest.Host(t, labtest.New(t), lab.HostConfig{Name: hostName})
	central := startOVNDatabases(t, h)
	nbctl := func(args ...string) { central.nbctl(t, args...) }
	declareToOVN(nbctl, declared)
	central.startNorthd(t)
	b := central.addChassis(t, h)
	nbctl("--wait=hv", "sync")
	labtest.Get(h.Exec("ovn-appctl", "-t", "ovn-northd", "pause"))(t)
	return b
}

// ovnCentral is the host that has OVN's databases and ovn-northd. Every host can reach their sockets.
type ovnCentral struct{ host *lab.Host }

func startOVNDatabases(t *step, h *lab.Host) ovnCentral {
	c := ovnCentral{h}
	c.setEnv(h)
	for _, db := range []string{"nb", "sb"} {
		file := filepath.Join(h.Dir, db+".db")
		labtest.Get(h.Exec("ovsdb-tool", "create", file, "/usr/share/ovn/ovn-"+db+".ovsschema"))(t)
		server := startOVNDaemon(t, h, db, "ovsdb-server", file, "--remote=punix:"+c.socket(db))
		labtest.Must(t, server.Await(func() error { _, err := h.Exec("ovn-"+db+"ctl", "-vsyslog:off", "init"); return err }))
	}
	return c
}

func startOVNDaemon(t *step, h *lab.Host, name, program string, args ...string) *lab.Process {
	return labtest.Get(h.Start(program, append(args, "-vsyslog:off", "-vconsole:info", "--pidfile="+filepath.Join(h.Dir, name+".pid"))...))(t)
}

func (c ovnCentral) socket(db string) string { return filepath.Join(c.host.Dir, db+".sock") }

func (c ovnCentral) setEnv(h *lab.Host) {
	h.Env = append(h.Env, "OVN_RUNDIR="+h.Dir, "OVN_LOGDIR="+h.Dir, "OVN_SYSCONFDIR="+h.Dir,
		"OVN_NB_DB=unix:"+c.socket("nb"), "OVN_SB_DB=unix:"+c.socket("sb"))
}

func (c ovnCentral) nbctl(t *step, args ...string) {
	labtest.Get(c.host.Exec("ovn-nbctl", append([]string{"-vsyslog:off"}, args...)...))(t)
}

func (c ovnCentral) startNorthd(t *step) {
	startOVNDaemon(t, c.host, "ovn-northd", "ovn-northd", "--ovnnb-db=unix:"+c.socket("nb"), "--ovnsb-db=unix:"+c.socket("sb"))
}

// addChassis starts ovn-controller on a host, with any further settings of its Open_vSwitch row.
func (c ovnCentral) addChassis(t *step, h *lab.Host, settings ...string) *bed {
	if h != c.host {
		c.setEnv(h)
	}
	labtest.Must(t, h.AddBridge(lab.IntegrationBridge, "fail_mode=secure", "other_config:disable-in-band=true"))
	datapath := labtest.Get(h.Vsctl("get", "Bridge", lab.IntegrationBridge, "datapath_type"))(t)
	labtest.Get(h.Vsctl(append([]string{
		"set", "Open_vSwitch", ".", "external_ids:system-id=" + h.Name, "external_ids:ovn-remote=unix:" + c.socket("sb"),
		"external_ids:ovn-encap-type=geneve", "external_ids:ovn-encap-ip=" + h.IPv4.String(),
		"external_ids:ovn-bridge-datapath-type=" + datapath,
	}, settings...)...))(t)
	controller := startOVNDaemon(t, h, "ovn-controller", "ovn-controller", h.OVSDBConnection())
	labtest.Get(h.Exec("ovn-sbctl", "-vsyslog:off", "wait-until", "Chassis", h.Name))(t)
	return &bed{plugger: newPlugger(h), subject: ovn, host: h, agent: controller, marker: ovnMarker}
}

// declareToOVN writes what Neutron's OVN driver makes of ports with port security in a default group.
func declareToOVN(nbctl func(...string), ports []port) {
	nbctl("ls-add", networkName)
	var names []string
	for batch := range slices.Chunk(ports, 200) {
		var args []string
		for _, p := range batch {
			addresses := fmt.Sprint(p.mac, " ", p.ip)
			names = append(names, p.id)
			args = append(args, "--", "lsp-add", networkName, p.id,
				"--", "lsp-set-addresses", p.id, addresses, "--", "lsp-set-port-security", p.id, addresses)
		}
		nbctl(args...)
	}
	declareDefaultGroup(nbctl, names...)
}

// declareDefaultGroup makes the port groups drop_all and sg, of the named ports.
func declareDefaultGroup(nbctl func(...string), names ...string) {
	nbctl(append([]string{"pg-add", "drop_all"}, names...)...)
	nbctl(append([]string{"pg-add", "sg"}, names...)...)
	args := []string{
		"--", "acl-add", "drop_all", "from-lport", "1001", "inport == @drop_all && ip", "drop",
		"--", "acl-add", "drop_all", "to-lport", "1001", "outport == @drop_all && ip", "drop",
	}
	for _, ip := range []string{"ip4", "ip6"} {
		args = append(args,
			"--", "acl-add", "sg", "from-lport", "1002", "inport == @sg && "+ip, "allow-related",
			"--", "acl-add", "sg", "to-lport", "1002", fmt.Sprintf("outport == @sg && %[1]s && %[1]s.src == $sg_%[1]s", ip), "allow-related")
	}
	nbctl(args...)
}

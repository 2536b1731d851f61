package main

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// startOVN starts a one-chassis OVN, and pauses ovn-northd once it has done its part, since it would run elsewhere.
func startOVN(t *step, declared []port) *bed {
	h := labtest.Host(t, labtest.New(t), lab.HostConfig{Name: hostName})
	path := func(name string) string { return filepath.Join(h.Dir, name) }
	north, south := "unix:"+path("nb.sock"), "unix:"+path("sb.sock")
	h.Env = append(h.Env, "OVN_RUNDIR="+h.Dir, "OVN_LOGDIR="+h.Dir, "OVN_SYSCONFDIR="+h.Dir, "OVN_NB_DB="+north, "OVN_SB_DB="+south)
	start := func(name, program string, args ...string) *lab.Process {
		return labtest.Get(h.Start(program, append(args, "-vsyslog:off", "-vconsole:info", "--pidfile="+path(name+".pid"))...))(t)
	}
	for _, db := range []string{"nb", "sb"} {
		labtest.Get(h.Exec("ovsdb-tool", "create", path(db+".db"), "/usr/share/ovn/ovn-"+db+".ovsschema"))(t)
		server := start(db, "ovsdb-server", path(db+".db"), "--remote=punix:"+path(db+".sock"))
		labtest.Must(t, server.Await(func() error { _, err := h.Exec("ovn-"+db+"ctl", "-vsyslog:off", "init"); return err }))
	}
	labtest.Must(t, h.AddBridge(lab.IntegrationBridge, "fail_mode=secure", "other_config:disable-in-band=true"))
	datapath := labtest.Get(h.Vsctl("get", "Bridge", lab.IntegrationBridge, "datapath_type"))(t)
	labtest.Get(h.Vsctl("set", "Open_vSwitch", ".", "external_ids:system-id="+hostName, "external_ids:ovn-remote="+south,
		"external_ids:ovn-encap-type=geneve", "external_ids:ovn-encap-ip="+h.IPv4.String(),
		"external_ids:ovn-bridge-datapath-type="+datapath))(t)

	nbctl := func(args ...string) {
		labtest.Get(h.Exec("ovn-nbctl", append([]string{"-vsyslog:off"}, args...)...))(t)
	}
	declareToOVN(nbctl, declared)
	start("ovn-northd", "ovn-northd", "--ovnnb-db="+north, "--ovnsb-db="+south)
	controller := start("ovn-controller", "ovn-controller", h.OVSDBConnection())
	labtest.Get(h.Exec("ovn-sbctl", "-vsyslog:off", "wait-until", "Chassis", hostName))(t)
	nbctl("--wait=hv", "sync")
	labtest.Get(h.Exec("ovn-appctl", "-t", "ovn-northd", "pause"))(t)
	return &bed{plugger: newPlugger(h), subject: ovn, host: h, agent: controller, marker: "ovn-installed"}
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

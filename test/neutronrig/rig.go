// Package neutronrig runs a real Neutron cloud from Debian's packages inside a lab's sandbox: MariaDB, RabbitMQ and
// neutron-server on a controller, and hosts with a real Open vSwitch. It runs whichever Release is installed.
//
// A rig takes a quarter of a minute to start, so let one test start it and run subtests on it:
//
//	func TestMain(m *testing.M) { labtest.Main(m) }
//
//	func TestCloud(t *testing.T) {
//		rig := neutronrig.Start(t)
//		t.Run("ping", func(t *testing.T) {
//			h1, h2 := rig.AddHost(t), rig.AddHost(t)
//			h1.StartAgent(t, "/path/to/ovsagentd")
//			h2.StartAgent(t, neutronrig.PythonAgent)
//			net := rig.Network(t, transport.VXLAN, "10.0.0.0/24")
//			a, b := h1.Boot(t, neutronrig.Port{Network: net.ID}), h2.Boot(t, neutronrig.Port{Network: net.ID})
//			labtest.WantReach(t, a, lab.Ping(b))
//		})
//	}
//
// Every method that takes a testing.TB ends the test if it fails.
package neutronrig

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

const (
	// PhysicalNetwork is the one that flat and VLAN networks use. Each host maps it to lab.ProviderBridge.
	PhysicalNetwork = "physnet1"

	// rabbitServer is the script beneath Debian's wrapper, which insists on the system's account and directories.
	rabbitServer = "/usr/lib/rabbitmq/bin/rabbitmq-server"
	python       = "/usr/bin/python3"
	packages     = "python3-neutron neutron-common python3-pymysql mariadb-server rabbitmq-server " +
		"dnsmasq-base dnsmasq-utils ethtool iproute2 iptables radvd keepalived"

	// startPatience allows for loading Python on a busy machine.
	startPatience = 5 * time.Minute
)

// Rig is a running cloud. Its embedded API is neutron-server's.
type Rig struct {
	*API
	Lab     *lab.Lab
	Release Release
	Nova    *Nova
	// Controller runs the servers. Hosts and this process reach it over the management wire.
	Controller *lab.Node

	// MaxMessageBytes limits the messages of a broker that is started from now on. It is RabbitMQ 4's default at first.
	MaxMessageBytes int

	dir            string
	broker, server *lab.Process
	hosts, vms     atomic.Int32
}

// Start starts a rig that ends with the test. Settings are added to the server's neutron.conf, each in the form
// "section.name=value".
func Start(t testing.TB, settings ...string) *Rig {
	t.Helper()
	labtest.Require(t)
	for _, program := range []string{"neutron-server", "mariadbd", "mariadb-install-db", rabbitServer, python} {
		if _, err := exec.LookPath(program); err != nil {
			labtest.Unavailable(t, program+" not found; on Debian run: sudo apt-get install "+packages)
		}
	}
	r := &Rig{Lab: labtest.New(t), Release: installedRelease(), MaxMessageBytes: 16 << 20}
	r.Nova = startNova(t, r.Lab)
	r.Controller = labtest.Get(r.Lab.AddNode("controller"))(t)
	r.dir = filepath.Join(r.Lab.Dir, "controller")
	labtest.Must(t, os.Mkdir(r.dir, 0o700))
	r.API = &API{
		URL:    "http://" + r.address("9696") + "/v2.0",
		client: &http.Client{Timeout: 2 * lab.Patience, Transport: &http.Transport{DisableKeepAlives: true}},
	}
	r.writeConfig(t, settings)
	r.launchBroker(t)
	r.startDatabase(t)
	r.launchServer(t)
	r.awaitBroker(t)
	r.awaitServer(t)
	r.addDefaultRules(t)
	return r
}

func (r *Rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *Rig) address(port string) string {
	return net.JoinHostPort(r.Controller.ManagementAddr.String(), port)
}

// TransportURL returns the cloud's transport_url.
func (r *Rig) TransportURL() string { return "rabbit://neutron:neutron@" + r.address("5672") + "/" }

func (r *Rig) databaseURL(name string) string {
	return "mysql+pymysql://root@localhost/" + name + "?unix_socket=" + r.path("db.sock")
}

const pasteConfig = `[composite:neutron]
use = egg:Paste#urlmap
/v2.0: api

[pipeline:api]
pipeline = project errors extensions router

[filter:project]
paste.filter_factory = neutron.auth:NoauthFakeProjectId.factory

[filter:errors]
paste.filter_factory = oslo_middleware:CatchErrors.factory

[filter:extensions]
paste.filter_factory = neutron.api.extensions:plugin_aware_extension_middleware_factory

[app:router]
paste.app_factory = neutron.api.v2.router:APIRouter.factory
`

func (r *Rig) writeConfig(t testing.TB, settings []string) {
	t.Helper()
	writeFile(t, r.path("api-paste.ini"), pasteConfig)
	writeINI(t, r.path("neutron.conf"), slices.Concat([]string{
		"host=controller",
		"state_path=" + r.dir,
		"bind_host=" + r.Controller.ManagementAddr.String(),
		"auth_strategy=noauth",
		"api_paste_config=" + r.path("api-paste.ini"),
		"core_plugin=ml2",
		"service_plugins=router,qos,trunk,log",
		"transport_url=" + r.TransportURL(),
		"api_workers=1",
		"rpc_workers=1",
		"send_events_interval=1",
		"notify_nova_on_port_data_changes=false",
		// One test's DHCP agent must not take on the networks that earlier tests have left.
		"network_auto_schedule=false",
		// A router that names a zone goes to its L3 agents, so that tests with agents of their own can run side by side.
		"router_scheduler_driver=neutron.scheduler.l3_agent_scheduler.AZLeastRoutersScheduler",
		"nova.auth_type=none",
		"nova.endpoint=" + r.Nova.url,
		"database.connection=" + r.databaseURL("neutron"),
		"oslo_concurrency.lock_path=" + r.path("lock"),
		"oslo_messaging_notifications.driver=noop",
		"quotas.quota_driver=neutron.db.quota.driver_null.DbQuotaDriverNull",
		"ml2.type_drivers=vxlan,gre,geneve,vlan,flat,local",
		"ml2.tenant_network_types=vxlan",
		"ml2.mechanism_drivers=openvswitch,l2population",
		"ml2.extension_drivers=port_security,qos",
		"ml2_type_vxlan.vni_ranges=1000:1199",
		"ml2_type_gre.tunnel_id_ranges=2000:2099",
		"ml2_type_geneve.vni_ranges=3000:3099",
		"ml2_type_geneve.max_header_size=38",
		"ml2_type_vlan.network_vlan_ranges=" + PhysicalNetwork + ":100:199",
		"ml2_type_flat.flat_networks=" + PhysicalNetwork,
	}, r.QueueSettings("controller"), settings))
}

// createSchema builds the tables from Neutron's models, which takes a fraction of the time of its migrations.
const createSchema = `
import sys
import sqlalchemy
from neutron.db.migration.models import head
sqlalchemy.create_engine(sys.argv[1]).connect().exec_driver_sql("create database neutron character set utf8")
head.get_metadata().create_all(sqlalchemy.create_engine(sys.argv[2]), checkfirst=False)
`

func (r *Rig) startDatabase(t testing.TB) {
	t.Helper()
	options := []string{
		"--no-defaults", "--user=root", "--datadir=" + r.path("db"), "--innodb-log-file-size=8M",
		"--innodb-flush-log-at-trx-commit=0", "--innodb-file-per-table=0", "--innodb-doublewrite=0", "--skip-sync-frm",
	}
	labtest.Get(r.Controller.Exec("mariadb-install-db", append(options, "--skip-test-db")...))(t)
	db := labtest.Get(r.Controller.Start("mariadbd", append(options, "--skip-networking", "--socket="+r.path("db.sock"))...))(t)
	await(t, db, func() error { return dial("unix", r.path("db.sock")) })
	labtest.Get(r.Controller.Exec(python, "-c", createSchema, r.databaseURL("mysql"), r.databaseURL("neutron")))(t)
}

func (r *Rig) launchBroker(t testing.TB) {
	t.Helper()
	dir := r.path("rabbit")
	labtest.Must(t, errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)))
	writeFile(t, dir+"/plugins", "[].\n")
	writeFile(t, dir+"/rabbitmq.conf", "listeners.tcp.1 = "+r.address("5672")+
		"\ndefault_user = neutron\ndefault_pass = neutron\ndisk_free_limit.absolute = 1MB"+
		"\nmax_message_size = "+strconv.Itoa(r.MaxMessageBytes)+"\n")
	// With ALLOW_INPUT the script becomes the Erlang machine, so that killing it kills the broker.
	writeScript(t, dir+"/rabbitmq", fmt.Sprintf(`export HOME=%[1]s LANG=C.UTF-8 RABBITMQ_NODENAME=rabbit@localhost
export RABBITMQ_CONF_ENV_FILE=%[1]s/env.conf RABBITMQ_CONFIG_FILE=%[1]s/rabbitmq.conf RABBITMQ_LOG_BASE=%[1]s
export RABBITMQ_ENABLED_PLUGINS_FILE=%[1]s/plugins RABBITMQ_MNESIA_BASE=%[1]s/db RABBITMQ_ALLOW_INPUT=1
export RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='-noinput +sbwt none +sbwtdcpu none +sbwtdio none'
cd %[1]s && exec %[2]s`, dir, rabbitServer))
	r.broker = labtest.Get(r.Controller.Start(dir + "/rabbitmq"))(t)
}

func (r *Rig) awaitBroker(t testing.TB) {
	t.Helper()
	await(t, r.broker, func() error { return dial("tcp", r.address("5672")) })
}

func (r *Rig) launchServer(t testing.TB) {
	t.Helper()
	writeScript(t, r.path("neutron-server"), r.serverScript())
	r.server = labtest.Get(r.Controller.Start(r.path("neutron-server")))(t)
}

func (r *Rig) awaitServer(t testing.TB) {
	t.Helper()
	await(t, r.server, func() error { return r.Try(http.MethodGet, "/agents", nil, nil) })
}

// StopBroker kills RabbitMQ. Every queue is lost.
func (r *Rig) StopBroker() { killGroup(r.broker) }

// StartBroker starts an empty RabbitMQ after StopBroker. The server reconnects in its own time.
func (r *Rig) StartBroker(t testing.TB) {
	t.Helper()
	r.launchBroker(t)
	r.awaitBroker(t)
}

// Server returns neutron-server's main process.
func (r *Rig) Server() *lab.Process { return r.server }

// StopServer kills neutron-server and its workers.
func (r *Rig) StopServer() { killGroup(r.server) }

// StartServer starts neutron-server after StopServer, on the same database.
func (r *Rig) StartServer(t testing.TB) {
	t.Helper()
	r.launchServer(t)
	r.awaitServer(t)
}

// PauseServer freezes neutron-server, so that calls wait in its queues, until resume is called or the test ends.
func (r *Rig) PauseServer(t testing.TB) (resume func()) {
	t.Helper()
	server := r.server
	labtest.Must(t, signalGroup(server, sigStop))
	resume = func() { _ = signalGroup(server, sigContinue) }
	t.Cleanup(resume)
	return resume
}

// Rabbitctl runs rabbitmqctl against the broker, for example with "list_queues", and returns its output.
func (r *Rig) Rabbitctl(t testing.TB, args ...string) string {
	t.Helper()
	ctl := strings.TrimSuffix(rabbitServer, "-server") + "ctl"
	return labtest.Get(r.Controller.Exec("env",
		append([]string{"HOME=" + r.path("rabbit"), "LANG=C.UTF-8", ctl, "-q", "-n", "rabbit@localhost"}, args...)...))(t)
}

package neutronrig

import (
	"fmt"
	"net/http"
	"os"
	"testing"
	"time"
)

// Release is the installed release of Neutron.
type Release string

// The releases that the rig can run. Each is set up as was usual in its time.
const (
	// Zed is Debian 12's: one neutron-server, classic queues, and veths for the ports of routers and DHCP.
	Zed Release = "Zed"
	// Epoxy is 2025.1, from Debian 13 (see scripts/debian13): an API under uwsgi beside neutron-rpc-server, quorum
	// queues and streams as kolla-ansible has them, and internal ports for routers and DHCP.
	Epoxy Release = "2025.1"
)

func installedRelease() Release {
	if _, err := os.Stat("/usr/lib/python3/dist-packages/neutron/wsgi/api.py"); err == nil {
		return Epoxy
	}
	return Zed
}

// serverScript returns the commands that run the whole server in one process group.
func (r *Rig) serverScript() string {
	if r.Release == Zed {
		return "exec /usr/bin/neutron-server --config-file " + r.path("neutron.conf")
	}
	return fmt.Sprintf(`neutron-rpc-server --config-file %[1]s/neutron.conf &
export OS_NEUTRON_CONFIG_DIR=%[1]s OS_NEUTRON_CONFIG_FILES=neutron.conf
exec uwsgi-core --plugin python3 --http-socket %[2]s --module neutron.wsgi.api:application --master --processes 1 \
	--enable-threads --lazy-apps --need-app --disable-logging --add-header 'Connection: close' --set start-time=%[3]d`,
		r.dir, r.address("9696"), time.Now().Unix())
}

// addDefaultRules stores the rules that a new security group starts with. Zed has them in its code, and later releases
// in a migration, which the rig does not run.
func (r *Rig) addDefaultRules(t testing.TB) {
	t.Helper()
	if r.Release == Zed {
		return
	}
	for _, family := range []string{"IPv4", "IPv6"} {
		for _, rule := range []Fields{
			{"direction": "egress", "used_in_non_default_sg": true},
			{"direction": "ingress", "used_in_non_default_sg": false, "remote_group_id": "PARENT"},
		} {
			rule["ethertype"], rule["used_in_default_sg"] = family, true
			r.Do(t, http.MethodPost, "/default-security-group-rules", Fields{"default_security_group_rule": rule}, nil)
		}
	}
}

// QueueSettings returns the options that a host needs to use the same kinds of queue as the server.
func (r *Rig) QueueSettings(host string) []string {
	if r.Release == Zed {
		return nil
	}
	const section = "oslo_messaging_rabbit."
	return []string{
		section + "rabbit_quorum_queue=true", section + "rabbit_transient_quorum_queue=true",
		section + "rabbit_stream_fanout=true", section + "rabbit_qos_prefetch_count=50",
		section + "use_queue_manager=true", section + "hostname=" + host,
	}
}

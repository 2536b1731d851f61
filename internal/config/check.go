package config

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/yamldoc"
)

// Check returns what the operator should know, and an error that joins every reason why the daemon must not start.
// It opens the key and certificate files that will be used, and touches no device and no network.
func (c *Config) Check() (warnings []string, err error) {
	k := checker{Config: c, obstacles: slices.Clone(c.loaded.refusals), warnings: slices.Clone(c.loaded.warnings)}
	k.fates()
	k.bridges()
	k.ovsdb()
	k.tunnels()
	k.extensions()
	k.firewall()
	k.placement()
	k.metrics()
	if c.Kind() == KindNeutron {
		k.rabbit()
	} else {
		k.nats()
	}
	return k.warnings, errors.Join(k.obstacles...)
}

// Obstacles splits an error from Load or Check into its separate causes. For nil there are none.
func Obstacles(err error) []string {
	if err == nil {
		return nil
	}
	return strings.Split(err.Error(), "\n") // Each cause is made printable, so none has a line break of its own.
}

type checker struct {
	*Config
	obstacles []error
	warnings  []string
}

// at returns the setting of key, to blame in a message.
func (k *checker) at(key string) setting {
	s := k.loaded.settings[key]
	s.Key = key
	return s
}

func (k *checker) refuse(key, format string, args ...any) {
	k.obstacles = append(k.obstacles, k.at(key).errorf(format, args...))
}

func (k *checker) warn(key, format string, args ...any) {
	k.warnings = append(k.warnings, k.at(key).errorf(format, args...).Error())
}

// readable refuses a file that is named by key and cannot be read.
func (k *checker) readable(key, file string) {
	if file == "" {
		return
	}
	if _, err := readAtMost(file, 1); err != nil {
		k.refuse(key, "%v; give a file that the daemon's user can read", err)
	}
}

// isOn reports whether a value of Flat asks for something.
func isOn(flat any) bool {
	items, isList := flat.([]string)
	return len(items) > 0 || !isList && flat != nil && flat != false && flat != ""
}

func (k *checker) fates() {
	for _, o := range k.loaded.options {
		switch on := !k.at(o.key()).Default && isOn(k.loaded.values[o.key()]); {
		case on && o.fate == fateRefused:
			k.refuse(o.key(), "is not supported. %s", o.note)
		case on && o.notable:
			k.warn(o.key(), "has no effect. %s", o.note)
		}
	}
}

func (k *checker) bridges() {
	o := k.OVS
	if o.TunnelBridge == o.IntegrationBridge {
		k.refuse("ovs.tunnel_bridge", "%s is also the integration bridge; give each its own name", quote(o.TunnelBridge))
	}
	if o.TunPeerPatchPort == o.IntPeerPatchPort {
		k.refuse("ovs.tun_peer_patch_port", "%s is also int_peer_patch_port; give each end its own name", quote(o.TunPeerPatchPort))
	}
	for _, bridge := range slices.Sorted(maps.Values(o.BridgeMappings)) {
		if bridge == o.IntegrationBridge || bridge == o.TunnelBridge {
			k.refuse("ovs.bridge_mappings", "%s is the integration or tunnel bridge; map a bridge that holds the uplink", quote(bridge))
		}
	}
}

func (k *checker) ovsdb() {
	o, before := k.OVS, len(k.obstacles)
	if !o.usesTLS() {
		return
	}
	for _, f := range []struct{ key, file string }{
		{"ovs.ssl_key_file", o.SSLKeyFile}, {"ovs.ssl_cert_file", o.SSLCertFile}, {"ovs.ssl_ca_cert_file", o.SSLCACertFile},
	} {
		if f.file == "" {
			k.refuse(f.key, "is needed for an ssl: ovsdb_connection; set it")
		}
		k.readable(f.key, f.file)
	}
	if _, err := o.TLS(); err != nil && len(k.obstacles) == before {
		k.obstacles = append(k.obstacles, err)
	}
}

func (k *checker) tunnels() {
	a, ip := k.Agent, k.OVS.LocalIP
	if !k.at("agent.arp_responder").Default && isOn(k.loaded.values["agent.arp_responder"]) && !a.L2Population {
		k.warn("agent.arp_responder", "has no effect without l2_population")
	}
	if len(a.TunnelTypes) == 0 {
		return
	}
	switch {
	case !ip.IsValid():
		k.refuse("agent.tunnel_types", "tunnels need ovs.local_ip; set it to this host's address on the underlay")
	case ip.IsUnspecified() || ip.IsMulticast():
		k.refuse("ovs.local_ip", "%s cannot be a tunnel endpoint; give this host's address on the underlay", ip)
	}
	if a.DistributedRouting && !a.L2Population {
		k.refuse("agent.enable_distributed_routing", "over tunnels it needs l2_population; turn that on")
	}
	if a.DSCP != nil && a.DSCPInherit {
		k.warn("agent.dscp", "has no effect while dscp_inherit is on")
	}
}

// recordLimit checks a limit of the firewall log. Without its extension, Neutron's agent takes any number.
func (k *checker) recordLimit(option string, limit int) {
	const most = 10000
	if k.LogsFirewall() && (limit < 1 || limit > most) {
		k.refuse(option, "is %d; use a number from 1 to %d", limit, most)
	}
}

func (k *checker) extensions() {
	lost := map[string]string{
		"local_ip":      "Local IPs",
		"metadata_path": "its metadata path (neutron-metadata-agent can serve metadata instead)",
		"dns_forwarder": "its DNS forwarder (neutron-dhcp-agent can serve DNS instead)",
	}
	for _, name := range k.Agent.Extensions {
		if name == ExtensionQoS || name == ExtensionDHCP || name == ExtensionFDB || name == ExtensionLog || name == "" {
			continue
		}
		what, known := lost[name]
		if !known {
			what = "it"
		}
		k.refuse("agent.extensions", "the extension %s is not supported, only qos, dhcp, fdb and log are; "+
			"remove it if this host can do without %s, or keep Neutron's agent here", quote(name), what)
	}
	k.recordLimit("network_log.rate_limit", k.NetworkLog.RateLimit)
	k.recordLimit("network_log.burst_limit", k.NetworkLog.BurstLimit)
	if k.Agent.HasExtension(ExtensionFDB) && len(k.Agent.SharedDevices) == 0 {
		k.refuse("agent.extensions", "the extension fdb needs fdb.shared_physical_device_mappings; set that, or remove the extension")
	}
}

func (k *checker) firewall() {
	switch {
	case k.SecurityGroup.Hybrid && k.Kind() != KindNeutron:
		k.refuse("securitygroup.firewall_driver", "iptables_hybrid is for hosts under Neutron; use openvswitch")
	case k.loaded.securityGroups && !k.SecurityGroup.HasDriver():
		k.warn("securitygroup.firewall_driver", "security groups are not enforced without a driver; set it to openvswitch to enforce them")
	case !k.loaded.securityGroups:
		k.warn("securitygroup.enable_security_group", "is off, so security groups are not enforced on this host")
	}
}

func (k *checker) placement() {
	p := k.Placement
	bridges := slices.Collect(maps.Values(k.OVS.BridgeMappings))
	for _, name := range slices.Sorted(maps.Keys(p.Bandwidths)) {
		if name != k.loaded.placement.tunnelledProvider && !slices.Contains(bridges, name) {
			k.refuse("ovs.resource_provider_bandwidths", "%s is not a bridge of bridge_mappings; map it or remove it", quote(name))
		}
	}
	if len(p.PacketRates) > 0 && len(p.DirectedPacketRates) > 0 {
		k.refuse("ovs.resource_provider_packet_processing_with_direction",
			"excludes resource_provider_packet_processing_without_direction; keep one")
	}
}

func (k *checker) metrics() {
	if k.Metrics.PProf && k.Metrics.Listen == "" {
		k.warn("metrics.pprof", "has no effect without metrics.listen")
	}
}

func (k *checker) rabbit() {
	if k.Agent.ReportInterval == 0 {
		k.warn("agent.report_interval", "is 0, so neutron-server will take this agent for dead and bind no port to it")
	}
	// The default is that of oslo.messaging's releases up to 2026.1, so after a later one a takeover would check less.
	if key := sectionRabbit + ".ssl_enforce_hostname_verification"; k.Origin(key) == OriginDefault && k.Rabbit.AcceptsAnyName() {
		k.warn(key, "is not set, so any certificate from ssl_ca_file's authority passes for a broker's, "+
			"which newer oslo.messaging refuses; set it to true, or to false if the certificates name other hosts")
	}
	// The client's complaints start with the name of an option, if one is to blame.
	for _, obstacle := range Obstacles(k.Rabbit.Validate()) {
		name, cause, _ := strings.Cut(obstacle, ": ")
		if _, ok := k.loaded.settings[sectionRabbit+"."+name]; ok {
			k.refuse(sectionRabbit+"."+name, "%s", cause)
		} else {
			k.obstacles = append(k.obstacles, errors.New(yamldoc.Printable(obstacle)))
		}
	}
}

func (k *checker) nats() {
	n := k.NATS
	if n.CredentialsFile != "" && n.NKeyFile != "" {
		k.refuse("nats.nkey_file", "excludes credentials_file; keep one")
	}
	if n.CertFile != "" && n.KeyFile == "" {
		k.refuse("nats.cert_file", "needs key_file; set both or neither")
	}
	if n.KeyFile != "" && n.CertFile == "" {
		k.refuse("nats.key_file", "needs cert_file; set both or neither")
	}
	if k.Kind() == KindEmbedded && n.Replicas > 1 {
		k.refuse("nats.replicas", "the embedded server holds one copy; set it to 1, or give transport_url a cluster")
	}
	k.readable("nats.credentials_file", n.CredentialsFile)
	k.readable("nats.nkey_file", n.NKeyFile)
	k.readable("nats.ca_file", n.CAFile)
	k.readable("nats.cert_file", n.CertFile)
	k.readable("nats.key_file", n.KeyFile)
}

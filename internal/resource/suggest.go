package resource

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// adviseField says what to write in place of an unknown key.
func adviseField(key string, names []string) string {
	if name, value, ok := strings.Cut(key, ":"); ok && value != "" && slices.Contains(names, name) {
		return "put a space after the colon"
	}
	plain := normalize(key)
	if slices.Contains(names, "networks") && slices.Contains(names, "ports") &&
		slices.Contains([]string{"ovs", "agent", "transport_url", "state_path"}, plain) {
		return "this is configuration, not a resource; give its file with --config-file"
	}
	for _, name := range synonyms(plain) {
		if slices.Contains(names, name) {
			return "did you mean " + name + "?"
		}
	}
	if name, ok := Closest(plain, names); ok {
		return "did you mean " + name + "?"
	}
	return "use one of " + strings.Join(names, ", ")
}

// synonyms returns the fields that someone who knows Neutron's API or Open vSwitch may mean by key.
func synonyms(key string) []string {
	switch key = strings.TrimPrefix(key, "provider:"); key {
	case "name", "uuid":
		return []string{"id"}
	case "ip", "ip_address", "fixed_ips", "address", "addresses":
		return []string{"ips", "ip", "addresses", "tunnel_ip"}
	case "vni", "vlan", "vlan_id", "tag", "segment_id", "segmentation_id":
		return []string{"segmentation_id", "vlan"}
	case "port", "ports", "port_range":
		return []string{"port_range_min", "subports", "ports"}
	case "network_type":
		return []string{"type"}
	case "physnet":
		return []string{"physical_network"}
	case "admin_state_up":
		return []string{"admin_up"}
	case "binding:host_id":
		return []string{"host"}
	case "enable_dhcp":
		return []string{"dhcp"}
	case "host_routes":
		return []string{"routes"}
	case "security_group_rules":
		return []string{"rules"}
	}
	// This covers mac_address, network_id, gateway_ip, dns_nameservers and port_security_enabled.
	return []string{key, key[:max(strings.LastIndexByte(key, '_'), 0)]}
}

func normalize(word string) string {
	return strings.NewReplacer("-", "_", " ", "_").Replace(strings.ToLower(strings.TrimSpace(word)))
}

// Closest returns the name that word most likely misspells, if any is near enough.
func Closest(word string, names []string) (best string, ok bool) {
	const longest = 64
	if len(word) > longest {
		return "", false
	}
	limit := min(len(word)/2, 3) + 1
	for _, name := range names {
		if distance := levenshtein.ComputeDistance(word, name); distance < limit {
			best, ok, limit = name, true, distance
		}
	}
	return best, ok
}

package config

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strings"
)

// placementOptions holds the options that Placement is derived from, beyond its own fields.
type placementOptions struct {
	hypervisors       map[string]string
	defaultHypervisor string
	tunnelledProvider string
	hostname          string
}

// derivePlacement fills in the names that the resource_provider options may leave out.
func (c *Config) derivePlacement(hostname string) {
	c.loaded.placement.hostname = hostname
	c.Placement.Hypervisors = c.hypervisors(hostname)
	if !nameHost(c.Placement.PacketRates, c.Host) || !nameHost(c.Placement.DirectedPacketRates, c.Host) {
		c.loaded.refusals = append(c.loaded.refusals, fmt.Errorf("ovs.resource_provider_packet_processing_*: "+
			"an entry without a hypervisor means %s, which has an entry of its own; keep one", quote(c.Host)))
	}
}

// nameHost moves the entry without a name to host, and reports whether that place was free.
func nameHost[T any](rates map[string]T, host string) bool {
	rate, unnamed := rates[""]
	if !unnamed {
		return true
	}
	_, taken := rates[host]
	delete(rates, "")
	rates[host] = rate
	return !taken
}

func (c *Config) hypervisors(fallback string) map[string]string {
	p := c.loaded.placement
	providers := slices.Collect(maps.Values(c.OVS.BridgeMappings))
	if _, ok := c.Placement.Bandwidths[p.tunnelledProvider]; ok {
		providers = append(providers, p.tunnelledProvider)
	}
	hypervisors := make(map[string]string, len(providers))
	for _, name := range providers {
		hypervisors[name] = cmp.Or(p.hypervisors[name], p.defaultHypervisor, fallback)
	}
	return hypervisors
}

// ResolvePlacement returns c.Placement with the default hypervisor named as libvirt, and so Nova, names it: by the
// host's canonical name. Finding that may ask DNS, which Load never does. If it fails, the plain host name stays.
func (c *Config) ResolvePlacement(ctx context.Context) Placement {
	p, name := c.Placement, c.loaded.placement.hostname
	isFinal := strings.Contains(name, ".") || strings.HasPrefix(name, "localhost")
	if isFinal || !slices.Contains(slices.Collect(maps.Values(p.Hypervisors)), name) {
		return p
	}
	if canonical, err := net.DefaultResolver.LookupCNAME(ctx, name); err == nil && !strings.HasPrefix(canonical, "localhost") {
		p.Hypervisors = c.hypervisors(cmp.Or(strings.TrimSuffix(canonical, "."), name))
	}
	return p
}

func parseDirections(items []string) (map[string]Directions, error) {
	return parseRates(items, "NAME:EGRESS:INGRESS", func(r []*int64) Directions { return Directions{Egress: r[0], Ingress: r[1]} })
}

func parseAnyDirection(items []string) (map[string]AnyDirection, error) {
	return parseRates(items, "NAME:RATE", func(r []*int64) AnyDirection { return AnyDirection{Any: r[0]} })
}

// parseRates reads items of the given form. Any rate may be empty, and a bare name leaves all of them so.
func parseRates[T any](items []string, form string, build func([]*int64) T) (map[string]T, error) {
	all := map[string]T{}
	for _, item := range items {
		fields := strings.Split(item, ":")
		name, rates := strings.TrimSpace(fields[0]), make([]*int64, strings.Count(form, ":"))
		if len(fields) != 1 && len(fields) != 1+len(rates) {
			return all, mistyped(item, form)
		}
		if _, twice := all[name]; twice {
			return all, fmt.Errorf("%s is listed twice; keep one", quote(name))
		}
		for i, field := range fields[1:] {
			if field == "" {
				continue
			}
			rate, err := parseInt(field, 0, math.MaxInt64)
			if err != nil {
				return all, fmt.Errorf("%s: %w", quote(name), err)
			}
			rates[i] = &rate
		}
		all[name] = build(rates)
	}
	return all, nil
}

func parseInventory(pairs map[string]string) (Inventory, error) {
	var inv Inventory
	counts := map[string]**int64{"min_unit": &inv.MinUnit, "max_unit": &inv.MaxUnit, "step_size": &inv.StepSize, "reserved": &inv.Reserved}
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		var err error
		switch field, isCount := counts[key]; {
		case isCount:
			*field = new(int64)
			**field, err = parseInt(pairs[key], 0, math.MaxInt64)
		case key == "allocation_ratio":
			inv.AllocationRatio = new(float64)
			*inv.AllocationRatio, err = parseFloat(pairs[key])
		default:
			return Inventory{}, mistyped(key, "one of allocation_ratio, min_unit, max_unit, step_size, reserved")
		}
		if err != nil {
			return Inventory{}, fmt.Errorf("%s: %w", key, err)
		}
	}
	return inv, nil
}

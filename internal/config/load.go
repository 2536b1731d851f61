package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/oslo"
)

// maxFaults bounds the faults that Load lists.
const maxFaults = 20

// loaded is what Load learned beyond the typed fields.
type loaded struct {
	options []option
	// settings and values have an entry for every option: as written, and as parsed.
	settings map[string]setting
	values   map[string]any
	// refusals and warnings arose while reading, and wait for Check.
	refusals []error
	warnings []string

	debug, securityGroups bool
	logFile, logDir       string
	placement             placementOptions
}

// UnreadableError is the error of Load for sources that have faults.
type UnreadableError struct {
	// Log is as far as it could be read, so that the faults can be logged there.
	Log    Log
	faults []error
}

// Error has a line for each fault.
func (e *UnreadableError) Error() string { return errors.Join(e.faults...).Error() }

// Unwrap returns the faults.
func (e *UnreadableError) Unwrap() []error { return e.faults }

// Load reads the sources. Its error joins every value that cannot be read, each with its place.
// It uses no network and no device.
func Load(sources Sources) (*Config, error) {
	c := &Config{Rabbit: oslo.DefaultConfig()}
	c.loaded.options = c.options()
	r := readAll(newIndex(c.loaded.options), sources)
	c.Named, c.Files = sources.Paths, r.files

	hostname, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("read the host name: %w", err)
	}
	c.OVS.RunDir = cmp.Or(r.env["OVS_RUNDIR"], "/var/run/openvswitch")
	c.loaded.warnings = r.warnings
	c.loaded.settings = r.withDefaults(strings.NewReplacer("$HOSTNAME", hostname, "$OVS_RUNDIR", c.OVS.RunDir))

	faults := slices.Concat(r.faults, c.parseSettings())
	if c.loaded.values[keyTransportURL] != nil {
		if err := c.applyTransportURL(); err != nil {
			faults = append(faults, c.loaded.settings[keyTransportURL].errorf("%v", err))
		}
	}
	if more := len(faults) - maxFaults; more > 0 {
		faults = append(faults[:maxFaults], fmt.Errorf("and %d more", more))
	}
	c.derive()
	if len(faults) > 0 {
		return nil, &UnreadableError{Log: c.Log, faults: faults}
	}
	c.derivePlacement(hostname)
	return c, nil
}

// withDefaults returns a setting for every option. The control plane decides which defaults apply.
func (r *reader) withDefaults(placeholders *strings.Replacer) map[string]setting {
	settings := make(map[string]setting, len(r.options.all))
	for _, o := range r.options.all {
		if s, ok := r.merged.Get(o.key()).(setting); ok && !s.Default {
			settings[o.key()] = s
		}
	}
	neutron := r.underNeutron()
	for _, o := range r.options.all {
		key := o.key()
		if _, set := settings[key]; !set {
			settings[key] = setting{Key: key, Text: placeholders.Replace(o.defaultText(neutron)), Default: true}
		}
	}
	return settings
}

// parseSettings stores each setting in its typed field.
func (c *Config) parseSettings() (faults []error) {
	l := &c.loaded
	l.values = make(map[string]any, len(l.options))
	subst := newSubstituter(l.settings)
	for _, o := range l.options {
		s := l.settings[o.key()]
		var err error
		if s.Substitute {
			s.Text, err = subst.expand(o.key())
		}
		if err == nil {
			l.values[o.key()], err = o.parse(s)
		}
		switch {
		case errors.As(err, new(refusal)):
			l.refusals = append(l.refusals, s.errorf("%v", err))
		case err != nil:
			faults = append(faults, s.errorf("%v", err))
		}
	}
	return faults
}

// derive fills in the fields that depend on more than one option.
func (c *Config) derive() {
	l := &c.loaded
	if l.debug {
		c.Log.Level = min(c.Log.Level, zerolog.DebugLevel)
	}
	c.Log.File = l.logFile
	if l.logDir != "" && !filepath.IsAbs(l.logFile) {
		// oslo.log names the file after the program. Collectors on a Neutron host already follow that name.
		name := "ovsagentd.log"
		if c.Kind() == KindNeutron {
			name = "neutron-openvswitch-agent.log"
		}
		c.Log.File = filepath.Join(l.logDir, cmp.Or(l.logFile, name))
	}

	c.Rabbit.Exchange, c.Rabbit.Timeout, c.Rabbit.Ping = c.RPC.ControlExchange, c.RPC.ResponseTimeout, c.RPC.PingEnabled

	a := &c.Agent
	a.ARPResponder = a.L2Population && (a.ARPResponder || a.DistributedRouting && len(a.TunnelTypes) > 0)

	s := &c.SecurityGroup
	driver := firewallOf(s.FirewallDriver)
	s.Hybrid = driver == firewallHybrid
	s.Enabled = l.securityGroups && (s.Hybrid || driver == firewallOVS)
	if s.Hybrid && s.Enabled && c.Origin("securitygroup.filter_multicast") == OriginDefault {
		s.FilterMulticast, l.values["securitygroup.filter_multicast"] = true, true
	}
}

// Flat returns every option by "section.name", typed as oslo.config would yield it, with secrets hidden.
// An option without a value is nil.
func (c *Config) Flat() map[string]any {
	flat := make(map[string]any, len(c.loaded.options))
	for _, o := range c.loaded.options {
		v := c.loaded.values[o.key()]
		if o.secret && v != nil && v != "" {
			v = hidden
		}
		flat[o.key()] = hideInValue(v)
	}
	return flat
}

// OriginDefault is the Origin of an option that nothing set.
const OriginDefault = "default"

// Origin says where the option with this key of Flat got its value: a file and line, a variable or a flag.
func (c *Config) Origin(key string) string { return c.loaded.settings[key].origin() }

// AsksForGuard reports whether the operator wants the guard, and does not just get it by default.
func (c *Config) AsksForGuard() bool {
	return c.Guard.Enabled && (c.Origin("guard.enabled") != OriginDefault || c.Guard.MaxPacketsPerSecond > 0)
}

// LacksFirewallDriver reports whether security groups are on and nothing names a driver for them, not even noop.
func (c *Config) LacksFirewallDriver() bool {
	return c.loaded.securityGroups && c.Origin("securitygroup.firewall_driver") == OriginDefault
}

package hybrid

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// commandTimeout bounds one run of an iptables program, with its wait for the lock.
const commandTimeout = 30 * time.Second

// Tables is what the kernel's iptables have of Neutron's agent, in the order IPv4, IPv6.
type Tables []family

type family struct {
	rules
	// program is iptables or ip6tables.
	program string
}

// Read runs the iptables programs that are on PATH, as Neutron's agent does, and changes nothing.
func Read(ctx context.Context) (Tables, error) {
	programs := []string{"iptables"}
	if _, err := os.Stat("/proc/sys/net/ipv6"); err == nil {
		programs = append(programs, "ip6tables")
	}
	var t Tables
	for _, program := range programs {
		saved, err := run(ctx, "", program+"-save")
		if err != nil {
			return nil, err
		}
		t = append(t, family{parse(saved), program})
	}
	return t, nil
}

// Filtering reports whether the driver's rules are in force.
func (t Tables) Filtering() bool {
	return slices.ContainsFunc(t, func(f family) bool { return f.filtering })
}

// Zones returns the conntrack zone of each device that has one.
func (t Tables) Zones() map[string]uint16 {
	zones := map[string]uint16{}
	for _, f := range t {
		maps.Copy(zones, f.zones)
	}
	return zones
}

// Retire takes the driver's verdicts out of the kernel, and forgets every port but those of plugs. Call it only while
// OpenFlow filters them all. With forRollback, it also gives zones to the devices that the driver has never seen.
func (t Tables) Retire(ctx context.Context, plugs Plugs, forRollback bool) error {
	known := t.Zones()
	for _, f := range t {
		// The filter table goes first and alone, so that nothing else can keep stale rules in force.
		if err := f.restore(ctx, f.filterEdit(len(plugs) > 0)); err != nil {
			return err
		}
	}
	for _, f := range t {
		var fresh map[string]uint16
		if forRollback {
			fresh = f.freshZones(plugs, known)
		}
		var reused []uint16
		for device, zone := range fresh {
			if _, had := known[device]; !had {
				known[device], reused = zone, append(reused, zone)
			}
		}
		if err := flush(reused); err != nil {
			return err
		}
		if err := f.restore(ctx, f.rawEdit(plugs, fresh, hints(plugs, known))); err != nil {
			return err
		}
	}
	return nil
}

func (f family) restore(ctx context.Context, edit string) error {
	if edit == "" {
		return nil
	}
	_, err := run(ctx, edit, f.program+"-restore", "--noflush", "--wait")
	return err
}

func run(ctx context.Context, input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w%s", program, err, strings.TrimRight(": "+strings.Join(strings.Fields(complaint.String()), " "), ": "))
	}
	return string(out), nil
}

// Package conntrack lists a datapath's tracked connections, and reads and sets their limits over ovs-vswitchd's control socket.
// Open vSwitch 3.0 has no other way to set them, and a userspace datapath forgets them when it restarts.
package conntrack

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/feature/limits"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/trace"
)

// Datapath is the datapath of one type, such as "netdev", in the ovs-vswitchd of RunDir.
type Datapath struct{ RunDir, Type string }

// IsUserspace reports whether the switch does the tracking, and not the kernel.
func (d Datapath) IsUserspace() bool { return d.Type != "system" }

func (d Datapath) call(ctx context.Context, command string, args ...string) (string, error) {
	return trace.Appctl(ctx, d.RunDir, "dpctl/"+command, append([]string{d.name()}, args...)...)
}

func (d Datapath) name() string { return d.Type + "@ovs-" + d.Type }

// TableSize returns how many connections the datapath can track in all, or zero if that cannot be told.
func (d Datapath) TableSize(ctx context.Context) int {
	var text string
	if d.IsUserspace() {
		text, _ = d.call(ctx, "ct-get-maxconns")
	} else if data, err := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_max"); err == nil {
		text = string(data)
	}
	size, _ := strconv.Atoi(strings.TrimSpace(text))
	return size
}

// Usage is how many connections a zone may have, and has.
type Usage struct{ Limit, Count int }

// Usage returns that of each zone that has a limit of its own.
func (d Datapath) Usage(ctx context.Context) (map[pipeline.VLAN]Usage, error) {
	text, err := d.call(ctx, "ct-get-limits")
	found := map[pipeline.VLAN]Usage{}
	for line := range strings.Lines(text) {
		var zone pipeline.VLAN
		var u Usage
		if _, err := fmt.Sscanf(line, "zone=%d,limit=%d,count=%d", &zone, &u.Limit, &u.Count); err == nil {
			found[zone] = u
		}
	}
	return found, err
}

// SetLimits gives zones a limit, or with zero takes theirs away.
func (d Datapath) SetLimits(ctx context.Context, zones []pipeline.VLAN, limit int) (err error) {
	var numbers, settings []string
	for _, zone := range zones {
		numbers, settings = append(numbers, fmt.Sprint(zone)), append(settings, fmt.Sprintf("zone=%d,limit=%d", zone, limit))
	}
	switch {
	case len(zones) == 0:
	case limit == 0: // To some versions a limit of zero means no connections.
		_, err = d.call(ctx, "ct-del-limits", "zone="+strings.Join(numbers, ","))
	default:
		_, err = d.call(ctx, "ct-set-limits", settings...)
	}
	return err
}

// Pool is the state of a userspace datapath's pool of fragments.
type Pool struct {
	Size, Held int
	// MinBytes is the least size of a fragment, for "v4" and "v6".
	MinBytes map[string]int
	// Accepted counts the fragments that have ever entered it.
	Accepted int
}

// Pool returns the pool's state.
func (d Datapath) Pool(ctx context.Context) (Pool, error) {
	text, err := d.call(ctx, "ipf-get-status")
	values := map[string]int{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		values[name], _ = strconv.Atoi(value)
	}
	return Pool{
		Size: values["max num frags (v4/v6)"], Held: values["num frag"],
		MinBytes: map[string]int{"v4": values["min v4 frag size"], "v6": values["min v6 frag size"]},
		Accepted: values["v4 frags accepted"] + values["v6 frags accepted"],
	}, err
}

// SetPoolSize sets how many fragments the pool may hold.
func (d Datapath) SetPoolSize(ctx context.Context, fragments int) error {
	_, err := d.call(ctx, "ipf-set-max-nfrags", strconv.Itoa(fragments))
	return err
}

// SetMinFragment sets the least size of a fragment of a family, "v4" or "v6".
func (d Datapath) SetMinFragment(ctx context.Context, family string, bytes int) error {
	_, err := d.call(ctx, "ipf-set-min-frag", family, strconv.Itoa(bytes))
	return err
}

// Datagrams lists what the pool holds in the zones that can be the agent's. It fails on a switch with a second
// datapath, because the command takes either the option that lists them or a datapath's name.
func (d Datapath) Datagrams(ctx context.Context) ([]limits.Datagram, error) {
	text, err := trace.Appctl(ctx, d.RunDir, "dpctl/ipf-get-status", "-m")
	var found []limits.Datagram
	for _, field := range regexp.MustCompile(`src=([^,]+),dst=([^,]+),\S*?zone=(\d+),\S*?num_fragments=(\d+)`).FindAllStringSubmatch(text, -1) {
		from, _ := netip.ParseAddr(field[1])
		to, _ := netip.ParseAddr(field[2])
		zone, _ := strconv.ParseUint(field[3], 10, 16)
		fragments, _ := strconv.Atoi(field[4])
		if zone >= 1 && zone <= pipeline.LastVLAN {
			found = append(found, limits.Datagram{Zone: pipeline.VLAN(zone), From: from, To: to, Fragments: fragments})
		}
	}
	return found, err
}

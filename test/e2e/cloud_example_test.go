package e2e_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestCloudExample(t *testing.T) {
	t.Parallel()
	// A starved switch can be silent for longer than the default interval allows.
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Provider: true, Config: "{gateway: {probe_interval: 500ms}, metadata: {address: 198.18.255.254}}"})
	world := labtest.Get(c.Lab.AddProviderVM(lab.VMConfig{Name: "world", Addrs: lab.Prefixes("203.0.113.1/24", "2001:db8:ff::1/64")}))(t)
	labtest.Get(world.Exec("ip", "route", "add", "2001:db8:1::/64", "via", "2001:db8:ff::10"))(t)
	c.Hosts[0].CLI("apply", "-f", example(t, "cloud.yaml"))
	web, db := c.UpVM("web"), c.UpVM("db-1")

	labtest.WantReach(t, web, lab.Ping(db), lab.TCP(db, 5432))
	labtest.WantReach(t, db, lab.Ping(world))
	labtest.WantReach(t, world, lab.Ping(web).At(netip.MustParseAddr("203.0.113.20")), lab.TCP(web, 80).V6())

	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (conn net.Conn, err error) {
		err = web.Do(func() error {
			conn, err = new(net.Dialer).DialContext(ctx, network, "10.1.0.1:53")
			return err
		})
		return conn, err
	}}
	labtest.Eventually(t, func() error {
		got, err := resolver.LookupHost(t.Context(), "db.back.internal.")
		if err == nil && !slices.Equal(got, []string{"10.2.0.2"}) {
			return fmt.Errorf("db.back.internal is %v", got)
		}
		return err
	})
}

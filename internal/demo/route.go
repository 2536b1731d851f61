package demo

import (
	"context"
	_ "embed"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/lab"
)

//go:embed tiers.yaml
var tiers string

// What tiers.yaml declares.
const (
	gatewayHost     = "h2"
	shopWeb, shopDB = "shop-web", "shop-db"
	upstream        = "203.0.113.1/24"
	floatingIP      = "203.0.113.20"
)

// route shows a connection between two networks, and one from a machine that is not of the cloud.
func (d *Demo) route(ctx context.Context) error {
	if err := d.cloud.Apply(ctx, tiers); err != nil {
		return err
	}
	for _, port := range []string{shopWeb, shopDB} {
		config, host, err := d.cloud.VMConfig(ctx, port)
		if err != nil {
			return err
		}
		if d.vms[port], err = d.hosts[host].AddVM(config); err != nil {
			return err
		}
		if err := d.vms[port].Plug(); err != nil {
			return err
		}
	}
	if err := d.cloud.WaitUp(ctx, lab.Patience, shopWeb, shopDB); err != nil {
		return err
	}
	web, db := d.vms[shopWeb], d.vms[shopDB]
	if _, err := web.Probe(lab.TCP(db, 5432)); err != nil {
		return err
	}
	d.saw("router", "%s (%s) on %s connects to %s (%s) on %s, through their router",
		web.Name, web.IPv4(), web.Host.Name, db.Name, db.IPv4(), db.Host.Name)
	return d.visit(web)
}

// visit connects to a VM's floating IP from the provider wire.
func (d *Demo) visit(web *lab.VM) error {
	const port = 80
	outside, err := d.lab.AddProviderVM(lab.VMConfig{Name: "outside", Addrs: lab.Prefixes(upstream)})
	if err != nil {
		return err
	}
	d.vms[outside.Name] = outside
	if err := web.Serve(lab.ProtocolTCP, netip.AddrPortFrom(web.IPv4(), port)); err != nil {
		return err
	}
	if _, err := outside.Probe(lab.Probe{Protocol: lab.ProtocolTCP, Addr: netip.MustParseAddr(floatingIP), Port: port}); err != nil {
		return err
	}
	d.saw("floating-ip", "a machine outside connects to %s:%d, the floating IP of %s", floatingIP, port, web.Name)
	return nil
}

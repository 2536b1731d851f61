// Package cni is the CNI plugin: each attachment of a container is a port from the host's pool.
package cni

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/plug/netif"
	"github.com/ovsagentd/ovsagentd/internal/pool/local"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// slack is what the pool gets beyond a request's own time, to take back a failure and say so.
const slack = 10 * time.Second

// netConf is the plugin's part of a network configuration. Runtimes add keys of their own, so others are ignored.
type netConf struct {
	types.PluginConf
	Network        string       `json:"network"`
	SecurityGroups []string     `json:"security_groups"`
	QoSPolicy      string       `json:"qos_policy"`
	ConfigFile     string       `json:"config_file"`
	Timeout        api.Duration `json:"timeout"`
	RuntimeConfig  struct {
		IPs []string `json:"ips"`
		MAC string   `json:"mac"`
	} `json:"runtimeConfig"`
}

// call is one run of the plugin.
type call struct {
	*skel.CmdArgs
	conf netConf
	host string
	ask  asker
}

// Main carries out the command in the environment, and returns the exit code. load reads a config_file, which may be empty.
func Main(ctx context.Context, load func(file string) (*config.Config, error)) int {
	command := func(do func(*call, context.Context) error, codeOf func(error) uint) func(*skel.CmdArgs) error {
		return func(args *skel.CmdArgs) error {
			c := &call{CmdArgs: args, conf: netConf{Timeout: api.Duration(api.DefaultTimeout)}}
			if err := json.Unmarshal(args.StdinData, &c.conf); err != nil {
				return types.NewError(types.ErrDecodingFailure, "network configuration: "+err.Error(), "")
			}
			cfg, err := load(c.conf.ConfigFile)
			if err != nil {
				return invalid("config_file: %v", err)
			}
			ctx, cancel := context.WithTimeout(ctx, time.Duration(c.conf.Timeout)+slack)
			defer cancel()
			pool := &connection{cfg: cfg}
			defer pool.close(ctx)
			c.host, c.ask = cfg.Host, pool.ask
			if err = do(c, ctx); err == nil || errors.As(err, new(*types.Error)) {
				return err
			}
			return types.NewError(codeOf(err), err.Error(), "")
		}
	}
	failure := skel.PluginMainFuncsWithError(skel.CNIFuncs{
		Add: command((*call).add, codeOf), Del: command((*call).del, codeOf), GC: command((*call).gc, codeOf),
		Check:  command((*call).check, func(error) uint { return types.ErrInternal }),
		Status: command((*call).status, func(error) uint { return types.ErrPluginNotAvailable }),
	}, version.PluginSupports("0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"), "")
	if failure != nil {
		_ = failure.Print() // There is nowhere else to say it.
		return 1
	}
	return 0
}

func invalid(format string, args ...any) error {
	return types.NewError(types.ErrInvalidNetworkConfig, fmt.Sprintf(format, args...), "")
}

func codeOf(err error) uint {
	switch {
	case api.HasCode(err, api.Invalid):
		return types.ErrInvalidNetworkConfig
	case api.HasCode(err, api.Conflict), api.HasCode(err, api.InUse):
		return types.ErrInternal
	}
	return types.ErrTryAgainLater
}

// portID goes by the container and not by the pod's name, so that a late DEL cannot hit the pod's successor.
func (c *call) portID(container, device string) string {
	return fmt.Sprintf("cni-%.12x", sha256.Sum256([]byte(strings.Join([]string{c.host, c.conf.Name, container, device}, "\x00"))))
}

// owner sets this network's attachments apart for GC.
func (c *call) owner() string { return "cni/" + c.conf.Name }

// port returns the one to ask for.
func (c *call) port() (port natskv.Port, err error) {
	if c.conf.Network == "" {
		return port, invalid(`"network" is required: the id of the network to join`)
	} else if c.conf.IPAM.Type != "" {
		return port, invalid(`"ipam" is not supported; the addresses come from the subnets of network %s`, c.conf.Network)
	}
	port = natskv.Port{
		ID: c.portID(c.ContainerID, c.IfName), Network: c.conf.Network, SecurityGroups: c.conf.SecurityGroups, QoSPolicy: c.conf.QoSPolicy,
	}
	labels := map[string]string{"cni/network": c.conf.Name, "cni/container": fmt.Sprintf("%.64s", c.ContainerID)}
	ips, mac := c.conf.RuntimeConfig.IPs, c.conf.RuntimeConfig.MAC
	for arg := range strings.SplitSeq(c.Args, ";") {
		switch key, value, _ := strings.Cut(arg, "="); {
		case value == "":
		case key == "IP" && len(ips) == 0:
			ips = strings.Split(value, ",")
		case key == "MAC" && mac == "":
			mac = value
		case key == "K8S_POD_NAME":
			labels["cni/pod"] = value
		case key == "K8S_POD_NAMESPACE":
			labels["cni/namespace"] = value
		}
	}
	for _, text := range ips {
		address, _, _ := strings.Cut(text, "/") // The subnet has the say on the length.
		ip, err := netip.ParseAddr(address)
		if err != nil {
			return port, invalid("ips: %.64q is not an address", text)
		}
		port.IPs = append(port.IPs, ip)
	}
	if mac != "" {
		if port.MAC, err = transport.ParseMAC(mac); err != nil {
			return port, invalid("mac: %v", err)
		}
	}
	port.AutoIPs, port.Labels = len(port.IPs) == 0, natskv.NewLabels(labels)
	return port, nil
}

// previous returns what the runtime says that the chain of plugins has done so far, which may be nothing.
func (c *call) previous() (*current.Result, error) {
	result := &current.Result{CNIVersion: current.ImplementedSpecVersion}
	err := version.ParsePrevResult(&c.conf.PluginConf)
	if err == nil && c.conf.PrevResult != nil {
		result, err = current.NewResultFromResult(c.conf.PrevResult)
	}
	if err != nil {
		return nil, types.NewError(types.ErrDecodingFailure, err.Error(), "")
	}
	return result, nil
}

func (c *call) add(ctx context.Context) error {
	port, err := c.port()
	if err != nil {
		return err
	}
	result, err := c.previous()
	if err != nil {
		return err
	}
	req := local.Request{Attach: &local.Attach{
		AttachRequest: api.AttachRequest{Into: api.IntoNetns, Port: &port, Timeout: &c.conf.Timeout},
		Netns:         c.Netns, Device: c.IfName, Owner: c.owner(),
	}}
	reply, err := c.ask(ctx, req)
	if api.HasCode(err, api.Conflict) {
		// A container that starts again has the same id and a new namespace, and may have had no DEL.
		if broken := c.checkPort(ctx); broken != nil && c.del(ctx) == nil {
			reply, err = c.ask(ctx, req)
		}
	}
	if err != nil {
		return err
	}
	describe(result, *reply.Attached)
	if len(c.conf.DNS.Nameservers) > 0 {
		result.DNS = c.conf.DNS
	}
	return types.PrintResult(result, c.conf.CNIVersion)
}

// describe adds an attachment to what earlier plugins have done.
func describe(result *current.Result, a local.Attached) {
	result.Interfaces = append(result.Interfaces, &current.Interface{Name: a.HostDevice},
		&current.Interface{Name: a.Device, Mac: a.NIC.MAC.String(), Mtu: a.NIC.MTU, Sandbox: a.Netns})
	for _, addr := range a.NIC.Addrs {
		ip := &current.IPConfig{Interface: new(len(result.Interfaces) - 1), Address: *netif.IPNet(addr)}
		if i := slices.IndexFunc(a.NIC.Gateways, func(g netip.Addr) bool { return g.Is4() == addr.Addr().Is4() }); i >= 0 {
			ip.Gateway = a.NIC.Gateways[i].AsSlice()
		}
		result.IPs = append(result.IPs, ip)
	}
	for _, r := range a.NIC.AllRoutes() {
		result.Routes = append(result.Routes, &types.Route{Dst: *netif.IPNet(r.Destination), GW: r.NextHop.AsSlice()})
	}
	for _, server := range a.NIC.DNS {
		result.DNS.Nameservers = append(result.DNS.Nameservers, server.String())
	}
}

// del needs nothing of the container, which may be long gone.
func (c *call) del(ctx context.Context) error {
	return c.release(ctx, c.portID(c.ContainerID, c.IfName))
}

func (c *call) release(ctx context.Context, port string) error {
	_, err := c.ask(ctx, local.Request{Release: &api.ReleaseRequest{Port: port}})
	return err
}

func (c *call) check(ctx context.Context) error {
	result, err := c.previous()
	if err == nil {
		err = c.checkPort(ctx)
	}
	if err != nil || len(result.Routes) == 0 {
		return err
	}
	return checkRoutes(c.Netns, result.Routes)
}

func (c *call) checkPort(ctx context.Context) error {
	_, err := c.ask(ctx, local.Request{Check: c.portID(c.ContainerID, c.IfName)})
	return err
}

func (c *call) gc(ctx context.Context) error {
	reply, err := c.ask(ctx, local.Request{List: c.owner()})
	valid := map[string]bool{}
	for _, a := range c.conf.ValidAttachments {
		valid[c.portID(a.ContainerID, a.IfName)] = true
	}
	for _, port := range reply.Ports {
		if !valid[port] {
			err = errors.Join(err, c.release(ctx, port))
		}
	}
	return err
}

func (c *call) status(ctx context.Context) error {
	if _, err := c.port(); err != nil {
		return err
	}
	_, err := c.ask(ctx, local.Request{Ready: c.conf.Network})
	return err
}

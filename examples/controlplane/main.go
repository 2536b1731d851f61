// Command controlplane is the smallest control plane: it declares a network and a port, and waits until the port's
// host has wired it.
//
//	go run ./examples/controlplane -url nats://192.0.2.1:4222 -host h1
//
// Then, on that host:
//
//	ovsagentd plug vm-1 --netns vm-1
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net/netip"
	"os"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func main() {
	url := flag.String("url", nats.DefaultURL, "the NATS server that the agents use")
	host := flag.String("host", "h1", "the host to bind the port to")
	timeout := flag.Duration("timeout", time.Minute, "how long to wait for the port")
	flag.Parse()

	ctx, cancel := context.WithTimeout(context.Background(), *timeout)
	err := run(ctx, os.Stdout, *url, *host)
	cancel()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, url, host string) error {
	nc, err := nats.Connect(url)
	if err != nil {
		return fmt.Errorf("connect to NATS: %w", err)
	}
	defer nc.Close()
	publisher := natskv.NewPublisher(nc, natskv.PublisherOptions{})

	// Apply checks everything before it writes anything, and repeating it changes nothing.
	changes, err := publisher.Apply(ctx, resources(host), natskv.ApplyOptions{})
	if err != nil {
		return fmt.Errorf("declare the port: %w", err)
	}
	for _, change := range changes {
		_, _ = fmt.Fprintln(out, change.Ref, change.Action)
	}

	// If ctx ends first, the error says why the port is not up.
	if err := publisher.Wait(ctx, "vm-1"); err != nil {
		return fmt.Errorf("wait for the port: %w", err)
	}
	_, err = fmt.Fprintln(out, "port vm-1 is up on", host)
	return err
}

// resources leaves the segmentation id, the MAC and the address to be allocated.
func resources(host string) natskv.Resources {
	return natskv.Resources{
		Networks: []natskv.Network{{
			ID:      "green",
			Type:    transport.VXLAN,
			Subnets: []natskv.Subnet{{CIDR: natskv.Prefix{Prefix: netip.MustParsePrefix("10.2.0.0/24")}}},
		}},
		SecurityGroups: []natskv.SecurityGroup{{
			ID: "ping",
			Rules: []natskv.Rule{
				{Direction: transport.Egress},
				{Direction: transport.Ingress, Protocol: "icmp"},
			},
		}},
		Ports: []natskv.Port{{
			ID:             "vm-1",
			Network:        "green",
			Host:           host,
			SecurityGroups: []string{"ping"},
		}},
	}
}

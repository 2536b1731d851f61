package faults_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// natsProgram is the name under which this test binary is a NATS server, which can then be sent a real SIGKILL.
const natsProgram = "nats-server"

func serveNATS(configFile string) {
	options, err := server.ProcessConfigFile(configFile)
	if err != nil {
		log.Fatal(err)
	}
	s, err := server.NewServer(options)
	if err != nil {
		log.Fatal(err)
	}
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
	os.Exit(0)
}

// startCluster returns the addresses of three servers, and their processes by name.
func startCluster(t *testing.T, l *lab.Lab) (string, map[string]*lab.Process) {
	t.Helper()
	program := filepath.Join(l.Dir, natsProgram)
	labtest.Must(t, os.Symlink("/proc/1/exe", program))
	var nodes []*lab.Node
	var urls, routes []string
	for _, name := range []string{"n1", "n2", "n3"} {
		node := labtest.Get(l.AddNode(name))(t)
		nodes = append(nodes, node)
		urls = append(urls, fmt.Sprintf("nats://%s:4222", node.ManagementAddr))
		routes = append(routes, fmt.Sprintf(`"nats://%s:6222"`, node.ManagementAddr))
	}
	servers := map[string]*lab.Process{}
	for _, node := range nodes {
		store := filepath.Join(l.Dir, node.Name)
		labtest.Must(t, os.WriteFile(store+".conf", fmt.Appendf(nil,
			"server_name: %s\nlisten: \"%s:4222\"\njetstream {store_dir: %q}\ncluster {name: c, listen: \"%[2]s:6222\", routes: [%[4]s]}\n",
			node.Name, node.ManagementAddr, store, strings.Join(routes, ", ")), 0o600))
		servers[node.Name] = labtest.Get(node.Start(program, store+".conf"))(t)
	}
	return strings.Join(urls, ","), servers
}

func TestKillingTheClusterLeaderLosesNoApply(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{NoAgents: true})
	c.StopNATS()
	h := c.Hosts[0]
	urls, servers := startCluster(t, c.Lab)
	ctx, cancel := context.WithTimeout(t.Context(), 4*lab.Patience)
	defer cancel()
	conn := labtest.Get(nats.Connect(urls, nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.ReconnectWait(pace)))(t)
	defer conn.Close()
	store := natskv.NewPublisher(conn, natskv.PublisherOptions{Replicas: 3})
	labtest.Eventually(t, func() error {
		_, err := store.Apply(ctx, natskv.Resources{Networks: []natskv.Network{{ID: "blue", Type: transport.Local}}}, natskv.ApplyOptions{})
		return err
	})
	h.Configure(fmt.Sprintf("transport_url: %q", urls))
	h.LaunchAgent()
	h.WaitLog(inSync)

	const ports, killAt = 16, 6
	var vms []*lab.VM
	var ids []string
	for i := range ports {
		ids = append(ids, fmt.Sprint("p", i))
		vms = append(vms, labtest.Get(h.AddVM(lab.VMConfig{
			Name: ids[i], MAC: transport.MAC{0xfa, 0x16, 0x3e, 0, 0, byte(i + 1)}, Addrs: lab.Prefixes(fmt.Sprintf("10.0.0.%d/24", i+1)),
		}))(t))
	}
	add := func(vm *lab.VM) error {
		port := natskv.Port{ID: vm.Port, Network: "blue", Host: "h1", MAC: vm.MAC, IPs: []netip.Addr{vm.IPv4()}, PortSecurity: new(false)}
		if _, err := store.Apply(ctx, natskv.Resources{Ports: []natskv.Port{port}}, natskv.ApplyOptions{}); err != nil {
			return fmt.Errorf("apply %s: %w", vm.Port, err)
		}
		return vm.Plug()
	}
	labtest.Must(t, add(vms[0]))
	labtest.Must(t, add(vms[1]))
	labtest.WantReach(t, vms[0], lab.Ping(vms[1]))
	stream := labtest.Get(vms[0].Stream(lab.UDP(vms[1], 5000), pace))(t)
	bucket := labtest.Get(labtest.Get(jetstream.New(conn))(t).Stream(ctx, "KV_ovsagentd"))(t)
	leader := servers[bucket.CachedInfo().Cluster.Leader]

	// Two writers work at once, so that the kill which one of them makes finds the other under way.
	var writers errgroup.Group
	var killed time.Time
	writers.SetLimit(2)
	for i := 2; i < ports; i++ {
		writers.Go(func() error {
			if i == killAt {
				leader.Kill()
				killed = time.Now()
			}
			return add(vms[i])
		})
	}
	labtest.Must(t, writers.Wait())
	t.Log("every apply was acknowledged after", since(killed))
	for _, vm := range vms {
		h.WaitInstalled(vm, true)
	}
	t.Log("every port was wired after", since(killed))
	labtest.Must(t, store.Wait(ctx, ids...))
	t.Log("every port was reported up after", since(killed))
	for _, vm := range vms[1:] {
		labtest.WantReach(t, vms[0], lab.Ping(vm))
	}
	if counts := stream.Stop(); counts.Lost() > 0 {
		t.Errorf("traffic during the election: %v", counts)
	}
}

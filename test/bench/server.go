package main

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

// server drives neutron-server, and watches it in ways that cost it nothing.
type server struct{ *neutronrig.Rig }

// createPorts makes bound ports in bulk, and returns them under the server's ids.
func (s server) createPorts(t *step, network, group, host string, ports []port) []port {
	for batch := range slices.Chunk(ports, 25) {
		var request, reply struct {
			Ports []neutronrig.Port `json:"ports"`
		}
		for _, p := range batch {
			request.Ports = append(request.Ports, neutronrig.Port{
				Network: network, MAC: p.mac, FixedIPs: []neutronrig.FixedIP{{IP: p.ip}}, Groups: []string{group},
				Host: host, Owner: "compute:nova", Device: "bench",
			})
		}
		s.Do(t, http.MethodPost, "/ports", request, &reply)
		for i, p := range batch {
			at := slices.IndexFunc(reply.Ports, func(made neutronrig.Port) bool { return made.MAC == p.mac })
			if at < 0 || reply.Ports[at].VIFType == "binding_failed" {
				t.Fatalf("the server did not bind the port with %s", p.mac)
			}
			batch[i].id = reply.Ports[at].ID
		}
	}
	return ports
}

// awaitActive returns when the network was first seen to have count ACTIVE ports. It asks the database, because a
// listing by the API takes the server as long as activating a port.
func (s server) awaitActive(t *step, network string, count int) time.Time {
	socket := filepath.Join(s.Lab.Dir, s.Controller.Name, "db.sock")
	query := fmt.Sprintf("select count(*) from neutron.ports where status = 'ACTIVE' and network_id = '%s'", network)
	for start := time.Now(); ; time.Sleep(250 * time.Millisecond) {
		active := labtest.Get(s.Controller.Exec("mariadb", "--no-defaults", "--socket="+socket, "--skip-column-names", "--execute="+query))(t)
		if active == strconv.Itoa(count) {
			return time.Now()
		}
		if time.Since(start) > 2*lab.Patience+time.Duration(count)*2*time.Second {
			t.Fatalf("%s ports are ACTIVE, not %d", active, count)
		}
	}
}

// rulePushes delivers the time of each security group rule that the server pushes, as a listener beside the agent.
func (s server) rulePushes(t *step) <-chan time.Time {
	conn := labtest.Get(amqp.Dial(strings.Replace(s.TransportURL(), "rabbit:", "amqp:", 1)))(t)
	t.Cleanup(func() { _ = conn.Close() })
	channel := labtest.Get(conn.Channel())(t)
	queue := labtest.Get(channel.QueueDeclare("", false, true, true, false, nil))(t)
	// An exchange's name has the object's version, which depends on the release.
	for exchange := range strings.FieldsSeq(s.Rabbitctl(t, "list_exchanges", "name")) {
		if strings.HasPrefix(exchange, "neutron-vo-SecurityGroupRule-") {
			labtest.Must(t, channel.QueueBind(queue.Name, "", exchange, false, nil))
		}
	}
	deliveries := labtest.Get(channel.Consume(queue.Name, "", true, true, false, false, nil))(t)
	times := make(chan time.Time, 4*maxSamples)
	go func() {
		for range deliveries {
			times <- time.Now()
		}
	}()
	return times
}

func firstSince(t *step, times <-chan time.Time, start time.Time) time.Time {
	for limit := time.After(lab.Patience); ; {
		select {
		case at := <-times:
			if at.After(start) {
				return at
			}
		case <-limit:
			t.Fatal("the server pushed no rule")
		}
	}
}

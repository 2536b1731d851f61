package neutronrig

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// instanceID is the device_id of every VM's port. The server notifies Nova only if that is a UUID.
const instanceID = "00000000-0000-4000-8000-000000000001"

// Nova stands in for Nova's API, and records the events that neutron-server sends it.
type Nova struct {
	url string

	mu      sync.Mutex
	plugged map[string]int
}

func startNova(t testing.TB, l *lab.Lab) *Nova {
	t.Helper()
	listener := labtest.Get(new(net.ListenConfig).Listen(t.Context(), "tcp", netip.AddrPortFrom(l.Addr, 0).String()))(t)
	n := &Nova{url: "http://" + listener.Addr().String() + "/v2.1", plugged: map[string]int{}}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /v2.1/os-server-external-events", n.record)
	server := &http.Server{Handler: routes}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() { _ = server.Close(); serving.Wait() })
	return n
}

func (n *Nova) record(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Events []struct {
			Name   string `json:"name"`
			Status string `json:"status"`
			Port   string `json:"tag"`
			Code   int    `json:"code"`
		} `json:"events"`
	}
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for i, e := range body.Events {
		body.Events[i].Code = http.StatusOK
		if e.Name == "network-vif-plugged" && e.Status == "completed" {
			n.plugged[e.Port]++
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body)
}

// Plugged counts the network-vif-plugged events of a port so far.
func (n *Nova) Plugged(port string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.plugged[port]
}

// ExpectPlugged runs act and then waits, as Nova does, for one more network-vif-plugged event of the port.
func (n *Nova) ExpectPlugged(t testing.TB, port string, act func()) {
	t.Helper()
	before := n.Plugged(port)
	act()
	Eventually(t, func() error {
		if n.Plugged(port) == before {
			return fmt.Errorf("no network-vif-plugged event has come for port %s", port)
		}
		return nil
	})
}

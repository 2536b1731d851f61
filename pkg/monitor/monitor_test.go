package monitor_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

func TestMain(m *testing.M) { labtest.Main(m) }

func merge[V any](state map[string]V, d events.Delta[string, V]) {
	for _, key := range d.Delete {
		delete(state, key)
	}
	maps.Copy(state, d.Put)
}

func TestDeltasAddUpToASnapshot(t *testing.T) {
	h := labtest.Host(t, labtest.New(t), lab.HostConfig{Name: "h1"})
	labtest.Must(t, h.AddBridge("br-a"))
	labtest.Must(t, h.AddBridge("br-b"))
	m := monitor.Monitor{Endpoint: h.OVSDBConnection()}
	interfaceNews, bridgeNews := events.NewBus[string, monitor.Interface](nil), events.NewBus[string, monitor.Bridge](nil)
	ended := make(chan error, 1)
	go func() {
		ended <- m.Run(context.Background(), func(u monitor.Update) {
			interfaceNews.Publish(u.Interfaces)
			bridgeNews.Publish(u.Bridges)
		})
	}()

	interfaces, bridges := map[string]monitor.Interface{}, map[string]monitor.Bridge{}
	for _, transaction := range [][]string{
		{"add-port", "br-a", "p1", "tag=5", "--", "set", "Interface", "p1", "external_ids:iface-id=one"},
		{"del-port", "p1", "--", "add-port", "br-b", "p1", "--", "add-bond", "br-a", "bond", "m1", "m2"},
		{"del-br", "br-a", "--", "add-br", "br-a", "--", "set", "Bridge", "br-a", "fail_mode=secure"},
		{"set", "Port", "p1", "tag=7", "trunks=1,2", "other_config:k=v"},
	} {
		labtest.Get(h.Vsctl(append([]string{"--no-wait"}, transaction...)...))(t)
		labtest.Eventually(t, func() error {
			want, err := m.Snapshot(t.Context())
			merge(interfaces, interfaceNews.Take())
			merge(bridges, bridgeNews.Take())
			if diff := cmp.Diff(want.Interfaces.Put, interfaces) + cmp.Diff(want.Bridges.Put, bridges); diff != "" {
				return fmt.Errorf("after %v:\n%s", transaction, diff)
			}
			return err
		})
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(interfaces)), func(i monitor.Interface) bool {
		return i.Name == "p1" && i.Bridge == "br-b" && i.Port.Tag == 7 && i.Port.OtherConfig["k"] == "v"
	}) {
		t.Errorf("p1 is not joined with its port and bridge: %+v", interfaces)
	}

	labtest.Must(t, h.StartOVSDB())
	if err := <-ended; err == nil {
		t.Error("Run returned no error when the server went away")
	}
}

// With the race detector, this finds a request that is cut short while its answer is being read.
func TestRunCanEndAtAnyMomentOfItsStart(t *testing.T) {
	h := labtest.Host(t, labtest.New(t), lab.HostConfig{Name: "h1"})
	m := monitor.Monitor{Endpoint: h.OVSDBConnection()}
	const moments = 200
	began := time.Now()
	labtest.Get(m.Snapshot(t.Context()))(t)
	start := time.Since(began)
	for i := range moments {
		ctx, cancel := context.WithTimeout(t.Context(), start*time.Duration(i)/moments)
		err := m.Run(ctx, func(monitor.Update) {})
		cancel()
		if err == nil {
			t.Fatal("Run returned no error at the end of its context")
		}
	}
}

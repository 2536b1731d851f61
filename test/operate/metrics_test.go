package operate_test

import (
	"encoding/json"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"go.yaml.in/yaml/v3"

	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func metricsAreComplete(t *testing.T, h *cloudtest.Host) {
	wantHTTP(t, h, "/healthz", http.StatusOK, "ok")
	wantHTTP(t, h, "/readyz", http.StatusOK, "ok")
	wantHTTP(t, h, "/debug/pprof/", http.StatusNotFound)
	_, scrape := fetch(t, h, "/metrics")
	wantText(t, scrape, `ovsagentd_ports{state="up"} 6`, `ovsagentd_ports{state="failed"} 1`, "ovsagentd_bind_duration_seconds_count 6",
		`ovsagentd_bridge_in_sync{bridge="br-tun"} 1`, "ovsagentd_control_plane_fresh 1", "ovsagentd_local_vlans 3")
	if strings.Contains(scrape, "ovsagentd_batch_flows_count 0") {
		t.Error("no batch was counted")
	}
	if strings.Contains(scrape, "ovsagentd_port_") {
		t.Error("ports are counted without metrics.per_port")
	}
}

// monitoringFitsTheMetrics needs a host that has every metric: a gateway host that counts its ports.
func monitoringFitsTheMetrics(t *testing.T, h *cloudtest.Host) {
	_, scrape := fetch(t, h, "/metrics")
	for _, problem := range labtest.Get(promlint.New(strings.NewReader(scrape)).Lint())(t) {
		t.Errorf("%s: %s", problem.Metric, problem.Text)
	}

	name := regexp.MustCompile(`\b(ovsagentd|process|go)_[a-z_]+`)
	for path, decode := range map[string]func([]byte, any) error{
		"../../examples/monitoring/dashboard.json": json.Unmarshal,
		"../../examples/monitoring/alerts.yaml":    yaml.Unmarshal,
	} {
		text := labtest.Get(os.ReadFile(path))(t)
		labtest.Must(t, decode(text, new(any)))
		names := name.FindAllString(string(text), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, metric := range names {
			if !strings.Contains(scrape, "\n"+metric+" ") && !strings.Contains(scrape, "\n"+metric+"{") {
				t.Errorf("%s names %s, which the daemon does not have", path, metric)
			}
		}
	}
	manual := string(labtest.Get(os.ReadFile("../../docs/reference/operations.md"))(t))
	for _, m := range regexp.MustCompile(`# TYPE ovsagentd_(\w+)`).FindAllStringSubmatch(scrape, -1) {
		if !strings.Contains(manual, "`"+m[1]) {
			t.Errorf("docs/reference/operations.md does not describe %s", m[1])
		}
	}
}

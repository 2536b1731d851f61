package metrics

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/admin"
)

func TestStalledLoopFailsTheProbesButNotTheScrape(t *testing.T) {
	m := New()
	m.stall = time.Millisecond
	m.OnBind(3 * time.Millisecond)
	handler := m.Handler(func(ctx context.Context) (admin.Status, error) {
		<-ctx.Done()
		return admin.Status{}, ctx.Err()
	}, true)
	for _, want := range []struct {
		path   string
		status int
		text   string
	}{
		{"/healthz", http.StatusServiceUnavailable, "loop does not answer"},
		{"/readyz", http.StatusServiceUnavailable, "loop does not answer"},
		{"/metrics", http.StatusOK, "ovsagentd_loop_responding 0"},
		{"/metrics", http.StatusOK, `ovsagentd_bind_duration_seconds_bucket{le="0.005"} 1`},
		{"/debug/pprof/cmdline", http.StatusNotFound, ""},
	} {
		got := httptest.NewRecorder()
		handler.ServeHTTP(got, httptest.NewRequest(http.MethodGet, want.path, nil))
		if got.Code != want.status || !strings.Contains(got.Body.String(), want.text) {
			t.Errorf("got %d %q, want %+v", got.Code, got.Body, want)
		}
	}
}

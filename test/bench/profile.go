package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// profile records the agent's CPU and heap until t ends, if that was asked for. The endpoint wants the length in
// advance, so the CPU is taken in slices, which `go tool pprof STEP-*.prof` adds up.
func profile(t *step, metricsURL string) {
	if t.profileDir == "" {
		return
	}
	labtest.Must(t, os.MkdirAll(t.profileDir, 0o755))
	stem := filepath.Join(t.profileDir, strings.NewReplacer(" / ", "-", " ", "-").Replace(t.name))
	for _, old := range labtest.Get(filepath.Glob(stem + "-[0-9]*.prof"))(t) {
		labtest.Must(t, os.Remove(old))
	}
	stop, done := make(chan struct{}), make(chan error)
	go func() {
		var err error
		for saved := 0; ; {
			// A slice is lost when the agent restarts.
			if err = fetchProfile(metricsURL, "profile?seconds=5", fmt.Sprintf("%s-%03d.prof", stem, saved)); err == nil {
				saved++
				_ = fetchProfile(metricsURL, "heap?gc=1", stem+".heap") // The last one that succeeded stays.
			} else {
				time.Sleep(100 * time.Millisecond)
			}
			select {
			case <-stop:
				if saved > 0 {
					err = nil
				}
				done <- err
				return
			default:
			}
		}
	}()
	t.Cleanup(func() {
		close(stop)
		labtest.Must(t, <-done)
	})
}

func fetchProfile(metricsURL, kind, path string) error {
	ctx, cancel := context.WithTimeout(context.Background(), lab.Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, metricsURL+"/debug/pprof/"+kind, nil)
	if err != nil {
		return err
	}
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", request.URL, response.Status)
	}
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

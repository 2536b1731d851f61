package admin

import (
	"os"
	"strings"
	"testing"
)

func TestListenDisplacesNothingThatIsInUse(t *testing.T) {
	dir := t.TempDir()
	first, err := Listen(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Listen(t.Context(), dir); err == nil || !strings.Contains(err.Error(), "another ovsagentd") {
		t.Errorf("beside a live socket: %v", err)
	}
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(SocketPath(dir), []byte("kept"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err = Listen(t.Context(), dir)
	if text, _ := os.ReadFile(SocketPath(dir)); err == nil || string(text) != "kept" {
		t.Errorf("over a regular file: %v, and the file has %q", err, text)
	}
}

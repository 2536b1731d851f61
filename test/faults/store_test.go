package faults_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// startSingleHost returns a cloud that runs singleHost on an external server.
func startSingleHost(t *testing.T) (c *cloudtest.Cloud, a, b *lab.VM) {
	t.Helper()
	c = cloudtest.New(t, cloudtest.Options{})
	c.Apply(singleHost)
	a, b = c.UpVM("a"), c.UpVM("b")
	labtest.WantReach(t, a, lab.Ping(b))
	return c, a, b
}

// wantNoBackup requires that `get -o yaml` fails, prints nothing, and says how to recover.
func wantNoBackup(t *testing.T, h *cloudtest.Host) {
	t.Helper()
	if r := h.Try("get", "-o", "yaml"); r.Status != 1 || r.Stdout != "" || !strings.Contains(r.Stderr, "--takeover") {
		t.Errorf("a backup of a store that is not whole: %+v", r)
	}
}

func TestLostStoreMakesNoBackup(t *testing.T) {
	t.Parallel()
	c, a, b := startSingleHost(t)
	h := c.Hosts[0]
	backup := h.CLI("get", "-o", "yaml")

	c.WipeNATS()
	h.WaitHealth("stale")
	wantNoBackup(t, h)
	labtest.WantReach(t, a, lab.Ping(b))

	h.Apply(backup, "--takeover", "--wait")
	if again := h.CLI("get", "-o", "yaml"); again != backup {
		t.Errorf("the restored store has\n%s\nand the backup\n%s", again, backup)
	}
	labtest.WantReach(t, a, lab.Ping(b))
}

func TestDamagedExternalStoreClosesNoPort(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func([]byte) []byte{
		"cut in half": func(data []byte) []byte { return data[:len(data)/2] },
		"a flipped bit": func(data []byte) []byte {
			const key = "v1.bound.h1.port.b"
			data[bytes.Index(data, []byte(key))+len(key)+20] ^= 1
			return data
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, a, b := startSingleHost(t)
			h := c.Hosts[0]
			h.StopAgent()
			c.StopNATS()
			block := filepath.Join(c.Lab.Dir, "nats/jetstream/$G/streams/KV_ovsagentd/msgs/1.blk")
			labtest.Must(t, os.WriteFile(block, damage(labtest.Get(os.ReadFile(block))(t)), 0o600))
			c.StartNATS()
			h.LaunchAgent()
			waitStatus(t, h, "starting", "--takeover")
			labtest.WantReach(t, a, lab.Ping(b))
			waitOutput(t, h, "--takeover", "get", "agents")
			wantNoBackup(t, h)

			h.Apply(singleHost, "--takeover", "--wait")
			h.WaitHealth("ok")
			labtest.WantReach(t, a, lab.Ping(b))
			c.Delete(natskv.KindPort, "b")
			labtest.WaitBlocked(t, a, lab.Ping(b))
		})
	}
}

// waitOutput waits until a command on h prints a text.
func waitOutput(t *testing.T, h *cloudtest.Host, text string, args ...string) {
	t.Helper()
	labtest.Eventually(t, func() error {
		if r := h.Try(args...); !strings.Contains(r.Stdout, text) {
			return fmt.Errorf("want %q from %v, got %+v", text, args, r)
		}
		return nil
	})
}

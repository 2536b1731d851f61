package natsembed

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func openBucket(t *testing.T, dir string) (jetstream.KeyValue, error) {
	t.Helper()
	nc := must(Connect(Options{StateDir: dir}))
	t.Cleanup(nc.Close)
	return must(jetstream.New(nc)).KeyValue(t.Context(), "ovsagentd")
}

// fillStore returns two state directories with the same store, as a kill and as a clean stop leave it, and its values.
func fillStore(t *testing.T, padding int) (dirs map[string]string, values map[string]string) {
	t.Helper()
	dirs, values = map[string]string{"stopped": t.TempDir(), "killed": t.TempDir()}, map[string]string{}
	s := start(t, dirs["stopped"])
	nc := must(Connect(Options{StateDir: dirs["stopped"]}))
	defer nc.Close()
	kv := must(must(jetstream.New(nc)).CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "ovsagentd"}))
	for i := range 30 {
		key := fmt.Sprint("key", i%23)
		values[key] = fmt.Sprint("value ", i, strings.Repeat(" ", padding))
		must(kv.PutString(t.Context(), key, values[key]))
	}
	if err := s.writeCheckpoint(); err != nil {
		t.Fatal(err)
	}
	copyDir(t, dirs["killed"], dirs["stopped"])
	stop(t, s)
	return dirs, values
}

func copyDir(t *testing.T, to, from string) {
	t.Helper()
	if err := os.CopyFS(to, os.DirFS(from)); err != nil {
		t.Fatal(err)
	}
}

// served starts a server on a copy of dir in which one file of the stream is changed, and returns the values that it
// serves, or nil if it has set the store aside.
func served(t *testing.T, original, file string, change func([]byte) []byte, want map[string]string) map[string]string {
	t.Helper()
	dir := t.TempDir()
	copyDir(t, dir, original)
	path := filepath.Join(streamDir(dir), file)
	if data, err := os.ReadFile(path); err == nil {
		if err := os.WriteFile(path, change(data), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s := start(t, dir)
	defer stop(t, s)
	kv, err := openBucket(t, dir)
	if err != nil {
		if problem := s.Problem(); !strings.Contains(problem, "--takeover") {
			t.Errorf("the bucket is gone (%v), and the problem is %q", err, problem)
		}
		return nil
	}
	got := map[string]string{}
	for key := range want {
		if entry, err := kv.Get(t.Context(), key); err == nil {
			got[key] = string(entry.Value())
		}
	}
	return got
}

func TestDamagedStoreIsServedWholeOrNotAtAll(t *testing.T) {
	const places = 6
	dirs, want := fillStore(t, 0)
	for how, dir := range dirs {
		for _, file := range []string{"msgs/1.blk", "msgs/index.db", "meta.inf"} {
			for place := range places {
				if file != "msgs/1.blk" && place != places/2 {
					continue
				}
				at := func(data []byte) int { return len(data) * place / places }
				for name, change := range map[string]func([]byte) []byte{
					"cut":     func(data []byte) []byte { return data[:at(data)] },
					"flipped": func(data []byte) []byte { data[at(data)] ^= 1 << (place % 8); return data },
					"zeroed":  func(data []byte) []byte { clear(data[at(data):]); return data },
				} {
					if got := served(t, dir, file, change, want); got != nil && !maps.Equal(got, want) {
						t.Errorf("%s, %s %s at %d/%d: served %v", how, file, name, place, places, got)
					}
				}
			}
		}
	}
}

func TestDamageToAnEarlierBlockIsNoticed(t *testing.T) {
	dirs, want := fillStore(t, 300_000)
	for name, change := range map[string]func([]byte) []byte{
		"emptied": func([]byte) []byte { return nil },
		"flipped": func(data []byte) []byte { data[len(data)/2] ^= 1; return data },
	} {
		if got := served(t, dirs["killed"], "msgs/2.blk", change, want); got != nil {
			t.Errorf("%s: served %d of %d keys", name, len(got), len(want))
		}
	}
	if got := served(t, dirs["stopped"], "msgs/2.blk", slices.Clone, want); !maps.Equal(got, want) {
		t.Errorf("undamaged: served %d of %d keys", len(got), len(want))
	}
}

func TestDamageIsNoticedInAStoreWithoutACheckpoint(t *testing.T) {
	dirs, want := fillStore(t, 0)
	if err := os.Remove(checkpointPath(dirs["stopped"])); err != nil {
		t.Fatal(err)
	}
	if got := served(t, dirs["stopped"], "msgs/1.blk", slices.Clone, want); !maps.Equal(got, want) {
		t.Errorf("undamaged: served %v", got)
	}
	if got := served(t, dirs["stopped"], "msgs/1.blk", func(data []byte) []byte { return data[:len(data)/2] }, want); got != nil {
		t.Errorf("cut in half: served %v", got)
	}
}

func TestWholeStoreIsKept(t *testing.T) {
	dirs, want := fillStore(t, 0)
	for how, dir := range dirs {
		if got := served(t, dir, "msgs/1.blk", slices.Clone, want); !maps.Equal(got, want) {
			t.Errorf("%s: served %v", how, got)
		}
		torn := func(data []byte) []byte { return append(data, data[:40]...) }
		if got := served(t, dir, "msgs/1.blk", torn, want); !maps.Equal(got, want) {
			t.Errorf("%s, with a torn write after the checkpoint: served %v", how, got)
		}
	}
}

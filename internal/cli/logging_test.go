package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/config"
)

// startDaemonLog opens and runs the log that the file configures.
func startDaemonLog(t *testing.T, configFile string) *daemonLog {
	t.Helper()
	a := &app{sources: config.Sources{Paths: []config.Path{{Name: configFile}}}}
	cfg, err := a.loadConfig()
	if err != nil {
		t.Fatal(err)
	}
	l, err := a.openDaemonLog(cfg)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- l.Run(ctx) }()
	t.Cleanup(func() {
		cancel()
		if runErr, closeErr := <-done, l.Close(); runErr != nil || closeErr != nil {
			t.Errorf("Run: %v; Close: %v", runErr, closeErr)
		}
	})
	return l
}

// awaitLogged returns the file's text once it contains want.
func awaitLogged(t *testing.T, file, want string) string {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		data, err := os.ReadFile(file)
		if strings.Contains(string(data), want) {
			return string(data)
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s lacks %q: %q, %v", file, want, data, err)
		}
	}
}

func TestLogFileFollowsRotation(t *testing.T) {
	dir := t.TempDir()
	l, file := startDaemonLog(t, saveConfig(t, dir, "a.yaml", "log_dir: "+dir)), filepath.Join(dir, "ovsagentd.log")
	l.Logger.Info().Msg("before")
	if err := os.Rename(file, file+".1"); err != nil {
		t.Fatal(err)
	}
	l.Logger.Info().Msg("after")
	if rotated := awaitLogged(t, file+".1", "before"); strings.Contains(rotated, "after") {
		t.Errorf("the rotated file grew: %s", rotated)
	}
	awaitLogged(t, file, "after")
}

func TestHangupRereadsTheLevel(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "x.log")
	derived := startDaemonLog(t, saveConfig(t, dir, "a.yaml", "log_file: "+file)).Logger.With().Str("part", "x").Logger()
	hangUp := func(text, logged string) {
		saveConfig(t, dir, "a.yaml", text)
		if err := syscall.Kill(os.Getpid(), syscall.SIGHUP); err != nil {
			t.Fatal(err)
		}
		awaitLogged(t, file, logged)
	}
	derived.Debug().Msg("too early")
	hangUp("debug: true", "reread the log level")
	hangUp("debug: perhaps", "the log level stays")
	derived.Debug().Msg("in time")
	if text := awaitLogged(t, file, "in time"); strings.Contains(text, "too early") {
		t.Errorf("a debug entry was logged at info level: %s", text)
	}
}

func TestUnwritableLogFileIsAnError(t *testing.T) {
	file := filepath.Join(t.TempDir(), "missing", "x.log")
	_, err := new(app).openDaemonLog(&config.Config{Log: config.Log{File: file}})
	if err == nil || !strings.Contains(err.Error(), file) {
		t.Errorf("got %v, want an error that names the file", err)
	}
}

func TestCheckNamesALogThatRunCannotOpen(t *testing.T) {
	dir := t.TempDir()
	command := func(name, file string) invocation {
		return invoke(t, name, "--log-file", file, "--state-path", dir, "--set", "guard.enabled=false",
			"--set", "ovs.datapath_type=netdev", "--set", "ovs.ovsdb_connection=unix:"+filepath.Join(dir, "db.sock"))
	}
	for _, file := range []string{filepath.Join(dir, "missing", "x.log"), dir} {
		for _, name := range []string{"check", "run"} {
			if r := command(name, file); r.code != exitFailure || !strings.Contains(r.stdout+r.stderr, "log file: open "+file) {
				t.Errorf("%s does not name %s: %+v", name, file, r)
			}
		}
	}
	file := filepath.Join(dir, "x.log")
	if r := command("check", file); strings.Contains(r.stdout, "log file") {
		t.Errorf("check refuses a file that can be made: %+v", r)
	}
	if _, err := os.Stat(file); err == nil {
		t.Error("check made the log file")
	}
}

func TestAnUnreadableConfigurationIsLogged(t *testing.T) {
	dir := t.TempDir()
	conf := saveConfig(t, dir, "a.conf", "[DEFAULT]\nlog_dir = "+dir+"\n[agent]\nl2_population = maybe\n")
	for file, args := range map[string][]string{
		"neutron-openvswitch-agent.log": {"--config-file", conf},
		"named.log":                     {"--config-file", filepath.Join(dir, "missing.conf"), "--log-file", filepath.Join(dir, "named.log")},
	} {
		r := invoke(t, append(args, "run")...)
		if logged, err := os.ReadFile(filepath.Join(dir, file)); r.code != exitFailure || !bytes.Contains(logged, []byte(args[1])) {
			t.Errorf("got %+v, and in the log %q: %v", r, logged, err)
		}
	}
}

// Neutron's agent runs as the directory's owner, and does not start unless it can append to the file.
func TestANewLogFileBelongsToItsDirectorysOwner(t *testing.T) {
	const neutron = 42435
	dir := t.TempDir()
	if err := os.Chown(dir, neutron, neutron); err != nil {
		t.Skip("this needs root:", err)
	}
	l, file := startDaemonLog(t, saveConfig(t, dir, "a.yaml", "log_dir: "+dir)), filepath.Join(dir, "ovsagentd.log")
	for _, when := range []string{"at the start", "after a rotation"} {
		l.Logger.Info().Msg(when)
		var stat syscall.Stat_t
		if err := syscall.Stat(file, &stat); err != nil || stat.Uid != neutron || stat.Gid != neutron {
			t.Errorf("%s it belongs to %d:%d: %v", when, stat.Uid, stat.Gid, err)
		}
		if err := os.Remove(file); err != nil {
			t.Fatal(err)
		}
	}
}

func TestLogIsJSONOffATerminal(t *testing.T) {
	var stderr bytes.Buffer
	log := newLogger((&app{stderr: &stderr}).stderrSink(config.Log{}))
	log.Info().Msg("shown")
	var entry struct {
		Time    time.Time `json:"time"`
		Message string    `json:"message"`
	}
	if err := json.Unmarshal(stderr.Bytes(), &entry); err != nil || entry.Message != "shown" || entry.Time.IsZero() {
		t.Errorf("got %q: %v", &stderr, err)
	}
}

func TestConsoleKeepsTextAsText(t *testing.T) {
	var out bytes.Buffer
	log := newLogger(consoleSink(&out, false))
	log.Info().Str("port", hostileText).Strs("list", []string{hostileText}).Msg(hostileText)
	if line := strings.TrimSuffix(out.String(), "\n"); safeText(line) != line || !strings.Contains(line, " INF ") {
		t.Errorf("%q is not one safe line", line)
	}
}

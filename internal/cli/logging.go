package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/syslog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/rs/zerolog"
	"github.com/rs/zerolog/journald"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/config"
)

// newLogger stamps entries to the microsecond, because a bind is over within a few milliseconds.
func newLogger(w io.Writer) zerolog.Logger {
	return zerolog.New(w).Hook(zerolog.HookFunc(func(e *zerolog.Event, _ zerolog.Level, _ string) {
		e.Str(zerolog.TimestampFieldName, time.Now().Format("2006-01-02T15:04:05.000000Z07:00"))
	}))
}

func (a *app) stderrSink(c config.Log) io.Writer {
	if c.JSON || !isTerminal(a.stderr) {
		return zerolog.SyncWriter(a.stderr)
	}
	return zerolog.SyncWriter(consoleSink(a.stderr, a.getenv("NO_COLOR") == ""))
}

// consoleSink formats entries for people. zerolog quotes unprintable strings itself, but not the message or a list.
func consoleSink(w io.Writer, color bool) io.Writer {
	return zerolog.ConsoleWriter{
		Out:              w,
		NoColor:          !color,
		TimeFormat:       "15:04:05.000",
		FormatFieldValue: func(value any) string { return safeText(fmt.Sprintf("%s", value)) },
		FormatPrepare: func(entry map[string]any) error {
			if message, ok := entry[zerolog.MessageFieldName].(string); ok {
				entry[zerolog.MessageFieldName] = safeText(message)
			}
			return nil
		},
	}
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(f.Fd()), unix.TCGETS)
	return err == nil
}

func (a *app) getenv(name string) (value string) {
	for _, entry := range a.environ {
		if v, ok := strings.CutPrefix(entry, name+"="); ok {
			value = v
		}
	}
	return value
}

// daemonLog is the daemon's log, whose level can change while it runs.
type daemonLog struct {
	Logger zerolog.Logger

	// firewall is the file for firewall records, or nil.
	firewall io.Writer

	level   levelGate
	load    func() (*config.Config, error)
	hangups chan os.Signal
	closers []io.Closer
	// elsewhere says that there is a destination besides standard error.
	elsewhere bool
}

// openDaemonLog opens the destinations that cfg names. From here until Close, SIGHUP does not end the process.
// The caller runs Run beside the daemon.
func (a *app) openDaemonLog(cfg *config.Config) (*daemonLog, error) {
	l := &daemonLog{load: a.loadConfig, hangups: make(chan os.Signal, 1)}
	var sinks []io.Writer
	if cfg.Log.File != "" {
		file := &logFile{path: cfg.Log.File}
		if err := file.open(); err != nil {
			return nil, fmt.Errorf("%w; %s", err, adviceOnLogFile)
		}
		sinks, l.closers = append(sinks, file), append(l.closers, file)
	}
	if cfg.NetworkLog.File != "" && cfg.LogsFirewall() {
		file := &logFile{path: cfg.NetworkLog.File}
		if err := file.open(); err != nil {
			return nil, errors.Join(fmt.Errorf("%w; %s", err, adviceOnFirewallLog), l.Close())
		}
		l.firewall, l.closers = file, append(l.closers, file)
	}
	if cfg.Log.Journal {
		if !journal.Enabled() {
			return nil, errors.Join(errors.New("journald does not answer; start it, or turn use_journal off"), l.Close())
		}
		sinks = append(sinks, journald.NewJournalDWriter())
	}
	if cfg.Log.Syslog {
		w, err := syslog.New(cfg.Log.SyslogFacility, "ovsagentd")
		if err != nil {
			return nil, errors.Join(fmt.Errorf("connect to syslog: %w; start it, or turn use_syslog off", err), l.Close())
		}
		sinks, l.closers = append(sinks, zerolog.SyslogLevelWriter(w)), append(l.closers, w)
	}
	if l.elsewhere = len(sinks) > 0; cfg.Log.Stderr || !l.elsewhere {
		sinks = append(sinks, a.stderrSink(cfg.Log))
	}
	l.level.set(cfg.Log.Level)
	l.Logger = newLogger(newStallGuard(zerolog.MultiLevelWriter(sinks...), logPatience)).Sample(&l.level)
	signal.Notify(l.hangups, syscall.SIGHUP)
	return l, nil
}

const (
	adviceOnLogFile     = "create its directory, or change log_file or log_dir"
	adviceOnFirewallLog = "create its directory, or change network_log.local_output_log_base"
)

// checkDaemonLog returns why openDaemonLog would fail. It makes no file.
func (a *app) checkDaemonLog(cfg *config.Config) error {
	trial := *cfg
	files := map[*string]string{&trial.Log.File: adviceOnLogFile}
	if cfg.NetworkLog.File != "" && cfg.LogsFirewall() {
		files[&trial.NetworkLog.File] = adviceOnFirewallLog
	}
	for path, advice := range files {
		if _, err := os.Stat(*path); *path == "" || !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := unix.Faccessat(unix.AT_FDCWD, filepath.Dir(*path), unix.W_OK|unix.X_OK, unix.AT_EACCESS); err != nil {
			return fmt.Errorf("log file: open %s: %w; %s", *path, err, advice)
		}
		*path = ""
	}
	l, err := a.openDaemonLog(&trial)
	if err != nil {
		return err
	}
	return l.Close()
}

// Run rereads the configuration on each SIGHUP and applies its log level, until ctx ends.
func (l *daemonLog) Run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-l.hangups:
		}
		cfg, err := l.load()
		if err != nil {
			l.Logger.Error().Err(err).Msg("cannot reread the configuration; the log level stays")
			continue
		}
		l.level.set(cfg.Log.Level)
		l.Logger.Info().Stringer("log_level", cfg.Log.Level).Msg("reread the log level; other options need a restart")
	}
}

// closeAfter closes the destinations. If the daemon ends with an error, those that are not standard error get it first,
// since the caller prints it only there.
func (l *daemonLog) closeAfter(err error) error {
	if err != nil && l.elsewhere {
		l.Logger.Error().Err(err).Msg("cannot run")
	}
	return errors.Join(err, l.Close())
}

// Close closes the destinations.
func (l *daemonLog) Close() error {
	signal.Stop(l.hangups)
	var errs []error
	for _, c := range l.closers {
		errs = append(errs, c.Close())
	}
	return errors.Join(errs...)
}

// levelGate is a zerolog.Sampler. Copies of a Logger each have their own level but share the sampler, so one
// store reaches them all.
type levelGate struct{ lowest atomic.Int32 }

func (g *levelGate) set(level zerolog.Level)         { g.lowest.Store(int32(level)) }
func (g *levelGate) Sample(level zerolog.Level) bool { return int32(level) >= g.lowest.Load() }

// logFile appends to whichever file its path names now, so that rotation needs no signal.
type logFile struct {
	path string

	mu     sync.Mutex
	file   *os.File
	opened os.FileInfo
}

// openOrCreate gives a file that it makes to the directory's owner, if it may. After a rollback, Neutron's agent runs
// as that user, and does not start unless it can append to the file.
func openOrCreate(path string) (*os.File, error) {
	const flags, mode = os.O_WRONLY | os.O_APPEND | os.O_CREATE, 0o640
	file, err := os.OpenFile(path, flags|os.O_EXCL, mode) //nolint:gosec // Log collectors read by group.
	if err != nil {
		return os.OpenFile(path, flags, mode) //nolint:gosec // As above.
	}
	var dir unix.Stat_t
	if unix.Stat(filepath.Dir(path), &dir) == nil {
		_ = file.Chown(int(dir.Uid), int(dir.Gid)) // The daemon can log without that.
	}
	return file, nil
}

func (f *logFile) open() error {
	file, err := openOrCreate(f.path)
	if err != nil {
		return fmt.Errorf("log file: %w", err)
	}
	opened, err := file.Stat()
	if err != nil {
		return errors.Join(fmt.Errorf("log file: %w", err), file.Close())
	}
	if f.file != nil {
		_ = f.file.Close() // Nothing is buffered, and there is nowhere left to report it.
	}
	f.file, f.opened = file, opened
	return nil
}

func (f *logFile) Write(entry []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if now, err := os.Stat(f.path); f.opened != nil && (err != nil || !os.SameFile(now, f.opened)) {
		_ = f.open() // Until this works, entries go to the rotated file rather than nowhere.
	}
	return f.file.Write(entry)
}

func (f *logFile) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.opened = nil // A late entry must not open the file again.
	return f.file.Close()
}

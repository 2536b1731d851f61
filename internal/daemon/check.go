package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/guard"
	"github.com/ovsagentd/ovsagentd/internal/natsembed"
	"github.com/ovsagentd/ovsagentd/internal/neutron"
	"github.com/ovsagentd/ovsagentd/internal/takeover"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

// Result is how much a Finding weighs.
type Result string

// The results.
const (
	Fine Result = "ok"
	// Note is worth knowing, and fails nothing.
	Note Result = "note"
	// Obstacle keeps the daemon from starting, or from wiring the host as configured.
	Obstacle Result = "obstacle"
)

// Finding is one thing that Check learned.
type Finding struct {
	Result  Result `json:"result"`
	Subject string `json:"subject"`
	Message string `json:"message"`
}

// Report is the outcome of Check.
type Report struct {
	// OK says that no finding is an Obstacle.
	OK       bool      `json:"ok"`
	Findings []Finding `json:"findings"`
}

// The subjects of findings.
const (
	aboutConfig   = "configuration"
	aboutHost     = "host"
	aboutSwitch   = "switch"
	aboutPorts    = "ports"
	aboutTakeover = "takeover"
	aboutVerdicts = "verdicts"
	aboutPlane    = "control plane"
	aboutGuard    = "guard"
)

// checkTimeout bounds each of Check's questions that has no bound of its own.
const checkTimeout = 10 * time.Second

func (r *Report) add(result Result, subject, format string, args ...any) {
	r.Findings = append(r.Findings, Finding{result, subject, fmt.Sprintf(format, args...)})
}

// refuse enters each cause of err, if there is any.
func (r *Report) refuse(subject string, err error) {
	for _, cause := range config.Obstacles(err) {
		r.add(Obstacle, subject, "%s", cause)
	}
}

// Unreadable is the report on a configuration that could not be loaded.
func Unreadable(err error) (r Report) {
	r.refuse(aboutConfig, err)
	return r
}

// checker gathers the findings for both Check and Run, so that they cannot disagree.
type checker struct {
	Report
	cfg      *config.Config
	takeover bool
	// starting is set for Run, which leaves to the agent what that finds out anyway.
	starting bool
	// refusals has the obstacles that Run does not start with. It waits for the others to go away.
	refusals []error

	// db is empty if OVSDB could not be read.
	db       monitor.Update
	outgoing takeover.Outgoing
}

// refuseStart enters each cause of err, if there is any, as a reason not to start.
func (c *checker) refuseStart(subject string, err error) {
	if err != nil {
		c.refuse(subject, err)
		c.refusals = append(c.refusals, err)
	}
}

func (c *checker) refuseUnlessTakeover(subject, format string, args ...any) {
	if c.takeover {
		c.add(Note, subject, "overridden: "+format, args...)
	} else {
		c.refuseStart(subject, fmt.Errorf(format, args...))
	}
}

// Check says whether the daemon could run with cfg. It changes nothing, and disturbs no agent that is running.
// logErr is why the daemon's log could not be opened, if there is a reason.
func Check(ctx context.Context, cfg *config.Config, takeover bool, logErr error) Report {
	c := checker{cfg: cfg, takeover: takeover}
	warnings, err := cfg.Check()
	c.refuse(aboutConfig, err)
	if err == nil {
		c.add(Fine, aboutConfig, "host %s, control plane %s", cfg.Host, cfg.Kind())
	}
	if len(cfg.Files) > 0 {
		c.add(Fine, aboutConfig, "read %s", strings.Join(cfg.Files, ", "))
	}
	for _, w := range warnings {
		c.add(Note, aboutConfig, "%s", w)
	}
	c.refuse(aboutHost, logErr)
	c.thisHost(ctx)
	switch cfg.Kind() {
	case config.KindNeutron:
		c.commandLine()
		c.neutron(ctx)
	case config.KindNATS:
		c.nats(ctx)
	case config.KindEmbedded:
		c.add(Fine, aboutPlane, "the daemon runs its own NATS server, with its store under %s", cfg.StatePath)
	}
	c.guard(ctx)
	c.OK = !slices.ContainsFunc(c.Findings, func(f Finding) bool { return f.Result == Obstacle })
	return c.Report
}

// preflight makes Check's findings about this host for Run, before the control plane hears of it. It returns the
// switch's database, which is empty if OVSDB is not up yet; the agent then judges its ports when it is.
func preflight(ctx context.Context, cfg *config.Config, o Options) (monitor.Update, error) {
	c := checker{cfg: cfg, takeover: o.Takeover, starting: true}
	c.thisHost(ctx)
	if len(c.refusals) > 0 {
		return c.db, errors.Join(c.refusals...)
	}
	for _, f := range c.Findings {
		if f.Result == Note {
			o.Log.Warn().Msg(f.Message)
		}
	}
	return c.db, nil
}

func (c *checker) thisHost(ctx context.Context) {
	c.host()
	c.openvSwitch(ctx)
	if c.cfg.Kind() == config.KindNeutron {
		c.outgoingAgent(ctx)
		c.rollback()
	}
}

func (c *checker) host() {
	running := !c.starting && isLocked(c.cfg.OVS.RunDir)
	if running {
		c.add(Note, aboutHost, "ovsagentd is running on this switch; stop it before starting another")
	}
	for _, err := range hostObstacles(c.cfg) {
		if errors.Is(err, errNeutronAgent) && !c.starting { // Check is meant to be run beside it.
			c.add(Note, aboutHost, "TCP port %d is in use, so %v; it can go on until the swap. If that is another program, change ovs.of_listen_port",
				c.cfg.OVS.OFListenPort, errNeutronAgent)
		} else {
			c.refuseStart(aboutHost, err)
		}
	}
	if err := writable(c.cfg.StatePath); err != nil {
		c.add(Obstacle, aboutHost, "state_path %s: %v; check as the daemon's user, or name a directory that it can write", c.cfg.StatePath, err)
	} else {
		c.add(Fine, aboutHost, "state_path %s can be written", c.cfg.StatePath)
	}
	_, service, _ := net.SplitHostPort(c.cfg.Metrics.Listen) // Config.Check has judged it.
	if port, err := strconv.ParseUint(service, 10, 16); err == nil && !running && listening(uint16(port)) {
		c.add(Note, aboutHost, "something listens on TCP port %d; if it has the address of metrics.listen, choose another", port)
	}
}

// writable returns why dir could not be made or written.
func writable(dir string) error {
	info, err := os.Stat(dir)
	switch parent := filepath.Dir(dir); {
	case errors.Is(err, fs.ErrNotExist) && parent != dir:
		return writable(parent)
	case err != nil:
		return err
	case !info.IsDir():
		return unix.ENOTDIR
	}
	return unix.Faccessat(unix.AT_FDCWD, dir, unix.W_OK|unix.X_OK, unix.AT_EACCESS)
}

func (c *checker) neutron(ctx context.Context) {
	found, err := neutron.Probe(ctx, c.cfg)
	switch {
	case err != nil:
		c.add(Obstacle, aboutPlane, "%v", err)
	case found.Ports == 0 && c.inheritedPorts() > 0 && !c.takeover:
		c.add(Obstacle, aboutPlane, "the switch has %d working ports, and neutron-server binds none to host %q; "+
			"set host to the name that 'openstack network agent list' shows", c.inheritedPorts(), c.cfg.Host)
	default:
		c.add(Fine, aboutPlane, "neutron-server answers through %s, and binds %d ports to this host", found.Broker, found.Ports)
	}
	for _, w := range found.Warnings {
		c.add(Note, aboutPlane, "%s", w)
	}
	c.verdicts(found.Secured)
}

func (c *checker) nats(ctx context.Context) {
	options := NATSOptions(c.cfg)
	options.Name = "ovsagentd check on " + c.cfg.Host
	conn, err := natsembed.Connect(options)
	if errors.Is(err, nats.ErrAuthorization) {
		c.add(Obstacle, aboutPlane, "%v; %s", err, AdviceOnCredentials)
		return
	} else if err != nil {
		c.add(Obstacle, aboutPlane, "%v; check that the server is running, and transport_url and the nats options", err)
		return
	}
	defer conn.Close()
	if version := conn.ConnectedServerVersion(); natsTooOld(version) {
		c.add(Obstacle, aboutPlane, "NATS at %s is version %s; upgrade it to 2.12 or later", conn.ConnectedAddr(), version)
		return
	}
	if c.cfg.NATS.Replicas > 1 && conn.ConnectedClusterName() == "" {
		c.add(Note, aboutPlane, "nats.replicas is %d, and NATS at %s is in no cluster; a single server refuses to create "+
			"the store unless it is 1", c.cfg.NATS.Replicas, conn.ConnectedAddr())
	}
	switch err := askJetStream(ctx, conn); {
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		c.add(Obstacle, aboutPlane, "NATS at %s has no JetStream for this account; start it with -js, or enable it", conn.ConnectedAddr())
	case err != nil:
		c.add(Note, aboutPlane, "NATS at %s accepts this host, but did not say whether it has JetStream (%v); "+
			"that is normal for a user with narrow permissions", conn.ConnectedAddr(), err)
	default:
		c.add(Fine, aboutPlane, "NATS at %s accepts this host, and has JetStream", conn.ConnectedAddr())
	}
}

// AdviceOnCredentials is the next step when NATS turns a client away.
const AdviceOnCredentials = "give credentials that the server accepts, in transport_url (nats://USER:PASSWORD@HOST:4222) " +
	"or in nats.credentials_file"

func natsTooOld(version string) bool {
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err == nil && (major < 2 || major == 2 && minor < 12)
}

func askJetStream(ctx context.Context, conn *nats.Conn) error {
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout/2)
	defer cancel()
	// A host's permissions let it ask about the store, and not about the account.
	switch _, err = js.KeyValue(ctx, "ovsagentd"); {
	case errors.Is(err, jetstream.ErrBucketNotFound):
		return nil
	case errors.Is(err, nats.ErrNoResponders):
		return jetstream.ErrJetStreamNotEnabled
	}
	return err
}

// guard loads the program and lets go of it. Without a pin path it cannot touch that of a running daemon.
func (c *checker) guard(ctx context.Context) {
	if !c.cfg.Guard.Enabled {
		c.add(Note, aboutGuard, "guard.enabled is off; OpenFlow still enforces everything")
		return
	}
	g, err := guard.New(guard.Config{KernelDatapath: c.cfg.OVS.DatapathType == kernelDatapath, NeverCopy: !c.cfg.AsksForGuard()}, zerolog.Nop())
	if err != nil {
		c.add(Note, aboutGuard, "%v; the daemon runs without it, and OpenFlow still enforces everything", err)
		return
	}
	ended, end := context.WithCancel(ctx)
	end()
	_ = g.Run(ended) // It only releases the program.
	c.add(Fine, aboutGuard, "the %s program loads", g.Hook())
}

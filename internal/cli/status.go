package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// watchInterval is how often --watch looks.
const watchInterval = 500 * time.Millisecond

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the health of this host's daemon",
		Long: "Status shows the daemon's connections, whether its data is fresh or stale, and the state of each bridge.\n" +
			"It exits 0 whenever the daemon answers; scripts read \"health\" from -o json.",
		Args: cobra.NoArgs,
	}
	out, watch := addOutputFlag(cmd), addWatchFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return show(cmd.Context(), a, out, *watch, admin.Client.Status, fillStatus)
	}
	return cmd
}

func fillStatus(t *table, s admin.Status) {
	t.row("Host:", s.Host)
	t.row("Health:", s.Summary())
	t.row("Daemon:", fmt.Sprintf("%s, pid %d, started %s", s.Version, s.PID, timeCell(s.Started)))
	plane := s.ControlPlane
	t.row("Control plane:", plane.Kind+", "+connectedCell(plane.Connected))
	t.row("Data:", freshnessCell(plane))
	if plane.Undecodable > 0 {
		t.row("Undecodable:", fmt.Sprintf("%d; the log names them", plane.Undecodable))
	}
	database := connectedCell(s.OVSDBConnected)
	if s.OVSVersion != "" {
		database += ", Open vSwitch " + s.OVSVersion
	}
	t.row("OVSDB:", database)
	var ports []string
	for _, state := range []transport.State{transport.Up, transport.Waiting, transport.Down, transport.Failed} {
		ports = append(ports, fmt.Sprintf("%d %s", s.Ports[state], state))
	}
	t.row("Ports:", strings.Join(ports, ", "))
	fillTunnels(t, s.Tunnels)
	t.row("Guard:", guardCell(s))
	t.row("Switch:", fmt.Sprintf("%d flow changes, %d repairs, %d rejected batches",
		s.Counts.FlowChanges, s.Counts.Repairs, s.Counts.Rejections))
	fillFeatures(t, s)

	t.linef("")
	t.row("BRIDGE", "STATE", "FLOWS", "DETAIL")
	for _, b := range s.Bridges {
		detail := b.Problem
		if b.State == "held" && len(s.Awaited) > 0 {
			detail = "keeps its old flows while waiting for " + admin.Some(s.Awaited)
		}
		t.row(b.Name, b.State, b.Flows, detail)
	}
	fillRouters(t, s)
}

func connectedCell(connected bool) string {
	if connected {
		return "connected"
	}
	return "not connected"
}

func freshnessCell(p admin.ControlPlane) string {
	text := "stale"
	if p.Fresh {
		text = "fresh"
	}
	if !p.Since.IsZero() {
		text += " since " + timeCell(p.Since)
	}
	if !p.Fresh && p.Reason != "" {
		text += ": " + p.Reason
	}
	return text
}

// daemonClient returns the client of this host's daemon.
func (a *app) daemonClient() (admin.Client, error) {
	cfg, err := a.loadConfig()
	if err != nil {
		return admin.Client{}, err
	}
	return admin.Client{StateDir: cfg.StatePath}, nil
}

func addWatchFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().BoolP("watch", "w", false, "print again on each change until interrupted; JSON takes one line each time")
}

// show prints the daemon's answer once, or watches it.
func show[T any](ctx context.Context, a *app, out *output, watch bool,
	get func(admin.Client, context.Context) (T, error), fill func(*table, T),
) error {
	client, err := a.daemonClient()
	if err != nil {
		return err
	}
	look := func(to *app) error {
		value, err := get(client, ctx)
		if err != nil {
			return err
		}
		return to.print(out, value, func(t *table) { fill(t, value) })
	}
	if watch {
		return a.watch(ctx, out, look)
	}
	return look(a)
}

// watch repeats what look prints whenever that changes. Only a failure of the first look ends it, so that it
// outlives a restart of the daemon.
func (a *app) watch(ctx context.Context, out *output, look func(*app) error) error {
	tick := time.NewTicker(watchInterval)
	defer tick.Stop()
	for last := ""; ; {
		var frame bytes.Buffer
		err := look(&app{stdout: &frame})
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && last == "":
			return err
		case err != nil && err.Error() != last:
			last = err.Error()
			_, _ = fmt.Fprintf(a.stderr, "ovsagentd: %s\n", safeLines(last))
		case err == nil && frame.String() != last:
			if err := a.writeFrame(out, frame.Bytes(), last == ""); err != nil {
				return err
			}
			last = frame.String()
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		}
	}
}

func (a *app) writeFrame(out *output, frame []byte, first bool) error {
	var text bytes.Buffer
	switch {
	case out.isJSON():
		if err := json.Compact(&text, frame); err != nil {
			return fmt.Errorf("encode the output: %w", err)
		}
		frame = []byte("\n")
	case isTerminal(a.stdout) && a.getenv("TERM") != "dumb":
		text.WriteString("\x1b[H\x1b[2J") // Clear the screen.
	case !first:
		text.WriteString("\n")
	}
	return a.write(append(text.Bytes(), frame...))
}

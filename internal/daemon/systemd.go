package daemon

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/admin"
)

const (
	// How often the service manager hears from a daemon that is starting, and at the least from one that is ready.
	startingInterval = time.Second
	readyInterval    = 10 * time.Second
	// startExtension is how long a starting daemon may then be silent.
	startExtension = time.Minute
	// How long, and how often, a host that is in sync looks for its data to be fresh before it reports ready.
	freshGrace    = 2 * time.Second
	freshInterval = 20 * time.Millisecond
)

// notifier keeps the service manager informed. Every sign of life is an answer from the agent's loop.
type notifier struct {
	status admin.StatusFunc
	synced <-chan struct{}
	send   func(message string)
	// watchdog is the longest silence that the manager allows, or zero.
	watchdog time.Duration
}

// notifySystemd runs until ctx ends, if the process has a service manager.
func notifySystemd(ctx context.Context, status admin.StatusFunc, synced <-chan struct{}, log zerolog.Logger) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return
	}
	watchdog, err := systemd.SdWatchdogEnabled(false)
	if err != nil {
		log.Warn().Err(err).Msg("cannot read systemd's watchdog settings")
	}
	log = log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Hour})
	notifier{status: status, synced: synced, watchdog: watchdog, send: func(message string) {
		if _, err := systemd.SdNotify(false, message); err != nil {
			log.Warn().Err(err).Msg("cannot notify systemd")
		}
	}}.run(ctx)
}

func (n notifier) run(ctx context.Context) {
	defer n.send(systemd.SdNotifyStopping + "\nSTATUS=stopping; the flows stay in place")
	// A control plane may be away for any time, and killing the daemon would bring it back no sooner.
	lead, interval := fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d\n", startExtension.Microseconds()), startingInterval
	for synced := n.synced; ; {
		if s, err := n.status(ctx); err == nil {
			n.send(lead + systemd.SdNotifyWatchdog + "\nSTATUS=" + oneLine(s.Summary()))
			if synced == nil {
				lead = ""
			}
			// A change for the better shows soon, and a healthy daemon sleeps.
			if interval = startingInterval; s.Health == admin.Healthy {
				interval = readyInterval
			}
		}
		if n.watchdog > 0 {
			interval = min(interval, n.watchdog/3)
		}
		select {
		case <-ctx.Done():
			return
		case <-synced:
			n.awaitFresh(ctx)
			lead, synced = systemd.SdNotifyReady+"\n", nil
		case <-time.After(interval):
		}
	}
}

// awaitFresh lets a control plane that is connected finish its start, which can end a moment after the switch is in
// sync. Whoever waits for the unit then finds the host healthy, and not stale.
func (n notifier) awaitFresh(ctx context.Context) {
	for deadline := time.Now().Add(freshGrace); time.Now().Before(deadline); time.Sleep(freshInterval) {
		if s, err := n.status(ctx); err != nil || s.ControlPlane.Fresh || !s.ControlPlane.Connected {
			return
		}
	}
}

// oneLine keeps a reason, which may quote the network, from adding assignments to a message or overflowing it.
func oneLine(text string) string {
	return fmt.Sprintf("%.500s", strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return ' '
		}
		return r
	}, text))
}

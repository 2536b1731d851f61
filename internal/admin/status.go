// Package admin is the daemon's status socket, and the client that the commands use. It only reads.
//
// The protocol is JSON over HTTP and is private to this program: what users may rely on is the commands' output.
package admin

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
)

// Health sums up a daemon in a word.
type Health string

// The values of Health. The first that applies is given.
const (
	// Starting means that the switch has yet to be brought up to date for the first time.
	Starting Health = "starting"
	// Degraded means that ovsdb-server or a bridge is out of reach, or that the disk is full.
	Degraded Health = "degraded"
	// Stale means that the switch forwards by the last data heard, which may be out of date.
	Stale Health = "stale"
	// Healthy means that the switch follows the control plane.
	Healthy Health = "ok"
)

// Status is the state of a daemon.
type Status struct {
	Host    string    `json:"host"`
	Version string    `json:"version"`
	PID     int       `json:"pid"`
	Started time.Time `json:"started"`
	Health  Health    `json:"health"`
	// Reason explains any Health but Healthy.
	Reason       string       `json:"reason"`
	ControlPlane ControlPlane `json:"control_plane"`
	// DiskProblem says that the disk of state_path is full.
	DiskProblem string `json:"disk_problem,omitempty"`
	reconcile.Status
}

// StatusFunc asks the agent's loop for the state of the daemon, so it fails if that has stalled.
type StatusFunc func(context.Context) (Status, error)

// ControlPlane is the state of either kind of control plane.
type ControlPlane struct {
	Kind      string `json:"kind"`
	Connected bool   `json:"connected"`
	// Fresh says that the host has read its records and is receiving their changes.
	Fresh bool `json:"fresh"`
	// Since is when Fresh last changed, and Reason why it is not set.
	Since  time.Time `json:"since,omitzero"`
	Reason string    `json:"reason"`
	// Undecodable counts the records that cannot be used now on NATS, and the messages skipped so far on Neutron.
	Undecodable uint64 `json:"undecodable"`
	// SavedState, if set, says that ports run on the host's saved state, and when that was last known to be current.
	SavedState time.Time `json:"saved_state,omitzero"`
	Saving     Saving    `json:"saving,omitzero"`
}

// Saving is how the writing of the saved state goes.
type Saving struct {
	Off bool `json:"off,omitempty"`
	// Written is when this run last wrote it, and Problem why its last attempt failed.
	Written time.Time `json:"written,omitzero"`
	Problem string    `json:"problem,omitempty"`
}

// Judged returns s with its Health and Reason worked out from the rest.
func (s Status) Judged() Status {
	faults := s.switchFaults()
	if s.DiskProblem != "" {
		faults = append(faults, s.DiskProblem)
	}
	if len(s.Awaited) > 0 {
		faults = append(faults, "waiting for "+Some(s.Awaited))
	}
	if s.Backlog > 0 {
		faults = append(faults, fmt.Sprintf("about %d rules, members or flows are still to be written", s.Backlog))
	}
	if s.LeftOut > 0 {
		faults = append(faults, "some flows are left out; 'ovsagentd ports' says whose")
	}
	switch {
	case !s.Synced:
		if !s.ControlPlane.Fresh && s.ControlPlane.Reason != "" {
			faults = append(faults, "the control plane's data is stale: "+s.ControlPlane.Reason)
		}
		s.Health, s.Reason = Starting, cmp.Or(strings.Join(faults, "; "), "bringing the switch up to date")
	case len(faults) > 0:
		s.Health, s.Reason = Degraded, strings.Join(faults, "; ")
	case !s.ControlPlane.Fresh:
		s.Health, s.Reason = Stale, s.ControlPlane.Reason
	default:
		s.Health, s.Reason = Healthy, ""
	}
	return s
}

func (s Status) switchFaults() []string {
	if !s.OVSDBConnected {
		return []string{"no connection to ovsdb-server"}
	}
	var faults []string
	for _, b := range s.Bridges {
		switch b.State {
		case "missing", "disconnected":
			faults = append(faults, fmt.Sprintf("bridge %s is %s", b.Name, b.State))
		case "failed":
			faults = append(faults, fmt.Sprintf("bridge %s has failed: %s", b.Name, b.Problem))
		}
	}
	return faults
}

// Summary is the status in one line.
func (s Status) Summary() string {
	if s.Reason == "" {
		return string(s.Health)
	}
	return string(s.Health) + ": " + s.Reason
}

// Some joins the start of a list that may be long.
func Some(items []string) string {
	const shown = 5
	if len(items) <= shown {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
}

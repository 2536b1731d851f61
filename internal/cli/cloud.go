package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/daemon"
	"github.com/ovsagentd/ovsagentd/internal/disk"
	"github.com/ovsagentd/ovsagentd/internal/natsembed"
	"github.com/ovsagentd/ovsagentd/internal/resource"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// cloud is a connection to the store that holds the resources of every host.
type cloud struct {
	*natskv.Publisher
	conn *nats.Conn
	// storeDir is where the store is, if it is this host's embedded one.
	storeDir string
}

// openCloud connects to the NATS server of the configuration. The caller closes the result.
func (a *app) openCloud(ctx context.Context) (*cloud, error) {
	cfg, err := a.loadConfig()
	if err != nil {
		return nil, err
	}
	if cfg.Kind() == config.KindNeutron {
		return nil, errors.New("this configuration's control plane is Neutron, so its resources are managed through " +
			"Neutron's API; use 'openstack network' and 'openstack port', or 'ovsagentd ports' for this host's ports")
	}
	opts := daemon.NATSOptions(cfg)
	opts.Name = "ovsagentd command on " + cfg.Host
	conn, err := whileStarting(ctx, natsembed.ErrNotRunning, func() (*nats.Conn, error) { return natsembed.Connect(opts) })
	switch {
	case errors.Is(err, nats.ErrAuthorization) && cfg.Kind() == config.KindNATS:
		return nil, fmt.Errorf("%w; %s", err, daemon.AdviceOnCredentials)
	case err != nil && cfg.Kind() == config.KindNATS:
		return nil, fmt.Errorf("%w; check that the server is running, and transport_url and the nats options "+
			"in 'ovsagentd config'", err)
	case err != nil:
		return nil, err
	}
	c := &cloud{Publisher: natskv.NewPublisher(conn, natskv.PublisherOptions{Replicas: cfg.NATS.Replicas}), conn: conn}
	if cfg.Kind() == config.KindEmbedded {
		c.storeDir = cfg.StatePath
	}
	return c, nil
}

// writing runs change, but only while the disk of an embedded store has room. The server does not say when a full disk
// is why a write fails, so change would keep trying.
func (c *cloud) writing(ctx context.Context, dryRun bool, change func(context.Context) ([]natskv.Change, error)) ([]natskv.Change, error) {
	if c.storeDir == "" || dryRun {
		return change(ctx)
	}
	if full := disk.CheckRoom(c.storeDir); full != nil {
		return nil, fmt.Errorf("nothing was stored: %w", full)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for tick := time.Tick(time.Second); ctx.Err() == nil && disk.CheckRoom(c.storeDir) == nil; {
			select {
			case <-tick:
			case <-ctx.Done():
			}
		}
		cancel()
	}()
	changes, err := change(ctx)
	if full := disk.CheckRoom(c.storeDir); err != nil && full != nil {
		return nil, fmt.Errorf("%w, and then run this again", full)
	}
	return changes, err
}

// startGrace is how long a command waits for what a daemon that has only just been started is about to make.
const startGrace = 2 * time.Second

// whileStarting repeats try for as long as it fails with notYet, up to startGrace, so that a script can go on
// straight after 'ovsagentd run &'.
func whileStarting[T any](ctx context.Context, notYet error, try func() (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, startGrace)
	defer cancel()
	for {
		value, err := try()
		if !errors.Is(err, notYet) {
			return value, err
		}
		select {
		case <-ctx.Done():
			return value, err
		case <-time.After(startGrace / 100):
		}
	}
}

func (c *cloud) close() { c.conn.Close() }

// adviseOnStore adds the next step to an error of the Publisher that lacks one.
func adviseOnStore(err error) error {
	const replicasNeedCluster jetstream.ErrorCode = 10074
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == replicasNeedCluster {
		return fmt.Errorf("%w; this NATS server is not in a cluster, so set nats.replicas to 1", err)
	}
	switch {
	case errors.Is(err, context.Canceled):
		return fmt.Errorf("interrupted (%w); it is safe to run this again", err)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, nats.ErrTimeout), errors.Is(err, nats.ErrNoResponders),
		errors.Is(err, nats.ErrReconnectBufExceeded), errors.Is(err, nats.ErrConnectionClosed):
		return fmt.Errorf("%w; check that the NATS server is running with JetStream, then run this again", err)
	}
	return err
}

// adviseOnLookup is adviseOnStore for an operation that names resources of one kind.
func adviseOnLookup(err error, kind natskv.Kind) error {
	if errors.Is(err, natskv.ErrNotFound) {
		return fmt.Errorf("%w; list them with 'ovsagentd get %s'", err, kindName(kind))
	}
	return adviseOnStore(err)
}

// addFileFlag gives cmd the repeatable flag -f.
func addFileFlag(cmd *cobra.Command, files *[]string) {
	cmd.Flags().StringArrayVarP(files, "file", "f", nil, "a YAML or JSON `file` of resources, or - for standard input (repeatable)")
	_ = cmd.MarkFlagFilename("file", "yaml", "yml", "json") // This fails only for a flag that is missing.
}

// readResources reads the arguments of -f. Faults in their content are in the result's Err.
func (a *app) readResources(files []string) (*resource.Set, error) {
	set := new(resource.Set)
	for i, name := range files {
		if slices.Contains(files[:i], name) {
			return nil, usageErrorf("-f %s is given twice", name)
		}
		if err := a.readResourceFile(set, name); err != nil {
			return nil, fmt.Errorf("%w; give -f a readable YAML or JSON file, or - for standard input", err)
		}
	}
	return set, nil
}

func (a *app) readResourceFile(set *resource.Set, name string) error {
	if name == "-" {
		return set.Read("stdin", a.stdin)
	}
	f, err := os.Open(name) //nolint:gosec // The user names the file to read.
	if err != nil {
		return err
	}
	return errors.Join(set.Read(name, f), f.Close())
}

// printChanges writes what apply or delete did, or would do.
func (a *app) printChanges(out *output, changes []natskv.Change, dryRun bool) error {
	return a.print(out, append([]natskv.Change{}, changes...), func(t *table) {
		suffix := ""
		if dryRun {
			suffix = " (dry run)"
		}
		for _, change := range changes {
			t.linef("%s %s%s", change.Ref, change.Action, suffix)
		}
		if len(changes) == 0 {
			t.linef("no resources given")
		}
	})
}

// What get shows besides resources.
const (
	kindPortState natskv.Kind = "port_state"
	kindAgent     natskv.Kind = "agent"
)

// parseKind finds word among kinds, in the singular or the plural, with dashes, underscores or neither.
func parseKind(word string, kinds []natskv.Kind) (natskv.Kind, error) {
	squeeze := strings.NewReplacer("-", "", "_", "", " ", "")
	plain := squeeze.Replace(strings.ToLower(word))
	for _, kind := range kinds {
		if plain == squeeze.Replace(string(kind)) || plain == squeeze.Replace(kind.Plural()) {
			return kind, nil
		}
	}
	names := kindNames(kinds)
	spellings := slices.Clone(names)
	for _, kind := range kinds {
		spellings = append(spellings, strings.ReplaceAll(string(kind), "_", "-"))
	}
	if near, ok := resource.Closest(strings.ToLower(word), spellings); ok {
		return "", usageErrorf("unknown kind %.64q; did you mean %s?", word, near)
	}
	return "", usageErrorf("unknown kind %.64q; use one of %s", word, strings.Join(names, ", "))
}

func kindNames(kinds []natskv.Kind) []string {
	names := make([]string, len(kinds))
	for i, kind := range kinds {
		names[i] = kindName(kind)
	}
	return names
}

// kindName is the spelling of a kind in help and advice.
func kindName(kind natskv.Kind) string { return strings.ReplaceAll(kind.Plural(), "_", "-") }

// completeKind completes the first argument of a command that starts with a kind.
func completeKind(names ...string) cobra.CompletionFunc {
	return func(_ *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// distinctIDs returns ids without repeats, in their order.
func distinctIDs(ids []string) []string {
	var distinct []string
	seen := map[string]bool{}
	for _, id := range ids {
		if !seen[id] {
			distinct, seen[id] = append(distinct, id), true
		}
	}
	return distinct
}

func refsOf(kind natskv.Kind, ids []string) []natskv.Ref {
	refs := make([]natskv.Ref, len(ids))
	for i, id := range ids {
		refs[i] = natskv.Ref{Kind: kind, ID: id}
	}
	return refs
}

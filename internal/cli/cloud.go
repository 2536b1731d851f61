package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/daemon"
	"github.com/ovsagentd/ovsagentd/internal/natsembed"
	"github.com/ovsagentd/ovsagentd/internal/resource"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// cloud is a connection to the store that holds the resources of every host.
type cloud struct {
	api.Cloud
	// publisher is for what has no request in the API, and so needs access to the store.
	publisher *natskv.Publisher
	conn      *nats.Conn
}

var errNeutron = errors.New("this configuration's control plane is Neutron, so its resources are managed through " +
	"Neutron's API; use 'openstack network' and 'openstack port', or 'ovsagentd ports' for this host's ports")

// openCloud connects to the NATS server of the configuration. The caller closes the result.
func (a *app) openCloud(ctx context.Context) (*cloud, error) {
	cfg, err := a.loadConfig()
	if err != nil {
		return nil, err
	}
	if cfg.Kind() == config.KindNeutron {
		return nil, errNeutron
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
	publisher, store := daemon.OpenStore(cfg, conn)
	return &cloud{Cloud: api.WithFallback(conn, store), publisher: publisher, conn: conn}, nil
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

// adviseOnLookup adds the next step to the failure of a request that names resources of one kind.
func adviseOnLookup(err error, kind natskv.Kind) error {
	if api.HasCode(err, api.NotFound) {
		return fmt.Errorf("%w; list them with 'ovsagentd get %s'", err, api.KindName(kind))
	}
	return err
}

// parseKind is api.ParseKind for an argument.
func parseKind(word string, kinds []natskv.Kind) (natskv.Kind, error) {
	kind, err := api.ParseKind(word, kinds)
	if err != nil {
		return "", usageError{err}
	}
	return kind, nil
}

// addFileFlag gives cmd the repeatable flag -f.
func addFileFlag(cmd *cobra.Command, files *[]string) {
	cmd.Flags().StringArrayVarP(files, "file", "f", nil, "a YAML or JSON `file` of resources, a directory of them, or - for standard input (repeatable)")
	_ = cmd.MarkFlagFilename("file", "yaml", "yml", "json") // This fails only for a flag that is missing.
}

// readResources reads the arguments of -f. Faults in their content are in the result's Err.
func (a *app) readResources(paths []string) (*resource.Set, error) {
	set := new(resource.Set)
	for i, path := range paths {
		if slices.Contains(paths[:i], path) {
			return nil, usageErrorf("-f %s is given twice", path)
		}
		if err := a.readResourcePath(set, path); err != nil {
			return nil, fmt.Errorf("%w; give -f a readable YAML or JSON file, a directory of them, or - for standard input", err)
		}
	}
	return set, nil
}

func (a *app) readResourcePath(set *resource.Set, path string) error {
	if path == "-" {
		return set.Read("stdin", a.stdin)
	}
	files, err := resource.Files(path)
	if err != nil {
		return err
	}
	for _, name := range files {
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		if err := errors.Join(set.Read(name, f), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// warnf writes a line that does not change the exit code.
func (a *app) warnf(format string, args ...any) {
	_, _ = fmt.Fprintln(a.stderr, safeText("warning: "+fmt.Sprintf(format, args...)))
}

// printChanges writes what apply or delete did, or would do.
func (a *app) printChanges(out *output, changes []api.Change, dryRun bool) error {
	return a.print(out, changes, func(t *table) {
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

// completeKind completes the first argument of a command that starts with a kind.
func completeKind(names ...string) cobra.CompletionFunc {
	return func(_ *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

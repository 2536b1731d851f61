// Package cli holds the commands of ovsagentd, one to a file.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/cni"
	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// The exit codes.
const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
)

// app is what the commands share. They reach the process's streams and environment only through it.
type app struct {
	stdin   io.Reader
	stdout  io.Writer
	stderr  io.Writer
	environ []string
	// defaultConfig is the file that is read, if it exists, when nothing else says where the daemon is.
	defaultConfig string

	// sources collects the global flags, in command-line order.
	sources config.Sources
}

func (a *app) commands() []*cobra.Command {
	return []*cobra.Command{
		a.runCommand(),
		a.apiCommand(),
		a.applyCommand(),
		a.diffCommand(),
		a.deleteCommand(),
		a.getCommand(),
		a.waitCommand(),
		a.moveCommand(),
		a.plugCommand(),
		a.unplugCommand(),
		a.poolCommand(),
		a.attachCommand(),
		a.releaseCommand(),
		a.statusCommand(),
		a.portsCommand(),
		a.explainCommand(),
		a.traceCommand(),
		a.connectionsCommand(),
		a.gatewaysCommand(),
		a.checkCommand(),
		a.demoCommand(),
		a.configCommand(),
		a.versionCommand(),
	}
}

// Main runs the command that args name, without the program's own name, and returns the exit code.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A later signal kills a command that is stuck. Wrappers often deliver the first one twice, hence the delay.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(2*time.Second, stop) })()

	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, environ: os.Environ(), defaultConfig: packagedConfig}
	a.sources.AsNeutronAgent = filepath.Base(os.Args[0]) == config.NeutronAgent
	if len(args) == 0 && a.getenv("CNI_COMMAND") != "" {
		return cni.Main(ctx, func(file string) (*config.Config, error) {
			if file != "" {
				a.sources.Paths = []config.Path{{Name: file}}
			}
			return a.loadNATSConfig()
		})
	}
	return a.execute(ctx, args)
}

func (a *app) execute(ctx context.Context, args []string) int {
	root := a.rootCommand(a.commands()...)
	root.SetArgs(append([]string{}, args...)) // Given nil, cobra would read os.Args.

	// Whatever cobra refuses before a command's own code starts is wrong usage.
	started := false
	onStart(root, func() { started = true })

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	if !errors.Is(err, errReported) {
		_, _ = fmt.Fprintf(a.stderr, "ovsagentd: %s\n", safeLines(err.Error()))
	}
	if errors.As(err, new(troubleError)) {
		return exitUsage
	}
	if started && !errors.As(err, new(usageError)) {
		return exitFailure
	}
	_, _ = fmt.Fprintf(a.stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	return exitUsage
}

func (a *app) rootCommand(commands ...*cobra.Command) *cobra.Command {
	root := &cobra.Command{
		Use:   "ovsagentd",
		Short: "An event-driven Open vSwitch agent for NATS and Neutron",
		Long: "ovsagentd wires this host's Open vSwitch for the ports that a control plane binds to it.\n" +
			"Without a command it runs the daemon, as 'ovsagentd run' does.",
		Version:                    readBuild().Version,
		Args:                       noSubcommand,
		RunE:                       needSubcommand,
		SilenceErrors:              true,
		SilenceUsage:               true,
		SuggestionsMinimumDistance: 2,
	}
	// A mistyped command explains its unknown flags.
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd == root {
			return cmp.Or(noSubcommand(root, root.Flags().Args()), err)
		}
		return err
	})
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	a.addConfigFlags(root)
	root.AddCommand(commands...)
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()

	for _, cmd := range root.Commands() {
		switch {
		case cmd.Name() == "run":
			root.RunE = cmd.RunE
			root.Flags().AddFlagSet(cmd.Flags())
		case cmd.Name() == "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				topic, rest, _ := root.Find(args) // With Args set on root, Find cannot fail.
				return noSubcommand(topic, rest)
			}
		case !cmd.Runnable():
			// Left alone, cobra answers a wrong subcommand with help and success.
			cmd.Args, cmd.RunE = noSubcommand, needSubcommand
		}
	}
	return root
}

// onStart makes cmd and its descendants call f just before their own code.
func onStart(cmd *cobra.Command, f func()) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			f()
			return run(cmd, args)
		}
	}
	for _, child := range cmd.Commands() {
		onStart(child, f)
	}
}

func noSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if kind, err := api.ParseKind(args[0], api.GettableKinds()); err == nil && !cmd.HasParent() {
		return usageErrorf("unknown command %q; did you mean 'get %s'?", args[0], api.KindNames([]natskv.Kind{kind})[0])
	}
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return usageErrorf("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return usageErrorf("unknown command %q", args[0])
}

func needSubcommand(cmd *cobra.Command, _ []string) error {
	var names []string
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			names = append(names, child.Name())
		}
	}
	return usageErrorf("%s needs one of: %s", cmd.Name(), strings.Join(names, ", "))
}

// errReported ends a command with exit code 1 and no further message, when its output has already said why.
var errReported = errors.New("failure already reported")

// usageError ends a command with exit code 2.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usageErrorf(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// troubleError ends with exit code 2 a command whose 1 is an answer, as that of diff is.
type troubleError struct{ error }

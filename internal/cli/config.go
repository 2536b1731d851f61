package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ovsagentd/ovsagentd/internal/config"
)

// packagedConfig is the file that ovsagentd.service reads.
const packagedConfig = "/etc/ovsagentd/ovsagentd.yaml"

// loadConfig reads the files, the environment and the global flags. It does not call Check.
func (a *app) loadConfig() (*config.Config, error) {
	sources := a.sources
	sources.Environ, sources.Searched = a.environ, config.SearchPath(a.getenv)
	cfg, err := config.Load(sources)
	if err != nil || !a.needsDefaultConfig(cfg) {
		return cfg, err
	}
	sources.Paths = []config.Path{{Name: a.defaultConfig}}
	return config.Load(sources)
}

// needsDefaultConfig is false if the user has named a file, a server or a daemon, or has started Neutron's agent. The
// default file's credentials and settings are not meant for those.
func (a *app) needsDefaultConfig(cfg *config.Config) bool {
	if len(a.sources.Paths) > 0 || a.sources.AsNeutronAgent ||
		a.getenv("OVSAGENTD_CONFIG_FILE") != "" || a.getenv("OVSAGENTD_CONFIG_DIR") != "" ||
		cfg.Origin("DEFAULT.transport_url") != config.OriginDefault || cfg.Origin("DEFAULT.state_path") != config.OriginDefault {
		return false
	}
	_, err := os.Stat(a.defaultConfig)
	return !errors.Is(err, fs.ErrNotExist)
}

// addConfigFlags gives every command the flags that loadConfig reads.
func (a *app) addConfigFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.Func("config-file", "read this `file`: YAML if it ends in .yaml or .yml, else oslo.config INI (repeatable, later wins)",
		func(name string) error { return a.addConfigPath(config.Path{Name: name}) })
	flags.Func("config-dir", "read the *.conf files of this `directory` in order of name (repeatable, later wins)",
		func(name string) error { return a.addConfigPath(config.Path{Name: name, Dir: true}) })
	flags.Func("set", "set any option, as `section.name=value` (repeatable)", func(setting string) error {
		key, value, ok := strings.Cut(setting, "=")
		if !ok {
			return errors.New("write it as section.name=value, such as ovs.local_ip=192.0.2.11")
		}
		a.addSetting("set", key, value)
		return nil
	})
	// These fail only for a flag that is missing.
	_ = root.MarkPersistentFlagFilename("config-file")
	_ = root.MarkPersistentFlagDirname("config-dir")

	a.addOptionFlag(flags, "host", "the `name` that ports are bound to (default: the host name)")
	a.addOptionFlag(flags, "transport-url", "the control plane's `URL`: embedded, nats://... or rabbit://...")
	a.addOptionFlag(flags, "state-path", "the `directory` of the status socket and the embedded store")
	a.addOptionFlag(flags, "log-level", "the lowest `level` to log: trace, debug, info, warn or error")
	a.addOptionFlag(flags, "log-file", "the daemon's log `file`")
	a.addOptionFlag(flags, "log-dir", "the `directory` of the daemon's log file")
	a.addSwitchFlag(flags, "debug", "d", "log at debug level")

	// The rest of the command line of Neutron's agent works too, but is left out of the help.
	for _, name := range []string{"log-config-append", "log-date-format", "syslog-log-facility"} {
		a.addOptionFlag(flags, name, "")
	}
	for _, name := range []string{"use-json", "use-journal", "use-syslog", "watch-log-file"} {
		a.addSwitchFlag(flags, name, "", "")
	}
	flags.VisitAll(func(f *pflag.Flag) { f.Hidden = f.Usage == "" })
	root.SetGlobalNormalizationFunc(normalizeFlag)
}

// normalizeFlag maps oslo's other spellings of a flag to ours.
func normalizeFlag(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	switch name = strings.ReplaceAll(name, "_", "-"); name {
	case "logfile":
		return "log-file"
	case "logdir":
		return "log-dir"
	case "log-config":
		return "log-config-append"
	}
	return pflag.NormalizedName(name)
}

func (a *app) addConfigPath(p config.Path) error {
	if p.Name == "" {
		return errors.New("the path is empty")
	}
	a.sources.Paths = append(a.sources.Paths, p)
	return nil
}

func (a *app) addSetting(flag, key, value string) {
	a.sources.Flags = append(a.sources.Flags, config.Flag{Name: "--" + flag, Key: key, Value: value})
}

// addOptionFlag adds a flag that sets the DEFAULT option of the same name.
func (a *app) addOptionFlag(flags *pflag.FlagSet, name, usage string) {
	flags.Func(name, usage, func(value string) error {
		a.addSetting(name, strings.ReplaceAll(name, "-", "_"), value)
		return nil
	})
}

// addSwitchFlag adds --NAME and, as oslo does, --noNAME for the boolean DEFAULT option of the same name.
func (a *app) addSwitchFlag(flags *pflag.FlagSet, name, shorthand, usage string) {
	setTo := func(sense bool) func(string) error {
		return func(value string) error {
			on, err := strconv.ParseBool(value)
			if err != nil {
				return errors.New("use true or false")
			}
			a.addSetting(name, strings.ReplaceAll(name, "-", "_"), strconv.FormatBool(on == sense))
			return nil
		}
	}
	flags.BoolFuncP(name, shorthand, usage, setTo(true))
	flags.BoolFunc("no"+name, "", setTo(false))
}

func (a *app) configCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Print the effective configuration, with secrets hidden",
		Long: "Print every option's effective value. This contacts nothing and checks no device.\n" +
			"Settings that 'run' would refuse are printed too, and named on standard error.",
		Args: cobra.NoArgs,
	}
	out := addOutputFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		cfg, err := a.loadConfig()
		if err != nil {
			return err
		}
		warnings, refusals := cfg.Check()
		for _, w := range warnings {
			_, _ = fmt.Fprintln(a.stderr, "warning:", w)
		}
		for _, obstacle := range config.Obstacles(refusals) {
			_, _ = fmt.Fprintln(a.stderr, "run would refuse:", obstacle)
		}
		flat := cfg.Flat()
		return a.print(out, flat, func(t *table) {
			for _, key := range slices.Sorted(maps.Keys(flat)) {
				line := strings.TrimSpace(key + " = " + settingText(flat[key]))
				if origin := cfg.Origin(key); origin != config.OriginDefault {
					line += "  (" + origin + ")"
				}
				t.linef("%s", line)
			}
		})
	}
	return cmd
}

// settingText writes a value of config.Config.Flat as an INI file would.
func settingText(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case []string:
		return strings.Join(value, ",")
	case map[string]any:
		var pairs []string
		for _, key := range slices.Sorted(maps.Keys(value)) {
			pairs = append(pairs, fmt.Sprintf("%s:%v", key, value[key]))
		}
		return strings.Join(pairs, ",")
	}
	return fmt.Sprint(value)
}

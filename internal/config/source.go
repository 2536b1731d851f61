package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/knadh/koanf/v2"

	"github.com/ovsagentd/ovsagentd/internal/yamldoc"
)

// maxFileBytes bounds one file. Neutron's fully commented sample is about a tenth of it.
const maxFileBytes = 1 << 20

// Sources says where settings come from. Later fields win over earlier ones.
type Sources struct {
	// Paths are files and directories in command-line order. Without any, OVSAGENTD_CONFIG_FILE and
	// OVSAGENTD_CONFIG_DIR are used.
	Paths []Path
	// Environ is in the form of os.Environ.
	Environ []string
	Flags   []Flag
	// Searched has the directories in which Neutron's programs look for files that Paths does not name: see SearchPath.
	Searched []string
	// AsNeutronAgent says that the program was started under the name of Neutron's agent.
	AsNeutronAgent bool
}

// Path is the argument of --config-file or --config-dir.
type Path struct {
	Name string
	Dir  bool
}

// Flag is a setting from the command line.
type Flag struct {
	// Name is the flag as typed, for messages.
	Name string
	// Key is "section.name", or a bare name of the DEFAULT section.
	Key   string
	Value string
}

// setting is one option's value as written, and its place. The fields are exported because koanf copies values by
// reflection.
type setting struct {
	Key  string
	Text string
	// Items replaces Text when List is set, for a YAML sequence or mapping.
	Items []string
	List  bool
	// Substitute says that Text follows oslo.config's rules for $name.
	Substitute bool
	// Default marks a default, and a YAML null, which asks for the default.
	Default bool

	Source string
	Line   int
}

func (s setting) origin() string {
	switch {
	case s.Default:
		return OriginDefault
	case s.Line > 0:
		return s.Source + ":" + strconv.Itoa(s.Line)
	}
	return s.Source
}

// errorf returns an error that names the setting's place and option.
func (s setting) errorf(format string, args ...any) error {
	cause := hidePasswords(fmt.Sprintf(format, args...))
	if s.Default {
		return errors.New(yamldoc.Printable(shortKey(s.Key) + ": " + cause))
	}
	return &yamldoc.Error{File: s.Source, Line: s.Line, Field: yamldoc.Field("", shortKey(s.Key)), Cause: cause}
}

// layer is the settings of one source, by the current key of each option. It is a koanf.Provider.
type layer map[string]setting

// Read implements koanf.Provider.
func (l layer) Read() (map[string]any, error) {
	sections := map[string]any{}
	for key, s := range l {
		section, name, _ := strings.Cut(key, ".")
		names, ok := sections[section].(map[string]any)
		if !ok {
			names = map[string]any{}
			sections[section] = names
		}
		names[name] = s
	}
	return sections, nil
}

// ReadBytes implements koanf.Provider.
func (layer) ReadBytes() ([]byte, error) { return nil, errors.ErrUnsupported }

// put records s, written under s.Key, for option o. Within one source, the current name beats an old one.
func (l layer) put(o option, s setting) {
	if earlier, ok := l[o.key()]; !ok || earlier.Key != o.key() || s.Key == o.key() {
		l[o.key()] = s
	}
}

// reader merges sources, and goes on after a fault so that one run shows them all.
type reader struct {
	options index
	env     map[string]string

	merged   *koanf.Koanf
	files    []string
	sawINI   bool
	faults   []error
	warnings []string
}

// readAll reads the sources. Whether Neutron's default files are among them shows only once the others have been read.
func readAll(options index, sources Sources) *reader {
	env := parseEnviron(sources.Environ)
	named := sources.Paths
	if len(named) == 0 {
		named = []Path{{Name: env["OVSAGENTD_CONFIG_FILE"]}, {Name: env["OVSAGENTD_CONFIG_DIR"], Dir: true}}
		named = slices.DeleteFunc(named, func(p Path) bool { return p.Name == "" })
	}
	read := func(paths []Path) *reader {
		r := &reader{options: options, merged: koanf.New("."), env: env, sawINI: sources.AsNeutronAgent}
		r.read(paths, sources.Flags)
		return r
	}
	r := read(named)
	if !r.sawINI || !r.underNeutron() {
		return r
	}
	if unnamed := unnamedPaths(sources.Searched, named); len(unnamed) > 0 {
		return read(append(unnamed, named...))
	}
	return r
}

// underNeutron reports whether what has been read makes neutron-server the control plane.
func (r *reader) underNeutron() bool {
	if s, ok := r.merged.Get(keyTransportURL).(setting); ok && !s.Default {
		return kindOf(s.Text) == KindNeutron
	}
	return r.sawINI
}

func (r *reader) read(paths []Path, flags []Flag) {
	for _, p := range paths {
		if p.Dir {
			r.readDir(p.Name)
		} else {
			r.readFile(p.Name)
		}
	}
	r.merge(r.osloEnvironment())
	r.merge(r.ownEnvironment())
	r.merge(r.flags(flags))
}

func (r *reader) merge(l layer) {
	if err := r.merged.Load(l, nil); err != nil {
		r.fail(fmt.Errorf("merge settings: %w", err))
	}
}

func (r *reader) fail(err error) { r.faults = append(r.faults, err) }

// failFile records a fault of a whole file or directory.
func (r *reader) failFile(name string, err error, advice string) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	r.fail(&yamldoc.Error{File: name, Cause: fmt.Sprintf("%v; %s", err, advice)})
}

// readDir reads *.conf, as oslo.config does. YAML counts only where there is no *.conf, because Neutron's
// directories hold YAML that is not configuration, such as policy.yaml.
func (r *reader) readDir(dir string) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		r.failFile(dir, err, "--config-dir needs a readable directory")
		return
	}
	var confs, yamls []string
	for _, e := range entries {
		switch name := e.Name(); {
		case strings.HasPrefix(name, "."), e.IsDir(), name == "policy.yaml":
		case strings.HasSuffix(name, ".conf"):
			confs = append(confs, filepath.Join(dir, name))
		case isYAML(name):
			yamls = append(yamls, filepath.Join(dir, name))
		}
	}
	if len(confs) == 0 {
		confs, yamls = yamls, nil
	}
	for _, name := range confs {
		r.readFile(name)
	}
	for _, name := range yamls {
		r.warn(&yamldoc.Error{File: name, Cause: "is not read, because its directory has *.conf files; " +
			"name it with --config-file if it is meant for this agent"})
	}
}

func (r *reader) warn(err error) { r.warnings = append(r.warnings, err.Error()) }

func isYAML(name string) bool {
	ext := strings.ToLower(filepath.Ext(name))
	return ext == ".yaml" || ext == ".yml"
}

func (r *reader) readFile(name string) {
	r.files = append(r.files, name)
	data, err := readAtMost(name, maxFileBytes+1)
	switch {
	case err != nil:
		r.failFile(name, err, "--config-file needs a readable file")
	case len(data) > maxFileBytes:
		r.failFile(name, fmt.Errorf("is larger than the limit of %d MiB", maxFileBytes>>20), "is it a configuration file?")
	case isYAML(name):
		r.readYAML(name, data)
	default:
		r.sawINI = true
		r.readINI(name, data)
	}
}

func readAtMost(name string, limit int64) ([]byte, error) {
	f, err := os.Open(name) //nolint:gosec // The operator chooses the file.
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(f, limit))
	return data, errors.Join(err, f.Close())
}

func parseEnviron(environ []string) map[string]string {
	env := make(map[string]string, len(environ))
	for _, entry := range environ {
		if name, value, ok := strings.Cut(entry, "="); ok {
			env[name] = value
		}
	}
	return env
}

// osloEnvironment reads OS_SECTION__NAME. Other OpenStack programs share these, so unknown ones are ignored.
func (r *reader) osloEnvironment() layer {
	l := layer{}
	for _, o := range r.options.all {
		name := "OS_" + strings.ToUpper(o.section+"__"+o.name)
		if text, ok := r.env[name]; ok {
			l[o.key()] = setting{Key: o.key(), Text: text, Substitute: true, Source: "environment variable " + name}
		}
	}
	return l
}

// ownEnvironment reads OVSAGENTD_SECTION__NAME, and OVSAGENTD_NAME for the DEFAULT section. An unknown name of the
// second form is ignored, since Kubernetes makes up such variables for a service called ovsagentd.
func (r *reader) ownEnvironment() layer {
	l := layer{}
	for _, name := range slices.Sorted(maps.Keys(r.env)) {
		rest, ok := strings.CutPrefix(name, "OVSAGENTD_")
		if !ok || rest == "CONFIG_DIR" {
			continue
		}
		s := setting{Key: fullKey(strings.Replace(rest, "__", ".", 1)), Text: r.env[name], Source: "environment variable " + name}
		if o, known := r.options.find(s.Key); known {
			l.put(o, s)
		} else if strings.Contains(rest, "__") {
			r.fail(s.errorf("%s", r.options.unknown(s.Key)))
		}
	}
	return l
}

func (r *reader) flags(flags []Flag) layer {
	l := layer{}
	for _, f := range flags {
		s := setting{Key: fullKey(f.Key), Text: f.Value, Source: "flag " + f.Name}
		if o, known := r.options.find(s.Key); known {
			l[o.key()] = s
		} else {
			r.fail(s.errorf("%s", r.options.unknown(s.Key)))
		}
	}
	return l
}

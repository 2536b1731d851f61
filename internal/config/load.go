package config

import (
	"errors"

	"github.com/rs/zerolog"
)

// Sources says where settings come from. Later fields win over earlier ones.
type Sources struct {
	// Paths are files and directories in command-line order.
	Paths []Path
	// Environ is in the form of os.Environ.
	Environ []string
	Flags   []Flag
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

type loaded struct{}

// Load reads the sources.
func Load(Sources) (*Config, error) {
	return &Config{Log: Log{Level: zerolog.InfoLevel}}, errors.New("no configuration source is readable yet")
}

// Check returns what the operator should know, and an error that joins every reason why the daemon must not start.
func (c *Config) Check() (warnings []string, err error) { return nil, nil }

// Obstacles splits an error from Load or Check into its separate causes.
func Obstacles(err error) []string { return []string{err.Error()} }

// Flat returns every option by "section.name", with secrets hidden.
func (c *Config) Flat() map[string]any { return nil }

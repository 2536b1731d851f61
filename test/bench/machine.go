package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/cloud"
)

// machine is where the figures were taken. What it cannot find out is left empty.
type machine struct {
	CPU      string       `json:"cpu"`
	Cores    int          `json:"cores"`
	Memory   string       `json:"memory"`
	Kernel   string       `json:"kernel"`
	Datapath lab.Datapath `json:"datapath"`
	Packages []string     `json:"packages"`
}

func describeMachine() machine {
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	m := machine{
		CPU: procField("/proc/cpuinfo", "model name"), Cores: runtime.NumCPU(), Kernel: strings.TrimSpace(string(kernel)),
		Memory: fmt.Sprintf("%.0f GB", procBytes("/proc/meminfo", "MemTotal")/1e9), Packages: []string{runtime.Version()},
	}
	m.Datapath, _ = lab.DefaultDatapath() // The first lab reports the error.
	for _, name := range []string{"openvswitch-switch", "ovn-host", "python3-neutron", "rabbitmq-server", "mariadb-server", "iperf3"} {
		version, err := exec.CommandContext(context.Background(), "dpkg-query", "-W", "-f", "${source:Upstream-Version}", name).Output()
		if err == nil && len(version) > 0 {
			m.Packages = append(m.Packages, name+" "+string(version))
		}
	}
	return m
}

// setting is what must be the same for two figures to be compared.
func (m machine) setting() string {
	return fmt.Sprintf("%s, %d cores, %s datapath", m.CPU, m.Cores, m.Datapath)
}

func agentVersion(binary string) (string, error) {
	cmd := exec.CommandContext(context.Background(), binary, "version", "-o", "json")
	cmd.Args[0] = cloud.ProgramName
	var reply struct{ Version string }
	text, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(text, &reply)
	}
	if err != nil {
		return "", fmt.Errorf("ask %s for its version: %w", binary, err)
	}
	return reply.Version, nil
}

// procField returns the first value of a file of "name: value" lines.
func procField(path, name string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func procBytes(path, name string) float64 {
	kib, _ := strconv.ParseFloat(strings.TrimSuffix(procField(path, name), " kB"), 64)
	return kib * 1024
}

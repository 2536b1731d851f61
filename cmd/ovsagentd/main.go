// Command ovsagentd wires a hypervisor's Open vSwitch for the ports that a control plane binds to it.
package main

import (
	"os"

	"github.com/ovsagentd/ovsagentd/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:]))
}

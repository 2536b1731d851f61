// Package manual_test holds the manual to the product: its links resolve, its commands and flags exist, and the
// commands of the README and the guides work as they stand in the Markdown.
//
// In those pages every `sh` or `console` block is run, by a test that follows the page. A comment on the line before a
// block, which readers do not see, can say more:
//
//	<!-- on: h1 h2 -->           Run it on these machines, and not on the one where the test follows the page.
//	<!-- not run: REASON -->     It cannot run in the sandbox.
//
// In a `console` block, a prompt such as "h1# " names the machine, and lines without a prompt are output.
package manual_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) {
	name := filepath.Base(os.Args[0])
	if program := standIns()[name]; program != nil {
		if err := program(os.Args[1:]); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
			os.Exit(1)
		}
		return
	}
	cloudtest.Main(m)
}

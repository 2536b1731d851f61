package cli

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// invocation is the outcome of one command line.
type invocation struct {
	code           int
	stdout, stderr string
}

// invoke runs a command line in this process, with no input and an empty environment.
func invoke(t *testing.T, args ...string) invocation {
	t.Helper()
	var stdout, stderr bytes.Buffer
	a := &app{stdin: strings.NewReader(""), stdout: &stdout, stderr: &stderr}
	code := a.execute(t.Context(), args)
	return invocation{code, stdout.String(), stderr.String()}
}

func (r invocation) object(t *testing.T) (object map[string]any) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), &object); err != nil || r.code != exitOK {
		t.Fatalf("got %+v, want success and a JSON object: %v", r, err)
	}
	return object
}

func saveConfig(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestExitCodes(t *testing.T) {
	for line, want := range map[string]invocation{
		"--help":                            {code: exitOK, stdout: "--config-file"},
		"--version":                         {code: exitOK, stdout: "ovsagentd version"},
		"version":                           {code: exitOK, stdout: "ovsagentd "},
		"version -o JSON":                   {code: exitOK, stdout: `"version": "`},
		"help config":                       {code: exitOK, stdout: "contacts nothing"},
		"completion bash":                   {code: exitOK, stdout: "bash completion"},
		"config --config-file missing.conf": {code: exitFailure, stderr: "missing.conf: no such file"},
		"confg":                             {code: exitUsage, stderr: "did you mean config?"},
		"aply -f cloud.yaml":                {code: exitUsage, stderr: "or apply?"},
		"tunnels":                           {code: exitUsage, stderr: "did you mean 'get tunnels'?"},
		"get gateways":                      {code: exitUsage, stderr: "ovsagentd gateways"},
		"trace a b":                         {code: exitUsage, stderr: "give --from and --to"},
		"confg --nonsense":                  {code: exitUsage, stderr: "did you mean config?"},
		"help confg":                        {code: exitUsage, stderr: "did you mean config?"},
		"--nonsense":                        {code: exitUsage, stderr: "unknown flag"},
		"--\x1b[2J":                         {code: exitUsage, stderr: `--\x1b[2J`},
		"version extra":                     {code: exitUsage, stderr: "ovsagentd version --help"},
		"config -o xml":                     {code: exitUsage, stderr: "table, json"},
		"config --set host":                 {code: exitUsage, stderr: "section.name=value"},
		"config --config-file=":             {code: exitUsage, stderr: "empty"},
		"completion":                        {code: exitUsage, stderr: "bash, fish"},
		"completion csh":                    {code: exitUsage, stderr: "unknown command"},
	} {
		got := invoke(t, strings.Fields(line)...)
		otherStream := got.stdout
		if want.code == exitOK {
			otherStream = got.stderr
		}
		if got.code != want.code || otherStream != "" ||
			!strings.Contains(got.stdout, want.stdout) || !strings.Contains(got.stderr, want.stderr) {
			t.Errorf("%q: got %+v, want %+v", line, got, want)
		}
	}
}

func TestNoCommandMeansRun(t *testing.T) {
	a, takeover, ran := &app{}, false, false
	run := &cobra.Command{Use: "run", RunE: func(*cobra.Command, []string) error { ran = true; return nil }}
	run.Flags().BoolVar(&takeover, "takeover", false, "")
	root := a.rootCommand(run)
	root.SetArgs([]string{"--config-file", "a.conf", "--takeover", "--log-file=x.log"})
	if err := root.Execute(); err != nil || !ran || !takeover || len(a.sources.Paths) != 1 {
		t.Errorf("error %v, ran %t, takeover %t, sources %+v", err, ran, takeover, a.sources)
	}
}

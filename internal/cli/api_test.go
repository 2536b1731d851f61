package cli

import (
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// restrictedRig starts a server with the users of docs/reference/nats.md. It returns the rigs of the user that may do
// everything, and of the one that may only call the API.
func restrictedRig(t *testing.T) (control, client *cloudRig) {
	t.Helper()
	manual, err := os.ReadFile("../../docs/reference/nats.md")
	if err != nil {
		t.Fatal(err)
	}
	users := regexp.MustCompile("(?s)```conf\n(.*?)```").FindSubmatch(manual)[1]
	options, err := server.ProcessConfigFile(saveConfig(t, t.TempDir(), "nats.conf", "CONTROL_PASSWORD: one\nCLIENT_PASSWORD: two\nH1_PASSWORD: three\n"+string(users)))
	if err != nil {
		t.Fatal(err)
	}
	options.Host, options.Port, options.JetStream, options.StoreDir, options.NoSigs = "127.0.0.1", server.RANDOM_PORT, true, t.TempDir(), true
	s, err := server.NewServer(options)
	if err != nil {
		t.Fatal(err)
	}
	s.Start()
	t.Cleanup(s.WaitForShutdown)
	t.Cleanup(s.Shutdown)
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	as := func(user string) *cloudRig {
		return &cloudRig{t: t, dir: t.TempDir(), flags: "--transport-url nats://" + user + "@" + s.Addr().String()}
	}
	return as("control:one"), as("client:two")
}

func TestCommandsWorkForAUserThatMayOnlyCallTheAPI(t *testing.T) {
	control, client := restrictedRig(t)
	client.run("get").want(exitFailure, "check that 'ovsagentd api' is running")
	control.follow("api")("serving the API")

	reviewAndApply(client)
	watchChanges(client)
	client.run("apply -f "+exampleResources).want(exitOK, "trunk t1 created")
	client.run("get -o json").wantStdout(control.run("get -o json").want(exitOK).stdout)
	client.run("wait port web-2 --timeout 10ms").want(exitFailure, "not up after 10ms", "no agent has reported from host h2")
	client.run("apply --wait --timeout 0 -f "+exampleResources).want(exitFailure, "the resources are stored, but 3 of 3 ports")
	client.run("get port nope").want(exitFailure, "not found", "ovsagentd get ports")
	client.run("delete network blue").want(exitFailure, "in use by")
	client.run("delete -f "+exampleResources).want(exitOK, "network blue deleted")
}

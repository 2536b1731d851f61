package manual_test

import (
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/internal/lab"
)

// standIns are the programs that the guides use and a sandbox lacks. The test binary acts as one when it is started
// under its name. testdata/bin has those that are simple enough for the shell.
func standIns() map[string]func(args []string) error {
	return map[string]func([]string) error{"nats-server": natsServer, "nats": natsRequest, "systemctl": systemctl}
}

// natsServer is the real server, with its own flags.
func natsServer(args []string) error {
	options, err := server.ConfigureOptions(flag.NewFlagSet("nats-server", flag.ContinueOnError), args, nil, nil, nil)
	if err != nil {
		return err
	}
	if !options.SyncAlways {
		return errors.New("the manual tells every server to sync each write, and this one would not")
	}
	s, err := server.NewServer(options)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
	return nil
}

// natsRequest is `nats request [--timeout D] SUBJECT BODY`. Unlike the real one, it fails if the reply is a failure.
func natsRequest(args []string) error {
	flags := flag.NewFlagSet("request", flag.ContinueOnError)
	timeout := flags.Duration("timeout", lab.Patience, "")
	if len(args) == 0 || args[0] != "request" || flags.Parse(args[1:]) != nil || flags.NArg() != 2 {
		return fmt.Errorf("the stand-in does not know %q", args)
	}
	conn, err := nats.Connect(os.Getenv("NATS_URL"), nats.Timeout(lab.Patience),
		nats.RootCAs(os.Getenv("NATS_CA")), nats.ClientCert(os.Getenv("NATS_CERT"), os.Getenv("NATS_KEY")))
	if err != nil {
		return err
	}
	defer conn.Close()
	reply, err := conn.Request(flags.Arg(0), []byte(flags.Arg(1)), *timeout)
	if err != nil {
		return err
	}
	if reply.Header.Get("Nats-Service-Error") != "" {
		return errors.New(string(reply.Data))
	}
	_, err = fmt.Printf("%s\n", reply.Data)
	return err
}

// systemctl starts and stops the command of a unit in /etc/systemd/system. It applies none of the unit's restrictions.
func systemctl(args []string) error {
	u := unit(args[len(args)-1])
	switch strings.Join(args[:len(args)-1], " ") {
	case "enable --now", "start":
		return u.start(true)
	case "enable --now --no-block":
		return u.start(false)
	case "stop":
		return u.stop()
	case "restart":
		return errors.Join(u.stop(), u.start(true))
	}
	return fmt.Errorf("the stand-in does not know %q", args)
}

type unit string

func (u unit) pidFile() string { return "/run/" + string(u) + ".pid" }

// start runs the unit. If wait is set and the unit is one that says when it is ready, it waits for that.
func (u unit) start(wait bool) error {
	text, err := os.ReadFile("/etc/systemd/system/" + string(u) + ".service")
	if err != nil {
		return err
	}
	setting := func(name string) string {
		if m := regexp.MustCompile(`(?m)^` + name + `="?(.*?)"?$`).FindSubmatch(text); m != nil {
			return string(m[1])
		}
		return ""
	}
	variable, value, _ := strings.Cut(setting("Environment"), "=")
	command := strings.Fields(os.Expand(setting("ExecStart"), func(name string) string { return map[string]string{variable: value}[name] }))

	log, err := os.OpenFile(os.Getenv(logsVariable)+string(u)+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	socket := fmt.Sprintf("/run/notify.%d", os.Getpid())
	notices, err := net.ListenPacket("unixgram", socket)
	if err != nil {
		return err
	}
	cmd := exec.Command(filepath.Base(command[0]), command[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	// A unit does not get the variables that the reader has exported.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "OVSAGENTD_CONFIG_") })
	wait = wait && setting("Type") == "notify"
	if wait {
		cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+socket)
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	err = errors.Join(os.WriteFile(u.pidFile(), []byte(strconv.Itoa(cmd.Process.Pid)), 0o600), notices.SetDeadline(time.Now().Add(lab.Patience)))
	go func() { _, _ = cmd.Wait(), notices.Close() }()
	for notice := make([]byte, 4096); wait && err == nil; {
		var n int
		if n, _, err = notices.ReadFrom(notice); err != nil {
			return fmt.Errorf("%s did not become ready: %w", u, err)
		}
		wait = !strings.Contains(string(notice[:n]), "READY=1")
	}
	return err
}

func (u unit) stop() error {
	text, err := os.ReadFile(u.pidFile())
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return err
	}
	if err := syscall.Kill(pid, syscall.SIGTERM); err != nil {
		return err
	}
	return lab.Until(lab.Patience, func() error {
		// Nothing in the sandbox collects an orphan that has ended, so look for its threads: only one is left of it then.
		if threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid)); len(threads) > 1 {
			return fmt.Errorf("%s is still running", u)
		}
		return nil
	})
}

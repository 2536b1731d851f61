package isolation_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// relay joins each client of a listener to a server until the test ends. Answers pass as they are, and forward
// copies the requests.
func relay(t *testing.T, listener net.Listener, server string, forward func(to io.Writer, from io.Reader)) {
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := net.Dial(listener.Addr().Network(), server)
			if err != nil {
				_ = client.Close()
				continue
			}
			hangUp := func() { _, _ = client.Close(), upstream.Close() }
			context.AfterFunc(t.Context(), hangUp)
			running.Go(func() {
				defer hangUp()
				_, _ = io.Copy(client, upstream)
			})
			running.Go(func() {
				defer hangUp()
				forward(upstream, client)
			})
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
}

// slowSwitch stands between h1's agent and br-int, and takes its time over the agent's OpenFlow messages.
type slowSwitch struct {
	s      *site
	runDir string
	// perMessage is the time that any message takes, and perFlush that of a conntrack flush, as time.Durations.
	perMessage, perFlush atomic.Int64
	// messages counts those that have been passed on.
	messages atomic.Int64
}

// newSlowSwitch starts h1's agent behind a slowSwitch that adds no delay yet.
func (s *site) newSlowSwitch() *slowSwitch {
	s.t.Helper()
	sw := &slowSwitch{s: s, runDir: filepath.Join(s.h1.Dir, "slow")}
	labtest.Must(s.t, os.Mkdir(sw.runDir, 0o755))
	labtest.Must(s.t, os.Symlink("../br-tun.mgmt", filepath.Join(sw.runDir, "br-tun.mgmt")))
	listener := labtest.Get(net.Listen("unix", filepath.Join(sw.runDir, "br-int.mgmt")))(s.t)
	relay(s.t, listener, filepath.Join(s.h1.Dir, "br-int.mgmt"), sw.forward)
	sw.launchAgent()
	s.h1.WaitReady()
	return sw
}

// launchAgent gives the relay's directory to the agent alone. Other programs reach the switch directly.
func (sw *slowSwitch) launchAgent() {
	sw.s.t.Helper()
	h, direct := sw.s.h1, sw.s.h1.Env
	h.Env = append(slices.Clone(direct), "OVS_RUNDIR="+sw.runDir)
	h.LaunchAgent()
	h.Env = direct
}

func (sw *slowSwitch) forward(to io.Writer, from io.Reader) {
	for reader := bufio.NewReaderSize(from, 1<<16); ; {
		header, err := reader.Peek(8)
		if err != nil {
			return
		}
		message := make([]byte, binary.BigEndian.Uint16(header[2:]))
		if _, err := io.ReadFull(reader, message); err != nil {
			return
		}
		if isFlush(message) {
			time.Sleep(time.Duration(sw.perFlush.Load()))
		}
		time.Sleep(time.Duration(sw.perMessage.Load()))
		if _, err := to.Write(message); err != nil {
			return
		}
		sw.messages.Add(1)
	}
}

func isFlush(message []byte) bool {
	const experimenter, nicira, flushZone, flushTuple = 4, 0x2320, 29, 32
	return len(message) >= 16 && message[1] == experimenter && binary.BigEndian.Uint32(message[8:]) == nicira &&
		slices.Contains([]uint32{flushZone, flushTuple}, binary.BigEndian.Uint32(message[12:]))
}

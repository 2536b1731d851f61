package natskv_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const manyMembers = 400

// restarting is a host with 40 ports, in a group of manyMembers more.
type restarting struct {
	*cloud
	dir string
}

func newRestarting(t *testing.T) restarting {
	r := restarting{newCloud(t), t.TempDir()}
	r.apply(base)
	r.applyAll(manyPorts(0, manyMembers, "elsewhere"))
	r.applyAll(manyPorts(manyMembers, 38, "h1"))
	return r
}

func (r restarting) start() (h *host, bindings, members *watched) {
	h = startHost(r.t, r.url, natskv.Options{Host: "h1", StateDir: r.dir})
	return h, h.watch(transport.HostScope, ""), h.watch(transport.MembersScope, "web")
}

// run starts and stops the host, requires that it has what a host that keeps no copy has, and returns the messages it took.
func (r restarting) run() uint64 {
	r.t.Helper()
	var views []string
	var messages uint64
	for _, each := range []restarting{{r.cloud, ""}, r} {
		h, bindings, members := each.start()
		until(r.t, func() bool {
			ports, _ := bindings.count()
			addresses, _ := members.count()
			return ports > 0 && addresses > 0
		})
		h.waitFresh()
		views, messages = append(views, fmt.Sprint(bindings, members)), h.nc.Stats().InMsgs
		h.stop()
	}
	wantEqual(r.t, views[0], views[1])
	return messages
}

func TestARestartedHostReadsOnlyWhatHasChanged(t *testing.T) {
	t.Parallel()
	r := newRestarting(t)
	r.run()
	for _, change := range []func(){
		func() {},
		func() { r.applyAll(manyPorts(1000, 3, "h1")) },
		func() { r.remove(natskv.KindPort, "p7") },
		func() { r.applyAll(manyPorts(8, 1, "h1")) },
		func() { // As when its tombstone expires.
			check(t, r.stream().Purge(t.Context(), jetstream.WithPurgeSubject("$KV.ovsagentd.v1.use.security_group.web.port.p7")))
		},
	} {
		change()
		if messages := r.run(); messages > manyMembers/4 {
			t.Errorf("a restart took %d messages", messages)
		}
	}
}

func TestAHostThatHasLostItsFilesReadsFewMessages(t *testing.T) {
	t.Parallel()
	r := newRestarting(t)
	if messages := r.run(); messages < manyMembers {
		t.Fatalf("a first start took only %d messages", messages)
	}
	r.applyAll(manyPorts(1000, 3, "h1"))
	r.remove(natskv.KindPort, "p7")
	r.dir = t.TempDir()
	if messages := r.run(); messages > manyMembers/4 {
		t.Errorf("a start without files took %d messages", messages)
	}

	status := must(r.js.KeyValue(t.Context(), "ovsagentd-status"))
	must(status.PutString(t.Context(), "v1.copy.h1", "no copy"))
	r.dir = t.TempDir()
	r.run()
}

func TestAHostSavesWhatChangesWhileItRuns(t *testing.T) {
	t.Parallel()
	r := newRestarting(t)
	r.run()
	h, _, members := r.start()
	members.wantCount(manyMembers + 41)
	r.applyAll(manyPorts(1000, 200, "elsewhere"))
	r.remove(natskv.KindPort, "p7")
	members.wantCount(manyMembers + 240)
	h.stop()
	if messages := r.run(); messages > manyMembers/4 {
		t.Errorf("a restart took %d messages", messages)
	}
}

func TestACopyThatIsWrongIsNotUsed(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(restarting){
		"a deletion has left no tombstone": func(r restarting) {
			r.remove(natskv.KindPort, "p7")
			r.applyAll(manyPorts(1000, 1, "elsewhere"))
			check(r.t, r.stream().Purge(r.t.Context(), jetstream.WithPurgeSubject("$KV.ovsagentd.v1.use.security_group.web.port.p7")))
		},
		"the file is damaged": func(r restarting) {
			check(r.t, os.Truncate(filepath.Join(r.dir, "nats-copy.gob.gz"), 1000))
		},
		"the store was restored, and has had other writes since": func(r restarting) {
			backup := r.t.TempDir()
			r.whileStopped(func() { check(r.t, os.CopyFS(backup, os.DirFS(r.messageDir()))) })
			r.applyAll(manyPorts(1000, 5, "elsewhere"))
			r.applyAll(manyPorts(1100, 5, "elsewhere"))
			r.run()
			r.whileStopped(func() {
				dir := r.messageDir()
				check(r.t, errors.Join(os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(backup))))
			})
			r.applyAll(manyPorts(2000, 5, "elsewhere"))
			r.applyAll(manyPorts(1100, 5, "elsewhere"))
			must(r.Apply(r.t.Context(), natskv.Resources{}, natskv.ApplyOptions{Takeover: true}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRestarting(t)
			r.run()
			spoil(r)
			r.run()
		})
	}
}

package cli

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/api"
)

// watchCloud prints what req selects, and then each change, until ctx ends. Only a failure of the first look ends it
// sooner, so that it outlives a restart of NATS.
func (a *app) watchCloud(ctx context.Context, c *cloud, out *output, req api.GetRequest) error {
	var shown *api.View
	var cursor, problem string
	for {
		reply, err := c.Watch(ctx, api.WatchRequest{GetRequest: req, Cursor: cursor})
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // An interrupt is how a watch ends.
		case err != nil && shown == nil:
			return err
		case err != nil:
			if err.Error() != problem {
				a.warnf("%v", err)
			}
			problem = err.Error()
			select {
			case <-ctx.Done():
			case <-time.After(watchInterval):
			}
		case reply.View != nil:
			if err := a.printUpdate(out, req, shown, *reply.View); err != nil {
				return err
			}
			if lacks := incomplete(*reply.View); lacks != nil {
				a.warnf("%v", lacks)
			}
			shown, cursor, problem = reply.View, reply.Cursor, ""
		}
	}
}

// printUpdate writes the rows of a table that have changed, or the whole view as one line of JSON or one YAML document.
func (a *app) printUpdate(out *output, req api.GetRequest, shown *api.View, view api.View) error {
	switch {
	case out.isJSON():
		var frame bytes.Buffer
		return errors.Join((&app{stdout: &frame}).printView(out, req, view), a.writeFrame(out, frame.Bytes(), shown == nil))
	case shown == nil:
		return a.printView(out, req, view)
	case out.format == formatYAML:
		return errors.Join(a.write([]byte("---\n")), a.printView(out, req, view))
	}
	changed, gone, err := view.Since(*shown)
	if err != nil {
		return err
	}
	return a.printTable(func(t *table) {
		t.linef("")
		fillTables(t, req, changed)
		for _, ref := range gone {
			if isFiltered(req) {
				t.linef("%s deleted, or no longer selected", ref)
			} else {
				t.linef("%s deleted", ref)
			}
		}
	})
}

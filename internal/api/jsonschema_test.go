package api

import (
	"bytes"
	"encoding/json"
	"flag"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/ovsagentd/ovsagentd/internal/resource"
	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

var update = flag.Bool("update", false, "rewrite docs/schema/api.v1.json from the declarations")

const schemaFile = "../../docs/schema/api.v1.json"

type releaseReply DeleteReply

func define[T any](name string, s shape.Schema) shape.Def {
	return shape.Def{Name: name, Type: reflect.TypeFor[T](), Schema: s}
}

func schemaDocument() *shape.Document {
	lists := shape.Fields{}
	for _, kind := range natskv.Kinds() {
		lists[kind.Plural()] = shape.Schema{Type: "array", Items: &shape.Schema{Ref: "resources.v1.json#/$defs/" + string(kind)}}
	}
	return &shape.Document{
		File: "api.v1.json", Title: "ovsagentd requests and replies, version 1",
		Description: "VERB_request is sent to ovsagentd.v1.VERB, and answered by VERB_reply or error_reply. Replies can gain fields.",
		Defs: []shape.Def{
			define[string]("text", shape.Text()),
			define[natskv.Kind]("kind", shape.Text().Described("A kind of resource, such as port.")),
			define[natskv.Action]("action", shape.Enum(natskv.Created, natskv.Updated, natskv.Unchanged, natskv.Deleted, natskv.Absent)),
			define[transport.State]("state", shape.Enum(transport.Waiting, transport.Up, transport.Down, transport.Failed)),
			define[Code]("code", shape.Enum(Invalid, NotFound, Conflict, InUse, Exhausted, Timeout, Unavailable)),
			define[time.Time]("time", shape.Text().Described("As in RFC 3339.")),
			define[netip.Addr]("address", shape.Schema{Ref: "resources.v1.json#/$defs/address"}),
			define[json.RawMessage]("value", shape.Schema{Description: "Any JSON value."}),
			define[natskv.Resources]("resources", shape.Schema{Ref: "resources.v1.json"}),
			define[natskv.Port]("port", shape.Schema{Ref: "resources.v1.json#/$defs/port"}),
			shape.String[Duration]("duration", "Such as 500ms or 1m30s, up to 1h. The default is 30s.", `^(0|([0-9.]+(ns|us|µs|ms|s|m|h))+)$`),
			shape.Of[natskv.Ref]("ref", "Names one resource.", nil),
			shape.Of[Change]("change", "What happened to one resource.", nil).Open(),
			shape.Of[resource.Difference]("difference", "One field before and after. It lacks the side on which the field is absent.", nil).Open(),
			shape.Of[Fault]("fault", "What is wrong or doubtful, and where.", nil).Open(),
			shape.Of[natskv.PortState]("port_state", "What a port's host says about it.", nil).Open(),
			shape.Of[natskv.Migration]("migration", "What the host that a port is migrating to says about it.", nil).Open(),
			shape.Of[natskv.Agent]("agent", "The latest heartbeat of a host.", nil).Open(),
			shape.Of[natskv.Tunnel]("tunnel", "What one host's probes say of the way to another.", shape.Fields{
				"state": shape.Enum(transport.TunnelUp, transport.TunnelDown, transport.TunnelUnknown),
				"type":  shape.Enum(transport.VXLAN, transport.GRE, transport.Geneve),
			}).Open(),
			shape.Of[Error]("error", "Why a request failed.", nil).Open(),
			shape.Of[errorReply]("error_reply", "The reply to any request that fails.", nil).Open(),
			shape.Of[ApplyRequest]("apply_request", "Creates or replaces resources.", nil),
			shape.Of[ApplyReply]("apply_reply", "The changes, and the resources as they are stored.", nil).Open(),
			shape.Of[DeleteRequest]("delete_request", "Removes resources.", nil,
				shape.Schema{AnyOf: []shape.Schema{*shape.Has("kind", "ids"), *shape.Has("refs")}}),
			shape.Of[DeleteReply]("delete_reply", "The changes.", nil).Open(),
			shape.Of[GetRequest]("get_request", "Selects part of the cloud, or with no fields all of it.", nil),
			shape.Of[View]("get_reply", "Resources and status.", lists).Open(),
			shape.Of[WaitRequest]("wait_request", "Waits until ports are up.", nil,
				shape.Schema{AnyOf: []shape.Schema{*shape.Has("ports"), *shape.Has("affected_by")}}),
			shape.Of[WaitReply]("wait_reply", "The ports as they were seen up.", nil).Open(),
			shape.Of[MoveRequest]("move_request", "Begins, completes or abandons a port's migration.", nil),
			shape.Of[MoveReply]("move_reply", "The port as it is stored.", nil).Open(),
			define[Into]("into", shape.Enum(IntoNetns, IntoTap)),
			define[natskv.Port]("port", shape.Schema{Ref: "resources.v1.json#/$defs/port"}),
			shape.Of[AttachRequest]("attach_request", "Makes a port, and a namespace or a tap for it.", shape.Fields{
				"port": {Type: "object", Description: "A port as in resources.v1.json, except that its id is optional."},
			}),
			shape.Of[AttachReply]("attach_reply", "The port as it is stored, once it works, and its device.", nil).Open(),
			shape.Of[ReleaseRequest]("release_request", "Deletes an attached port, and takes its device back.", nil),
			shape.Of[releaseReply]("release_reply", "The changes.", nil).Open(),
			shape.Of[WatchRequest]("watch_request", "A get that is answered once its view differs from that of the cursor.", nil),
			shape.Of[WatchReply]("watch_reply", "It has no view if nothing has changed.", nil).Open(),
		},
	}
}

func TestJSONSchemaIsCurrent(t *testing.T) {
	want, err := schemaDocument().Render()
	if err == nil && *update {
		err = os.WriteFile(schemaFile, want, 0o644)
	}
	check(t, err)
	if got, err := os.ReadFile(schemaFile); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s is stale (%v); run: go generate ./internal/api", schemaFile, err)
	}
}

// wantFits holds a message to its definition in the published schema.
func wantFits(t *testing.T, definition, message string) {
	t.Helper()
	compiled, err := jsonschema.NewCompiler().Compile(schemaFile + "#/$defs/" + definition)
	check(t, err)
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(message))
	check(t, err)
	if compiled.Validate(value) != nil {
		t.Errorf("%.300s is no %s: %v", message, definition, compiled.Validate(value))
	}
}

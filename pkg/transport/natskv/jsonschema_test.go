package natskv

import (
	"bytes"
	"flag"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

var update = flag.Bool("update", false, "rewrite docs/schema from the declarations")

func schemaDocuments() []*shape.Document {
	resources := &shape.Document{
		File: "resources.v1.json", Title: "ovsagentd resources, format 1",
		Description: "A resource file in canonical form. References and uniqueness are checked on apply.",
		Root:        reflect.TypeFor[Resources](),
		Defs:        append(schema.TextShapes(), shape.String[Prefix]("prefix", "A prefix, or one address.", "^[0-9A-Fa-f:.]{2,45}(/[0-9]{1,3})?$")),
	}
	resources.Defs = append(resources.Defs, metadataShapes()...)
	for _, k := range registry() {
		resources.Defs = append(resources.Defs, k.defs()...)
	}
	placement := shape.Fields{"parent_host": shape.Use("name")}
	port := shape.Fields{"parent_host": shape.Use("name"), "ips": shape.Set(maxPortIPs), "mac": {}}
	inRecord := shape.Schema{AllOf: []shape.Schema{*shape.Lacks("labels"), *shape.Lacks("description")}}
	stored := &shape.Document{
		File: "store.v1.json", Title: "ovsagentd values in NATS, format 1",
		Description: "Records of the kinds that are not defined here are as in resources.v1.json.",
		Base:        resources,
		Defs: append(catalog().ValueShapes(),
			shape.Of[storedPort]("port", "v1.port.PORT and v1.bound.HOST.port.PORT.", port, *shape.Has("mac"), *shape.Lacks("auto_ips"), inRecord),
			shape.Of[storedTrunk]("trunk", "v1.trunk.TRUNK and v1.bound.HOST.trunk.PARENT.", placement, inRecord),
			shape.Of[portAddresses]("port_addresses", "v1.use.network.NETWORK.port.PORT and v1.use.security_group.GROUP.port.PORT.", shape.Fields{
				"host":                  shape.Use("name").Described("Absent if the port is not bound."),
				"ips":                   shape.Set(maxPortIPs),
				"allowed_address_pairs": {MaxItems: maxAddressPairs},
			}),
		),
	}
	return []*shape.Document{resources, stored}
}

func TestJSONSchemasAreCurrent(t *testing.T) {
	for _, doc := range schemaDocuments() {
		path := "../../../docs/schema/" + doc.File
		want, err := doc.Render()
		if err == nil && *update {
			err = os.WriteFile(path, want, 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is stale (%v); run: go test ./pkg/transport/natskv -run JSONSchemas -update", doc.File, err)
		}
	}
}

// TestEveryListOfResourcesHasAKind fails for a kind that is not registered, which apply and backups would leave out.
func TestEveryListOfResourcesHasAKind(t *testing.T) {
	var r Resources
	var lists, plurals []string
	for field, list := range reflect.ValueOf(&r).Elem().Fields() {
		list.Set(reflect.MakeSlice(field.Type, 1, 1))
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		lists = append(lists, name)
	}
	var all []schema.Resource
	for _, item := range r.items() {
		if !slices.Contains(catalog().ExtensionKeys(item.Ref()), schema.ExtensionKey(item.Ref(), "metadata")) {
			t.Errorf("a %s would have its labels in its record, or none", item.Ref().Kind)
		}
		all, plurals = append(all, item.Resource), append(plurals, Kind(item.Ref().Kind).Plural())
	}
	if !slices.Equal(slices.Sorted(slices.Values(lists)), slices.Sorted(slices.Values(plurals))) {
		t.Fatalf("Resources has the lists %v, and the registry the kinds of %v", lists, plurals)
	}
	if back := resourcesOf(all); !reflect.DeepEqual(back, r) {
		t.Errorf("a listing of one resource of each kind holds %+v", back)
	}
	for _, table := range r.Tables() {
		if len(table.Rows) != 1 || len(table.Rows[0]) != len(table.Columns) {
			t.Errorf("the table of one %s is %+v", table.Kind, table)
		}
	}
}

package cli

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/resource"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func (a *app) diffCommand() *cobra.Command {
	var d declaration
	cmd := &cobra.Command{
		Use:   "diff -f FILE",
		Short: "Show, field by field, what apply would change",
		Long: "Diff compares the resources in FILE with those that are stored, and stores nothing.\n" +
			"It exits 0 if apply would change nothing, 1 if it would, and 2 on any failure.",
		Example: "  ovsagentd diff -f shop/ --prune -l app=shop",
	}
	addDeclarationFlags(cmd, &d)
	out := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := d.check(cmd, args); err != nil {
			return err
		}
		var changes []api.Change
		err := a.submit(cmd.Context(), d, api.ApplyRequest{DryRun: true, Diff: true}, func(_ *cloud, declared natskv.Resources, reply api.ApplyReply) error {
			changes = slices.DeleteFunc(reply.Changes, func(c api.Change) bool { return c.Action == natskv.Unchanged })
			return errors.Join(hideUnreserved(changes, declared), a.print(out, changes, func(t *table) { fillDiff(t, changes) }))
		})
		switch {
		case err != nil:
			return troubleError{err}
		case len(changes) > 0:
			return errReported
		}
		return nil
	}
	return cmd
}

// hideUnreserved replaces the values that a dry run has allocated, since the apply may get others.
func hideUnreserved(changes []api.Change, declared natskv.Resources) error {
	given, err := resource.FieldsOf(declared)
	errs := []error{err}
	drawn := map[string]bool{} // The ports with such addresses, as JSON. They come before their floating IPs.
	for _, c := range changes {
		for i, f := range c.Fields {
			name, _, _ := strings.Cut(f.Field, "[")
			switch {
			case f.To == nil:
			case strings.HasPrefix(name, "external"):
				c.Fields[i].To, err = hideExternal(f, given[c.Ref]["external"])
				errs = append(errs, err)
			case given[c.Ref][name] != nil:
			case name == "ips":
				drawn[strconv.Quote(c.ID)] = true
				fallthrough
			case name == "mac", name == "segmentation_id", name == "ip", name == "fixed_ip" && drawn[string(given[c.Ref]["port"])]:
				c.Fields[i].To = json.RawMessage(allocated)
			}
		}
	}
	return errors.Join(errs...)
}

const allocated = `"(allocated)"`

// hideExternal returns the new value of a router's external, or of one of its fields, less the addresses that were not given.
func hideExternal(f resource.Difference, declared json.RawMessage) (json.RawMessage, error) {
	var given, whole resource.Fields
	err := json.Unmarshal(declared, &given)
	if f.Field == "external" {
		err = errors.Join(err, json.Unmarshal(f.To, &whole))
	}
	for _, name := range []string{"ip", "ipv6"} {
		switch {
		case given[name] != nil:
		case f.Field == "external."+name:
			return json.RawMessage(allocated), err
		case whole[name] != nil:
			whole[name] = json.RawMessage(allocated)
		}
	}
	if whole == nil || err != nil {
		return f.To, err
	}
	return json.Marshal(whole)
}

func fillDiff(t *table, changes []api.Change) {
	for _, c := range changes {
		t.linef("%s would be %s", c.Ref, c.Action)
		for _, f := range c.Fields {
			if f.From != nil {
				t.linef("- %s: %s", f.Field, f.From)
			}
			if f.To != nil {
				t.linef("+ %s: %s", f.Field, f.To)
			}
		}
	}
}

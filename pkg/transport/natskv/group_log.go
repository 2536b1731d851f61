package natskv

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// This file has how a security group's log setting is stored, and how it reaches the hosts.

func logExtension() schema.Extension[SecurityGroup] {
	x := schema.NewExtension("log",
		func(g *SecurityGroup) (log transport.Log) {
			log, g.Log = g.Log, ""
			return log
		},
		func(g *SecurityGroup, log transport.Log) { g.Log = log })
	x.Check = func(c *schema.Checker, g *SecurityGroup) {
		choices := []transport.Log{"", transport.LogDenied, transport.LogAllowed, transport.LogAll}
		if g.Log = lower(g.Log); !slices.Contains(choices, g.Log) {
			c.Fail("log", "%.40q is nothing to log; use denied, allowed or all, or leave it out", g.Log)
		}
	}
	return x
}

func logNeeds(g SecurityGroup) []schema.Need {
	if g.Log == "" {
		return nil
	}
	return []schema.Need{{Feature: schema.FeatureFirewallLog, Field: "log"}}
}

func logNotes(g SecurityGroup, _ []string) []kv.Write {
	if g.Log == "" {
		return nil
	}
	return []kv.Write{schema.Note{Log: g.Log}.To(schema.ForAll, schema.AllHosts, schema.Ref{Kind: schema.KindSecurityGroup, ID: g.ID})}
}

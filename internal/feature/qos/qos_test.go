package qos_test

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestFlows(t *testing.T) { drivetest.Golden(t) }

const onePolicy = `
settings: {qos: true}
networks: [{id: red, segment: {type: local}}]
policies: [{id: slow, egress: {kbps: 1000}}]
ports: [{id: a, network: red, qospolicy: slow, mac: "02:00:00:00:00:01", adminup: true}]
plugs: {a: 1}`

func TestAPolicyThatCannotBeAppliedLeavesTheLastOneAndSaysSo(t *testing.T) {
	for reason, policy := range map[string]transport.QoSPolicy{
		"DSCP 64 is above 63":  {ID: "slow", MarkDSCP: true, DSCP: 64},
		"the switch refused a": {ID: "slow", Ingress: transport.Limits{Kbps: 5}},
	} {
		h := drivetest.New(t, onePolicy)
		h.Bridges["br-int"].Refuses = func(f flows.Flow) bool { return f.Table() == uint8(pipeline.Admitted) }
		h.Put(drivetest.Scope(transport.QoSScope, "slow"), policy)
		h.Want("a", transport.Up, "QoS policy slow is not in force: "+reason)
		if h.Count("meter {", "Rate:1000") != 1 || h.Count("meter {") != 1 {
			t.Errorf("%s: the last policy is not what is in force", reason)
		}
	}
}

func TestANewPortWaitsForItsFirstPolicy(t *testing.T) {
	h := drivetest.Prepare(t, drivetest.Parse(t, onePolicy))
	scope := drivetest.Scope(transport.QoSScope, "slow")
	h.Silence(scope)
	h.Start()
	h.Want("a", transport.Waiting, "QoS policy slow")
	h.Answer(scope)
	h.Want("a", transport.Up, "")
}

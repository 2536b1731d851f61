package wish

import (
	"errors"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Intercept has a table send some of a port's packets to the agent, through a meter. It takes them before anti-spoofing
// and the firewall, since the answers go to that port alone. what names them in the reason, if there is no meter.
func (h *Host) Intercept(v *View, port pipeline.Key, t pipeline.Table, limit flows.Meter, what string, packets ...match.Packet) Condition {
	meter, ok := h.Meter(v, port, t, limit)
	if !ok {
		return UpWithout(what + " not answered: " + NoMeters)
	}
	h.Integration.Install(v, t.Flow(pipeline.Normal, port.In(pipeline.RegPort)).Do(flows.ToController(meter)))
	h.Integration.Install(v, Divert(t, port.In(pipeline.RegPort), packets...)...)
	return Up()
}

// Divert returns the flows by which Intercept takes packets. A whole segment's can be taken with them too.
func Divert(to pipeline.Table, senders flows.Match, packets ...match.Packet) []flows.Flow {
	return pipeline.Source.Each(pipeline.High+2, packets, senders, to.Goto())
}

// Call is a frame that a guest has sent to a service of the agent.
type Call[Caller any] struct {
	Port  pipeline.Key
	Plug  pipeline.Plug
	MTU   uint16
	From  Caller
	Frame []byte
}

// line is an Answerer that queues one port's frames for a service, which answers them in its own time.
type line[Caller any] struct {
	queue chan<- Call[Caller]
	// call has no Frame.
	call Call[Caller]
}

// Answer implements Answerer.
func (l line[Caller]) Answer(frame []byte) ([]byte, error) {
	l.call.Frame = slices.Clone(frame)
	select {
	case l.queue <- l.call:
		return nil, nil
	default:
		return nil, errors.New("the service is busy")
	}
}

// Connect has the frames that a table sends from an open port queued for a service, and lets that service answer.
func Connect[Caller any](v *View, h *Host, t pipeline.Table, p Port, at Attachment, queue chan<- Call[Caller], from Caller) {
	call := Call[Caller]{Port: p.Wire.Key, Plug: at.Plug(), MTU: routing.MTUOf(p.Network), From: from}
	h.Responders.Offer(v, Request{Table: t, Port: call.Port}, Responder{Answerer: line[Caller]{queue, call}})
	h.Integration.Install(v, pipeline.AllowReplies(call.Port, call.Plug))
}

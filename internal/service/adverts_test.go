package service

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/feature/advert"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

func TestWhenAdvertisementsAreSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Adverts
		s.Start(nil)
		s.listeners.Publish(events.Delta[pipeline.Key, advert.Listener]{Put: map[pipeline.Key]advert.Listener{1: {}}})
		ctx, cancel := context.WithTimeout(t.Context(), 450*time.Second)
		defer cancel()
		var sent []float64
		start := time.Now()
		s.run(ctx, func(caller, ...[]byte) { sent = append(sent, time.Since(start).Seconds()) })
		if fmt.Sprint(sent) != "[0 1 2 200 400]" {
			t.Errorf("they are sent after %v seconds", sent)
		}
	})
}

package cli

import (
	"bufio"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
)

func TestALogThatNobodyReadsHoldsUpOneEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		log, start := zerolog.New(newStallGuard(zerolog.MultiLevelWriter(w), time.Second)), time.Now()
		for range 4 {
			log.Info().Msg("early")
		}
		if took := time.Since(start); took != time.Second {
			t.Errorf("the entries took %s", took)
		}
		lines := bufio.NewScanner(r)
		lines.Scan()
		synctest.Wait()
		go func() { log.Info().Msg("late") }()
		for _, want := range []string{`"entries":3`, "late"} {
			if lines.Scan(); !strings.Contains(lines.Text(), want) {
				t.Errorf("got %s, want %s", lines.Text(), want)
			}
		}
	})
}

package tally_test

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
)

func TestFlows(t *testing.T) { drivetest.Golden(t) }

package api

import (
	"encoding/json"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/resource"
)

// FuzzApplyRequest checks that whatever the service accepts, a client can send again.
func FuzzApplyRequest(f *testing.F) {
	f.Add(quoted(onePort + `, 'wait': true, 'timeout': '1s', 'prune': 'a in (b)'}`))
	f.Add(quoted(`{'resources': {'ports': [{'id': 7, 'ips': 'auto', 'labels': {'a': null}}], 'qos_policies': [{'id': 'q', 'dscp': '1e1'}]}}`))
	f.Fuzz(func(t *testing.T, text string) {
		req, faults := resource.ReadRequest[ApplyRequest]([]byte(text))
		if _, err := req.options(); err != nil || len(faults) > 0 {
			return
		}
		again, err := json.Marshal(req)
		check(t, err)
		if _, faults := resource.ReadRequest[ApplyRequest](again); len(faults) > 0 {
			t.Errorf("%s is refused: %v", again, faults)
		}
	})
}

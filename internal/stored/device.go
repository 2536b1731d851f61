package stored

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
)

// DeviceKey is the key of an Interface's external_ids that says which Linux device was plugged as that row's port.
const DeviceKey = "ovsagentd-device"

// Device returns the value of DeviceKey: the ifindex, and a hash of the boot and the port for which it holds.
func Device(boot, port string, ifindex int) string {
	return fmt.Sprintf("%d/%016x", ifindex, pipeline.KeyOf("device", boot, port))
}

// ReadDevice returns the ifindex in a value of DeviceKey, or zero if the value is not of that boot and port.
func ReadDevice(value, boot, port string) int {
	number, _, _ := strings.Cut(value, "/")
	if ifindex, err := strconv.Atoi(number); err == nil && value == Device(boot, port, ifindex) {
		return ifindex
	}
	return 0
}

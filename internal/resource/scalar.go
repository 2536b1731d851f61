package resource

import (
	"encoding"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
)

// setScalar reads text into v, as the type of v says.
func setScalar(v reflect.Value, text string) (err error) {
	switch target := v.Addr().Interface().(type) {
	case *netip.Addr:
		*target, err = parseAddr(text)
	case encoding.TextUnmarshaler:
		err = target.UnmarshalText([]byte(text))
	case *bool:
		*target, err = parseBool(text)
	case *int64:
		*target, err = parseInt(text)
	default:
		v.SetString(text)
	}
	return err
}

func parseAddr(text string) (netip.Addr, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr, nil
	}
	prefix, err := netip.ParsePrefix(text)
	switch {
	case err != nil:
		return netip.Addr{}, fmt.Errorf("%.60q is not an IP address such as 10.0.0.11 or 2001:db8::11", text)
	case !prefix.IsSingleIP():
		return netip.Addr{}, fmt.Errorf("%s is a range; give one address, without /%d", prefix, prefix.Bits())
	}
	return prefix.Addr(), nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "y", "on", "1":
		return true, nil
	case "false", "no", "n", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%.40q is not a boolean; use true or false", text)
}

// parseInt reads a whole number. Leading zeros do not make it octal, as in YAML 1.2. Programs that hold all numbers as
// floats write 1450.0 and 1e+06, so those are whole numbers too.
func parseInt(text string) (int64, error) {
	digits := strings.ToLower(strings.ReplaceAll(text, "_", ""))
	base := 10
	if strings.HasPrefix(digits, "0x") || strings.HasPrefix(digits, "0o") {
		base = 0
	}
	n, err := strconv.ParseInt(digits, base, 64)
	if err == nil {
		return n, nil
	}
	if whole, fraction, _ := strings.Cut(digits, "."); len(whole) <= 3 && fraction == "000" {
		return 0, fmt.Errorf("%q is ambiguous; write %s or %s000", text, whole, whole)
	}
	const exact = 1 << 53 // The largest range in which a float holds every whole number.
	f, floatErr := strconv.ParseFloat(digits, 64)
	switch {
	case errors.Is(err, strconv.ErrRange), floatErr == nil && (f > exact || f < -exact):
		return 0, fmt.Errorf("%.40q is out of range; use a smaller number", text)
	case floatErr != nil || f != float64(int64(f)):
		return 0, fmt.Errorf("%.40q is not a whole number; write digits only, without units or separators", text)
	}
	return int64(f), nil
}

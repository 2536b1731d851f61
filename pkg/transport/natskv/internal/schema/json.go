package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// DecodeStrict refuses unknown fields: a misspelled remote_ip_prefix would otherwise open a rule to everyone.
func DecodeStrict[T any](data []byte) (T, error) {
	var v T
	err := decodeInto(data, &v)
	return v, err
}

func decodeInto[P any](data []byte, pointer P) error {
	if len(data) > MaxRecordBytes {
		return fmt.Errorf("the value has %d bytes; the limit is %d", len(data), MaxRecordBytes)
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	if err := dec.Decode(pointer); err != nil {
		return fmt.Errorf("not the expected JSON: %.200s", err.Error())
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return errors.New("text follows the JSON value")
	}
	return nil
}

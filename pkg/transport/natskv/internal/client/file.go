package client

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"

	"github.com/ovsagentd/ovsagentd/internal/disk"
)

// readCompressed decodes a file, once its checksum has been found right.
func readCompressed(path string, decode func(io.Reader) error) error {
	data, err := os.ReadFile(path) //nolint:gosec // The path is the configuration's.
	if err != nil {
		return err
	}
	text, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(text)
	}
	if err != nil {
		return err
	}
	return decode(bytes.NewReader(data))
}

// writeCompressed replaces a file atomically. It compresses for the sake of the checksum.
func writeCompressed(path string, encode func(io.Writer) error) error {
	var data bytes.Buffer
	w, _ := gzip.NewWriterLevel(&data, gzip.HuffmanOnly) // It fails only for an unknown level.
	if err := errors.Join(encode(w), w.Close()); err != nil {
		return err
	}
	return disk.WriteFile(path, data.Bytes())
}

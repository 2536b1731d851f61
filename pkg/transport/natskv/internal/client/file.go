package client

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"

	"github.com/ovsagentd/ovsagentd/internal/disk"
)

// maxInflated bounds what compressed data may hold. Anything longer reads as cut short.
const maxInflated = 1 << 30

// inflate decodes compressed data, once its checksum has been found right.
func inflate(data []byte, decode func(io.Reader) error) error {
	text, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(text, maxInflated))
	}
	if err != nil {
		return err
	}
	return decode(bytes.NewReader(data))
}

func deflate(level int, encode func(io.Writer) error) ([]byte, error) {
	var data bytes.Buffer
	w, _ := gzip.NewWriterLevel(&data, level) // It fails only for an unknown level.
	err := errors.Join(encode(w), w.Close())
	return data.Bytes(), err
}

func readCompressed(path string, decode func(io.Reader) error) error {
	data, err := os.ReadFile(path) //nolint:gosec // The path is the configuration's.
	if err != nil {
		return err
	}
	return inflate(data, decode)
}

// writeCompressed replaces a file atomically. It compresses for the sake of the checksum.
func writeCompressed(path string, encode func(io.Writer) error) error {
	data, err := deflate(gzip.HuffmanOnly, encode)
	if err != nil {
		return err
	}
	return disk.WriteFile(path, data)
}

package trace

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
)

// AppctlLines is Appctl for an answer that may be too long to hold. It gives each line to visit as it arrives. The lines
// must have no character that JSON escapes.
func AppctlLines(ctx context.Context, runDir string, visit func(line string), command string, args ...string) error {
	conn, err := dialControl(ctx, runDir)
	if err != nil {
		return fmt.Errorf("reach ovs-vswitchd's control socket: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err = json.NewEncoder(conn).Encode(map[string]any{"method": command, "params": append([]string{}, args...), "id": 0}); err == nil {
		err = readLines(bufio.NewReaderSize(conn, 1<<16), visit)
	}
	if err != nil {
		return fmt.Errorf("ovs-vswitchd did not answer %s: %w", command, errors.Join(ctx.Err(), err))
	}
	return nil
}

// readLines reads a reply, in which either "result" or "error" is a string and the other null.
func readLines(r *bufio.Reader, visit func(string)) error {
	opening := regexp.MustCompile(`"(result|error)"\s*:\s*"$`)
	var head []byte
	for !opening.Match(head) {
		more, err := r.ReadSlice('"')
		if head = append(head, more...); err != nil {
			return err
		}
	}
	if string(opening.FindSubmatch(head)[1]) == "error" {
		var refusal string
		err := json.NewDecoder(io.MultiReader(bytes.NewReader([]byte{'"'}), r)).Decode(&refusal)
		return errors.Join(err, errors.New(refusal))
	}
	lines := bufio.NewScanner(r)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		switch end := bytes.IndexAny(data, `\"`); {
		case end >= 0 && data[end] == '"':
			return end, data[:end], bufio.ErrFinalToken
		case end >= 0 && end+1 < len(data):
			return end + len(`\n`), data[:end], nil
		case atEOF:
			return 0, nil, io.ErrUnexpectedEOF
		}
		return 0, nil, nil
	})
	for lines.Scan() {
		if line := lines.Text(); line != "" {
			visit(line)
		}
	}
	return lines.Err()
}

package oslo

import (
	"bytes"
	"compress/bzip2"
	"compress/zlib"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/buger/jsonparser"
)

// Values of the header "compression". Despite its name, the first is zlib.
const (
	zlibType  = "application/x-gzip"
	bzip2Type = "application/x-bz2"
)

// request is a call or a cast on its way out.
type request struct {
	Method    string          `json:"method"`
	Args      json.RawMessage `json:"args"`
	Version   string          `json:"version,omitempty"`
	Namespace string          `json:"namespace,omitempty"`
	MsgID     string          `json:"_msg_id,omitempty"`
	ReplyQ    string          `json:"_reply_q,omitempty"`
	UniqueID  string          `json:"_unique_id"`
	// Without IsAdmin, Neutron answers a query with an empty list and no error.
	IsAdmin   bool   `json:"_context_is_admin"`
	RequestID string `json:"_context_request_id"`
}

// reply is the answer to a call, on its way out.
type reply struct {
	Result   json.RawMessage `json:"result"`
	Failure  *string         `json:"failure"`
	Ending   bool            `json:"ending"`
	MsgID    string          `json:"_msg_id"`
	UniqueID string          `json:"_unique_id"`
}

// message is a request or a reply that has arrived. Its context is dropped unread: it may hold a user's token.
type message struct {
	method, version, namespace string
	msgID, replyQ, uniqueID    string
	failure                    string
	args, result               json.RawMessage
	ending                     bool
}

func newID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // It never fails.
	return hex.EncodeToString(id[:])
}

func newRequest(to Target, method string, args any) (request, error) {
	if to.Topic == "" || len(to.Topic) > maxTopicBytes || len(to.routingKey()) > maxNameBytes {
		return request{}, fmt.Errorf("the topic must have 1 to %d bytes, and with the server fewer than %d", maxTopicBytes, maxNameBytes)
	}
	raw, err := json.Marshal(args)
	switch {
	case err != nil:
		return request{}, fmt.Errorf("encode the arguments: %w", err)
	case string(raw) == "null":
		raw = []byte("{}")
	case raw[0] != '{':
		return request{}, errors.New("the arguments must encode as a JSON object")
	}
	id := newID()
	return request{
		Method: method, Args: raw, Version: to.Version, Namespace: to.Namespace, IsAdmin: true,
		RequestID: fmt.Sprintf("req-%s-%s-%s-%s-%s", id[:8], id[8:12], id[12:16], id[16:20], id[20:]),
	}, nil
}

// encodeEnvelope writes m as JSON inside a JSON string.
func encodeEnvelope[M request | reply](m M) ([]byte, error) {
	inner, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	return json.Marshal(struct {
		Version string `json:"oslo.version"`
		Message string `json:"oslo.message"`
	}{"2.0", string(inner)})
}

// decodeEnvelope reads a message's own fields, and only finds the ends of its arguments and its result.
// Every host receives every push in the cloud, so this makes one copy and no tree. Errors never quote the body.
func decodeEnvelope(body []byte) (message, error) {
	var (
		version string
		escaped []byte
	)
	err := jsonparser.ObjectEach(body, func(key, value []byte, kind jsonparser.ValueType, _ int) error {
		switch string(key) {
		case "oslo.version":
			return readString(&version, value, kind)
		case "oslo.message":
			if escaped = value; kind != jsonparser.String {
				return errors.New("oslo.message: not a string")
			}
		}
		return nil
	})
	if err != nil {
		return message{}, fmt.Errorf("envelope: %w", err)
	}
	inner := body // Python takes a bare message too.
	if escaped != nil {
		if !compatible("2.0", version) {
			return message{}, errors.New("envelope: oslo.version is not 2.0")
		}
		if inner, err = jsonparser.Unescape(escaped, nil); err != nil {
			return message{}, fmt.Errorf("oslo.message: %w", err)
		}
	}
	var m message
	err = jsonparser.ObjectEach(inner, func(key, value []byte, kind jsonparser.ValueType, _ int) error {
		return m.set(key, value, kind)
	})
	if err != nil {
		return message{}, fmt.Errorf("oslo.message: %w", err)
	}
	return m, nil
}

// readString decodes a value that must be a string or null.
func readString(dst *string, value []byte, kind jsonparser.ValueType) (err error) {
	switch kind {
	case jsonparser.Null:
		*dst = ""
	case jsonparser.String:
		*dst, err = jsonparser.ParseString(value)
	default:
		err = errors.New("not a string")
	}
	return err
}

// set takes one member of a message. The parser gives a string without its quotes.
func (m *message) set(key, value []byte, kind jsonparser.ValueType) error {
	var err error
	switch string(key) {
	case "method":
		err = readString(&m.method, value, kind)
	case "version":
		err = readString(&m.version, value, kind)
	case "namespace":
		err = readString(&m.namespace, value, kind)
	case "_msg_id":
		err = readString(&m.msgID, value, kind)
	case "_reply_q":
		err = readString(&m.replyQ, value, kind)
	case "_unique_id":
		err = readString(&m.uniqueID, value, kind)
	case "failure":
		err = readString(&m.failure, value, kind)
	case "ending":
		m.ending = kind == jsonparser.Boolean && string(value) == "true"
	case "result":
		if m.result = value; kind == jsonparser.String {
			m.result = fmt.Appendf(nil, `"%s"`, value)
		}
	case "args":
		if m.args = value; kind != jsonparser.Object {
			err = errors.New("not an object")
		}
	}
	if err == nil && max(len(m.replyQ), len(m.uniqueID), len(m.msgID)) > maxNameBytes {
		err = fmt.Errorf("longer than %d bytes", maxNameBytes)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

// encodeFailure writes an exception as Python's clients rebuild it.
func encodeFailure(err error) string {
	remote := &RemoteError{Class: "RuntimeError", Module: "builtins", Message: err.Error()}
	errors.As(err, &remote)
	text, _ := json.Marshal(struct { //nolint:errchkjson // Strings always encode.
		Class     string   `json:"class"`
		Module    string   `json:"module"`
		Message   string   `json:"message"`
		Traceback []string `json:"tb"`
		Args      []string `json:"args"`
		Kwargs    struct{} `json:"kwargs"`
	}{
		Class: remote.Class, Module: remote.Module, Message: remote.Message,
		Traceback: []string{remote.Module + "." + remote.Class + ": " + remote.Message + "\n"},
		Args:      []string{remote.Message},
	})
	return string(text)
}

func decodeFailure(text string) error {
	var remote RemoteError
	if err := json.Unmarshal([]byte(text), &remote); err != nil {
		return fmt.Errorf("the server failed, and its error cannot be read: %w", err)
	}
	// An exception that has passed through another RPC client carries these suffixes.
	remote.Class = strings.TrimSuffix(remote.Class, "_Remote")
	remote.Module = strings.TrimSuffix(remote.Module, "_Remote")
	return &remote
}

func compress(body []byte) []byte {
	var out bytes.Buffer
	w := zlib.NewWriter(&out)
	_, _ = w.Write(body) // A bytes.Buffer never fails.
	_ = w.Close()
	return out.Bytes()
}

// decompress undoes kombu's compression, if any, and enforces the size limit.
func decompress(body []byte, compression string, limit int) ([]byte, error) {
	if compression != "" && len(body) <= limit {
		var (
			r   io.Reader
			err error
		)
		switch compression {
		case zlibType:
			r, err = zlib.NewReader(bytes.NewReader(body))
		case bzip2Type:
			r = bzip2.NewReader(bytes.NewReader(body))
		default:
			return nil, fmt.Errorf("compression %q is not supported; set the sender's kombu_compression to gzip or bzip2", clip(compression))
		}
		if err == nil {
			body, err = io.ReadAll(io.LimitReader(r, int64(limit)+1))
		}
		if err != nil {
			return nil, fmt.Errorf("decompress: %w", err)
		}
	}
	if len(body) > limit {
		return nil, fmt.Errorf("larger than the limit of %d bytes", limit)
	}
	return body, nil
}

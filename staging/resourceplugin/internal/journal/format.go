package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
)

// Each line is a CRC-32 in hexadecimal, a space, and the JSON that it covers.
const (
	format  = "resource-plugin-state"
	version = 1
)

type header struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

type change[V any] struct {
	Put    map[string]V `json:"put,omitempty"`
	Remove []string     `json:"remove,omitempty"`
}

var (
	errNewer = errors.New("written by a newer version of the plugin")
	// errUnfinished is what a power cut leaves: a last change that was never confirmed.
	errUnfinished = errors.New("its last line is unfinished")
)

func encodeLine(value any) ([]byte, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return frame(data), nil
}

func frame(data []byte) []byte {
	return fmt.Appendf(nil, "%08x %s\n", crc32.ChecksumIEEE(data), data)
}

func decodeLine(line []byte, value any) error {
	_, data, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte(" "))
	if !bytes.Equal(line, frame(data)) {
		return errors.New("a line fails its checksum")
	}
	return json.Unmarshal(data, value)
}

// decodeChanges returns the changes before the first bad line.
func decodeChanges[V any](data []byte, withHeader bool) ([]change[V], error) {
	if withHeader {
		end := bytes.IndexByte(data, '\n') + 1
		var h header
		if err := decodeLine(data[:end], &h); err != nil || h.Format != format {
			return nil, errors.New("it has no valid header")
		}
		if h.Version > version {
			return nil, fmt.Errorf("%w (format %d, and this one reads up to %d)", errNewer, h.Version, version)
		}
		data = data[end:]
	}
	var changes []change[V]
	rest := len(data)
	for line := range bytes.Lines(data) {
		rest -= len(line)
		var c change[V]
		if err := decodeLine(line, &c); err != nil {
			if rest == 0 {
				err = errUnfinished
			}
			return changes, err
		}
		changes = append(changes, c)
	}
	return changes, nil
}

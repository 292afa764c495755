package state

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	kjson "sigs.k8s.io/json"
)

// Version is the format that this kubelet writes.
const Version = 1

var (
	// ErrNewer is returned by Decode for a format from a later release.
	ErrNewer = errors.New("written by a newer kubelet")
	// ErrForeign is returned by Decode for a checkpoint of the KubeWharf fork or
	// of Katalyst's out-of-band manager.
	ErrForeign = errors.New("written by the KubeWharf kubelet or Katalyst's out-of-band manager")
)

// envelope keeps the data as bytes, so that the checksum does not depend on Go types.
type envelope struct {
	Version int             `json:"version"`
	SHA256  string          `json:"sha256"`
	Data    json.RawMessage `json:"data"`
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func encode(checkpoint *Checkpoint) ([]byte, error) {
	data, err := json.MarshalIndent(checkpoint, " ", " ")
	if err != nil {
		return nil, err
	}
	// Marshalling an envelope would reformat the bytes that were summed.
	return fmt.Appendf(nil, "{\n \"version\": %d,\n \"sha256\": %q,\n \"data\": %s\n}\n", Version, checksum(data), data), nil
}

// Decode verifies and parses the contents of a checkpoint file.
func Decode(file []byte) (*Checkpoint, error) {
	if len(file) == 0 {
		return nil, errors.New("the file is empty")
	}
	var outer envelope
	if err := kjson.UnmarshalCaseSensitivePreserveInts(file, &outer); err != nil {
		return nil, fmt.Errorf("not a checkpoint: %w", err)
	}
	switch {
	case outer.Version > Version:
		return nil, fmt.Errorf("%w: format %d, and this one reads up to %d", ErrNewer, outer.Version, Version)
	case outer.Version < 1:
		if _, ok := decodeForeign(file); ok {
			return nil, ErrForeign
		}
		return nil, errors.New("not a checkpoint: it has no format version")
	case outer.SHA256 != checksum(outer.Data):
		return nil, errors.New("the checksum does not match the data")
	}
	var checkpoint Checkpoint
	if err := json.Unmarshal(outer.Data, &checkpoint); err != nil {
		return nil, fmt.Errorf("malformed data: %w", err)
	}
	return &checkpoint, nil
}

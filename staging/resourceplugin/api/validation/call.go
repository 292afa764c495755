package validation

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// CallTimeout is the deadline of every call but PreStartContainer.
	CallTimeout = 10 * time.Second
	// MaxReplyBytes is enforced by gRPC, before a reply is decoded.
	MaxReplyBytes = 16 << 20
)

// IsOutage reports whether a call failed for lack of an answer, not by a refusal.
func IsOutage(code codes.Code) bool {
	return code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled
}

// Undecodable says what was wrong with the reply, if that is why a call failed.
// gRPC's own complaints differ from a plugin's refusals only in their text.
func Undecodable(failure *status.Status) error {
	switch {
	case failure.Code() == codes.ResourceExhausted && strings.HasPrefix(failure.Message(), "grpc: received message"):
		return fmt.Errorf("the reply exceeds the limit of %d MiB", MaxReplyBytes>>20)
	case failure.Code() == codes.Internal && strings.HasPrefix(failure.Message(), "grpc: failed to unmarshal"):
		return errors.New(failure.Message())
	}
	return nil
}

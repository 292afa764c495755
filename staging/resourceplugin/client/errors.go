package client

import (
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The errors to test for with errors.Is.
var (
	// ErrUnreachable means that the kubelet is down or the socket is out of
	// reach. It also wraps the cause, such as fs.ErrNotExist or fs.ErrPermission.
	ErrUnreachable = errors.New("cannot reach the kubelet")
	// ErrUnpatched means that the kubelet was built without resource plugins.
	ErrUnpatched = errors.New("the kubelet has no support for resource plugins")
	// ErrGateOff means that the kubelet is patched but not using the patch.
	ErrGateOff = errors.New("the kubelet's QoSResourceManager feature gate is off")
)

// explain interprets an error from a call that every kubelet serves.
func (c *Client) explain(ctx context.Context, err error) error {
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: it ended the stream", ErrUnreachable)
	}
	if status.Code(err) != codes.Unavailable {
		return err
	}
	// gRPC flattens the dialer's error to text. Dialling again gets the real one.
	conn, dialErr := c.dial(ctx)
	if dialErr != nil {
		return fmt.Errorf("%w: %w", ErrUnreachable, dialErr)
	}
	_ = conn.Close()
	return fmt.Errorf("%w: %w", ErrUnreachable, err)
}

// explainExtension interprets an error from a call that only the patch adds.
func (c *Client) explainExtension(ctx context.Context, err error) error {
	switch status.Code(err) {
	case codes.Unimplemented:
		return ErrUnpatched
	case codes.FailedPrecondition:
		return ErrGateOff
	default:
		return c.explain(ctx, err)
	}
}

package agent

import (
	"context"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/hashicorp/yamux"
)

// Client drives one boot of a node.
type Client struct {
	session *yamux.Session
}

// Connect waits for the agent at the other end of link, and from then on
// carries the node's API connections to apiServer, a TCP address.
func Connect(ctx context.Context, link io.ReadWriteCloser, apiServer string) (*Client, error) {
	session, err := yamux.Client(link, sessionConfig())
	if err != nil {
		return nil, err
	}
	go Forward(session, func() (net.Conn, error) { return net.Dial("tcp", apiServer) })
	c := &Client{session}
	if _, err := c.call(ctx, request{Op: opPing}); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close drops the link, which ends the node.
func (c *Client) Close() { _ = c.session.Close() }

// open sends a request and returns its first reply. The context covers only that.
func (c *Client) open(ctx context.Context, req request) (*stream, reply, error) {
	conn, err := c.session.Open()
	if err != nil {
		return nil, reply{}, fmt.Errorf("the node is down: %w", err)
	}
	s := newStream(conn)
	var r reply
	done := make(chan error, 1)
	go func() {
		err := s.Encode(req)
		if err == nil {
			err = s.Decode(&r)
		}
		if err != nil {
			done <- fmt.Errorf("the node is down: %w", err)
			return
		}
		done <- r.err()
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = s.Close()
		return nil, reply{}, err
	}
	return s, r, nil
}

func (c *Client) call(ctx context.Context, req request) (reply, error) {
	s, r, err := c.open(ctx, req)
	if err == nil {
		_ = s.Close()
	}
	return r, err
}

// Start runs a program and copies all that it prints to output. The function
// that it returns must be called: it waits for the exit code, which is 128
// plus the signal for a killed program.
func (c *Client) Start(ctx context.Context, args []string, output io.Writer) (pid int, wait func() (int, error), err error) {
	s, started, err := c.open(ctx, request{Op: opStart, Args: args})
	if err != nil {
		return 0, nil, err
	}
	return started.PID, func() (int, error) {
		defer func() { _ = s.Close() }()
		for {
			var r reply
			if err := s.Decode(&r); err != nil {
				return 0, fmt.Errorf("the node went down: %w", err)
			}
			if r.Exited {
				return r.ExitCode, nil
			}
			if _, err := output.Write(r.Data); err != nil {
				return 0, err
			}
		}
	}, nil
}

// Signal signals a process on the node.
func (c *Client) Signal(ctx context.Context, pid int, signal syscall.Signal) error {
	_, err := c.call(ctx, request{Op: opSignal, PID: pid, Signal: signal})
	return err
}

// Dial connects to an address as a program on the node would.
func (c *Client) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	s, _, err := c.open(ctx, request{Op: opDial, Network: network, Path: address})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// ReadFile reads a file on the node.
func (c *Client) ReadFile(ctx context.Context, path string) ([]byte, error) {
	r, err := c.call(ctx, request{Op: opReadFile, Path: path})
	return r.Data, err
}

// WriteFile writes a file on the node, and creates the folders above it.
func (c *Client) WriteFile(ctx context.Context, path string, data []byte) error {
	_, err := c.call(ctx, request{Op: opWriteFile, Path: path, Data: data})
	return err
}

// Sync flushes the node's root file system to its disk.
func (c *Client) Sync(ctx context.Context) error {
	_, err := c.call(ctx, request{Op: opSync})
	return err
}

// OfferAPIServer makes the API server reachable at one more address on the node.
func (c *Client) OfferAPIServer(ctx context.Context, address string) error {
	_, err := c.call(ctx, request{Op: opOfferAPIServer, Path: address})
	return err
}

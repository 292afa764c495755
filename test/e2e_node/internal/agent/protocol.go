// Package agent is a test node's first process and the client that drives it.
//
// The two share one byte stream: a socket pair for a node in namespaces, a
// virtio serial port for a guest. That stream is the node's only link to the
// outside, and the node ends when it closes.
package agent

import (
	"bufio"
	"encoding/gob"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	// ServiceIP is the cluster IP of the kubernetes service. The agent carries
	// connections to its port 443 out to the API server.
	ServiceIP = "10.96.0.1"
	// NodeIP is the node's own address.
	NodeIP = "10.0.0.2"
	// ProgramDir is where a node's programs are installed.
	ProgramDir = "/usr/local/bin"
	// Path is the agent's own place on a node.
	Path = ProgramDir + "/node-agent"
)

type operation int

const (
	opPing operation = iota
	opStart
	opSignal
	opDial
	opReadFile
	opWriteFile
	opSync
	opOfferAPIServer
)

// request opens every stream from the client.
type request struct {
	Op      operation
	Args    []string
	PID     int
	Signal  syscall.Signal
	Network string
	Path    string
	Data    []byte
}

// reply answers a request. A started program sends more of them: its output,
// and last its exit code.
type reply struct {
	Error    string
	Errno    syscall.Errno
	PID      int
	Data     []byte
	Exited   bool
	ExitCode int
}

// remoteError keeps the errno, so that errors.Is(err, fs.ErrNotExist) works
// for a file on the node.
type remoteError struct {
	message string
	errno   syscall.Errno
}

func (e remoteError) Error() string { return e.message }
func (e remoteError) Unwrap() error { return e.errno }

func replyFor(err error) reply {
	if err == nil {
		return reply{}
	}
	r := reply{Error: err.Error()}
	errors.As(err, &r.Errno)
	return r
}

func (r reply) err() error {
	if r.Error == "" {
		return nil
	}
	return remoteError{r.Error, r.Errno}
}

// stream carries gob messages and then, after opDial, plain bytes. Both are
// read through one buffer so that none are lost in between.
type stream struct {
	net.Conn
	*gob.Encoder
	*gob.Decoder
	buffered *bufio.Reader
}

func newStream(conn net.Conn) *stream {
	buffered := bufio.NewReader(conn)
	return &stream{conn, gob.NewEncoder(conn), gob.NewDecoder(buffered), buffered}
}

func (s *stream) Read(p []byte) (int, error) { return s.buffered.Read(p) }

// sessionConfig has no timeouts that an emulated guest on a busy host could miss.
func sessionConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = 10 * time.Minute
	config.StreamOpenTimeout = 0
	config.LogOutput = io.Discard
	return config
}

// Splice copies both ways until either side ends.
func Splice(a, b io.ReadWriteCloser) {
	copyAndClose := func(to, from io.ReadWriteCloser) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go copyAndClose(a, b)
	copyAndClose(b, a)
}

// Forward joins each connection of a listener to one that dial makes.
func Forward(listener net.Listener, dial func() (net.Conn, error)) {
	for {
		from, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			to, err := dial()
			if err != nil {
				_ = from.Close()
				return
			}
			Splice(from, to)
		}()
	}
}

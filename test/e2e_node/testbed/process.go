package testbed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/agent"
)

// Process is a program that runs on the node.
type Process struct {
	// PID is its process ID on the node.
	PID int

	agent    *agent.Client
	log      string
	logStart int64
	exited   chan struct{}
	exitCode int
	err      error
}

// StartProgram starts a program from the node's PATH. Its output is appended to
// name.log in LogDir. The context covers only the start.
func (n *Node) StartProgram(ctx context.Context, name string, args ...string) (*Process, error) {
	p := &Process{agent: n.agent, log: filepath.Join(n.LogDir, filepath.Base(name)+".log"), exited: make(chan struct{})}
	log, err := openLog(p.log)
	if err != nil {
		return nil, err
	}
	if info, err := log.Stat(); err == nil {
		p.logStart = info.Size()
	}
	pid, wait, err := n.agent.Start(ctx, append([]string{name}, args...), log)
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	p.PID = pid
	go func() {
		defer close(p.exited)
		p.exitCode, p.err = wait()
		_ = log.Close()
	}()
	return p, nil
}

// Log returns what programs of this name have printed since this one started.
func (p *Process) Log() string {
	data, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(data[p.logStart:])
}

// Exited is closed when the program has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait returns the exit code, which is 128 plus the signal for a killed program.
func (p *Process) Wait(ctx context.Context) (int, error) {
	select {
	case <-p.exited:
		return p.exitCode, p.err
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

// Signal sends a signal, unless the program has ended.
func (p *Process) Signal(ctx context.Context, signal syscall.Signal) error {
	select {
	case <-p.exited:
		return nil
	default:
	}
	if err := p.agent.Signal(ctx, p.PID, signal); !errors.Is(err, syscall.ESRCH) {
		return err
	}
	return nil
}

// Stop sends SIGTERM and waits for the program to end.
func (p *Process) Stop(ctx context.Context) error { return p.end(ctx, syscall.SIGTERM) }

// Kill sends SIGKILL and waits for the program to end.
func (p *Process) Kill(ctx context.Context) error { return p.end(ctx, syscall.SIGKILL) }

func (p *Process) end(ctx context.Context, signal syscall.Signal) error {
	if err := p.Signal(ctx, signal); err != nil {
		return err
	}
	select {
	case <-p.exited:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Run runs a program on the node to its end, and returns all that it printed.
// A non-zero exit is an error. Busybox's commands, sh among them, are there.
func (n *Node) Run(ctx context.Context, name string, args ...string) (string, error) {
	command := append([]string{name}, args...)
	var output bytes.Buffer
	client := n.agent
	pid, wait, err := client.Start(ctx, command, &output)
	if err != nil {
		return "", err
	}
	defer context.AfterFunc(ctx, func() { _ = client.Signal(context.Background(), pid, syscall.SIGKILL) })()
	code, err := wait()
	if err == nil && code != 0 {
		err = fmt.Errorf("%s: exit code %d: %s", strings.Join(command, " "), code, &output)
	}
	return output.String(), err
}

// Dial connects to a "unix" or "tcp" address as a program on the node would.
func (n *Node) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return n.agent.Dial(ctx, network, address)
}

// HostPath returns where the host sees a path below KubeletRoot. It works only for a node in namespaces.
func (n *Node) HostPath(path string) string { return filepath.Join(n.workDir, "root", path) }

// DialDirect connects to a socket below KubeletRoot without the tunnel that Dial
// uses, for timing. It works only for a node in namespaces.
func (n *Node) DialDirect(socket string) (net.Conn, error) {
	dir, err := os.Open(n.HostPath(filepath.Dir(socket)))
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	// The real path may be too long for a socket's address.
	return net.Dial("unix", fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(socket)))
}

// DialGRPC returns a connection to a socket on the node. The caller closes it.
func (n *Node) DialGRPC(socket string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return n.Dial(ctx, "unix", socket) }),
		// By default gRPC would back off until long after a restart.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second},
			MinConnectTimeout: time.Minute,
		}))
}

// ForwardSocket returns the path of a socket on the host that leads to one on
// the node, for clients that take only a path. It lasts until Close.
func (n *Node) ForwardSocket(socket string) (string, error) {
	path := filepath.Join(n.dir, rand.String(8)+".sock")
	listener, err := net.Listen("unix", path)
	if err != nil {
		return "", err
	}
	n.forwarded = append(n.forwarded, listener)
	go agent.Forward(listener, func() (net.Conn, error) { return n.Dial(context.Background(), "unix", socket) })
	return path, nil
}

package agent

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"
)

// server answers the client. As PID 1 it also inherits every orphan, so it
// waits for all children in one place rather than through os/exec.
type server struct {
	session *yamux.Session

	mutex sync.Mutex
	exits map[int]chan<- int
}

// serve answers requests until the link closes.
func serve(link io.ReadWriteCloser) error {
	session, err := yamux.Server(link, sessionConfig())
	if err != nil {
		return err
	}
	s := &server{session: session, exits: map[int]chan<- int{}}
	if err := s.offerAPIServer(net.JoinHostPort(ServiceIP, "443")); err != nil {
		return err
	}
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	go func() {
		for range children {
			s.reap()
		}
	}()
	for {
		conn, err := session.Accept()
		if err != nil {
			return nil //nolint:nilerr // A closed link is the order to stop.
		}
		go s.handle(newStream(conn))
	}
}

func (s *server) offerAPIServer(address string) error {
	listener, err := net.Listen("tcp", address)
	if err == nil {
		go Forward(listener, s.session.Open)
	}
	return err
}

func (s *server) reap() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if err != nil || pid == 0 {
			return
		}
		if exit, ours := s.exits[pid]; ours {
			delete(s.exits, pid)
			if status.Signaled() {
				exit <- 128 + int(status.Signal())
			} else {
				exit <- status.ExitStatus()
			}
		}
	}
}

func (s *server) handle(client *stream) {
	defer func() { _ = client.Close() }()
	var req request
	if client.Decode(&req) != nil {
		return
	}
	var (
		data []byte
		err  error
	)
	switch req.Op {
	case opPing:
	case opStart:
		if err = s.run(client, req.Args); err == nil {
			return
		}
	case opDial:
		var conn net.Conn
		if conn, err = net.Dial(req.Network, req.Path); err == nil {
			_ = client.Encode(reply{})
			Splice(client, conn)
			return
		}
	case opSignal:
		err = syscall.Kill(req.PID, req.Signal)
	case opReadFile:
		data, err = os.ReadFile(req.Path)
	case opWriteFile:
		err = writeFile(req.Path, req.Data)
	case opSync:
		err = syncRoot()
	case opOfferAPIServer:
		err = s.offerAPIServer(req.Path)
	default:
		err = fmt.Errorf("unknown operation %d: the agent is out of date", req.Op)
	}
	r := replyFor(err)
	r.Data = data
	_ = client.Encode(r)
}

// run starts a program and sends its output and exit code. An error means
// that it did not start.
func (s *server) run(client *stream, args []string) error {
	output, input, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	exit := make(chan int, 1)
	pid, err := s.start(args, input, exit)
	_ = input.Close()
	if err != nil {
		return err
	}
	_ = client.Encode(reply{PID: pid})

	last := make(chan reply, 1)
	go func() {
		last <- reply{Exited: true, ExitCode: <-exit}
		// A child of the program may hold the pipe open for ever.
		_ = output.SetReadDeadline(time.Now().Add(5 * time.Second))
	}()
	buffer := make([]byte, 64<<10)
	for {
		n, err := output.Read(buffer)
		if err != nil {
			break
		}
		_ = client.Encode(reply{Data: buffer[:n]})
	}
	_ = client.Encode(<-last)
	return nil
}

func (s *server) start(args []string, output *os.File, exit chan<- int) (int, error) {
	path, err := exec.LookPath(args[0])
	if err != nil {
		return 0, err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return 0, err
	}
	defer func() { _ = null.Close() }()

	s.mutex.Lock()
	defer s.mutex.Unlock()
	pid, err := syscall.ForkExec(path, args, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{null.Fd(), output.Fd(), output.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return 0, fmt.Errorf("start %s: %w", path, err)
	}
	s.exits[pid] = exit
	return pid, nil
}

func writeFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

func syncRoot() error {
	root, err := os.Open("/")
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	return unix.Syncfs(int(root.Fd()))
}

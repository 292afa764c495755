package testbed

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
)

// OutputDir is the _output folder of the checkout that holds the working directory.
func OutputDir() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "_output/testbed/rootfs")); err == nil {
			return filepath.Join(dir, "_output"), nil
		}
	}
	return "", errors.New("found no _output/testbed here or above: run `make testbed` in the checkout")
}

// hostProcess is a program on the host.
type hostProcess struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
	err    error
}

// startOnHost starts a program that gets the signal orphaned when this process
// dies. Ctrl-C does not reach it, so that things can be stopped in order.
func startOnHost(cmd *exec.Cmd, log string, orphaned syscall.Signal) (*hostProcess, error) {
	output, err := openLog(log)
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }()
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: orphaned}

	p := &hostProcess{cmd: cmd, log: log, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		defer close(p.exited)
		// The signal is sent when the starting thread ends, so keep that thread.
		runtime.LockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("%w: run `make testbed`", err)
	}
	return p, nil
}

func (p *hostProcess) kill() {
	if p != nil {
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}

// crashed ends the process, and reports whether a segmentation fault had done so already.
func (p *hostProcess) crashed() bool {
	if p == nil {
		return false
	}
	p.kill()
	status, _ := p.cmd.ProcessState.Sys().(syscall.WaitStatus)
	return status.Signal() == syscall.SIGSEGV
}

func socketPair() (net.Conn, *os.File, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "link"), os.NewFile(uintptr(fds[1]), "link")
	defer func() { _ = ours.Close() }()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn, theirs, nil
}

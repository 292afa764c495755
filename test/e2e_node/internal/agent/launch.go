package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// RootMarker is a file that marks a folder as a disposable root.
const RootMarker = ".testbed-root"

// Launch runs a node in new namespaces, with the folder root as its file
// system and standard input as its link. It stays outside, so that it can
// remove the node's cgroups and root however the test process ends.
func Launch(name, root string) (err error) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	// The folder is removed afterwards, so make sure that it is a staged root.
	if _, err := os.Stat(filepath.Join(root, RootMarker)); err != nil {
		return fmt.Errorf("%s is not a test node's root: %w", root, err)
	}
	hierarchies, err := cgroupHierarchies()
	if err != nil {
		return err
	}
	var cgroups []string
	defer func() {
		for _, dir := range cgroups {
			err = errors.Join(err, removeCgroup(dir))
		}
		err = errors.Join(err, os.RemoveAll(root))
	}()
	for _, h := range hierarchies {
		dir, err := h.create("testbed-" + name)
		if err != nil {
			return err
		}
		cgroups = append(cgroups, dir)
	}

	wait, joined, err := os.Pipe()
	if err != nil {
		return err
	}
	// The parent-death signal follows the thread that started the child.
	runtime.LockOSThread()
	node := exec.Command("/proc/self/exe", "enter", root)
	node.Stdin, node.Stdout, node.Stderr, node.ExtraFiles = os.Stdin, os.Stdout, os.Stderr, []*os.File{wait}
	node.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		Pdeathsig:  syscall.SIGKILL,
	}
	if err := node.Start(); err != nil {
		return fmt.Errorf("create the namespaces: %w", err)
	}
	for _, dir := range cgroups {
		if err := join(dir, node.Process.Pid); err != nil {
			return errors.Join(err, node.Process.Kill(), node.Wait())
		}
	}
	_, _ = joined.Write([]byte{0})
	return node.Wait()
}

// Enter is the step between Launch and BootNamespaces. A cgroup namespace is
// rooted where its creator is, so it is made only once Launch has moved this
// process. It applies to one thread, and exec leaves only that one.
func Enter(root string) error {
	joined := os.NewFile(3, "joined")
	if _, err := io.ReadFull(joined, make([]byte, 1)); err != nil {
		return fmt.Errorf("wait for the node's cgroups: %w", err)
	}
	_ = joined.Close()
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("create the cgroup namespace: %w", err)
	}
	return syscall.Exec("/proc/self/exe", []string{"node-agent", "namespaces", root}, nil)
}

package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/agent"
)

// namespaces runs a node on the host's kernel.
type namespaces struct {
	name, root string
}

func newNamespaces(name, root string) (machine, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("a node in namespaces needs root, to create cgroups and mounts")
	}
	return namespaces{name, root}, nil
}

func (m namespaces) boot(link *os.File, logDir string) (*hostProcess, error) {
	cmd := exec.Command(filepath.Join(m.root, agent.Path), "launch", m.name, m.root)
	cmd.Stdin = link
	// The launcher must outlive this process, to clean up. It sees the link close.
	return startOnHost(cmd, filepath.Join(logDir, "console.log"), syscall.Signal(0))
}

func (namespaces) halt(running *hostProcess, disconnect func()) error {
	disconnect()
	<-running.exited
	if running.err != nil {
		return fmt.Errorf("the node's launcher: %w\n%s", running.err, logTail(running.log))
	}
	return nil
}

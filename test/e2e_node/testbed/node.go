// Package testbed runs a real Kubernetes node for tests: a kubelet, containerd
// and runc, with etcd and an API server beside it. The node is either a set of
// namespaces on the host or a two-socket QEMU guest, and one type drives both.
//
// Only a Cluster has a scheduler and a controller manager. `make testbed` builds
// what a single node needs, and `make cluster-parts` the rest.
package testbed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/rand"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/agent"
)

// Kind is a way to run a node.
type Kind int

const (
	// Namespaces runs the node on the host's kernel, with the host's CPUs and
	// cgroup version. It starts in seconds and needs root.
	Namespaces Kind = iota
	// Guest runs the node in QEMU, on cgroup v2. NUMA node 0 is socket 0, with
	// CPUs 0-3, 2 GiB and the NIC eth0; node 1 has CPUs 4-7, 2 GiB and eth1.
	// CPUs 2n and 2n+1 share a core, and each NIC reports 10,000 Mbit/s.
	// PCIDevices lists each socket's other devices.
	Guest
	// Systemd is a Guest with CPUs 0-7 and 3 GiB on node 0, and 8-15 and 3 GiB on
	// node 1. It runs Debian, where systemd starts containerd and, once the node
	// has joined a Cluster, the kubelet. So it has no use for the Kubelet option.
	Systemd
)

// Options describes a node.
type Options struct {
	Kind Kind
	// Name is the Node's. If empty, it is random.
	Name string
	// SubNUMA splits each socket of a guest into two NUMA nodes of one core and
	// 1 GiB. The NICs are then on nodes 0 and 2.
	SubNUMA bool
	Kubelet Kubelet
	// DeferKubelet leaves the first StartKubelet to the caller.
	DeferKubelet bool
	// Programs are put on the node's PATH, by name, from paths on the host.
	// Those in _output/bin and _output/testbed/programs are there already.
	Programs map[string]string
	// ControlPlane is shared with other nodes. If nil, the node has its own.
	ControlPlane *ControlPlane
	// LogDir gets a file for each program. If empty, it is a new folder in
	// _output/testbed/logs.
	LogDir string
	// Progress, if set, is told of each step of a boot.
	Progress func(step string)
}

// machine is what the two kinds of node differ in.
type machine interface {
	// boot starts the agent, with link as its end of the connection.
	boot(link *os.File, logDir string) (*hostProcess, error)
	// halt ends a boot whose link is about to be closed by disconnect.
	halt(running *hostProcess, disconnect func()) error
}

// Node is a running node. Calls that start or stop its parts must not overlap
// with other calls.
type Node struct {
	*ControlPlane
	// Name is the name of the Node object.
	Name string
	// LogDir holds the output of every program that was started.
	LogDir string
	// Kubelet is what the next StartKubelet runs.
	Kubelet Kubelet
	// Runtime is the node's containerd.
	Runtime cri.RuntimeServiceClient

	options     Options
	workDir     string
	machine     machine
	running     *hostProcess
	agent       *agent.Client
	runtimeConn *grpc.ClientConn
	containerd  *Process
	kubelet     *Process
	forwarded   []net.Listener
}

// Both are generous enough for an emulated guest on a busy host.
const (
	bootTimeout  = 5 * time.Minute
	agentTimeout = 2 * time.Minute
)

var errNoAgent = fmt.Errorf("the node's agent did not answer within %v", agentTimeout)

// Start boots a node and returns once it is Ready. The context covers only the
// start. Everything ends with Close, or at the latest with the calling process.
func Start(ctx context.Context, options Options) (_ *Node, err error) {
	n := &Node{
		ControlPlane: options.ControlPlane,
		Kubelet:      options.Kubelet,
		options:      options,
	}
	output, err := OutputDir()
	if err != nil {
		return nil, err
	}
	// Two clusters may have nodes of one name.
	id := "node-" + rand.String(5)
	n.Name = cmp.Or(options.Name, id)
	n.LogDir = cmp.Or(options.LogDir, filepath.Join(output, "testbed/logs", id))
	n.workDir = filepath.Join(output, "testbed/run", id)
	if err := errors.Join(os.MkdirAll(n.LogDir, 0o755), os.MkdirAll(n.workDir, 0o700)); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("start the node (logs are in %s): %w", n.LogDir, err), n.Close())
		}
	}()

	root := filepath.Join(n.workDir, "root")
	if options.Kind == Systemd {
		err = stageSystemdRoot(ctx, root, output)
	} else {
		err = stageRoot(root, output, options.Programs)
	}
	if err != nil {
		return nil, err
	}
	if options.Kind == Namespaces {
		n.machine, err = newNamespaces(id, root)
	} else {
		n.machine, err = newGuest(ctx, root, output, shapeOf(options))
	}
	if err != nil {
		return nil, err
	}
	if n.ControlPlane == nil {
		n.progress("Starting etcd and the API server")
		if n.ControlPlane, err = StartControlPlane(ctx, n.LogDir); err != nil {
			return nil, err
		}
	}
	if err := n.boot(ctx); err != nil {
		return nil, err
	}
	if err := n.importBusybox(ctx, filepath.Join(output, "testbed/rootfs")); err != nil {
		return nil, err
	}
	if options.DeferKubelet || options.Kind == Systemd {
		return n, nil
	}
	return n, n.StartKubelet(ctx)
}

func (n *Node) progress(step string) {
	if n.options.Progress != nil {
		n.options.Progress(step)
	}
}

// boot brings the node up as far as containerd.
func (n *Node) boot(ctx context.Context) error {
	n.progress("Booting the node")
	err := n.powerOn(ctx)
	// Without KVM, QEMU 7.2 now and then crashes or hangs early in the guest's boot.
	for retries := 2; err != nil && retries > 0 && (n.running.crashed() || errors.Is(err, errNoAgent)); retries-- {
		n.progress("QEMU has crashed or hung; booting the node again")
		err = n.powerOn(ctx)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	if n.options.Kind == Systemd {
		return n.awaitServices(ctx)
	}
	n.progress("Starting containerd")
	return n.startRuntime(ctx, "")
}

// powerOn starts the machine, and waits for its agent.
func (n *Node) powerOn(ctx context.Context) error {
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	n.running, err = n.machine.boot(theirs, n.LogDir)
	_ = theirs.Close()
	if err != nil {
		return errors.Join(err, ours.Close())
	}
	ctx, cancel := context.WithTimeoutCause(ctx, agentTimeout, errNoAgent)
	defer cancel()
	client, err := agent.Connect(ctx, ours, n.address)
	if err != nil {
		// The last boot's client stays, and tells its callers that the node is down.
		return fmt.Errorf("%w\n%s", cmp.Or(context.Cause(ctx), err), logTail(n.running.log))
	}
	n.agent = client
	return nil
}

func (n *Node) halt() error {
	if n.runtimeConn != nil {
		_ = n.runtimeConn.Close()
	}
	running := n.running
	n.running, n.runtimeConn, n.kubelet = nil, nil, nil
	if running == nil {
		return nil
	}
	return n.machine.halt(running, func() {
		if n.agent != nil {
			n.agent.Close()
		}
	})
}

// Close ends the node and removes all but its logs.
func (n *Node) Close() error {
	for _, listener := range n.forwarded {
		_ = listener.Close()
	}
	err := n.halt()
	if n.ControlPlane != nil && n.options.ControlPlane == nil {
		err = errors.Join(err, n.ControlPlane.Close())
	}
	return errors.Join(err, os.RemoveAll(n.workDir))
}

// Reboot restarts a guest with its disk flushed, and brings back containerd
// and the kubelet. Programs from StartProgram are not started again.
func (n *Node) Reboot(ctx context.Context) error {
	if err := n.agent.Sync(ctx); err != nil {
		return err
	}
	return n.PowerCut(ctx)
}

// PowerCut is Reboot without the flush: what the guest had not yet written to
// its disk is lost.
func (n *Node) PowerCut(ctx context.Context) error {
	if n.options.Kind != Guest {
		return errors.New("only a node of the kind Guest can be reset")
	}
	if err := n.halt(); err != nil {
		return err
	}
	if err := n.boot(ctx); err != nil {
		return err
	}
	return n.StartKubelet(ctx)
}

// ReadFile reads a file on the node.
func (n *Node) ReadFile(ctx context.Context, path string) ([]byte, error) {
	return n.agent.ReadFile(ctx, path)
}

// WriteFile writes a file on the node, and creates the folders above it.
func (n *Node) WriteFile(ctx context.Context, path string, data []byte) error {
	return n.agent.WriteFile(ctx, path, data)
}

// await repeats check until it passes. It gives up when the context ends, or
// when the program that it waits for does.
func await(ctx context.Context, what string, exited <-chan struct{}, log string, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	// Back off, since checks take time from what they wait for.
	for pause := 50 * time.Millisecond; ; pause = min(pause*5/4, time.Second) {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-exited:
			return fmt.Errorf("%s exited:\n%s", what, logTail(log))
		case <-ctx.Done():
			return fmt.Errorf("%s did not start: %w: %w\n%s", what, context.Cause(ctx), err, logTail(log))
		case <-time.After(pause):
		}
	}
}

func openLog(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
}

func logTail(path string) string {
	data, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	lines := strings.SplitAfter(string(data), "\n")
	return strings.Join(lines[max(0, len(lines)-10):], "")
}

package testbed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"syscall"

	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubelettypes "k8s.io/kubelet/pkg/types"
)

// RuntimeSocket is containerd's socket on the node.
const RuntimeSocket = "/run/containerd/containerd.sock"

const (
	containerdConfigPath = "/etc/containerd/config.toml"
	networkConfigPath    = "/etc/cni/net.d/pods.conflist"
)

const containerdConfig = `version = 3

[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "` + BusyboxImage + `"

[plugins."io.containerd.cri.v1.runtime".cni]
use_internal_loopback = true

# Upstream's RuntimeClass specs expect this one.
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.test-handler]
runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.cri.v1.runtime"]
# Neither is possible where the host is itself confined.
restrict_oom_score_adj = true
disable_apparmor = true
`

const networkConfig = `{
  "cniVersion": "0.4.0",
  "name": "pods",
  "plugins": [{
    "type": "ptp",
    "ipam": {"type": "host-local", "subnet": "10.88.0.0/16", "dataDir": "/run/cni", "routes": [{"dst": "0.0.0.0/0"}]}
  }]
}`

// RestartRuntime restarts containerd with more text at the end of its configuration, until the next boot.
// Keys that come before any table are the CRI runtime's.
func (n *Node) RestartRuntime(ctx context.Context, moreConfig string) error {
	if err := errors.Join(n.runtimeConn.Close(), n.containerd.Stop(ctx)); err != nil {
		return err
	}
	return n.startRuntime(ctx, moreConfig)
}

func (n *Node) startRuntime(ctx context.Context, moreConfig string) (err error) {
	if err := errors.Join(
		n.WriteFile(ctx, containerdConfigPath, []byte(containerdConfig+moreConfig)),
		n.WriteFile(ctx, networkConfigPath, []byte(networkConfig)),
	); err != nil {
		return err
	}
	if n.containerd, err = n.StartProgram(ctx, "containerd"); err != nil {
		return err
	}
	return n.awaitRuntime(ctx, n.containerd.exited, n.containerd.log)
}

func (n *Node) awaitRuntime(ctx context.Context, exited <-chan struct{}, log string) (err error) {
	if n.runtimeConn, err = n.DialGRPC(RuntimeSocket); err != nil {
		return err
	}
	n.Runtime = cri.NewRuntimeServiceClient(n.runtimeConn)
	return await(ctx, "containerd", exited, log, func(ctx context.Context) error {
		_, err := n.Runtime.Status(ctx, &cri.StatusRequest{})
		return err
	})
}

// Container is one run of a pod's container. What its methods return is the
// kernel's word, read through the container's own view of /proc and /sys.
type Container struct {
	// ID is the runtime's.
	ID string
	// PID is that of its first process, on the node.
	PID int
	// Annotations are those that the kubelet gave the runtime.
	Annotations map[string]string

	node *Node
}

// Sandboxes lists a pod's sandboxes, ready or not.
func (n *Node) Sandboxes(ctx context.Context, pod types.UID) ([]*cri.PodSandbox, error) {
	list, err := n.Runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{
		LabelSelector: map[string]string{kubelettypes.KubernetesPodUIDLabel: string(pod)},
	}})
	return list.GetItems(), err
}

// Container finds a running container. It needs neither the kubelet nor the API server.
func (n *Node) Container(ctx context.Context, pod types.UID, name string) (*Container, error) {
	list, err := n.Runtime.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
		LabelSelector: map[string]string{
			kubelettypes.KubernetesPodUIDLabel:        string(pod),
			kubelettypes.KubernetesContainerNameLabel: name,
		},
	}})
	if err != nil {
		return nil, err
	}
	if len(list.Containers) != 1 {
		return nil, fmt.Errorf("pod %s has %d running containers named %s", pod, len(list.Containers), name)
	}
	found := list.Containers[0]
	status, err := n.Runtime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: found.Id, Verbose: true})
	if err != nil {
		return nil, err
	}
	var info struct {
		PID int `json:"pid"`
	}
	if err := json.Unmarshal([]byte(status.Info["info"]), &info); err != nil {
		return nil, fmt.Errorf("read the status of container %s: %w", found.Id, err)
	}
	if info.PID == 0 {
		return nil, fmt.Errorf("container %s of pod %s has just stopped", name, pod)
	}
	container := &Container{ID: found.Id, PID: info.PID, Annotations: found.Annotations, node: n}
	// The runtime reports a container as running just before runc's helper
	// becomes its command. In between, the process has no environment at all.
	env, err := container.Env(ctx)
	if err != nil {
		return nil, err
	}
	if _, helper := env["_LIBCONTAINER_INITPIPE"]; helper || len(env) == 0 {
		return nil, fmt.Errorf("container %s of pod %s is not running its command", name, pod)
	}
	return container, nil
}

// ReadFile reads a file as the container sees it, without space around it. The
// path must not lead through /proc/self or an absolute link.
func (c *Container) ReadFile(ctx context.Context, file string) (string, error) {
	return c.Proc(ctx, path.Join("root", file))
}

// Proc reads a file of the container's first process, such as "oom_score_adj".
func (c *Container) Proc(ctx context.Context, file string) (string, error) {
	data, err := c.node.ReadFile(ctx, path.Join("/proc", strconv.Itoa(c.PID), file))
	return strings.TrimSpace(string(data)), err
}

// CPUs lists the CPUs that the container may run on, such as "0-3,8".
func (c *Container) CPUs(ctx context.Context) (string, error) {
	return c.status(ctx, "Cpus_allowed_list")
}

// MemoryNodes lists the NUMA nodes that the container may take memory from.
func (c *Container) MemoryNodes(ctx context.Context) (string, error) {
	return c.status(ctx, "Mems_allowed_list")
}

func (c *Container) status(ctx context.Context, field string) (string, error) {
	status, err := c.Proc(ctx, "status")
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(status) {
		if value, found := strings.CutPrefix(line, field+":"); found {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("the status of process %d has no %s", c.PID, field)
}

// Env is the environment that the container started with.
func (c *Container) Env(ctx context.Context) (map[string]string, error) {
	environ, err := c.Proc(ctx, "environ")
	env := map[string]string{}
	for entry := range strings.SplitSeq(environ, "\x00") {
		if name, value, found := strings.Cut(entry, "="); found {
			env[name] = value
		}
	}
	return env, err
}

// Exec runs a command in the container and returns its standard output. A
// non-zero exit is an error.
func (c *Container) Exec(ctx context.Context, command ...string) (string, error) {
	result, err := c.node.Runtime.ExecSync(ctx, &cri.ExecSyncRequest{ContainerId: c.ID, Cmd: command})
	if err != nil {
		return "", err
	}
	if result.ExitCode != 0 {
		err = fmt.Errorf("%s: exit code %d: %s", strings.Join(command, " "), result.ExitCode, result.Stderr)
	}
	return string(result.Stdout), err
}

// Kill kills the container behind the kubelet's back.
func (c *Container) Kill(ctx context.Context) error {
	return c.node.agent.Signal(ctx, c.PID, syscall.SIGKILL)
}

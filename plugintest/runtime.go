package plugintest

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubelettypes "k8s.io/kubelet/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// instance is one run of a container.
type instance struct {
	id, name  string
	pod       types.UID
	starts    int
	state     runtimeapi.ContainerState
	entries   []state.Entry
	resources *runtimeapi.LinuxContainerResources
	// completed marks an init container that has run since the boot.
	completed bool
}

// runtime keeps containers as containerd does: in an update, a zero means "unchanged".
type runtime struct {
	mu         sync.Mutex
	containers []*instance
	created    int
	calls      int
}

// create adds an instance, and returns its ID.
func (r *runtime) create(c instance) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.created++
	c.id, c.state = fmt.Sprint("container", r.created), runtimeapi.ContainerState_CONTAINER_CREATED
	r.containers = append(r.containers, &c)
	return c.id
}

// change edits the instances that match.
func (r *runtime) change(match func(*instance) bool, edit func(*instance)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.containers {
		if match(c) {
			edit(c)
		}
	}
}

func (r *runtime) remove(match func(*instance) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.containers = slices.DeleteFunc(r.containers, match)
}

func (r *runtime) stopAll() {
	r.change(func(*instance) bool { return true }, func(c *instance) {
		c.state, c.completed = runtimeapi.ContainerState_CONTAINER_EXITED, false
	})
}

// latest returns a copy of a container's newest instance, which is empty if it has had none.
func (r *runtime) latest(pod types.UID, name string) instance {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range slices.Backward(r.containers) {
		if c.pod == pod && c.name == name {
			return *c
		}
	}
	return instance{}
}

func (c instance) running() bool { return c.state == runtimeapi.ContainerState_CONTAINER_RUNNING }

func (r *runtime) callCount() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.calls
}

// call runs one of the manager's calls about a container.
func (r *runtime) call(id string, do func(*instance)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls++
	i := slices.IndexFunc(r.containers, func(c *instance) bool { return c.id == id })
	if i < 0 {
		return status.Errorf(codes.NotFound, "no container %s", id)
	}
	do(r.containers[i])
	return nil
}

func (r *runtime) ContainerStatus(_ context.Context, id string, _ bool) (reply *runtimeapi.ContainerStatusResponse, err error) {
	err = r.call(id, func(c *instance) {
		reply = &runtimeapi.ContainerStatusResponse{Status: &runtimeapi.ContainerStatus{State: c.state, Resources: &runtimeapi.ContainerResources{Linux: proto.CloneOf(c.resources)}}}
	})
	return reply, err
}

func (r *runtime) UpdateContainerResources(_ context.Context, id string, update *runtimeapi.ContainerResources) error {
	return r.call(id, func(c *instance) {
		// Copies of the instance keep the old values.
		c.resources = proto.CloneOf(c.resources)
		proto.Merge(c.resources, update.Linux)
	})
}

func (r *runtime) ListContainers(context.Context, *runtimeapi.ContainerFilter) (list []*runtimeapi.Container, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, c := range r.containers {
		labels := map[string]string{kubelettypes.KubernetesPodUIDLabel: string(c.pod), kubelettypes.KubernetesContainerNameLabel: c.name}
		list = append(list, &runtimeapi.Container{Id: c.id, State: c.state, CreatedAt: int64(i), Labels: labels})
	}
	return list, nil
}

func (r *runtime) ListPodSandbox(context.Context, *runtimeapi.PodSandboxFilter) ([]*runtimeapi.PodSandbox, error) {
	return nil, nil
}

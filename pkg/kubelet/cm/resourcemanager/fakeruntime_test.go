package resourcemanager

import (
	"context"
	"errors"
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

type fakeContainer struct {
	id, name string
	pod      types.UID
	state    runtimeapi.ContainerState
	// birth is what the container was created with.
	birth, resources *runtimeapi.LinuxContainerResources
	entries          []state.Entry
}

// fakeRuntime keeps containers as containerd does: zero means "unchanged" in an update.
type fakeRuntime struct {
	mu         sync.Mutex
	containers []*fakeContainer
	created    int
	// updates lists the container of each update, failed ones too.
	updates        []string
	failingUpdates int
	failingLists   bool
	// stuck holds the pods whose updates hang until the channel is closed, and then take effect.
	stuck map[types.UID]chan struct{}
	// kernel is nil if containers have no cgroups to be seen.
	kernel *fakeKernel
}

func (r *fakeRuntime) with(use func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	use()
}

func (r *fakeRuntime) byID(id string) (*fakeContainer, error) {
	if i := slices.IndexFunc(r.containers, func(c *fakeContainer) bool { return c.id == id }); i >= 0 {
		return r.containers[i], nil
	}
	return nil, status.Error(codes.NotFound, "no such container")
}

// latest returns a copy of a container's newest instance, or nil.
func (r *fakeRuntime) latest(uid types.UID, name string) *fakeContainer {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range slices.Backward(r.containers) {
		if c.pod == uid && c.name == name {
			found := *c
			found.resources = proto.CloneOf(c.resources)
			return &found
		}
	}
	return nil
}

func (r *fakeRuntime) running(uid types.UID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.containers, func(c *fakeContainer) bool {
		return c.pod == uid && c.state == runtimeapi.ContainerState_CONTAINER_RUNNING
	})
}

// stop ends the containers that match.
func (r *fakeRuntime) stop(match func(*fakeContainer) bool) {
	r.with(func() {
		for _, c := range r.containers {
			if match(c) {
				c.state = runtimeapi.ContainerState_CONTAINER_EXITED
				r.kernel.remove(c)
			}
		}
	})
}

func (r *fakeRuntime) updateCount() (count int) {
	r.with(func() { count = len(r.updates) })
	return count
}

func (r *fakeRuntime) ListPodSandbox(context.Context, *runtimeapi.PodSandboxFilter) ([]*runtimeapi.PodSandbox, error) {
	return nil, nil
}

func (r *fakeRuntime) ListContainers(context.Context, *runtimeapi.ContainerFilter) (list []*runtimeapi.Container, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failingLists {
		return nil, errors.New("the runtime is down")
	}
	for i, c := range r.containers {
		list = append(list, &runtimeapi.Container{Id: c.id, State: c.state, CreatedAt: int64(i), Labels: map[string]string{kubelettypes.KubernetesPodUIDLabel: string(c.pod), kubelettypes.KubernetesContainerNameLabel: c.name}})
	}
	return list, nil
}

func (r *fakeRuntime) ContainerStatus(_ context.Context, id string, _ bool) (*runtimeapi.ContainerStatusResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c, err := r.byID(id)
	if err != nil {
		return nil, err
	}
	return &runtimeapi.ContainerStatusResponse{Status: &runtimeapi.ContainerStatus{State: c.state, Resources: &runtimeapi.ContainerResources{Linux: proto.CloneOf(c.resources)}}}, nil
}

// stall makes a pod's updates hang, until the function that it returns is called.
func (r *fakeRuntime) stall(uid types.UID) (resume func()) {
	resumed := make(chan struct{})
	r.with(func() { r.stuck[uid] = resumed })
	return func() {
		r.with(func() { delete(r.stuck, uid) })
		close(resumed)
	}
}

func (r *fakeRuntime) UpdateContainerResources(ctx context.Context, id string, resources *runtimeapi.ContainerResources) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.updates = append(r.updates, id)
	c, err := r.byID(id)
	if err != nil {
		return err
	}
	if resumed := r.stuck[c.pod]; resumed != nil {
		r.mu.Unlock()
		select {
		case <-resumed:
		case <-ctx.Done():
		}
		if r.mu.Lock(); ctx.Err() != nil {
			return status.FromContextError(ctx.Err()).Err()
		}
	}
	if r.failingUpdates > 0 {
		r.failingUpdates--
		return errors.New("runc failed")
	}
	proto.Merge(c.resources, resources.Linux)
	r.kernel.write(c)
	return nil
}

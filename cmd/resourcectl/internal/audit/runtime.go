package audit

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubelettypes "k8s.io/kubelet/pkg/types"
)

var (
	// belowPod matches both drivers' paths, up to the first cgroup in a pod's.
	belowPod    = regexp.MustCompile(`kubepods.*?[/-]pod([0-9a-f_-]{32,36})(?:\.slice)?/([^/]+)`)
	containerID = regexp.MustCompile(`[0-9a-f]{64}`)
)

// containerOf returns the container or sandbox that a cgroup belongs to, if any.
func containerOf(c cgroup) (podUID, id string, found bool) {
	match := belowPod.FindStringSubmatch(c.path)
	// CRI-O keeps its monitors in their pods' cgroups.
	if match == nil || strings.Contains(match[2], "conmon") {
		return "", "", false
	}
	if id = containerID.FindString(match[2]); id == "" {
		id = match[2]
	}
	return strings.ReplaceAll(match[1], "_", "-"), id, true
}

// identity is what the runtime says of a container or a sandbox.
type identity struct {
	Name
	sandbox, running bool
	// starting means that only the runtime's own helper can be in its cgroup.
	starting bool
}

// identities returns them by ID. The runtime is asked for names only, never for CPUs.
func identities(ctx context.Context, runtime cri.RuntimeServiceClient) (map[string]identity, error) {
	sandboxes, err := runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoRuntime, err)
	}
	containers, err := runtime.ListContainers(ctx, &cri.ListContainersRequest{})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoRuntime, err)
	}
	all := map[string]identity{}
	for _, sandbox := range sandboxes.GetItems() {
		ready := sandbox.GetState() == cri.PodSandboxState_SANDBOX_READY
		all[sandbox.GetId()] = identity{Name: nameOf(sandbox.GetLabels()), sandbox: true, running: ready, starting: !ready}
	}
	for _, container := range containers.GetContainers() {
		state := container.GetState()
		name := nameOf(container.GetLabels())
		name.Container = container.GetMetadata().GetName()
		all[container.GetId()] = identity{
			Name: name, running: state == cri.ContainerState_CONTAINER_RUNNING, starting: state == cri.ContainerState_CONTAINER_CREATED,
		}
	}
	return all, nil
}

func nameOf(labels map[string]string) Name {
	return Name{
		Namespace: labels[kubelettypes.KubernetesPodNamespaceLabel],
		Pod:       labels[kubelettypes.KubernetesPodNameLabel],
		PodUID:    labels[kubelettypes.KubernetesPodUIDLabel],
	}
}

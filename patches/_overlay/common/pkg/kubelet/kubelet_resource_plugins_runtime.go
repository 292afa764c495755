/*
Copyright The Kubernetes Authors.

Licensed under the Apache License, Version 2.0 (the "License");
you may not use this file except in compliance with the License.
You may obtain a copy of the License at

    http://www.apache.org/licenses/LICENSE-2.0

Unless required by applicable law or agreed to in writing, software
distributed under the License is distributed on an "AS IS" BASIS,
WITHOUT WARRANTIES OR CONDITIONS OF ANY KIND, either express or implied.
See the License for the specific language governing permissions and
limitations under the License.
*/

package kubelet

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	internalapi "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubelettypes "k8s.io/kubelet/pkg/types"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager"
)

// withResourcePluginValues keeps the kubelet's own runtime calls from racing
// with the resource manager's, or undoing them.
func (kl *Kubelet) withResourcePluginValues(runtime internalapi.RuntimeService) internalapi.RuntimeService {
	if host, enabled := kl.containerManager.(cm.ResourcePluginHost); enabled {
		return &resourcePluginRuntime{RuntimeService: runtime, manager: host.ResourceManager(), kubelet: kl}
	}
	return runtime
}

type resourcePluginRuntime struct {
	internalapi.RuntimeService
	manager *resourcemanager.Manager
	kubelet *Kubelet
}

func (r *resourcePluginRuntime) StartContainer(ctx context.Context, containerID string) error {
	// A start that times out may still have happened.
	defer r.manager.Started(containerID)
	return r.RuntimeService.StartContainer(ctx, containerID)
}

func (r *resourcePluginRuntime) UpdateContainerResources(ctx context.Context, containerID string, resources *runtimeapi.ContainerResources) error {
	return r.manager.Update(containerID, resources.GetLinux(), func() error {
		return r.RuntimeService.UpdateContainerResources(ctx, containerID, resources)
	})
}

// ContainerStatus hides a plugin's CPU shares. The kubelet would report them as the
// container's CPU request, which the scheduler and admission take off the node's capacity.
func (r *resourcePluginRuntime) ContainerStatus(ctx context.Context, containerID string, verbose bool) (*runtimeapi.ContainerStatusResponse, error) {
	response, err := r.RuntimeService.ContainerStatus(ctx, containerID, verbose)
	labels, resources := response.GetStatus().GetLabels(), response.GetStatus().GetResources().GetLinux()
	pod, container := types.UID(kubelettypes.GetPodUID(labels)), kubelettypes.GetContainerName(labels)
	if resources != nil && r.manager.SetsCPUShares(pod, container) {
		// With no shares, the kubelet falls back on what it reported last.
		resources.CpuShares = 0
		if allocated, found := r.kubelet.allocationManager.GetContainerResourceAllocation(pod, container); found {
			resources.CpuShares = int64(cm.MilliCPUToShares(allocated.Requests.Cpu().MilliValue()))
		}
	}
	return response, err
}

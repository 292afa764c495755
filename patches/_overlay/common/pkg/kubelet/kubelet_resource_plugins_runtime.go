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

	internalapi "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager"
)

// withResourcePluginValues keeps the kubelet's own runtime calls from racing
// with the resource manager's, or undoing them.
func (kl *Kubelet) withResourcePluginValues(runtime internalapi.RuntimeService) internalapi.RuntimeService {
	if host, enabled := kl.containerManager.(cm.ResourcePluginHost); enabled {
		return &resourcePluginRuntime{RuntimeService: runtime, manager: host.ResourceManager()}
	}
	return runtime
}

type resourcePluginRuntime struct {
	internalapi.RuntimeService
	manager *resourcemanager.Manager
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

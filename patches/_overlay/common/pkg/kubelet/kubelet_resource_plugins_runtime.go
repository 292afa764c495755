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
	"maps"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"
	internalapi "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager"
	kubepod "k8s.io/kubernetes/pkg/kubelet/pod"
)

// withResourcePluginValues keeps the kubelet's own runtime calls from racing
// with the resource manager's, or undoing them.
func (kl *Kubelet) withResourcePluginValues(runtime internalapi.RuntimeService) internalapi.RuntimeService {
	if host, enabled := kl.containerManager.(cm.ResourcePluginHost); enabled {
		return &resourcePluginRuntime{RuntimeService: runtime, manager: host.ResourceManager(), pods: kl.podManager}
	}
	return runtime
}

type resourcePluginRuntime struct {
	internalapi.RuntimeService
	manager *resourcemanager.Manager
	pods    kubepod.Manager
}

func (r *resourcePluginRuntime) RunPodSandbox(ctx context.Context, config *runtimeapi.PodSandboxConfig, runtimeHandler string) (string, error) {
	if pod, found := r.pods.GetPodByUID(types.UID(config.GetMetadata().GetUid())); found {
		if err := r.manager.PreSandbox(pod); err != nil {
			return "", err
		}
	}
	return r.RuntimeService.RunPodSandbox(ctx, r.annotated(config), runtimeHandler)
}

// CreateContainer repeats the sandbox's annotations, since runtimes read the pod's classes from this copy.
func (r *resourcePluginRuntime) CreateContainer(ctx context.Context, sandboxID string, config *runtimeapi.ContainerConfig, sandbox *runtimeapi.PodSandboxConfig) (string, error) {
	return r.RuntimeService.CreateContainer(ctx, sandboxID, config, r.annotated(sandbox))
}

// annotated returns a sandbox's configuration with the plugins' annotations beneath the pod's own.
func (r *resourcePluginRuntime) annotated(config *runtimeapi.PodSandboxConfig) *runtimeapi.PodSandboxConfig {
	annotations := r.manager.SandboxAnnotations(types.UID(config.GetMetadata().GetUid()))
	if len(annotations) == 0 {
		return config
	}
	maps.Copy(annotations, config.Annotations)
	config = proto.CloneOf(config)
	config.Annotations = annotations
	return config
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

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

package cm

import (
	"context"
	"time"

	cadvisorapi "github.com/google/cadvisor/lib/model"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
)

// This file fits the resource manager to the signatures that Kubernetes has from 1.37 on.

type machineInfo = cadvisorapi.MachineInfo

func (cm *pluginContainerManager) addHintProvider() {
	cm.topologyManager.AddHintProvider(cm.logger, resourcePluginHintProvider{cm.manager, cm.topologyManager})
}

func (cm *pluginContainerManager) deviceResources() sets.Set[string] {
	return sets.KeySet(cm.deviceManager.GetAllocatableDevices(cm.logger))
}

func (cm *pluginContainerManager) podHasExclusiveCPUs(pod *v1.Pod) bool {
	return cm.PodHasExclusiveCPUs(cm.logger, pod)
}

func (cm *pluginContainerManager) PodHasExclusiveCPUs(logger klog.Logger, pod *v1.Pod) bool {
	return cm.manager.LiftsQuota(pod.UID) || cm.containerManagerImpl.PodHasExclusiveCPUs(logger, pod)
}

func (cm *pluginContainerManager) GetDevicePluginResourceCapacity(logger klog.Logger) (v1.ResourceList, v1.ResourceList, []string) {
	return cm.addCapacity(cm.containerManagerImpl.GetDevicePluginResourceCapacity(logger))
}

func (cm *pluginContainerManager) GetAllocateResourcesPodAdmitHandler(logger klog.Logger) lifecycle.PodAdmitHandler {
	return resourcePluginAdmitHandler{cm, cm.containerManagerImpl.GetAllocateResourcesPodAdmitHandler(logger)}
}

func (cm *pluginContainerManager) InternalContainerLifecycle(logger klog.Logger) InternalContainerLifecycle {
	return resourcePluginLifecycle{cm.containerManagerImpl.InternalContainerLifecycle(logger), cm.manager}
}

func (h resourcePluginAdmitHandler) Admit(ctx context.Context, attrs *lifecycle.PodAdmitAttributes) lifecycle.PodAdmitResult {
	return h.admit(ctx, attrs, func(handler lifecycle.PodAdmitHandler, attrs *lifecycle.PodAdmitAttributes) lifecycle.PodAdmitResult {
		return handler.Admit(ctx, attrs)
	})
}

func (p resourcePluginHintProvider) GetTopologyHints(_ klog.Logger, pod *v1.Pod, container *v1.Container, _ lifecycle.Operation) map[string][]topologymanager.TopologyHint {
	return topologyHints(p.manager.Hints(pod.UID, container.Name))
}

func (p resourcePluginHintProvider) GetPodTopologyHints(_ klog.Logger, pod *v1.Pod, _ lifecycle.Operation) map[string][]topologymanager.TopologyHint {
	return topologyHints(p.manager.Hints(pod.UID, ""))
}

func (p resourcePluginHintProvider) Allocate(ctx context.Context, pod *v1.Pod, container *v1.Container, _ lifecycle.Operation) error {
	p.aligned(klog.FromContext(ctx), pod, *container)
	return nil
}

func (p resourcePluginHintProvider) AllocatePod(logger klog.Logger, pod *v1.Pod, _ lifecycle.Operation) error {
	p.aligned(logger, pod, pod.Spec.InitContainers...)
	p.aligned(logger, pod, pod.Spec.Containers...)
	return nil
}

func (p resourcePluginHintProvider) aligned(logger klog.Logger, pod *v1.Pod, containers ...v1.Container) {
	for _, container := range containers {
		affinity := p.store.GetAffinity(logger, string(pod.UID), container.Name)
		p.manager.Aligned(pod.UID, container.Name, affinity.Plain())
	}
}

func (h resourcePluginHandler) ValidatePlugin(_ context.Context, name, endpoint string, versions []string) error {
	return h.manager.ValidatePlugin(name, endpoint, versions)
}

func (h resourcePluginHandler) RegisterPlugin(_ context.Context, name, endpoint string, _ []string, _ *time.Duration) error {
	return h.manager.RegisterPlugin(name, endpoint)
}

func (h resourcePluginHandler) DeRegisterPlugin(_ context.Context, name, endpoint string) {
	h.manager.DeregisterPlugin(name, endpoint)
}

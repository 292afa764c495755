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

	cadvisorapi "github.com/google/cadvisor/info/v1"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
)

// This file fits the resource manager to the interfaces of Kubernetes 1.36.

type machineInfo = cadvisorapi.MachineInfo

func (cm *pluginContainerManager) addHintProvider() {
	cm.topologyManager.AddHintProvider(cm.logger, resourcePluginHintProvider{cm.manager, cm.topologyManager})
}

func (cm *pluginContainerManager) deviceResources() sets.Set[string] {
	return sets.KeySet(cm.deviceManager.GetAllocatableDevices())
}

func (cm *pluginContainerManager) podCgroupConfig(pod *v1.Pod, enforceCPULimits bool, cpuPeriod uint64) *ResourceConfig {
	return ResourceConfigForPod(pod, enforceCPULimits, cpuPeriod, false, cm.MemoryReservationPolicy)
}

func (cm *pluginContainerManager) podHasExclusiveCPUs(pod *v1.Pod) bool {
	return cm.PodHasExclusiveCPUs(pod)
}

func (cm *pluginContainerManager) PodHasExclusiveCPUs(pod *v1.Pod) bool {
	return cm.manager.LiftsQuota(pod.UID) || cm.containerManagerImpl.PodHasExclusiveCPUs(pod)
}

func (cm *pluginContainerManager) GetDevicePluginResourceCapacity() (v1.ResourceList, v1.ResourceList, []string) {
	return cm.addCapacity(cm.containerManagerImpl.GetDevicePluginResourceCapacity())
}

func (cm *pluginContainerManager) GetAllocateResourcesPodAdmitHandler() lifecycle.PodAdmitHandler {
	return resourcePluginAdmitHandler{cm, cm.containerManagerImpl.GetAllocateResourcesPodAdmitHandler()}
}

func (cm *pluginContainerManager) InternalContainerLifecycle() InternalContainerLifecycle {
	return resourcePluginLifecycle{cm.containerManagerImpl.InternalContainerLifecycle(), cm.manager}
}

type resourcePluginAdmitHandler struct {
	cm       *pluginContainerManager
	topology lifecycle.PodAdmitHandler
}

func (h resourcePluginAdmitHandler) Admit(attrs *lifecycle.PodAdmitAttributes) lifecycle.PodAdmitResult {
	// Plugins hear of a resize only after every other handler has accepted it.
	if attrs.Operation == lifecycle.ResizeOperation {
		return h.topology.Admit(attrs)
	}
	return h.cm.admit(klog.NewContext(context.TODO(), h.cm.logger), attrs.Pod, func() lifecycle.PodAdmitResult { return h.topology.Admit(attrs) })
}

type resourcePluginHintProvider struct {
	manager *resourcemanager.Manager
	store   topologymanager.Store
}

func (p resourcePluginHintProvider) GetTopologyHints(pod *v1.Pod, container *v1.Container) map[string][]topologymanager.TopologyHint {
	return topologyHints(p.manager.Hints(pod.UID, container.Name))
}

func (p resourcePluginHintProvider) GetPodTopologyHints(pod *v1.Pod) map[string][]topologymanager.TopologyHint {
	return topologyHints(p.manager.Hints(pod.UID, ""))
}

func (p resourcePluginHintProvider) Allocate(pod *v1.Pod, container *v1.Container) error {
	p.aligned(pod, *container)
	return nil
}

func (p resourcePluginHintProvider) AllocatePod(pod *v1.Pod) error {
	p.aligned(pod, pod.Spec.InitContainers...)
	p.aligned(pod, pod.Spec.Containers...)
	return nil
}

func (p resourcePluginHintProvider) aligned(pod *v1.Pod, containers ...v1.Container) {
	for _, container := range containers {
		affinity := p.store.GetAffinity(string(pod.UID), container.Name)
		p.manager.Aligned(pod.UID, container.Name, affinity.Plain())
	}
}

type resourcePluginHandler struct {
	manager *resourcemanager.Manager
}

func (h resourcePluginHandler) ValidatePlugin(name, endpoint string, versions []string) error {
	return h.manager.ValidatePlugin(name, endpoint, versions)
}

func (h resourcePluginHandler) RegisterPlugin(name, endpoint string, _ []string, _ *time.Duration) error {
	return h.manager.RegisterPlugin(name, endpoint)
}

func (h resourcePluginHandler) DeRegisterPlugin(name, endpoint string) {
	h.manager.DeregisterPlugin(name, endpoint)
}

type resourcePluginLifecycle struct {
	InternalContainerLifecycle
	manager *resourcemanager.Manager
}

func (l resourcePluginLifecycle) PreCreateContainer(logger klog.Logger, pod *v1.Pod, container *v1.Container, containerConfig *runtimeapi.ContainerConfig) error {
	if err := l.InternalContainerLifecycle.PreCreateContainer(logger, pod, container, containerConfig); err != nil {
		return err
	}
	return l.manager.PreCreate(pod, container.Name, containerConfig.Linux.Resources)
}

func (l resourcePluginLifecycle) PreStartContainer(logger klog.Logger, pod *v1.Pod, container *v1.Container, containerID string) error {
	if err := l.InternalContainerLifecycle.PreStartContainer(logger, pod, container, containerID); err != nil {
		return err
	}
	return l.manager.PreStart(pod, container.Name, containerID)
}

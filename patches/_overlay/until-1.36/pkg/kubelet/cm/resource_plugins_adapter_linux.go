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
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
)

// This file fits the resource manager to the signatures that Kubernetes has before 1.37.

type machineInfo = cadvisorapi.MachineInfo

func (cm *pluginContainerManager) addHintProvider() {
	cm.topologyManager.AddHintProvider(cm.logger, resourcePluginHintProvider{cm.manager, cm.topologyManager})
}

func (cm *pluginContainerManager) deviceResources() sets.Set[string] {
	return sets.KeySet(cm.deviceManager.GetAllocatableDevices())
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

func (h resourcePluginAdmitHandler) Admit(attrs *lifecycle.PodAdmitAttributes) lifecycle.PodAdmitResult {
	return h.admit(klog.NewContext(context.TODO(), h.cm.logger), attrs, lifecycle.PodAdmitHandler.Admit)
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

func (h resourcePluginHandler) ValidatePlugin(name, endpoint string, versions []string) error {
	return h.manager.ValidatePlugin(name, endpoint, versions)
}

func (h resourcePluginHandler) RegisterPlugin(name, endpoint string, _ []string, _ *time.Duration) error {
	return h.manager.RegisterPlugin(name, endpoint)
}

func (h resourcePluginHandler) DeRegisterPlugin(name, endpoint string) {
	h.manager.DeregisterPlugin(name, endpoint)
}

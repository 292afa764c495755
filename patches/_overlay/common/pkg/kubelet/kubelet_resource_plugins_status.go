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
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/kubernetes/pkg/features"
	pluginapi "k8s.io/kubernetes/pkg/kubelet/apis/resourceplugin/v1alpha1"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager"
	kubecontainer "k8s.io/kubernetes/pkg/kubelet/container"
	"k8s.io/kubernetes/pkg/kubelet/status"
)

// withResourcePluginStatus keeps plugins' cgroup values out of pods' statuses.
//
// The kubelet works out the resources in a status from cgroup values, and repeats
// the last status for a limit that is off. So a plugin's shares would become a
// request, which the scheduler counts, and a lifted quota would hide a resize.
// Resizing itself goes by the kubelet's record of what it sent, not by the status.
func (kl *Kubelet) withResourcePluginStatus(statuses status.Manager) status.Manager {
	if host, enabled := kl.containerManager.(cm.ResourcePluginHost); enabled {
		return &resourcePluginStatus{Manager: statuses, plugins: host.ResourceManager()}
	}
	return statuses
}

type resourcePluginStatus struct {
	status.Manager
	plugins *resourcemanager.Manager
}

// withAllocated returns a copy of a pod's status that has the allocated quantity
// wherever a plugin sets the cgroup value. Pod workers pass the pod as allocated.
func (s *resourcePluginStatus) withAllocated(pod *v1.Pod, original v1.PodStatus) v1.PodStatus {
	podStatus := original.DeepCopy()
	for _, statuses := range [][]v1.ContainerStatus{podStatus.InitContainerStatuses, podStatus.ContainerStatuses} {
		for _, container := range statuses {
			if spec := kubecontainer.GetContainerSpec(pod, container.Name); spec != nil && container.Resources != nil {
				s.restoreContainer(pod.UID, spec, container.Resources)
			}
		}
	}
	// The quota is the only value of the pod's own cgroup that a plugin can change.
	if podStatus.Resources != nil && s.plugins.LiftsQuota(pod.UID) {
		limits := resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{
			SkipPodLevelResources: !utilfeature.DefaultFeatureGate.Enabled(features.PodLevelResources),
		})
		restoreQuantity(podStatus.Resources.Limits, limits, v1.ResourceCPU)
	}
	return *podStatus
}

func (s *resourcePluginStatus) restoreContainer(pod types.UID, allocated *v1.Container, reported *v1.ResourceRequirements) {
	pluginSets := func(property string) bool { return s.plugins.Sets(pod, allocated.Name, property) }
	if pluginSets(pluginapi.PropertyCPUShares) {
		restoreQuantity(reported.Requests, allocated.Resources.Requests, v1.ResourceCPU)
	}
	if pluginSets(pluginapi.PropertyCPUQuota) || pluginSets(pluginapi.PropertyCPUPeriod) {
		restoreQuantity(reported.Limits, allocated.Resources.Limits, v1.ResourceCPU)
	}
	if pluginSets(pluginapi.PropertyMemoryLimitInBytes) {
		restoreQuantity(reported.Limits, allocated.Resources.Limits, v1.ResourceMemory)
	}
}

func restoreQuantity(reported, allocated v1.ResourceList, name v1.ResourceName) {
	if quantity, found := allocated.DeepCopy()[name]; found && reported != nil {
		reported[name] = quantity
	} else {
		delete(reported, name)
	}
}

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
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager/numa"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
)

// plainMerge merges the plugins' hints, by resource, outside admission.
type plainMerge = func(hints map[string][]numa.Hint) (numa.Hint, bool)

func mergeUnder(logger klog.Logger, policy topologymanager.Policy) plainMerge {
	return func(hints map[string][]numa.Hint) (numa.Hint, bool) {
		affinity, admit := policy.Merge(logger, []map[string][]topologymanager.TopologyHint{topologyHints(hints)})
		return affinity.Plain(), admit
	}
}

// steer lets the resource manager decide the topology manager's merges.
func (cm *pluginContainerManager) steer(policies topologymanager.Policies) {
	steering := topologymanager.Steering{Policies: policies, Scope: cm.TopologyManagerScope, ProviderName: cm.providerName, Merge: cm.manager.Merge}
	cm.unaligned = steering.Steer(cm.topologyManager)
}

func (cm *pluginContainerManager) providerName(provider topologymanager.HintProvider) string {
	switch any(provider) {
	case cm.deviceManager:
		return "device plugin"
	case cm.cpuManager:
		return "static CPU manager"
	case cm.memoryManager:
		return "static memory manager"
	}
	return resourcemanager.PluginsProvider
}

// unplace frees what the static managers gave a pod that has no container yet. They
// release only by a container's ID, so each container is given one for the moment.
func (cm *pluginContainerManager) unplace(pod *v1.Pod) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		id := "unplaced-" + string(pod.UID) + "-" + container.Name
		for _, manager := range []interface {
			AddContainer(klog.Logger, *v1.Pod, *v1.Container, string)
			RemoveContainer(klog.Logger, string) error
		}{cm.cpuManager, cm.memoryManager} {
			manager.AddContainer(cm.logger, pod, &container, id)
			if err := manager.RemoveContainer(cm.logger, id); err != nil {
				cm.logger.Error(err, "Could not take back a container's placement", "pod", klog.KObj(pod), "containerName", container.Name)
			}
		}
	}
}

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
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// NewPodContainerManager has the pod's cgroup see the PodHasExclusiveCPUs of this type.
func (cm *pluginContainerManager) NewPodContainerManager() PodContainerManager {
	podManager := cm.containerManagerImpl.NewPodContainerManager()
	impl, ok := podManager.(*podContainerManagerImpl)
	if !ok {
		return podManager
	}
	impl.podContainerManager = cm
	return resourcePluginPodManager{impl, cm}
}

// podQuota returns the configuration that has the pod's CFS quota, or nil if it has no CPU limit.
func (cm *pluginContainerManager) podQuota(pod *v1.Pod) *ResourceConfig {
	limited := cm.podCgroupConfig(pod, cm.EnforceCPULimits && !cm.podHasExclusiveCPUs(pod), uint64(cm.CPUCFSQuotaPeriod/time.Microsecond))
	if limited == nil || limited.CPUQuota == nil {
		return nil
	}
	// An update sets the limit of every huge page size that it leaves out to zero.
	return &ResourceConfig{CPUQuota: limited.CPUQuota, CPUPeriod: limited.CPUPeriod, HugePageLimit: limited.HugePageLimit}
}

func (cm *pluginContainerManager) syncPodQuota(pod *v1.Pod) error {
	if update := cm.podQuota(pod); update != nil {
		return cm.NewPodContainerManager().SetPodCgroupConfig(cm.logger, pod, update)
	}
	return nil
}

type resourcePluginPodManager struct {
	PodContainerManager
	cm *pluginContainerManager
}

// GetPodCgroupConfig shows a lifted quota that is to be restored as just above the new one.
// A resize would take -1 for less, and so set the pod's quota before its containers',
// which cgroup v1 refuses while one of theirs is higher.
func (m resourcePluginPodManager) GetPodCgroupConfig(pod *v1.Pod, resource v1.ResourceName) (*ResourceConfig, error) {
	current, err := m.PodContainerManager.GetPodCgroupConfig(pod, resource)
	if err != nil || current == nil || ptr.Deref(current.CPUQuota, 0) >= 0 {
		return current, err
	}
	if due := m.cm.podQuota(pod); due != nil && *due.CPUQuota > 0 {
		current.CPUQuota = ptr.To(*due.CPUQuota + 1)
	}
	return current, nil
}

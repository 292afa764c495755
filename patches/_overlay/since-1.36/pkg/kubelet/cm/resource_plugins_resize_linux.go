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
	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
)

func (cm *pluginContainerManager) isResize(attrs *lifecycle.PodAdmitAttributes) bool {
	return attrs.Operation != lifecycle.AddOperation
}

func (cm *pluginContainerManager) podCgroupConfig(pod *v1.Pod, enforceCPULimits bool, cpuPeriod uint64) *ResourceConfig {
	return ResourceConfigForPod(pod, enforceCPULimits, cpuPeriod, false, cm.MemoryReservationPolicy)
}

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
	"testing"

	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager/wrappertest"
)

func TestResourcePluginContainerManagerKnowsEveryMethod(t *testing.T) {
	wrappertest.Check[ContainerManager, *pluginContainerManager](t, wrappertest.Methods{
		Overridden: `GetAllocateResourcesPodAdmitHandler GetDevicePluginResourceCapacity GetPluginRegistrationHandlers GetResources
			InternalContainerLifecycle NewPodContainerManager PodHasExclusiveCPUs Start UnprepareDynamicResources UpdatePluginResources`,
		PassedThrough: `AllocationMode ContainerHasExclusiveCPUs GetAllocatableCPUs GetAllocatableDevices GetAllocatableMemory GetCPUs GetCapacity
			GetDevices GetDynamicResources GetHealthCheckers GetMemory GetMountedSubsystems GetNodeAllocatableAbsolute
			GetNodeAllocatableReservation GetNodeConfig GetPodCPUs GetPodCgroupRoot GetPodMemory GetQOSContainersInfo
			PodMightNeedToUnprepareResources PrepareDynamicResources ShouldResetExtendedResourceCapacity Status SystemCgroupsLimit
			UpdateAllocatedDevices UpdateAllocatedResourcesStatus UpdateQOSCgroups Updates`,
	})
}

func TestResourcePluginLifecycleKnowsEveryMethod(t *testing.T) {
	wrappertest.Check[InternalContainerLifecycle, resourcePluginLifecycle](t, wrappertest.Methods{
		Overridden:    `PreCreateContainer PreStartContainer`,
		PassedThrough: `PostStopContainer`,
	})
}

func TestResourcePluginPodManagerKnowsEveryMethod(t *testing.T) {
	wrappertest.Check[PodContainerManager, resourcePluginPodManager](t, wrappertest.Methods{
		Overridden: `GetPodCgroupConfig`,
		PassedThrough: `Destroy EnsureExists Exists GetAllPodsFromCgroups GetPodCgroupMemoryUsage GetPodContainerName IsPodCgroup
			ReduceCPULimits SetPodCgroupConfig`,
	})
}

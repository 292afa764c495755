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
	"testing"

	internalapi "k8s.io/cri-api/pkg/apis"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager/wrappertest"
	"k8s.io/kubernetes/pkg/kubelet/status"
	"k8s.io/kubernetes/pkg/kubelet/volumemanager"
)

func TestResourcePluginRuntimeKnowsEveryMethod(t *testing.T) {
	// Nothing in the kubelet calls RestorePod, which would make containers without their grants.
	wrappertest.Check[internalapi.RuntimeService, *resourcePluginRuntime](t, wrappertest.Methods{
		Overridden: `CreateContainer RunPodSandbox StartContainer UpdateContainerResources`,
		PassedThrough: `Attach CheckpointContainer CheckpointPod Close ContainerStats ContainerStatus Exec ExecSync GetContainerEvents
			ListContainerStats ListContainers ListMetricDescriptors ListPodSandbox ListPodSandboxMetrics ListPodSandboxStats
			PodSandboxStats PodSandboxStatus PortForward RemoveContainer RemovePodSandbox ReopenContainerLog RestorePod RuntimeConfig
			Status StopContainer StopPodSandbox UpdatePodSandboxResources UpdateRuntimeConfig Version`,
	})
}

func TestResourcePluginStatusKnowsEveryMethod(t *testing.T) {
	wrappertest.Check[status.Manager, *resourcePluginStatus](t, wrappertest.Methods{
		Overridden: `SetPodStatus`,
		// Only 1.35 needs the last one overridden.
		PassedThrough: `AddPodUpdateNotifier BackfillPodResizeConditions ClearPodResizeInProgressCondition ClearPodResizePendingCondition
			ClearSchedulerEvaluationCompletedCondition GetPodResizeConditions GetPodStatus IsPodResizeDeferred IsPodResizeInfeasible
			RemoveOrphanedStatuses SetContainerReadiness SetContainerStartup SetPodResizeInProgressCondition SetPodVolumeHealth
			ShouldClearSchedulerEvaluationCompleted Start TerminatePod SetPodResizePendingCondition`,
	})
}

func TestResourcePluginVolumesKnowEveryMethod(t *testing.T) {
	wrappertest.Check[volumemanager.VolumeManager, resourcePluginVolumes](t, wrappertest.Methods{
		Overridden: `WaitForAttachAndMount`,
		PassedThrough: `EffectiveEphemeralVolumeLimit GetExtraSupplementalGroupsForPod GetMountedVolumesForPod GetPodVolumeStatuses
			GetPossiblyMountedVolumesForPod GetVolumesInUse HasPossiblyMountedVolumesForPod MarkVolumesAsReportedInUse
			ReconcilerStatesHasBeenSynced ResizeEphemeralVolume Run VolumeIsAttached WaitForAllPodsUnmount WaitForUnmount`,
	})
}

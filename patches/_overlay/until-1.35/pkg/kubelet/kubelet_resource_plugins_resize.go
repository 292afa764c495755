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
	"errors"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
)

// isResize has to infer the operation, which this release does not name.
func (a *resourcePluginAdmission) isResize(attrs *lifecycle.PodAdmitAttributes) (bool, error) {
	if a.manager.Admitted(attrs.Pod.UID) {
		return true, nil
	}
	if a.kubelet.podWorkers.IsPodTerminationRequested(attrs.Pod.UID) || podutil.IsPodPhaseTerminal(attrs.Pod.Status.Phase) {
		// Such a pod is never added, so this is the retry of a resize that was still pending when it stopped.
		return true, errors.New("the pod has stopped")
	}
	return false, nil
}

func (s *resourcePluginStatus) SetPodStatus(logger klog.Logger, pod *v1.Pod, status v1.PodStatus) {
	s.Manager.SetPodStatus(logger, pod, s.withAllocated(pod, status))
}

// SetPodResizePendingCondition brings back the reason that this release drops: it defers whatever an admit handler refuses.
func (s *resourcePluginStatus) SetPodResizePendingCondition(podUID types.UID, reason, message string, observedGeneration int64) bool {
	if strings.HasPrefix(message, resourcemanager.ErrInfeasible.Error()) {
		reason = v1.PodReasonInfeasible
	}
	return s.Manager.SetPodResizePendingCondition(podUID, reason, message, observedGeneration)
}

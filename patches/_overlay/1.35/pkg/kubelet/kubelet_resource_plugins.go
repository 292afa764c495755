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
	"context"

	v1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
)

// withResourcePluginAdmission wraps the admit handlers, and lets the resource
// manager fail a pod that it had to admit before a plugin could answer.
func (kl *Kubelet) withResourcePluginAdmission(handlers lifecycle.PodAdmitHandlers) lifecycle.PodAdmitHandlers {
	host, enabled := kl.containerManager.(cm.ResourcePluginHost)
	if !enabled {
		return handlers
	}
	host.OnResizePossible(func(context.Context) { kl.allocationManager.RetryPendingResizes("resource_plugin_changed") })
	admission := &resourcePluginAdmission{manager: host.ResourceManager(), handlers: handlers, kubelet: kl}
	kl.AddPodSyncHandler(admission)
	return lifecycle.PodAdmitHandlers{admission}
}

// resourcePluginAdmission tells the resource manager how an admission ends,
// which no single handler gets to know.
type resourcePluginAdmission struct {
	manager  *resourcemanager.Manager
	handlers lifecycle.PodAdmitHandlers
	kubelet  *Kubelet
}

func (a *resourcePluginAdmission) Admit(attrs *lifecycle.PodAdmitAttributes) lifecycle.PodAdmitResult {
	// This release does not say which operation it admits.
	resizing := a.manager.Admitted(attrs.Pod.UID)
	if !resizing && (a.kubelet.podWorkers.IsPodTerminationRequested(attrs.Pod.UID) || podutil.IsPodPhaseTerminal(attrs.Pod.Status.Phase)) {
		// Such a pod is never added, so this is the retry of a resize that was still pending when it stopped.
		return lifecycle.PodAdmitResult{Reason: v1.PodReasonDeferred, Message: "the pod has stopped"}
	}
	for _, handler := range a.handlers {
		if result := handler.Admit(attrs); !result.Admit {
			if !resizing {
				a.manager.Withdraw(attrs.Pod.UID)
			}
			return result
		}
	}
	if resizing {
		if err := a.manager.Resize(context.TODO(), attrs.Pod); err != nil {
			return lifecycle.PodAdmitResult{Reason: v1.PodReasonDeferred, Message: err.Error()}
		}
	}
	return lifecycle.PodAdmitResult{Admit: true}
}

func (a *resourcePluginAdmission) ShouldEvict(pod *v1.Pod) lifecycle.ShouldEvictResponse {
	if rejection := a.manager.Rejected(pod.UID); rejection != nil {
		return lifecycle.ShouldEvictResponse{Evict: true, Reason: rejection.Reason, Message: rejection.Message}
	}
	return lifecycle.ShouldEvictResponse{}
}

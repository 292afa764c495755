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
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
)

// triggerResourcePluginChanged is the reason that the kubelet logs and counts for a retry of pending resizes.
const triggerResourcePluginChanged = "resource_plugin_changed"

// withResourcePluginAdmission wraps the admit handlers, and lets the resource
// manager fail a pod that it had to admit before a plugin could answer.
func (kl *Kubelet) withResourcePluginAdmission(handlers lifecycle.PodAdmitHandlers) lifecycle.PodAdmitHandlers {
	host, enabled := kl.containerManager.(cm.ResourcePluginHost)
	if !enabled {
		return handlers
	}
	admission := &resourcePluginAdmission{manager: host.ResourceManager(), handlers: handlers, kubelet: kl}
	host.OnResizePossible(admission.retryResizes)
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

func (a *resourcePluginAdmission) admit(ctx context.Context, attrs *lifecycle.PodAdmitAttributes, ask func(lifecycle.PodAdmitHandler) lifecycle.PodAdmitResult) lifecycle.PodAdmitResult {
	resizing, err := a.isResize(attrs)
	if resizing && err == nil {
		// Ahead of the handlers, which could defer for ever what can never be done.
		err = a.manager.CheckResizable(attrs.Pod)
	}
	if err != nil {
		return resizeRefusal(err)
	}
	for _, handler := range a.handlers {
		if result := ask(handler); !result.Admit {
			if !resizing {
				a.manager.Withdraw(attrs.Pod.UID)
			}
			return result
		}
	}
	if resizing {
		if err := a.manager.Resize(ctx, attrs.Pod); err != nil {
			return resizeRefusal(err)
		}
	}
	return lifecycle.PodAdmitResult{Admit: true}
}

func resizeRefusal(err error) lifecycle.PodAdmitResult {
	if errors.Is(err, resourcemanager.ErrInfeasible) {
		return lifecycle.PodAdmitResult{Reason: v1.PodReasonInfeasible, Message: err.Error()}
	}
	return lifecycle.PodAdmitResult{Reason: v1.PodReasonDeferred, Message: err.Error()}
}

func (a *resourcePluginAdmission) ShouldEvict(pod *v1.Pod) lifecycle.ShouldEvictResponse {
	if rejection := a.manager.Rejected(pod.UID); rejection != nil {
		return lifecycle.ShouldEvictResponse{Evict: true, Reason: rejection.Reason, Message: rejection.Message}
	}
	return lifecycle.ShouldEvictResponse{}
}

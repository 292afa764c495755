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
	"k8s.io/kubernetes/pkg/kubelet/volumemanager"
)

// triggerResourcePluginChanged is the reason that the kubelet logs and counts for a retry of pending resizes.
const triggerResourcePluginChanged = "resource_plugin_changed"

// withResourcePluginAdmission puts the resource manager before and after the admit
// handlers, and lets it fail a pod that it had to admit before a plugin could answer.
func (kl *Kubelet) withResourcePluginAdmission(handlers lifecycle.PodAdmitHandlers) lifecycle.PodAdmitHandlers {
	host, enabled := kl.containerManager.(cm.ResourcePluginHost)
	if !enabled {
		return handlers
	}
	admission := &resourcePluginAdmission{manager: host.ResourceManager(), kubelet: kl}
	host.OnResizePossible(admission.retryResizes)
	kl.AddPodSyncHandler(admission)
	kl.volumeManager = resourcePluginVolumes{kl.volumeManager, admission.manager}
	steps := lifecycle.PodAdmitHandlers{resourcePluginStep(admission.begin)}
	for _, handler := range handlers {
		steps = append(steps, resourcePluginWatchedHandler{handler, admission})
	}
	return append(steps, resourcePluginStep(admission.end))
}

// resourcePluginAdmission tells the resource manager how an admission ends,
// which no single handler gets to know. Admissions never overlap.
type resourcePluginAdmission struct {
	manager *resourcemanager.Manager
	kubelet *Kubelet
	// resizing is true if the admission under way is of a change to a pod that the kubelet has.
	resizing bool
}

// resourcePluginStep is an admit handler that can only refuse a resize.
type resourcePluginStep func(context.Context, *lifecycle.PodAdmitAttributes) error

// resourcePluginWatchedHandler is another's handler, whose refusal of a pod frees its grants.
type resourcePluginWatchedHandler struct {
	handler   lifecycle.PodAdmitHandler
	admission *resourcePluginAdmission
}

// begin comes ahead of the handlers, which could defer for ever what can never be done.
func (a *resourcePluginAdmission) begin(_ context.Context, attrs *lifecycle.PodAdmitAttributes) (err error) {
	if a.resizing, err = a.isResize(attrs); err != nil || !a.resizing {
		return err
	}
	return a.manager.CheckResizable(attrs.Pod)
}

func (a *resourcePluginAdmission) observe(attrs *lifecycle.PodAdmitAttributes, result lifecycle.PodAdmitResult) lifecycle.PodAdmitResult {
	if !result.Admit && !a.resizing {
		a.manager.Refused(attrs.Pod, resourcemanager.Rejection{Reason: result.Reason, Message: result.Message})
		a.manager.Withdraw(attrs.Pod.UID)
	}
	return result
}

func (a *resourcePluginAdmission) end(ctx context.Context, attrs *lifecycle.PodAdmitAttributes) error {
	if !a.resizing || isDryRun(attrs) {
		return nil
	}
	return a.manager.Resize(ctx, attrs.Pod)
}

func resizeResult(err error) lifecycle.PodAdmitResult {
	switch {
	case err == nil:
		return lifecycle.PodAdmitResult{Admit: true}
	case errors.Is(err, resourcemanager.ErrInfeasible):
		return resizeRefusal(v1.PodReasonInfeasible, err.Error())
	}
	return resizeRefusal(v1.PodReasonDeferred, err.Error())
}

func (a *resourcePluginAdmission) ShouldEvict(pod *v1.Pod) lifecycle.ShouldEvictResponse {
	if rejection := a.manager.Rejected(pod.UID); rejection != nil {
		return lifecycle.ShouldEvictResponse{Evict: true, Reason: rejection.Reason, Message: rejection.Message}
	}
	return lifecycle.ShouldEvictResponse{}
}

// resourcePluginVolumes spares a pod that has been failed the wait for its volumes,
// which would keep its worker from asking ShouldEvict for up to two minutes.
type resourcePluginVolumes struct {
	volumemanager.VolumeManager
	manager *resourcemanager.Manager
}

func (v resourcePluginVolumes) WaitForAttachAndMount(ctx context.Context, pod *v1.Pod) error {
	return v.manager.UnlessRejected(ctx, pod.UID, func(ctx context.Context) error { return v.VolumeManager.WaitForAttachAndMount(ctx, pod) })
}

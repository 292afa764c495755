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
	"context"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
)

// The kubelet calls the resource manager through the types of this file. Their
// methods whose signatures differ between releases are in the adapter file.

type resourcePluginHandler struct {
	manager *resourcemanager.Manager
}

type resourcePluginHintProvider struct {
	manager *resourcemanager.Manager
	store   topologymanager.Store
}

type resourcePluginAdmitHandler struct {
	cm       *pluginContainerManager
	topology lifecycle.PodAdmitHandler
}

// admit runs the topology manager's admission of a new pod inside the resource manager's.
func (h resourcePluginAdmitHandler) admit(ctx context.Context, attrs *lifecycle.PodAdmitAttributes,
	call func(lifecycle.PodAdmitHandler, *lifecycle.PodAdmitAttributes) lifecycle.PodAdmitResult) lifecycle.PodAdmitResult {
	cm := h.cm
	topologyAdmit := func() lifecycle.PodAdmitResult {
		own := *attrs
		own.Pod = cm.manager.WithoutAssociatedDevices(attrs.Pod)
		if !cm.manager.Aligns(attrs.Pod.UID) {
			return call(cm.unaligned, &own)
		}
		return call(h.topology, &own)
	}
	// Plugins hear of a resize only after every other handler has accepted it.
	if cm.isResize(attrs) {
		return topologyAdmit()
	}
	rejection := cm.manager.Admit(ctx, attrs.Pod, func() *resourcemanager.Rejection {
		if result := topologyAdmit(); !result.Admit {
			return &resourcemanager.Rejection{Reason: result.Reason, Message: result.Message}
		}
		return nil
	})
	if rejection != nil {
		return lifecycle.PodAdmitResult{Reason: rejection.Reason, Message: rejection.Message}
	}
	return lifecycle.PodAdmitResult{Admit: true}
}

type resourcePluginLifecycle struct {
	InternalContainerLifecycle
	manager *resourcemanager.Manager
}

func (l resourcePluginLifecycle) PreCreateContainer(logger klog.Logger, pod *v1.Pod, container *v1.Container, containerConfig *runtimeapi.ContainerConfig) error {
	if err := l.InternalContainerLifecycle.PreCreateContainer(logger, pod, container, containerConfig); err != nil {
		return err
	}
	return l.manager.PreCreate(pod, container.Name, containerConfig.Linux.Resources)
}

func (l resourcePluginLifecycle) PreStartContainer(logger klog.Logger, pod *v1.Pod, container *v1.Container, containerID string) error {
	if err := l.InternalContainerLifecycle.PreStartContainer(logger, pod, container, containerID); err != nil {
		return err
	}
	return l.manager.PreStart(pod, container.Name, containerID)
}

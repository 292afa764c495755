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
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	internalapi "k8s.io/cri-api/pkg/apis"
	"k8s.io/klog/v2"
	kubefeatures "k8s.io/kubernetes/pkg/features"
	pluginapi "k8s.io/kubernetes/pkg/kubelet/apis/resourceplugin/v1alpha1"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/devicemanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/memorymanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager/numa"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourceupdates"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/config"
	kubecontainer "k8s.io/kubernetes/pkg/kubelet/container"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
	"k8s.io/kubernetes/pkg/kubelet/pluginmanager/cache"
	"k8s.io/kubernetes/pkg/kubelet/status"
	schedulerframework "k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/cpuset"
)

// pluginContainerManager adds resource plugins to the container manager. The
// methods whose signatures differ between releases are in the adapter file.
type pluginContainerManager struct {
	*containerManagerImpl
	logger       klog.Logger
	manager      *resourcemanager.Manager
	retryResizes func(context.Context)
	// unaligned, under the topology policy none, admits the pods that ask for no other.
	unaligned lifecycle.PodAdmitHandler
}

var _ ResourcePluginHost = &pluginContainerManager{}

// withResourcePlugins returns cm itself if the feature gate is off.
func withResourcePlugins(logger klog.Logger, cm *containerManagerImpl, machine *machineInfo) (ContainerManager, error) {
	if !utilfeature.DefaultFeatureGate.Enabled(kubefeatures.QoSResourceManager) {
		return cm, nil
	}
	policy := cm.topologyManager.GetPolicy()
	if numeric, ok := policy.(*topologymanager.NumericPolicy); ok {
		numeric.Aligned = cm.ResourcePlugins.WithDefaults().NumericAligned
	}
	policies := topologymanager.NewPolicies(logger, policy, cm.TopologyManagerPolicyOptions, func(options topologymanager.PolicyOptions) (*topologymanager.NUMAInfo, error) {
		return topologymanager.NewNUMAInfo(machine.Topology, options)
	})
	managerConfig := resourcemanager.Config{
		Settings:           cm.ResourcePlugins,
		Dir:                filepath.Join(cm.KubeletRootDir, "resource-plugins"),
		Node:               nodeRefFromNode(string(cm.NodeName)),
		Recorder:           cm.recorder,
		CgroupMounts:       cm.subsystems.MountPoints,
		CPUNodes:           map[int]int{},
		Devices:            devicemanager.ForResourcePlugins(cm.deviceManager),
		System:             os.DirFS("/sys/devices/system"),
		AllowCPUs:          func(cpus cpuset.CPUSet) error { return cm.allowCPUs(logger, cpus) },
		BootID:             machine.BootID,
		ReservedProperties: map[string]string{},
		TopologyPolicy:     policy.Name(),
		TopologyScope:      cm.TopologyManagerScope,
		Merge:              mergeUnder(logger, policy),
		MergeUnder: func(name string) (plainMerge, error) {
			other, err := policies.Get(name)
			return mergeUnder(logger, other), err
		},
	}
	if cm.kubeClient != nil {
		managerConfig.DRA, managerConfig.Sys = cm.kubeClient.ResourceV1(), os.DirFS("/sys")
	}
	for _, node := range machine.Topology {
		if node.Id >= numa.MaxNodes {
			return nil, fmt.Errorf("resource plugins support NUMA node IDs below %d, and this machine has node %d", numa.MaxNodes, node.Id)
		}
		managerConfig.NUMANodes |= numa.MaskOf(node.Id)
		for _, core := range node.Cores {
			managerConfig.CPUs = managerConfig.CPUs.Union(cpuset.New(core.Threads...))
			for _, cpu := range core.Threads {
				managerConfig.CPUNodes[cpu] = node.Id
			}
		}
	}
	if cm.CPUManagerPolicy == string(cpumanager.PolicyStatic) {
		managerConfig.ReservedProperties[pluginapi.PropertyCpusetCpus] = "static CPU manager (cpuManagerPolicy)"
	}
	if cm.MemoryManagerPolicy == string(memorymanager.PolicyTypeStatic) {
		managerConfig.ReservedProperties[pluginapi.PropertyCpusetMems] = "static memory manager (memoryManagerPolicy)"
	}
	if err := cm.configureForRelease(&managerConfig); err != nil {
		return nil, err
	}
	manager, err := resourcemanager.New(logger, managerConfig)
	if err != nil {
		return nil, err
	}
	decorated := &pluginContainerManager{containerManagerImpl: cm, logger: logger, manager: manager, retryResizes: func(context.Context) {}}
	// As the last provider, it learns an affinity only once the others have allocated.
	decorated.addHintProvider()
	decorated.steer(policies)
	return decorated, nil
}

func topologyHints(hints map[string][]numa.Hint) map[string][]topologymanager.TopologyHint {
	converted := make(map[string][]topologymanager.TopologyHint, len(hints))
	for resource, list := range hints {
		converted[resource] = topologymanager.HintsFromPlain(list)
	}
	return converted
}

func (cm *pluginContainerManager) ResourceManager() *resourcemanager.Manager { return cm.manager }

func (cm *pluginContainerManager) OnResizePossible(retry func(context.Context)) {
	cm.retryResizes = retry
}

func (cm *pluginContainerManager) Start(ctx context.Context, node *v1.Node, activePods ActivePodsFunc, getNode GetNodeFunc, sourcesReady config.SourcesReady,
	podStatusProvider status.PodStatusProvider, runtimeService internalapi.RuntimeService, localStorageCapacityIsolation bool) error {
	if err := cm.containerManagerImpl.Start(ctx, node, activePods, getNode, sourcesReady, podStatusProvider, runtimeService, localStorageCapacityIsolation); err != nil {
		return err
	}
	cm.manager.Start(ctx, resourcemanager.Kubelet{
		Runtime:         runtimeService,
		ActivePods:      activePods,
		SourcesReady:    sourcesReady.AllReady,
		SyncPods:        cm.syncPods,
		RetryResizes:    cm.retryResizes,
		SyncPodQuota:    cm.syncPodQuota,
		PodCgroupDir:    cm.podCgroupDir,
		Unplace:         cm.unplace,
		DeviceResources: cm.deviceResources,
	})
	return nil
}

func (cm *pluginContainerManager) syncPods(ctx context.Context, uids []types.UID) {
	var update resourceupdates.Update
	for _, uid := range uids {
		update.PodUIDs = append(update.PodUIDs, string(uid))
	}
	select {
	case cm.resourceUpdates <- update:
	case <-ctx.Done():
	}
}

func (cm *pluginContainerManager) podCgroupDir(pod *v1.Pod) string {
	mountPoint, found := cm.subsystems.MountPoints["cpuset"]
	if !found || !cm.CgroupsPerQOS {
		return ""
	}
	_, name := cm.NewPodContainerManager().GetPodContainerName(pod)
	return filepath.Join(mountPoint, name)
}

func (cm *pluginContainerManager) GetPluginRegistrationHandlers() map[string]cache.PluginHandler {
	handlers := cm.containerManagerImpl.GetPluginRegistrationHandlers()
	handlers[pluginapi.PluginType] = resourcePluginHandler{cm.manager}
	return handlers
}

func (cm *pluginContainerManager) UpdatePluginResources(node *schedulerframework.NodeInfo, attrs *lifecycle.PodAdmitAttributes) error {
	if err := cm.containerManagerImpl.UpdatePluginResources(node, attrs); err != nil {
		return err
	}
	for name, floor := range cm.manager.AllocatableFloor(attrs.Pod, attrs.OtherPods) {
		if allocatable, found := node.Allocatable.ScalarResources[name]; !found || allocatable < floor {
			node.Allocatable = node.Allocatable.Clone()
			node.Allocatable.SetScalar(name, floor)
		}
	}
	return nil
}

// addCapacity adds the plugins' resources to the device manager's.
func (cm *pluginContainerManager) addCapacity(capacity, allocatable v1.ResourceList, removed []string) (v1.ResourceList, v1.ResourceList, []string) {
	devices := sets.New[string]()
	for name, quantity := range capacity {
		if !quantity.IsZero() {
			devices.Insert(string(name))
		}
	}
	pluginCapacity, pluginAllocatable := cm.manager.Capacity(devices)
	maps.Copy(capacity, pluginCapacity)
	maps.Copy(allocatable, pluginAllocatable)
	cm.followHugePages(capacity)
	return capacity, allocatable, slices.DeleteFunc(removed, func(name string) bool {
		_, found := pluginCapacity[v1.ResourceName(name)]
		return found
	})
}

func (cm *pluginContainerManager) GetResources(ctx context.Context, pod *v1.Pod, container *v1.Container) (*kubecontainer.RunContainerOptions, error) {
	entries, err := cm.manager.Entries(pod, container.Name)
	if err != nil {
		return nil, err
	}
	opts, err := cm.containerManagerImpl.GetResources(ctx, pod, container)
	if err != nil {
		return nil, err
	}
	// The pod's own envs and mounts are appended later, and so win.
	for _, entry := range entries {
		for _, name := range slices.Sorted(maps.Keys(entry.Envs)) {
			opts.Envs = append(opts.Envs, kubecontainer.EnvVar{Name: name, Value: entry.Envs[name]})
		}
		for name, value := range entry.Annotations {
			if !resourcemanager.KubeletReadsAnnotation(name) {
				opts.Annotations = append(opts.Annotations, kubecontainer.Annotation{Name: name, Value: value})
			}
		}
		for _, mount := range entry.Mounts {
			opts.Mounts = append(opts.Mounts, kubecontainer.Mount{Name: mount.ContainerPath, ContainerPath: mount.ContainerPath, HostPath: mount.HostPath, ReadOnly: mount.ReadOnly})
		}
		for _, device := range entry.Devices {
			opts.Devices = append(opts.Devices, kubecontainer.DeviceInfo{PathOnHost: device.HostPath, PathInContainer: device.ContainerPath, Permissions: device.Permissions})
		}
	}
	return opts, nil
}

// UnprepareDynamicResources is the kubelet's one call that says that all of a pod's containers have stopped.
func (cm *pluginContainerManager) UnprepareDynamicResources(ctx context.Context, pod *v1.Pod) error {
	cm.manager.Release(pod.UID)
	return cm.containerManagerImpl.UnprepareDynamicResources(ctx, pod)
}

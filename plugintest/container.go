package plugintest

import (
	"maps"
	"slices"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Container is what a container has from plugins, as its runtime was told.
type Container struct {
	// Running is false for one that waits, and for an init container that has completed.
	Running bool
	// Starts counts its starts, so it is 1 for a container that nothing has disturbed.
	Starts int

	// Cgroup holds the values that are in force, without those that the kubelet itself derives from requests and limits.
	Cgroup resourceplugin.Cgroup
	// Unified holds its cgroup v2 files by name, in the kubelet's spelling.
	Unified map[string]string
	// ExclusiveCPUs lists the CPUs that the kubelet keeps other pods off.
	ExclusiveCPUs string
	// Nodes lists the NUMA nodes that the kubelet told plugins to use. It is empty for no preference.
	Nodes []int

	// DeviceIDs holds the devices that were chosen for it, sorted, by resource.
	DeviceIDs map[string][]string

	// The rest is as of its last start.
	Envs, Annotations map[string]string
	Mounts            []resourceplugin.Mount
	Devices           []resourceplugin.Device
}

// Container returns a container as it is now.
func (n *Node) Container(pod, name string) Container {
	n.t.Helper()
	last := n.instance(pod, name)
	c := Container{Running: last.running(), Starts: last.starts, Envs: map[string]string{}, Annotations: map[string]string{}}
	if last.starts == 0 {
		return c
	}
	manager := n.kubelet.manager
	c.DeviceIDs = n.devices.of(last.pod, name)
	c.Cgroup = cgroupOf(last.resources, func(property string) bool { return manager.Sets(last.pod, name, property) })
	for _, entry := range last.entries {
		maps.Copy(c.Envs, entry.Envs)
		maps.Copy(c.Annotations, entry.Annotations)
		for _, m := range entry.Mounts {
			c.Mounts = append(c.Mounts, resourceplugin.Mount{HostPath: m.HostPath, ContainerPath: m.ContainerPath, ReadOnly: m.ReadOnly})
		}
		for _, d := range entry.Devices {
			c.Devices = append(c.Devices, resourceplugin.Device{HostPath: d.HostPath, ContainerPath: d.ContainerPath, Permissions: d.Permissions})
		}
	}
	maps.DeleteFunc(c.Annotations, func(name, _ string) bool { return resourcemanager.KubeletReadsAnnotation(name) })

	var nodes numa.Mask
	for _, p := range manager.Status().Pods {
		for _, status := range p.Containers {
			if p.Uid != string(last.pod) || status.Name != name {
				continue
			}
			c.ExclusiveCPUs = status.ExclusiveCpus
			c.Unified = filesOf(last.resources.Unified, status.Allocations)
			for _, allocation := range status.Allocations {
				for _, node := range allocation.NumaNodes {
					nodes |= numa.MaskOf(int(node))
				}
			}
		}
	}
	c.Nodes = nodes.Nodes()
	return c
}

// RestartContainer ends a container, as a crash does, and returns [Node.Err] once the kubelet has tried to start it again.
func (n *Node) RestartContainer(pod, name string) error {
	n.t.Helper()
	id := n.instance(pod, name).id
	n.runtime.change(func(c *instance) bool { return c.id == id }, func(c *instance) { c.state = runtimeapi.ContainerState_CONTAINER_EXITED })
	n.Sync()
	return n.Err(pod)
}

func (n *Node) instance(pod, name string) instance {
	n.t.Helper()
	spec := n.pod(pod).spec
	if !slices.Contains(containerNames(spec), name) {
		n.t.Fatalf("plugintest: pod %q has no container %q, only %q", pod, name, containerNames(spec))
	}
	return n.runtime.latest(spec.UID, name)
}

func cgroupOf(r *runtimeapi.LinuxContainerResources, pluginSets func(property string) bool) resourceplugin.Cgroup {
	// CRI has several ways to say that there is no limit.
	limit := func(property string, value int64) int64 {
		const huge = 1 << 62
		switch {
		case !pluginSets(property):
			return 0
		case value <= 0 || value >= huge:
			return -1
		}
		return value
	}
	c := resourceplugin.Cgroup{
		CPUs: r.CpusetCpus, Mems: r.CpusetMems,
		CPUQuota: limit(api.PropertyCPUQuota, r.CpuQuota), CPUPeriod: limit(api.PropertyCPUPeriod, r.CpuPeriod), CPUShares: r.CpuShares,
		MemoryLimit:     limit(api.PropertyMemoryLimitInBytes, r.MemoryLimitInBytes),
		MemorySwapLimit: limit(api.PropertyMemorySwapLimitInBytes, r.MemorySwapLimitInBytes),
	}
	if pluginSets(api.PropertyOomScoreAdj) {
		c.OOMScoreAdj = new(r.OomScoreAdj)
	}
	return c
}

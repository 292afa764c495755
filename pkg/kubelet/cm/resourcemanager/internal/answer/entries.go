package answer

import (
	"fmt"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Entries checks one container's allocation. It returns nil for a grant of nothing.
func (c *Checker) Entries(allocation *pluginapi.ResourceAllocation) (map[string]state.Entry, error) {
	values, err := c.machine().Allocation(allocation)
	if err != nil {
		return nil, err
	}
	infos := allocation.GetResourceAllocation()
	entries := make(map[string]state.Entry, len(infos))
	for name, info := range infos {
		entries[name] = plainEntry(info, values[name])
		if info.GetOciPropertyName() != pluginapi.PropertyCpusetCpus || values[name] == "" {
			continue
		}
		// The kernel would let such a container run anywhere.
		if cpus, _ := cpuset.Parse(values[name]); cpus.Intersection(c.Machine.Current().Online).IsEmpty() {
			return nil, fmt.Errorf("%s: none of %s is online", pluginapi.PropertyCpusetCpus, cpus)
		}
	}
	return nilIfEmpty(entries), nil
}

func plainEntry(info *pluginapi.ResourceAllocationInfo, value string) state.Entry {
	entry := state.Entry{
		Property:    info.GetOciPropertyName(),
		Value:       value,
		Quantity:    info.GetAllocatedQuantity(),
		Envs:        nilIfEmpty(info.GetEnvs()),
		Annotations: nilIfEmpty(info.GetAnnotations()),
	}
	for _, mount := range info.GetMounts() {
		entry.Mounts = append(entry.Mounts, state.Mount{ContainerPath: mount.ContainerPath, HostPath: mount.HostPath, ReadOnly: mount.ReadOnly})
	}
	for _, device := range info.GetDevices() {
		entry.Devices = append(entry.Devices, state.Device{ContainerPath: device.ContainerPath, HostPath: device.HostPath, Permissions: device.Permissions})
	}
	return entry
}

// nilIfEmpty makes equal contents compare equal, also after a trip through the checkpoint.
func nilIfEmpty[V any](m map[string]V) map[string]V {
	if len(m) == 0 {
		return nil
	}
	return m
}

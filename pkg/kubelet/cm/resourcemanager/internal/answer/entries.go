package answer

import (
	"fmt"
	"maps"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	extensionapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Entries checks one container's allocation. It returns nil for a grant of nothing.
func (c *Checker) Entries(allocation *pluginapi.ResourceAllocation) (map[string]state.Entry, error) {
	machine := c.machine()
	values, err := machine.Allocation(allocation)
	if err != nil {
		return nil, err
	}
	infos := allocation.GetResourceAllocation()
	entries := make(map[string]state.Entry, len(infos))
	for name, info := range infos {
		// Allocation has checked them.
		exclusive, _ := machine.ExclusiveCPUs(info)
		entries[name] = plainEntry(info, values[name], exclusive)
		if info.GetOciPropertyName() != pluginapi.PropertyCpusetCpus || values[name] == "" {
			continue
		}
		// The kernel would let such a container run anywhere.
		if !anyOnline(values[name], c.Machine.Current().Online) {
			return nil, fmt.Errorf("%s: none of %s is online", pluginapi.PropertyCpusetCpus, values[name])
		}
	}
	return nilIfEmpty(entries), nil
}

// anyOnline reads a checked list. Its first CPU mostly settles it, which spares each container of a large pool a set of that.
func anyOnline(list string, online cpuset.CPUSet) bool {
	if first, err := strconv.Atoi(list[:strings.IndexAny(list+",", ",-")]); err == nil && online.Contains(first) {
		return true
	}
	cpus, _ := cpuset.Parse(list)
	return !cpus.Intersection(online).IsEmpty()
}

// Defaults checks a plugin's cpusets for containers with no grant.
func (c *Checker) Defaults(defaults *extensionapi.Cpusets) (state.Cpusets, error) {
	checked, err := c.machine().Defaults(defaults)
	return state.Cpusets{CPUs: checked.GetCpus(), Mems: checked.GetMems()}, err
}

func plainEntry(info *pluginapi.ResourceAllocationInfo, value, exclusive string) state.Entry {
	annotations := maps.Clone(info.GetAnnotations())
	delete(annotations, extensionapi.AnnotationExclusiveCPUs)
	entry := state.Entry{
		Property:    info.GetOciPropertyName(),
		Value:       value,
		Exclusive:   exclusive,
		Quantity:    info.GetAllocatedQuantity(),
		Envs:        nilIfEmpty(info.GetEnvs()),
		Annotations: nilIfEmpty(annotations),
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

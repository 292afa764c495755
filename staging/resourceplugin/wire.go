package resourceplugin

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/cgroupfile"
	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// maxNameLength is the limit on the part of a qualified name after its domain.
const maxNameLength = 63

// encodeHints keeps the difference between a nil list and an empty one.
func encodeHints(hints []Hint) *api.ListOfTopologyHints {
	if hints == nil {
		return nil
	}
	list := &api.ListOfTopologyHints{}
	for _, hint := range hints {
		encoded := &api.TopologyHint{Preferred: hint.Preferred}
		for _, node := range hint.Nodes {
			if node == AnyNode {
				return nil
			}
			encoded.Nodes = append(encoded.Nodes, uint64(node))
		}
		list.Hints = append(list.Hints, encoded)
	}
	return list
}

// isExtended reports whether the Node's capacity of a resource is the plugin's to give.
func isExtended(resource string) bool { return strings.Contains(resource, "/") }

func encodeAllocation(grant Grant) *api.ResourceAllocation {
	own := &api.ResourceAllocationInfo{
		IsNodeResource:    isExtended(grant.Resource),
		IsScalarResource:  true,
		AllocatedQuantity: grant.Requested,
		Envs:              grant.Envs,
		Annotations:       grant.Annotations,
	}
	if len(grant.Amounts) > 0 {
		own.AllocatedQuantity, _ = encodeAmounts(grant.Amounts, nil)
	}
	if nodes := grant.Nodes(); len(nodes) > 0 {
		own.ResourceHints = encodeHints([]Hint{{Nodes: nodes, Preferred: true}})
		own.TopologyAssignments = map[uint64]uint64{}
		for _, amount := range grant.Amounts {
			if amount.Node != AnyNode {
				own.TopologyAssignments[uint64(amount.Node)] += uint64(amount.Quantity)
			}
		}
	}
	for _, m := range grant.Mounts {
		own.Mounts = append(own.Mounts, &api.Mount{HostPath: m.HostPath, ContainerPath: m.ContainerPath, ReadOnly: m.ReadOnly})
	}
	for _, d := range grant.Devices {
		own.Devices = append(own.Devices, &api.DeviceSpec{HostPath: d.HostPath, ContainerPath: d.ContainerPath, Permissions: d.Permissions})
	}

	// An entry sets one property, and the kubelet keeps an entry that goes missing.
	// So each property always travels under the same name.
	ownProperty := api.PropertyCpusetCpus
	if grant.Resource == "memory" {
		ownProperty = api.PropertyCpusetMems
	}
	entries := map[string]*api.ResourceAllocationInfo{grant.Resource: own}
	for _, p := range append(properties(grant.Cgroup), fileProperties(grant.Unified)...) {
		if p.value == "" {
			continue
		}
		entry := own
		if p.name != ownProperty {
			limit := strings.Index(grant.Resource, "/") + 1 + maxNameLength - len(p.suffix)
			entry = &api.ResourceAllocationInfo{}
			entries[grant.Resource[:min(len(grant.Resource), limit)]+p.suffix] = entry
		}
		entry.OciPropertyName, entry.AllocationResult = p.name, p.value
		if p.name == api.PropertyCpusetCpus && grant.ExclusiveCPUs != "" {
			annotations := map[string]string{extension.AnnotationExclusiveCPUs: grant.ExclusiveCPUs}
			maps.Copy(annotations, entry.Annotations)
			entry.Annotations = annotations
		}
	}
	return &api.ResourceAllocation{ResourceAllocation: entries}
}

type property struct{ name, suffix, value string }

func properties(c Cgroup) []property {
	number := func(n int64) string {
		if n == 0 {
			return ""
		}
		return strconv.FormatInt(n, 10)
	}
	score := ""
	if c.OOMScoreAdj != nil {
		score = strconv.FormatInt(*c.OOMScoreAdj, 10)
	}
	return []property{
		{api.PropertyCpusetCpus, "-cpus", c.CPUs},
		{api.PropertyCpusetMems, "-mems", c.Mems},
		{api.PropertyCPUQuota, "-quota", number(c.CPUQuota)},
		{api.PropertyCPUPeriod, "-period", number(c.CPUPeriod)},
		{api.PropertyCPUShares, "-shares", number(c.CPUShares)},
		{api.PropertyMemoryLimitInBytes, "-limit", number(c.MemoryLimit)},
		{api.PropertyMemorySwapLimitInBytes, "-swap-limit", number(c.MemorySwapLimit)},
		{api.PropertyOomScoreAdj, "-oom-score", score},
	}
}

func fileProperties(unified map[string]string) (list []property) {
	for _, name := range slices.Sorted(maps.Keys(unified)) {
		file, suffix := cgroupfile.File(name), "-"+name
		if file.Check() != nil {
			// The kubelet is to complain of the file's name, not of the entry's.
			suffix = "-file"
		}
		list = append(list, property{file.Property(), suffix, unified[name]})
	}
	return list
}

// encodeAmounts gives each amount the attributes of its zone.
func encodeAmounts(amounts []Amount, zones []Zone) (total float64, list []*api.TopologyAwareQuantity) {
	for _, amount := range amounts {
		total += amount.Quantity
		if amount.Node == AnyNode {
			continue
		}
		quantity := &api.TopologyAwareQuantity{ResourceValue: amount.Quantity, Node: uint64(amount.Node), Type: amount.Type, Name: amount.Name}
		for _, zone := range zones {
			if zone.Location == amount.Location {
				quantity.Annotations = zone.Attributes
			}
		}
		list = append(list, quantity)
	}
	return total, list
}

// encodeTopology is empty for a container that takes nothing from any zone.
func encodeTopology(e *entry, zones []Zone) map[string]*api.TopologyAwareResource {
	if len(e.grant.Amounts)+len(e.original) == 0 {
		return nil
	}
	out := &api.TopologyAwareResource{IsNodeResource: isExtended(e.grant.Resource), IsScalarResource: true}
	out.AggregatedQuantity, out.TopologyAwareQuantityList = encodeAmounts(e.grant.Amounts, zones)
	out.OriginalAggregatedQuantity, out.OriginalTopologyAwareQuantityList = encodeAmounts(e.original, zones)
	return map[string]*api.TopologyAwareResource{e.grant.Resource: out}
}

func encodeZones(resource string, zones []Zone) *api.GetTopologyAwareAllocatableResourcesResponse {
	var capacity, allocatable []Amount
	for _, zone := range zones {
		capacity = append(capacity, Amount{zone.Location, zone.Capacity})
		allocatable = append(allocatable, Amount{zone.Location, zone.Capacity - zone.Reserved})
	}
	out := &api.AllocatableTopologyAwareResource{IsNodeResource: isExtended(resource), IsScalarResource: true}
	out.AggregatedCapacityQuantity, out.TopologyAwareCapacityQuantityList = encodeAmounts(capacity, zones)
	out.AggregatedAllocatableQuantity, out.TopologyAwareAllocatableQuantityList = encodeAmounts(allocatable, zones)
	return &api.GetTopologyAwareAllocatableResourcesResponse{
		AllocatableResources: map[string]*api.AllocatableTopologyAwareResource{resource: out},
	}
}

// encodeUpdate returns what takes a stream from one view to a later one.
func encodeUpdate(resource string, sent, current *view) *extension.Update {
	update := &extension.Update{Revision: current.revision}
	newZones := current.zonesRevision > sent.revision
	if newZones {
		update.Allocatable = encodeZones(resource, current.zones)
	}
	// A stream's first update also takes back what an earlier instance stated.
	if sent.revision == 0 || current.defaults != sent.defaults {
		update.Defaults = &extension.Cpusets{Cpus: current.defaults.CPUs, Mems: current.defaults.Mems}
	}
	for key, e := range current.entries {
		if e.revision > sent.revision || newZones && len(e.grant.Amounts) > 0 {
			update.Changed = append(update.Changed, &extension.ContainerAllocation{
				Container:  &extension.ContainerReference{PodUid: key.podUID, ContainerName: key.name},
				Allocation: encodeAllocation(e.grant),
				Topology:   encodeTopology(e, current.zones),
			})
		}
	}
	for key := range sent.entries {
		if _, found := current.entries[key]; !found {
			update.Removed = append(update.Removed, &extension.ContainerReference{PodUid: key.podUID, ContainerName: key.name})
		}
	}
	return update
}

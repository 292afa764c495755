package reporter

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	nrt "github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2/helper"
	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2/helper/attribute"
	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2/helper/numanode"
	"github.com/k8stopologyawareschedwg/podfingerprint"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/zones"
)

// The attributes that the NodeResourceTopologyMatch scheduler plugin reads.
const (
	attributePolicy       = "topologyManagerPolicy"
	attributeScope        = "topologyManagerScope"
	attributeMaxNUMANodes = "topologyManagerMaxNUMANodes"

	defaultMaxNUMANodes = 8
	// schedulerNUMALimit is where the scheduler's bit masks end.
	schedulerNUMALimit = 64
)

var nodeResourceTopology = Kind{
	name:      "NodeResourceTopology",
	resource:  nrt.SchemeGroupVersion.WithResource("noderesourcetopologies"),
	render:    func(r report) fields { return renderNRT(r) },
	reconcile: reconcileNRT,
}

func renderNRT(r report) *nrt.NodeResourceTopology {
	object := &nrt.NodeResourceTopology{Attributes: nrt.AttributeList{
		{Name: attributePolicy, Value: r.Status.GetTopologyPolicy()},
		{Name: attributeScope, Value: r.Status.GetTopologyScope()},
		{Name: attributeMaxNUMANodes, Value: strconv.Itoa(max(defaultMaxNUMANodes, len(r.Machine.Nodes)))},
		{Name: podfingerprint.Attribute, Value: r.fingerprint()},
		{Name: podfingerprint.AttributeMethod, Value: podfingerprint.MethodAll},
	}}
	object.Zones = indexByID(r.flatten(r.zones, ""))
	return object
}

// indexByID makes the nth zone of type Node the NUMA node with the ID n. The
// scheduler uses IDs as indexes: it scores the wrong node if they are out of
// order, and panics if there is a gap. So a gap gets a zone with no resources.
func indexByID(flat nrt.ZoneList) nrt.ZoneList {
	var sockets, nodes, devices nrt.ZoneList
	byID := map[int]nrt.Zone{}
	for _, zone := range flat {
		switch zone.Type {
		case zones.TypeSocket:
			sockets = append(sockets, zone)
		case helper.ZoneTypeNUMANode:
			id, _ := numanode.NameToID(zone.Name) // flatten made the name.
			byID[id] = zone
		default:
			devices = append(devices, zone)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		for len(nodes) < id && id < schedulerNUMALimit {
			nodes = append(nodes, nrt.Zone{Name: "node-" + strconv.Itoa(len(nodes)), Type: helper.ZoneTypeNUMANode})
		}
		nodes = append(nodes, byID[id])
	}
	return slices.Concat(sockets, nodes, devices)
}

// flatten lists the zones of a tree, each naming its parent.
func (r report) flatten(tree []*zones.Zone, parent string) nrt.ZoneList {
	var list nrt.ZoneList
	for _, zone := range tree {
		flat := nrt.Zone{Type: zone.Type, Parent: parent, Resources: resourcesOf(zone)}
		switch zone.Type {
		case zones.TypeSocket:
			flat.Name = "socket-" + zone.Name
		case zones.TypeNUMA:
			flat.Name, flat.Type, flat.Costs = "node-"+zone.Name, helper.ZoneTypeNUMANode, r.costsOf(zone)
			// The scheduler reads only NUMA zones, so they include their devices.
			flat.Resources = resourcesOf(slices.Collect(zones.Walk(zone))...)
		default:
			flat.Name = strings.Join([]string{parent, zone.Type, zone.Name}, "/")
			if zone.Type == helper.ZoneTypeNUMANode {
				// A plugin's device must not pass for a NUMA node.
				flat.Type = "Device"
			}
		}
		for _, name := range slices.Sorted(maps.Keys(zone.Attributes)) {
			flat.Attributes = append(flat.Attributes, nrt.AttributeInfo{Name: name, Value: zone.Attributes[name]})
		}
		list = append(append(list, flat), r.flatten(zone.Children, flat.Name)...)
	}
	return list
}

func (r report) costsOf(zone *zones.Zone) nrt.CostList {
	var costs nrt.CostList
	for _, node := range r.Machine.Nodes {
		if strconv.Itoa(node.ID) == zone.Name {
			for _, id := range slices.Sorted(maps.Keys(node.Distances)) {
				costs = append(costs, nrt.CostInfo{Name: "node-" + strconv.Itoa(id), Value: int64(node.Distances[id])})
			}
		}
	}
	return costs
}

// resourcesOf sums the zones' resources.
func resourcesOf(summed ...*zones.Zone) nrt.ResourceInfoList {
	sums := map[v1.ResourceName]nrt.ResourceInfo{}
	for _, zone := range summed {
		names := v1.ResourceList{}
		maps.Copy(names, zone.Capacity)
		maps.Copy(names, zone.Allocatable)
		for name := range names {
			sum := sums[name]
			sum.Name = string(name)
			sum.Capacity.Add(zone.Capacity[name])
			sum.Allocatable.Add(zone.Allocatable[name])
			available := zone.Allocatable[name].DeepCopy()
			if available.Sub(zone.Allocated(name)); available.Sign() > 0 {
				sum.Available.Add(available)
			}
			sums[name] = sum
		}
	}
	var list nrt.ResourceInfoList
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		list = append(list, sums[name])
	}
	return list
}

func reconcileNRT(object *unstructured.Unstructured, desired fields) map[string]any {
	want := desired.(*nrt.NodeResourceTopology)
	var live nrt.NodeResourceTopology
	// What cannot be read is not as desired, and is overwritten.
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &live)

	attributes := slices.Clone(live.Attributes)
	for _, owned := range want.Attributes {
		attributes = attribute.Insert(attributes, owned)
	}
	if equality.Semantic.DeepEqual(live.Zones, want.Zones) && slices.Equal(live.Attributes, attributes) {
		return nil
	}
	patch := map[string]any{"zones": want.Zones, "attributes": attributes}
	if version := object.GetResourceVersion(); version != "" {
		// The list is replaced whole, so this keeps another writer's new attribute.
		patch["metadata"] = map[string]any{"resourceVersion": version}
	}
	return patch
}

package reporter

import (
	"maps"
	"slices"

	katalyst "github.com/kubewharf/katalyst-api/pkg/apis/node/v1alpha1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/zones"
)

var customNodeResource = Kind{
	name:      "CustomNodeResource",
	resource:  katalyst.SchemeGroupVersion.WithResource("customnoderesources"),
	inStatus:  true,
	render:    func(r report) fields { return renderCNR(r) },
	reconcile: reconcileCNR,
}

// cnrStatus is the reporter's part of a status that Katalyst's agent also writes.
type cnrStatus struct {
	TopologyPolicy katalyst.TopologyPolicy  `json:"topologyPolicy"`
	TopologyZone   []*katalyst.TopologyZone `json:"topologyZone"`
}

var cnrPolicies = map[[2]string]katalyst.TopologyPolicy{
	{"best-effort", "container"}:      katalyst.TopologyPolicyBestEffortContainerLevel,
	{"best-effort", "pod"}:            katalyst.TopologyPolicyBestEffortPodLevel,
	{"restricted", "container"}:       katalyst.TopologyPolicyRestrictedContainerLevel,
	{"restricted", "pod"}:             katalyst.TopologyPolicyRestrictedPodLevel,
	{"single-numa-node", "container"}: katalyst.TopologyPolicySingleNUMANodeContainerLevel,
	{"single-numa-node", "pod"}:       katalyst.TopologyPolicySingleNUMANodePodLevel,
	{"numeric", "container"}:          katalyst.TopologyPolicyNumericContainerLevel,
	{"numeric", "pod"}:                katalyst.TopologyPolicyNumericPodLevel,
}

func renderCNR(r report) *cnrStatus {
	policy, known := cnrPolicies[[2]string{r.Status.GetTopologyPolicy(), r.Status.GetTopologyScope()}]
	if !known {
		policy = katalyst.TopologyPolicyNone
	}
	return &cnrStatus{TopologyPolicy: policy, TopologyZone: cnrZones(r.zones)}
}

func cnrZones(tree []*zones.Zone) []*katalyst.TopologyZone {
	var list []*katalyst.TopologyZone
	for _, zone := range tree {
		converted := &katalyst.TopologyZone{
			Type:      katalyst.TopologyType(zone.Type),
			Name:      zone.Name,
			Resources: katalyst.Resources{Capacity: unlessEmpty(zone.Capacity), Allocatable: unlessEmpty(zone.Allocatable)},
			Children:  cnrZones(zone.Children),
		}
		if zone.Type == zones.TypeNUMA {
			// Katalyst's scheduler dereferences both, even if they are empty.
			converted.Resources = katalyst.Resources{Capacity: &zone.Capacity, Allocatable: &zone.Allocatable}
		}
		for _, name := range slices.Sorted(maps.Keys(zone.Attributes)) {
			converted.Attributes = append(converted.Attributes, katalyst.Attribute{Name: name, Value: zone.Attributes[name]})
		}
		for _, allocation := range zone.Allocations {
			if allocation.UID != "" {
				converted.Allocations = append(converted.Allocations, &katalyst.Allocation{
					Consumer: allocation.Pod.String() + "/" + allocation.UID,
					Requests: &allocation.Requests,
				})
			}
		}
		list = append(list, converted)
	}
	return list
}

func unlessEmpty(list v1.ResourceList) *v1.ResourceList {
	if len(list) == 0 {
		return nil
	}
	return &list
}

func reconcileCNR(object *unstructured.Unstructured, desired fields) map[string]any {
	var live struct {
		Status cnrStatus `json:"status"`
	}
	// What cannot be read is not as desired, and is overwritten.
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &live)
	if equality.Semantic.DeepEqual(&live.Status, desired) {
		return nil
	}
	return map[string]any{"status": desired}
}

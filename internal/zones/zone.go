package zones

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// The types of the zones that come from the machine. Plugins name the others.
const (
	TypeSocket = "Socket"
	TypeNUMA   = "Numa"
)

// Zone is a socket, a NUMA node, or a device such as a NIC below one of those.
// Its quantities do not include its children's.
type Zone struct {
	Type string `json:"type"`
	// Name is the decimal ID of a socket or NUMA node.
	Name        string            `json:"name"`
	Attributes  map[string]string `json:"attributes,omitempty"`
	Capacity    v1.ResourceList   `json:"capacity,omitempty"`
	Allocatable v1.ResourceList   `json:"allocatable,omitempty"`
	// Allocations is sorted by pod.
	Allocations []*Allocation `json:"allocations,omitempty"`
	// Children is sorted by type, then by name, with sockets and NUMA nodes in order of ID.
	Children []*Zone `json:"children,omitempty"`
}

// Allocation is what one pod holds in one zone. Running in a shared pool of
// CPUs holds none of them.
type Allocation struct {
	Pod PodName `json:"pod"`
	// UID is empty if the pod left while the snapshot was being read.
	UID string `json:"uid,omitempty"`
	// NUMABound is set if the pod has the numa-bind annotation or Katalyst's numa_binding enhancement.
	NUMABound bool            `json:"numaBound,omitempty"`
	Requests  v1.ResourceList `json:"requests"`
}

// Walk yields each zone and then its descendants.
func Walk(zones ...*Zone) iter.Seq[*Zone] {
	return func(yield func(*Zone) bool) {
		for _, zone := range zones {
			if !yield(zone) {
				return
			}
			for descendant := range Walk(zone.Children...) {
				if !yield(descendant) {
					return
				}
			}
		}
	}
}

// Allocated returns how much of a resource the zone's pods hold.
func (z *Zone) Allocated(name v1.ResourceName) resource.Quantity {
	var sum resource.Quantity
	for _, allocation := range z.Allocations {
		sum.Add(allocation.Requests[name])
	}
	return sum
}

// child returns the named child, adding it if need be.
func (z *Zone) child(zoneType, name string) *Zone {
	i, found := slices.BinarySearchFunc(z.Children, name, func(child *Zone, name string) int {
		if child.Type == zoneType && (zoneType == TypeSocket || zoneType == TypeNUMA) {
			// Of two decimal numbers, the shorter is the smaller.
			return cmp.Or(cmp.Compare(len(child.Name), len(name)), strings.Compare(child.Name, name))
		}
		return cmp.Or(strings.Compare(child.Type, zoneType), strings.Compare(child.Name, name))
	})
	if !found {
		z.Children = slices.Insert(z.Children, i, &Zone{
			Type: zoneType, Name: name,
			Attributes: map[string]string{}, Capacity: v1.ResourceList{}, Allocatable: v1.ResourceList{},
		})
	}
	return z.Children[i]
}

// requestsOf returns the list of what a pod holds here, adding it if need be.
func (z *Zone) requestsOf(holder Allocation) v1.ResourceList {
	i, found := slices.BinarySearchFunc(z.Allocations, holder.Pod.String(), func(a *Allocation, pod string) int {
		return strings.Compare(a.Pod.String(), pod)
	})
	if !found {
		holder.Requests = v1.ResourceList{}
		z.Allocations = slices.Insert(z.Allocations, i, &holder)
	}
	return z.Allocations[i].Requests
}

// maxValue keeps a value in thousandths within what a float64 holds exactly.
const maxValue = 1 << 43

// Quantity converts a plugin's number, which must be finite and fit an int64.
func Quantity(name v1.ResourceName, value float64) resource.Quantity {
	format := resource.DecimalSI
	if strings.HasSuffix(string(name), "memory") || strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix) {
		format = resource.BinarySI
	}
	if value > maxValue || format == resource.BinarySI {
		return *resource.NewQuantity(int64(math.Round(value)), format)
	}
	return *resource.NewMilliQuantity(int64(math.Round(value*1000)), format)
}

func add(list v1.ResourceList, name v1.ResourceName, value float64) {
	sum := Quantity(name, value)
	sum.Add(list[name])
	list[name] = sum
}

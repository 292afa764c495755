// Package offer works out which of a device plugin's devices a resource plugin
// may choose for a container, and checks its choice.
package offer

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/device"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// Offer is a request for devices of one resource, and the devices that can meet it.
type Offer struct {
	Resource string
	Count    int
	// Reusable are the pod's already, and must be chosen first. Available includes them.
	Available, Reusable []string

	// nodes holds the NUMA nodes of each device that has any on this machine.
	nodes map[string]numa.Mask
}

// Stock is a resource's devices as one pod sees them.
type Stock struct {
	Resource string
	Devices  []device.Device
	// Machine holds the machine's NUMA nodes.
	Machine numa.Mask
	// Held holds the devices that each of the pod's containers has, or is about to get.
	Held map[string][]string
}

// AnyHealthy is false until the device plugin has registered, and while it is away.
func (s Stock) AnyHealthy() bool {
	return slices.ContainsFunc(s.Devices, func(d device.Device) bool { return d.Healthy })
}

// ForContainer returns the offer to a container. One that has its devices is offered no others.
func (s Stock) ForContainer(pod *v1.Pod, container string, count int) Offer {
	if held := s.Held[container]; len(held) > 0 {
		return s.offer(count, sets.New(held...), nil)
	}
	// The devices of an init container are free for the containers that start after it has ended.
	ended, busy, reached := sets.New[string](), sets.New[string](), false
	for _, c := range pod.Spec.InitContainers {
		if reached = reached || c.Name == container; !reached && !podutil.IsRestartableInitContainer(&c) {
			ended.Insert(s.Held[c.Name]...)
		} else {
			busy.Insert(s.Held[c.Name]...)
		}
	}
	for _, c := range pod.Spec.Containers {
		busy.Insert(s.Held[c.Name]...)
	}
	return s.offer(count, ended.Difference(busy), s.free())
}

// ForPod returns the offer to the whole pod, which is only for hints.
func (s Stock) ForPod(count int) Offer { return s.offer(count, s.allHeld(), s.free()) }

func (s Stock) allHeld() sets.Set[string] {
	held := sets.New[string]()
	for _, ids := range s.Held {
		held.Insert(ids...)
	}
	return held
}

func (s Stock) free() sets.Set[string] {
	free := sets.New[string]()
	for _, d := range s.Devices {
		if d.Healthy && !d.InUse {
			free.Insert(d.ID)
		}
	}
	return free.Difference(s.allHeld())
}

func (s Stock) offer(count int, reusable, free sets.Set[string]) Offer {
	o := Offer{Resource: s.Resource, Count: count, Reusable: sets.List(reusable), Available: sets.List(reusable.Union(free)), nodes: map[string]numa.Mask{}}
	for _, d := range s.Devices {
		for _, node := range d.NUMANodes {
			if node >= 0 && node < numa.MaxNodes && s.Machine.Contains(numa.MaskOf(int(node))) {
				o.nodes[d.ID] |= numa.MaskOf(int(node))
			}
		}
	}
	return o
}

// Shortage complains if the request cannot be met.
func (o Offer) Shortage() error {
	if len(o.Available) < o.Count {
		return fmt.Errorf("%d of %s are requested, and %d are available", o.Count, o.Resource, len(o.Available))
	}
	return nil
}

// Check complains of a choice that cannot be used.
func (o Offer) Check(ids []string) error {
	chosen := sets.New(ids...)
	if len(ids) != o.Count || len(chosen) != o.Count {
		return fmt.Errorf("it chose %d of %s, %d of them different, and %d are requested", len(ids), o.Resource, len(chosen), o.Count)
	}
	if others := chosen.Difference(sets.New(o.Available...)); len(others) > 0 {
		return fmt.Errorf("%s %.128q was not among the available devices", o.Resource, sets.List(others)[0])
	}
	// The scheduler counts on that.
	if unused := sets.New(o.Reusable...).Difference(chosen); len(o.Reusable)-len(unused) < min(o.Count, len(o.Reusable)) {
		return fmt.Errorf("it took a new %s, and left the reusable %q", o.Resource, sets.List(unused)[0])
	}
	return nil
}

// CheckWithin complains of a device that is on none of these NUMA nodes.
func (o Offer) CheckWithin(ids []string, nodes numa.Mask) error {
	for _, id := range ids {
		if !o.reaches(id, nodes) {
			return fmt.Errorf("%s %q is on NUMA nodes {%s}, and the container is bound to {%s}", o.Resource, id, o.nodes[id], nodes)
		}
	}
	return nil
}

// reaches is true too of a device with no NUMA node, which is as near to one as to another.
func (o Offer) reaches(id string, nodes numa.Mask) bool {
	return o.nodes[id] == 0 || o.nodes[id]&nodes != 0
}

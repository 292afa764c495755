package zones

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	podresourcesv1 "k8s.io/kubelet/pkg/apis/podresources/v1"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

const annotationResourceIdentifier = "katalyst.kubewharf.io/resource_identifier"

// Zones returns the sockets, and any NUMA node that has memory but no socket.
// A NUMA node that spans sockets goes under the first. Data that makes no sense
// is left out and described in problems, and the rest is still returned.
func (s *Snapshot) Zones() (zones []*Zone, problems []error) {
	b := &builder{Snapshot: s, sockets: map[uint64]*Zone{}, nodes: map[uint64]*Zone{}, fromPlugin: map[v1.ResourceName]bool{}}
	b.addMachine()
	b.addPluginTotals()
	b.addKubeletTotals()

	placements := map[PodName]map[string]Placement{}
	for _, p := range s.Placements() {
		if placements[p.Pod] == nil {
			placements[p.Pod] = map[string]Placement{}
		}
		placements[p.Pod][p.Container] = p
	}
	statuses := s.statuses()
	for _, pod := range s.Pods {
		name := nameOf(pod)
		if err := b.addPod(pod, statuses[name].GetUid(), placements[name]); err != nil {
			b.problems = append(b.problems, fmt.Errorf("pod %s: %w", name, err))
		}
	}
	return b.root.Children, b.problems
}

type builder struct {
	*Snapshot
	root           Zone
	sockets, nodes map[uint64]*Zone
	// fromPlugin holds the resources that plugins account for. The kubelet's own
	// managers are consulted for the others.
	fromPlugin map[v1.ResourceName]bool
	problems   []error
}

func (b *builder) addMachine() {
	for _, node := range b.Machine.Nodes {
		parent := &b.root
		for _, socket := range slices.Backward(node.Sockets()) {
			parent = b.root.child(TypeSocket, strconv.Itoa(socket))
			b.sockets[uint64(socket)] = parent
		}
		b.nodes[uint64(node.ID)] = parent.child(TypeNUMA, strconv.Itoa(node.ID))
	}
}

func (b *builder) addPluginTotals() {
	for _, total := range b.Allocatable.Resources {
		name := v1.ResourceName(total.GetResourceName())
		// The kubelet keeps only the name of a resource whose plugin has long been away.
		b.fromPlugin[name] = len(total.GetTopologyAwareCapacityQuantityList())+len(total.GetTopologyAwareAllocatableQuantityList()) > 0
		var err error
		for _, quantity := range total.GetTopologyAwareCapacityQuantityList() {
			zone, zoneErr := b.zoneOf(quantity)
			if zoneErr == nil {
				add(zone.Capacity, name, quantity.GetResourceValue())
			}
			err = cmp.Or(err, zoneErr)
		}
		for _, quantity := range total.GetTopologyAwareAllocatableQuantityList() {
			zone, zoneErr := b.zoneOf(quantity)
			if zoneErr == nil {
				add(zone.Allocatable, name, quantity.GetResourceValue())
				if quantity.GetType() != "" {
					maps.Copy(zone.Attributes, quantity.GetAnnotations())
				}
			}
			err = cmp.Or(err, zoneErr)
		}
		if err != nil {
			b.problems = append(b.problems, fmt.Errorf("the total of %s: %w", name, err))
		}
	}
}

// addKubeletTotals fills in what no plugin reports. The scheduler plugin refuses
// every pod that asks for cpu or memory on a node whose zones lack them.
func (b *builder) addKubeletTotals() {
	owned := map[v1.ResourceName]bool{}
	for _, status := range b.Status.GetResources() {
		owned[v1.ResourceName(status.GetName())] = status.GetStandingBy() == ""
	}
	staticCPUs := toCPUSet(b.Allocatable.GetCpuIds())
	for _, node := range b.Machine.Nodes {
		zone := b.nodes[uint64(node.ID)]
		capacity := map[v1.ResourceName]float64{
			v1.ResourceCPU:    float64(node.CPUs().Size()),
			v1.ResourceMemory: float64(node.RegularMemory()),
		}
		for _, pool := range node.HugePages {
			if pool.Count > 0 {
				capacity[v1.ResourceName(pool.Resource())] = float64(pool.Size * pool.Count)
			}
		}
		allocatable := maps.Clone(capacity)
		if len(b.Allocatable.GetMemory()) > 0 {
			// The static memory manager does not list what is wholly reserved.
			maps.DeleteFunc(allocatable, func(name v1.ResourceName, _ float64) bool { return name != v1.ResourceCPU })
		}
		if !staticCPUs.IsEmpty() {
			allocatable[v1.ResourceCPU] = float64(node.CPUs().Intersection(staticCPUs).Size())
		}
		for _, block := range b.Allocatable.GetMemory() {
			if nodes := block.GetTopology().GetNodes(); len(nodes) == 1 && nodes[0].GetID() == int64(node.ID) {
				allocatable[v1.ResourceName(block.GetMemoryType())] = float64(block.GetSize())
			}
		}
		for name, value := range capacity {
			if b.fromPlugin[name] {
				continue
			}
			if owned[name] {
				// Its plugin is away, so a pod sent here would wait.
				allocatable[name] = 0
			}
			add(zone.Capacity, name, value)
			add(zone.Allocatable, name, allocatable[name])
		}
	}
	err := b.eachDevice(b.Allocatable.GetDevices(), func(zone *Zone, name v1.ResourceName, count float64) {
		add(zone.Capacity, name, count)
		add(zone.Allocatable, name, count)
	})
	if err != nil {
		b.problems = append(b.problems, err)
	}
}

// addPod counts all that it can, and returns the pod's first problem.
func (b *builder) addPod(pod client.Pod, uid string, placements map[string]Placement) error {
	bound, err := numaBound(pod)
	err = cmp.Or(pod.Err, err)
	holder := Allocation{Pod: nameOf(pod), UID: uid, NUMABound: bound}
	hold := func(zone *Zone, name v1.ResourceName, value float64) {
		if value > 0 {
			add(zone.requestsOf(holder), name, value)
		}
	}

	for _, container := range pod.Containers {
		err = cmp.Or(err, b.eachDevice(container.GetDevices(), hold))
		placement := placements[container.GetName()]
		for _, granted := range container.Resources {
			name := v1.ResourceName(granted.GetResourceName())
			quantities := granted.GetOriginalTopologyAwareQuantityList()
			if name == v1.ResourceCPU && !placement.Dedicated {
				// The quantities may be those of a whole pool. A pod that is bound
				// to a NUMA node's pool takes its request from that node.
				if !bound {
					continue
				}
				if !placement.CPUs.IsEmpty() && !isCharge(pod, quantities) {
					quantities = spread(placement.request, quantities)
				}
			}
			for _, quantity := range quantities {
				zone, zoneErr := b.zoneOf(quantity)
				if zoneErr != nil {
					err = cmp.Or(err, fmt.Errorf("%s: %w", name, zoneErr))
					continue
				}
				hold(zone, name, quantity.GetResourceValue())
			}
		}
	}
	b.addStaticGrants(pod, placements, hold)
	return err
}

// isCharge reports whether a bound pod's quantities of cpu are what the bundled plugins charge it,
// which a pod-level request can make larger than its own. Katalyst's plugin binds by the same
// numa_binding but gives its pool's size, and does not put the allocatable CPUs on a quantity.
func isCharge(pod client.Pod, quantities []*api.TopologyAwareQuantity) bool {
	return pod.Annotations[annotationNUMABind] == "true" || slices.ContainsFunc(quantities, func(quantity *api.TopologyAwareQuantity) bool {
		_, found := quantity.GetAnnotations()[extension.AnnotationAllocatableCPUs]
		return found
	})
}

// spread divides a request evenly between the NUMA nodes of a pool.
func spread(request float64, pool []*api.TopologyAwareQuantity) []*api.TopologyAwareQuantity {
	shares := make([]*api.TopologyAwareQuantity, len(pool))
	for i, quantity := range pool {
		shares[i] = &api.TopologyAwareQuantity{Node: quantity.GetNode(), ResourceValue: request / float64(len(pool))}
	}
	return shares
}

// addStaticGrants counts what the kubelet's static CPU and memory managers gave a pod.
// The kubelet shows plugins' grants in the same fields, and those have been counted.
func (b *builder) addStaticGrants(pod client.Pod, placements map[string]Placement, hold func(*Zone, v1.ResourceName, float64)) {
	cpus := toCPUSet(pod.GetCpuIds())
	var memory []*podresourcesv1.ContainerMemory
	for _, container := range pod.Containers {
		cpus = cpus.Union(toCPUSet(container.GetCpuIds()))
		for _, block := range container.GetMemory() {
			if !slices.ContainsFunc(container.Resources, func(r *api.TopologyAwareResource) bool { return r.GetResourceName() == block.GetMemoryType() }) {
				memory = append(memory, block)
			}
		}
	}
	for _, placement := range placements {
		cpus = cpus.Difference(placement.Exclusive)
	}
	if len(pod.GetMemory()) > 0 {
		// The containers' blocks are carved from the pod's.
		memory = pod.GetMemory()
	}
	if !b.fromPlugin[v1.ResourceCPU] {
		for _, node := range b.Machine.Nodes {
			hold(b.nodes[uint64(node.ID)], v1.ResourceCPU, float64(node.CPUs().Intersection(cpus).Size()))
		}
	}
	for _, block := range memory {
		name, nodes := v1.ResourceName(block.GetMemoryType()), block.GetTopology().GetNodes()
		for _, node := range nodes {
			// The kubelet does not say how a block is divided among its nodes.
			if zone := b.nodes[uint64(node.GetID())]; zone != nil && !b.fromPlugin[name] {
				hold(zone, name, float64(block.GetSize())/float64(len(nodes)))
			}
		}
	}
}

// eachDevice counts device plugins' devices on their NUMA nodes.
func (b *builder) eachDevice(devices []*podresourcesv1.ContainerDevices, count func(*Zone, v1.ResourceName, float64)) error {
	var err error
	for _, device := range devices {
		for _, node := range device.GetTopology().GetNodes() {
			if zone := b.nodes[uint64(node.GetID())]; zone != nil {
				count(zone, v1.ResourceName(device.GetResourceName()), float64(len(device.GetDeviceIds())))
			} else if node.GetID() >= 0 { // Device plugins pass on sysfs's -1 for "none".
				err = cmp.Or(err, fmt.Errorf("device %s: the machine has no NUMA node %d", device.GetResourceName(), node.GetID()))
			}
		}
	}
	return err
}

// zoneOf checks a quantity and returns its zone, adding it if it is a device's.
func (b *builder) zoneOf(quantity *api.TopologyAwareQuantity) (*Zone, error) {
	if value := quantity.GetResourceValue(); !(value >= 0 && value < 1<<62) {
		return nil, fmt.Errorf("the quantity %v is out of range", value)
	}
	var zone *Zone
	switch quantity.GetTopologyLevel() {
	case api.TopologyLevel_NUMA:
		zone = b.nodes[quantity.GetNode()]
	case api.TopologyLevel_SOCKET:
		zone = b.sockets[quantity.GetNode()]
	}
	if zone == nil {
		return nil, fmt.Errorf("the machine has no %s %d", quantity.GetTopologyLevel(), quantity.GetNode())
	}
	name := cmp.Or(quantity.GetAnnotations()[annotationResourceIdentifier], quantity.GetName())
	switch zoneType := quantity.GetType(); {
	case zoneType == "":
		return zone, nil
	case zoneType == TypeSocket || zoneType == TypeNUMA:
		return nil, fmt.Errorf("the zone type %s is reserved", zoneType)
	case name == "":
		return nil, errors.New("a quantity has a type but no name")
	default:
		return zone.child(zoneType, name), nil
	}
}

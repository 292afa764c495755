package pinning

import (
	"context"
	"errors"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

func (p *pinner) memoryPlugin(b bank) resourceplugin.Plugin {
	plugin := resourceplugin.Plugin{
		Resource: b.resource,
		Zones:    func() []resourceplugin.Zone { return b.zones },
		Hints:    p.hints(b.resource),
		Allocate: func(_ context.Context, request resourceplugin.Request, state *resourceplugin.State) (resourceplugin.Allocation, error) {
			return p.allocateMemory(b, request, state)
		},
		Keep: b.stillFits,
	}
	// One cpuset covers huge pages too, and a property has one owner.
	if b.resource == resourceMemory {
		plugin.AllContainers, plugin.Adjust = true, p.deriveMems
	}
	return plugin
}

// stillFits notices that a reboot has taken memory or huge pages from a node.
// Grants are served in a fixed order, so a shortfall spoils only the last of them.
func (b bank) stillFits(request resourceplugin.Request, _ resourceplugin.Grant, state *resourceplugin.State) bool {
	room := map[int]float64{}
	for _, zone := range b.zones {
		room[zone.Node] = zone.Capacity - zone.Reserved
	}
	for _, grant := range state.Grants(b.resource) {
		fits := !slices.ContainsFunc(grant.Amounts, func(held resourceplugin.Amount) bool { return held.Quantity > room[held.Node] })
		if request.Replaces(grant) {
			return fits
		}
		if fits {
			for _, held := range grant.Amounts {
				room[held.Node] -= held.Quantity
			}
		}
	}
	return false
}

func (p *pinner) allocateMemory(b bank, request resourceplugin.Request, state *resourceplugin.State) (resourceplugin.Allocation, error) {
	container := containersOf(request)[0]
	container.Requests[b.resource] = request.Quantity
	m := modeOf(request, container)
	if cpu, found := state.Grant(resourceCPU, request.Container); found && p.pool != nil {
		// If a resize is about to change this, the cpu plugin will rebind the memory.
		m = grantedMode(cpu)
		if _, known := container.Requests[resourceCPU]; !known {
			container.Requests[resourceCPU] = cpu.Requested
		}
	}
	if m == shared {
		return resourceplugin.Allocation{}, nil
	}
	pl := p.newPlacement(b.resource, request, state)
	if err := errors.Join(pl.add(container, m), pl.check()); err != nil {
		return resourceplugin.Allocation{}, err
	}
	required := pl.footprint(b.resource)
	if len(required) == 0 {
		required = pl.footprint("")
	}
	return resourceplugin.Allocation{Amounts: b.split(pl.total[b.resource], pl.choose(required), pl.room.memory[b.resource])}, nil
}

// bindMemory places the memory of a container that becomes pinned while it holds
// some. The kubelet does not ask a plugin whose request is unchanged.
func (pl *placement) bindMemory(nodes []int) error {
	for _, b := range pl.banks {
		grant, found := pl.state.Grant(b.resource, pl.request.Container)
		if !found || len(grant.Amounts) > 0 {
			continue
		}
		if pl.room.most(b.resource, nodes) < pl.total[b.resource] {
			return pl.shortage(b.resource)
		}
		grant.Amounts = b.split(pl.total[b.resource], nodes, pl.room.memory[b.resource])
		pl.state.Revise(grant)
	}
	return nil
}

func (p *pinner) unbindMemory(container resourceplugin.Container, state *resourceplugin.State) {
	for _, b := range p.banks {
		if grant, found := state.Grant(b.resource, container); found {
			grant.Amounts = nil
			state.Revise(grant)
		}
	}
}

// deriveMems binds each container to the nodes of its CPUs, memory and huge pages.
// One that has none gets every node, which also ends an earlier binding.
func (p *pinner) deriveMems(state *resourceplugin.State) {
	var withMemory []int
	for _, node := range p.topology.Nodes {
		if node.Memory > 0 {
			withMemory = append(withMemory, node.ID)
		}
	}
	anywhere := cpuset.New(withMemory...).String()
	resources := p.resources()
	for _, grant := range state.Grants(resourceMemory) {
		var nodes []int
		for _, resource := range resources {
			other, _ := state.Grant(resource, grant.Container)
			if resource == resourceCPU && grantedMode(other) == besideMain {
				other = mainOf(grant.Container, state.Grants(resourceCPU))
			}
			nodes = append(nodes, other.Nodes()...)
		}
		grant.Cgroup.Mems = anywhere
		if nodes = intersect(nodes, withMemory); len(nodes) > 0 {
			grant.Cgroup.Mems = cpuset.New(nodes...).String()
		}
		state.Revise(grant)
	}
}

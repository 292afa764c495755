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
		Keep: func(request resourceplugin.Request, grant resourceplugin.Grant, state *resourceplugin.State) bool {
			container, m := p.memoryRole(b, request, state)
			return sum(grant.Amounts) == b.toHold(request, container, m) && b.stillFits(request, state)
		},
	}
	// One cpuset covers huge pages too, and a property has one owner.
	if b.resource == resourceMemory {
		plugin.AllContainers, plugin.Adjust = true, p.deriveMems
		plugin.Defaults = func(*resourceplugin.State) resourceplugin.Cpusets {
			return resourceplugin.Cpusets{Mems: cpuset.New(p.memoryNodes()...).String()}
		}
	}
	return plugin
}

// stillFits notices that a reboot has taken memory or huge pages from a node.
// Grants are served in a fixed order, so a shortfall spoils only the last of them.
func (b bank) stillFits(request resourceplugin.Request, state *resourceplugin.State) bool {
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

// toHold returns the bytes that a container's own grant is charged.
func (b bank) toHold(request resourceplugin.Request, container resourceplugin.ContainerRequests, m mode) float64 {
	switch {
	case m == shared || m == poolMember && b.resource == resourceMemory:
		return 0
	case m == poolOwner && b.resource == resourceMemory:
		return b.roundUp(poolMemory(request))
	default:
		return b.roundUp(container.Requests[b.resource])
	}
}

// memoryRole returns the container of a request for memory, and how it runs.
func (p *pinner) memoryRole(b bank, request resourceplugin.Request, state *resourceplugin.State) (resourceplugin.ContainerRequests, mode) {
	container := containersOf(request)[0]
	container.Requests[b.resource] = request.Quantity
	cpu, found := state.Grant(resourceCPU, request.Container)
	if !found || p.pool == nil {
		return container, modeOf(request, container)
	}
	if _, known := container.Requests[resourceCPU]; !known {
		container.Requests[resourceCPU] = cpu.Requested
	}
	// If a resize is about to change the mode, the cpu plugin will rebind the memory.
	return container, grantedMode(cpu)
}

func (p *pinner) allocateMemory(b bank, request resourceplugin.Request, state *resourceplugin.State) (resourceplugin.Allocation, error) {
	container, m := p.memoryRole(b, request, state)
	if m == shared {
		return resourceplugin.Allocation{}, nil
	}
	pl := p.newPlacement(b.resource, request, state)
	if err := errors.Join(pl.add(container, m), pl.check()); err != nil {
		return resourceplugin.Allocation{}, err
	}
	return pl.charge(b, nil), nil
}

// charge places one bank's part of the demand on the nodes, or with none on the best.
func (pl *placement) charge(b bank, nodes []int) resourceplugin.Allocation {
	if len(pl.mems) > 0 {
		nodes = pl.mems
	} else if len(nodes) == 0 {
		required := pl.footprint(b.resource)
		if len(required) == 0 {
			required = pl.footprint("")
		}
		nodes = pl.choose(required)
	}
	allocation := resourceplugin.Allocation{Amounts: b.split(pl.total[b.resource], nodes, pl.room.memory[b.resource])}
	if len(pl.mems) > 0 && !slices.Equal(pl.mems, intersect(union(allocation.Nodes(), pl.held[resourceCPU]), pl.memoryNodes())) {
		allocation.Notes = map[string]string{noteMems: cpuset.New(pl.mems...).String()}
	}
	return allocation
}

// bindMemory places the memory of a container that becomes pinned while it holds
// some. The kubelet does not ask a plugin whose request is unchanged.
func (pl *placement) bindMemory(nodes []int) error {
	for _, b := range pl.banks {
		grant, found := pl.state.Grant(b.resource, pl.request.Container)
		if !found || len(grant.Amounts) > 0 {
			continue
		}
		grant.Allocation = pl.charge(b, nodes)
		if sum(grant.Amounts) < pl.total[b.resource] {
			return pl.shortage(b.resource)
		}
		pl.state.Revise(grant)
	}
	return nil
}

func (p *pinner) unbindMemory(container resourceplugin.Container, state *resourceplugin.State) {
	for _, b := range p.banks {
		if grant, found := state.Grant(b.resource, container); found {
			grant.Allocation = resourceplugin.Allocation{}
			state.Revise(grant)
		}
	}
}

// deriveMems gives a container that is bound to no node all of them, which also
// ends an earlier binding.
func (p *pinner) deriveMems(state *resourceplugin.State) {
	anywhere := cpuset.New(p.memoryNodes()...).String()
	for _, grant := range state.Grants(resourceMemory) {
		grant.Cgroup.Mems = anywhere
		if nodes := p.boundNodes(grant.Container, state); len(nodes) > 0 {
			grant.Cgroup.Mems = cpuset.New(nodes...).String()
		}
		state.Revise(grant)
	}
}

// boundNodes returns the nodes of a container's CPUs, memory and huge pages.
func (p *pinner) boundNodes(container resourceplugin.Container, state *resourceplugin.State) []int {
	cpu, _ := state.Grant(resourceCPU, container)
	nodes := cpu.Nodes()
	if m := grantedMode(cpu); m.followsMain() {
		main := mainOf(container, state.Grants(resourceCPU))
		if nodes = main.Nodes(); m == poolMember && grantedMode(main) == poolOwner {
			nodes = p.boundNodes(main.Container, state)
		}
	}
	if memory, _ := state.Grant(resourceMemory, container); memory.Notes[noteMems] != "" {
		nodes = parseList(memory.Notes[noteMems]).List()
	}
	for _, b := range p.banks {
		grant, _ := state.Grant(b.resource, container)
		nodes = union(nodes, grant.Nodes())
	}
	return intersect(nodes, p.memoryNodes())
}

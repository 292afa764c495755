package pinning

import (
	"context"
	"errors"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// memoryPlugin serves a bank by its index, which outlasts a change of the machine.
func (p *Pinner) memoryPlugin(i int) resourceplugin.Plugin {
	resource := p.banks[i].resource
	plugin := resourceplugin.Plugin{
		Resource: resource,
		Zones: func() []resourceplugin.Zone {
			p.follow()
			return p.banks[i].zones
		},
		Hints: p.hints(resource),
		Allocate: func(_ context.Context, request resourceplugin.Request, state *resourceplugin.State) (resourceplugin.Allocation, error) {
			q, err := p.read(request)
			if err != nil {
				return resourceplugin.Allocation{}, err
			}
			return p.allocateMemory(p.banks[i], q, state)
		},
		Keep: func(request resourceplugin.Request, grant resourceplugin.Grant, state *resourceplugin.State) bool {
			q, _ := p.read(request)
			// The SDK would give hints for a grant that is kept, and the kubelet hold us to them.
			return p.stillHolds(p.banks[i], q, grant, state) && !p.chargedAway(grant, state)
		},
	}
	// One cpuset covers huge pages too, and a property has one owner.
	if resource == resourceMemory {
		plugin.AllContainers, plugin.Adjust, plugin.Passive = true, p.deriveMems, p.takesNothing
		plugin.Defaults = func(*resourceplugin.State) resourceplugin.Cpusets {
			return resourceplugin.Cpusets{Mems: cpuset.New(p.memoryNodes...).String()}
		}
	}
	return plugin
}

// stillHolds is false also for a grant whose memory goes beyond its nodes, or is about to be bound anew by the cpu plugin.
func (p *Pinner) stillHolds(b bank, q query, grant resourceplugin.Grant, state *resourceplugin.State) bool {
	container, m := p.memoryRole(b, q, state)
	leaving := b.resource == resourceMemory && m.isPlaced() && p.reachesCPULess(q, container) || m != q.modeOf(container)
	return !leaving && sum(grant.Amounts) == b.toHold(q, container, m) && b.stillFits(q.Request, state)
}

// chargedAway reports whether a container that borrows the main one's CPUs is bound to more nodes than a grant names.
func (p *Pinner) chargedAway(grant resourceplugin.Grant, state *resourceplugin.State) bool {
	cpu, _ := state.Grant(resourceCPU, grant.Container)
	return grantedMode(cpu).followsMain() && len(grant.Amounts) > 0 && !contains(grant.Nodes(), p.boundNodes(grant.Container, state))
}

// stillFits notices that a reboot has taken memory or huge pages from a node.
// Grants are served in a fixed order, so a shortfall spoils only the last of them.
func (b bank) stillFits(request resourceplugin.Request, state *resourceplugin.State) bool {
	room := b.free(nil)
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
func (b bank) toHold(q query, container resourceplugin.ContainerRequests, m mode) float64 {
	switch {
	case !m.isPlaced() || m == poolMember && b.resource == resourceMemory:
		return 0
	case m == poolOwner && b.resource == resourceMemory:
		return b.roundUp(q.podTotal(resourceMemory))
	case m == nodeBound:
		return b.roundUp(q.share(container, b.resource))
	default:
		return b.roundUp(container.Requests[b.resource])
	}
}

// memoryRole returns the container of a request for memory, and how it runs.
func (p *Pinner) memoryRole(b bank, q query, state *resourceplugin.State) (resourceplugin.ContainerRequests, mode) {
	container := q.own()
	container.Requests[b.resource] = q.Quantity
	cpu, found := state.Grant(resourceCPU, q.Container)
	if !found || p.pool == nil {
		return container, q.modeOf(container)
	}
	if _, known := container.Requests[resourceCPU]; !known {
		container.Requests[resourceCPU] = cpu.Requested
	}
	// If a resize is about to change the mode, the cpu plugin will rebind the memory.
	return container, grantedMode(cpu)
}

func (p *Pinner) allocateMemory(b bank, q query, state *resourceplugin.State) (resourceplugin.Allocation, error) {
	container, m := p.memoryRole(b, q, state)
	switch old, found := state.Grant(b.resource, q.Container); {
	case found && old.Requested == q.Quantity && p.chargedAway(old, state) && p.stillHolds(b, q, old, state):
		// Only its hints were in question.
		return old.Allocation, nil
	case !m.isPlaced():
		return resourceplugin.Allocation{}, nil
	case m == nodeBound:
		node, err := p.newBinding(q, state).node()
		return p.chargeNode(b, node, q), err
	}
	pl := p.newPlacement(b.resource, q, state)
	if err := errors.Join(pl.add(container, m), pl.check()); err != nil {
		return resourceplugin.Allocation{}, err
	}
	return pl.charge(b, nil), nil
}

// charge places one bank's part of the demand on the nodes, or with none on the best.
func (pl *placement) charge(b bank, nodes []int) resourceplugin.Allocation {
	local := pl.held[resourceCPU]
	if len(pl.mems) > 0 {
		nodes = pl.mems
	} else if len(nodes) == 0 {
		required := pl.footprint(b.resource)
		if len(required) == 0 {
			required = pl.footprint("")
		}
		nodes = pl.choose(required)
		if n := int(pl.open[resourceCPU]); len(nodes) > 1 && n > 0 && pl.cpus.CheckSize(n) == nil {
			// The cpu plugin has yet to be asked, and will make the same choice.
			local = pl.nodesOf(pl.room.cpus.Take(nodes, n, pl.start))
		}
	}
	allocation := resourceplugin.Allocation{
		Amounts: b.split(pl.total[b.resource], pl.nearestFirst(nodes, local), pl.room.memory[b.resource]),
		Notes:   pl.memoryNotes(pl.query),
	}
	if len(pl.mems) > 0 && !slices.Equal(pl.mems, intersect(union(allocation.Nodes(), pl.held[resourceCPU]), pl.memoryNodes)) {
		allocation.Notes[noteMems] = cpuset.New(pl.mems...).String()
	}
	return allocation
}

// nearestFirst puts nodes in the order in which the kernel takes memory from them
// for CPUs on the local ones. Nodes of which it could take any go together.
func (l layout) nearestFirst(nodes, local []int) [][]int {
	if len(local) == 0 {
		return [][]int{intersect(nodes, l.cpuNodes), without(nodes, l.cpuNodes)}
	}
	remote := without(nodes, local)
	slices.SortStableFunc(remote, func(a, b int) int { return l.distance(local, []int{a}) - l.distance(local, []int{b}) })
	return append([][]int{intersect(nodes, local)}, slices.Collect(slices.Chunk(remote, 1))...)
}

// bindMemory places the memory of a container that becomes pinned while it holds
// some. The kubelet does not ask a plugin whose request is unchanged.
func (pl *placement) bindMemory(nodes []int) error {
	for _, b := range pl.banks {
		grant, found := pl.state.Grant(b.resource, pl.Container)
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

// bindMemoryTo is bindMemory for a node-bound container.
func (p *Pinner) bindMemoryTo(node int, q query, state *resourceplugin.State) {
	for _, b := range p.banks {
		if grant, found := state.Grant(b.resource, q.Container); found && len(grant.Amounts) == 0 {
			grant.Allocation = p.chargeNode(b, node, q)
			state.Revise(grant)
		}
	}
}

func (p *Pinner) chargeNode(b bank, node int, q query) resourceplugin.Allocation {
	return resourceplugin.Allocation{Amounts: []resourceplugin.Amount{amountOn(node, b.toHold(q, q.own(), nodeBound))}, Notes: p.memoryNotes(q)}
}

func (p *Pinner) unbindMemory(container resourceplugin.Container, state *resourceplugin.State) {
	for _, b := range p.banks {
		if grant, found := state.Grant(b.resource, container); found {
			grant.Allocation = resourceplugin.Allocation{}
			state.Revise(grant)
		}
	}
}

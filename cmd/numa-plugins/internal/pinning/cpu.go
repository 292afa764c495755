package pinning

import (
	"context"
	"errors"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// cpuPlugin stores a cpuset only for exclusive grants. The others' are derived, so
// a change of the shared pool writes nothing for its members.
func (p *pinner) cpuPlugin() resourceplugin.Plugin {
	return resourceplugin.Plugin{
		Resource:      resourceCPU,
		AllContainers: true,
		Zones:         p.cpuZones,
		Hints:         p.hints(resourceCPU),
		Allocate:      p.allocateCPUs,
		Adjust:        p.deriveCpusets,
		Keep:          p.stillServes,
		Defaults: func(*resourceplugin.State) resourceplugin.Cpusets {
			return resourceplugin.Cpusets{CPUs: p.sharedPool.String()}
		},
	}
}

// stillServes notices a change of limits or of pod-level resources, and a reboot
// that has brought other settings, taken CPUs offline or put them on other NUMA nodes.
func (p *pinner) stillServes(request resourceplugin.Request, grant resourceplugin.Grant, state *resourceplugin.State) bool {
	container, cpus := containersOf(request)[0], exclusiveCPUs(grant)
	m := modeOf(request, container)
	quota, err := quotaFor(request, container, m, grant.Cgroup)
	switch {
	case err != nil || quota.CPUQuota != grant.Cgroup.CPUQuota || m != grantedMode(grant) || cpus.Size() != cpusToHold(request, container, m):
		return false
	case m.inPool() && !slicedAsRequested(request, mainOf(grant.Container, state.Grants(resourceCPU)).Allocation):
		return false
	default:
		return cpus.IsEmpty() || p.pool.Free(cpuset.New()).Contains(cpus) && slices.Equal(grant.Amounts, p.cpuAmounts(cpus))
	}
}

func (p *pinner) cpuZones() []resourceplugin.Zone {
	var zones []resourceplugin.Zone
	for _, node := range p.topology.Nodes {
		if cpus := node.CPUs(); !cpus.IsEmpty() {
			zones = append(zones, resourceplugin.Zone{
				Location: resourceplugin.Location{Node: node.ID},
				Capacity: float64(cpus.Size()),
				Reserved: float64(cpus.Difference(p.pool.Grantable()).Size()),
			})
		}
	}
	return zones
}

func (p *pinner) allocateCPUs(_ context.Context, request resourceplugin.Request, state *resourceplugin.State) (resourceplugin.Allocation, error) {
	p.strays.hear(request)
	old, _ := state.Grant(resourceCPU, request.Container)
	container := containersOf(request)[0]
	m := modeOf(request, container)
	quota, err := quotaFor(request, container, m, old.Cgroup)
	if err != nil {
		return resourceplugin.Allocation{}, err
	}
	allocation := resourceplugin.Allocation{Cgroup: quota, Notes: notesFor(m)}
	if held := exclusiveCPUs(old); !held.IsEmpty() {
		allocation.Notes[notePrevious] = held.String()
	}
	if m != grantedMode(old) {
		p.unbindMemory(request.Container, state)
	}
	if m == shared {
		return allocation, nil
	}

	pl := p.newPlacement(resourceCPU, request, state)
	if err := errors.Join(pl.add(container, m), pl.check()); err != nil {
		return allocation, err
	}
	if m.followsMain() {
		if owner := mainOf(request.Container, state.Grants(resourceCPU)); m == poolMember && grantedMode(owner) == poolOwner {
			p.slice(request, owner.Allocation, slicesOf(owner.Allocation))
			state.Revise(owner)
		}
		return allocation, pl.bindMemory(nil)
	}
	cpus, nodes := pl.takeCPUs(old)
	allocation.Cgroup.CPUs, allocation.Amounts = cpus.String(), p.cpuAmounts(cpus)
	if m == poolOwner {
		p.slice(request, allocation, slicesOf(old.Allocation))
	}
	pl.held[resourceCPU] = allocation.Nodes()
	return allocation, pl.bindMemory(nodes)
}

// takeCPUs returns the container's CPUs, and the nodes that it may use in all.
func (pl *placement) takeCPUs(old resourceplugin.Grant) (cpuset.CPUSet, []int) {
	n, held := int(pl.total[resourceCPU]), pl.start
	if pl.staying {
		return held, nil
	}

	// Going back to the last size goes back to the very same CPUs, which undoes a
	// resize even if the kubelet does not say where the container runs.
	if previous := parseList(old.Notes[notePrevious]); previous.Size() == n && pl.room.cpus.Contains(previous) {
		nodes := union(pl.nodesOf(previous), pl.footprint(resourceCPU))
		allowed := !slices.ContainsFunc(nodes, func(node int) bool { return !pl.request.Allows(node) })
		if (allowed || !held.IsEmpty()) && pl.room.fits(pl.open, nodes) {
			return previous, nodes
		}
	}
	// A container that shrinks keeps the CPUs next to its memory.
	required := pl.footprint(resourceCPU)
	near := 0.0
	for _, amount := range pl.cpuAmounts(held) {
		if slices.Contains(required, amount.Node) {
			near += amount.Quantity
		}
	}
	if near < float64(n) {
		required = pl.footprint("")
	}
	nodes := pl.choose(required)
	return pl.room.cpus.Take(nodes, n, held), nodes
}

func (p *pinner) cpuAmounts(cpus cpuset.CPUSet) []resourceplugin.Amount {
	var amounts []resourceplugin.Amount
	for _, node := range p.topology.Nodes {
		if n := node.CPUs().Intersection(cpus).Size(); n > 0 {
			amounts = append(amounts, resourceplugin.Amount{Location: resourceplugin.Location{Node: node.ID}, Quantity: float64(n)})
		}
	}
	return amounts
}

func (p *pinner) nodesOf(cpus cpuset.CPUSet) []int {
	return resourceplugin.Allocation{Amounts: p.cpuAmounts(cpus)}.Nodes()
}

func (p *pinner) deriveCpusets(state *resourceplugin.State) {
	grants := state.Grants(resourceCPU)
	p.sharedPool = p.pool.Shared(p.strays.with(exclusiveCPUs(grants...)))
	pool := p.sharedPool.String()
	for _, grant := range grants {
		owner := grant
		if grantedMode(grant).followsMain() {
			owner = mainOf(grant.Container, grants)
		}
		switch {
		case grantedMode(owner) == poolOwner:
			cpus, private := partOfPool(owner, grant.Container.Name)
			grant.Cgroup.CPUs, grant.ExclusiveCPUs = cpus.String(), private.String()
		case grantedMode(owner) == exclusive && grantedMode(grant) != poolMember:
			grant.Cgroup.CPUs, grant.ExclusiveCPUs = owner.Cgroup.CPUs, owner.Cgroup.CPUs
		default:
			grant.Cgroup.CPUs, grant.ExclusiveCPUs = pool, ""
		}
		state.Revise(grant)
	}
}

package pinning

import (
	"context"
	"errors"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
)

// cpuPlugin stores a cpuset only for exclusive grants. The others' are derived, so
// a change of the shared pool writes nothing for its members.
func (p *Pinner) cpuPlugin() resourceplugin.Plugin {
	return resourceplugin.Plugin{
		Resource:      resourceCPU,
		AllContainers: true,
		Zones:         p.cpuZones,
		Hints:         p.hints(resourceCPU),
		Allocate:      p.allocateCPUs,
		Adjust:        p.deriveCpusets,
		Passive:       p.takesNothing,
		Keep:          p.stillServes,
		Defaults: func(*resourceplugin.State) resourceplugin.Cpusets {
			return resourceplugin.Cpusets{CPUs: p.sharedPool.String()}
		},
	}
}

// stillServes notices a change of limits or of pod-level resources, other settings,
// and CPUs that have gone offline or to other NUMA nodes.
func (p *Pinner) stillServes(request resourceplugin.Request, grant resourceplugin.Grant, state *resourceplugin.State) bool {
	q, _ := p.read(request)
	container, cpus := q.own(), ownCPUs(grant)
	m := q.modeOf(container)
	quota, err := q.quotaFor(container, m, grant.Cgroup)
	switch {
	case err != nil || quota.CPUQuota != grant.Cgroup.CPUQuota || m != grantedMode(grant) || cpus.Size() != q.cpusToHold(container, m):
		return false
	case m.inPool() && !q.slicedAsRequested(mainOf(grant.Container, state.Grants(resourceCPU)).Allocation):
		return false
	case m == nodeBound:
		return contains(p.cpuNodes, grant.Nodes()) && sum(grant.Amounts) == q.share(container, resourceCPU)
	case m == beforeMain:
		return grant.Notes[noteNeeds] == formatNeed(container.Requests[resourceCPU])
	default:
		return cpus.IsEmpty() || q.cpus.Free(cpuset.New()).Contains(cpus) && slices.Equal(grant.Amounts, p.cpuAmounts(q.cpus.WithDomains(cpus)))
	}
}

func (p *Pinner) cpuZones() []resourceplugin.Zone {
	p.follow()
	var zones []resourceplugin.Zone
	grantable := p.pool.Grantable()
	for _, node := range p.cpuNodes {
		cpus := p.pool.CPUsOf([]int{node})
		zones = append(zones, resourceplugin.Zone{
			Location:   resourceplugin.Location{Node: node},
			Capacity:   float64(cpus.Size()),
			Reserved:   float64(cpus.Difference(grantable).Size()),
			Attributes: map[string]string{extension.AnnotationAllocatableCPUs: cpus.Intersection(grantable).String()},
		})
	}
	return zones
}

func (p *Pinner) allocateCPUs(_ context.Context, request resourceplugin.Request, state *resourceplugin.State) (resourceplugin.Allocation, error) {
	q, err := p.read(request)
	if err != nil {
		return resourceplugin.Allocation{}, err
	}
	p.strays.hear(request)
	old, _ := state.Grant(resourceCPU, q.Container)
	container := q.own()
	m := q.modeOf(container)
	allocation := resourceplugin.Allocation{Notes: notesFor(m)}
	if allocation.Cgroup, err = q.quotaFor(container, m, old.Cgroup); err != nil {
		return allocation, err
	}
	if held := ownCPUs(old); !held.IsEmpty() {
		allocation.Notes[notePrevious] = held.String()
	}
	if m != grantedMode(old) {
		p.unbindMemory(q.Container, state)
	}
	switch m {
	case shared, onReserved:
	case beforeMain:
		allocation.Notes[noteNeeds] = formatNeed(container.Requests[resourceCPU])
	case nodeBound:
		var node int
		if node, err = p.newBinding(q, state).node(); err == nil {
			allocation.Amounts = []resourceplugin.Amount{amountOn(node, q.share(container, resourceCPU))}
			p.bindMemoryTo(node, q, state)
		}
	default:
		err = p.newPlacement(resourceCPU, q, state).pin(&allocation, m, old)
	}
	return allocation, err
}

// pin completes the allocation of a container that has exclusive CPUs or bound memory.
func (pl *placement) pin(allocation *resourceplugin.Allocation, m mode, old resourceplugin.Grant) error {
	if err := errors.Join(pl.add(pl.own(), m), pl.check()); err != nil {
		return err
	}
	if !m.holdsCPUs() {
		if owner := mainOf(pl.Container, pl.cpuGrants); m == poolMember && grantedMode(owner) == poolOwner {
			pl.slice(owner.Allocation, slicesOf(owner.Allocation))
			pl.state.Revise(owner)
			pl.revisePoolQuotas(pl.state)
		}
		return pl.bindMemory(nil)
	}
	cpus, nodes := pl.takeCPUs(old)
	held := pl.cpus.WithDomains(cpus)
	allocation.Cgroup.CPUs, allocation.Amounts = cpus.String(), pl.cpuAmounts(held)
	if domain := pl.wishes.CPUs.Domain; domain != "" {
		allocation.ExclusiveCPUs, allocation.Notes[noteDomain] = held.String(), string(domain)
	}
	if m == poolOwner {
		pl.slice(*allocation, slicesOf(old.Allocation))
		pl.revisePoolQuotas(pl.state)
	}
	pl.held[resourceCPU] = allocation.Nodes()
	delete(pl.open, resourceCPU)
	return pl.bindMemory(nodes)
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
		allowed := !slices.ContainsFunc(nodes, func(node int) bool { return !pl.Allows(node) })
		if (allowed || !held.IsEmpty()) && pl.room.fits(pl.open, nodes) {
			return previous, nodes
		}
	}
	// A container that shrinks keeps the CPUs next to its memory.
	required := pl.footprint(resourceCPU)
	if held.Intersection(pl.pool.CPUsOf(required)).Size() < n {
		required = pl.footprint("")
	}
	nodes := pl.choose(required)
	return pl.room.cpus.Take(nodes, n, held), nodes
}

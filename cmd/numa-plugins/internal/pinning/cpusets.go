package pinning

import (
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// The variables that tell a mixed container which of its CPUs are which.
const (
	envExclusive = "EXCLUSIVE_CPUS"
	envShared    = "SHARED_CPUS"
)

// deriveCpusets gives each container its CPUs, from the stored grants and the machine as it is.
func (p *Pinner) deriveCpusets(state *resourceplugin.State) {
	grants, online := state.Grants(resourceCPU), p.topology.CPUs()
	taken := p.strays.with(exclusiveCPUs(grants...))
	p.sharedPool = p.pool.Shared(taken)
	pool := p.sharedPool.String()
	for _, grant := range grants {
		var cpus, private cpuset.CPUSet
		m := grantedMode(grant)
		switch {
		case m == onReserved:
			cpus = p.pool.Reserved().Difference(taken)
		case m == nodeBound:
			cpus = p.sharedOn(grant.Nodes())
		case m.holdsCPUs():
			cpus, private = partOf(grant, grant, online)
			grant.Amounts = p.onlineAmounts(grant)
		case m.borrowsCPUs():
			cpus, private = partOf(mainOf(grant.Container, grants), grant, online)
		}
		switch {
		case m == mixed:
			common := p.sharedOn(grant.Nodes())
			grant.Envs = map[string]string{envExclusive: cpus.String(), envShared: common.String()}
			cpus = cpus.Union(common)
		case m == beforeMain && float64(cpus.Size()) < parseNeed(grant.Notes[noteNeeds]):
			cpus = cpus.Union(p.sharedPool)
		}
		grant.Cgroup.CPUs, grant.ExclusiveCPUs = pool, private.String()
		if !cpus.IsEmpty() {
			grant.Cgroup.CPUs = cpus.String()
		}
		state.Revise(grant)
	}
}

// takesNothing reports whether other pods' cpusets are the same with and without a grant. One
// on the reserved CPUs does not count as such, since those can change while the pool does not.
func (p *Pinner) takesNothing(grant resourceplugin.Grant) bool {
	if grant.Resource == resourceCPU {
		return !grantedMode(grant).holdsCPUs() && grantedMode(grant) != onReserved
	}
	return len(grant.Amounts) == 0 || !slices.Contains(p.resources(), grant.Resource)
}

func (p *Pinner) sharedOn(nodes []int) cpuset.CPUSet {
	return p.sharedPool.Intersection(p.pool.CPUsOf(nodes))
}

// partOf returns which of an owner's CPUs a container runs on, and which it lists as
// exclusive: those, and the ones that are nobody's in particular and may have no user.
func partOf(owner, user resourceplugin.Grant, online cpuset.CPUSet) (cpus, private cpuset.CPUSet) {
	if grantedMode(user) == poolMember && grantedMode(owner) != poolOwner {
		// A resize is half done.
		return cpus, private
	}
	cpus, othersSlices := partOfPool(owner, user)
	return cpus.Intersection(online), exclusiveCPUs(owner).Difference(othersSlices).Intersection(online)
}

// onlineAmounts counts only the CPUs that a grant still has. The kubelet sees the
// quantity drop and asks again, and the container gets others in their place.
func (p *Pinner) onlineAmounts(grant resourceplugin.Grant) []resourceplugin.Amount {
	if amounts := p.cpuAmounts(exclusiveCPUs(grant)); len(amounts) > 0 {
		return amounts
	}
	// With no amounts at all, the SDK would report the request.
	return []resourceplugin.Amount{amountOn(resourceplugin.AnyNode, 0)}
}

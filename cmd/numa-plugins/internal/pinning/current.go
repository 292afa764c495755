package pinning

import (
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// The kubelet says where each container runs now. That outranks our own record,
// which may be lost, stale, or ahead by a resize that is being undone.

// currentCPUs returns the CPUs that a container's grant would hold if it stayed put.
func (q query) currentCPUs(container resourceplugin.ContainerRequests, m mode) cpuset.CPUSet {
	if m != poolOwner {
		return parseList(container.Current.CPUs)
	}
	cpus := cpuset.New()
	for _, member := range q.longRunning() {
		cpus = cpus.Union(parseList(member.Current.CPUs))
	}
	return cpus
}

// startingCPUs returns what a container's new CPUs grow or shrink from.
func (pl *placement) startingCPUs(container resourceplugin.ContainerRequests, m mode, granted cpuset.CPUSet) cpuset.CPUSet {
	current, n := pl.currentCPUs(container, m), pl.cpusToHold(container, m)
	switch nodes := pl.nodesOf(current); {
	case current.IsEmpty():
	case m == mixed && pl.wishes.CPUs.Domain == "":
		// Its cpuset does not tell which of the CPUs were its own.
		if granted.IsEmpty() && !pl.Resize && pl.room.cpus.Most(nodes) >= n && pl.cpus.CheckSize(n) == nil {
			return pl.room.cpus.Take(nodes, n, current)
		}
	case pl.room.cpus.Contains(current) && (granted.IsEmpty() || current.Size() == n):
		return current
	}
	return granted
}

// siblingsCPUs returns where the pod's other pinned containers run that have no
// grant yet. The kubelet's list of taken CPUs covers only other pods.
func (q query) siblingsCPUs(state *resourceplugin.State) cpuset.CPUSet {
	cpus := cpuset.New()
	for _, sibling := range q.Pod {
		if _, granted := state.Grant(resourceCPU, q.id(sibling)); granted || q.WholePod || sibling.Name == q.Container.Name || q.modeOf(sibling) != exclusive {
			continue
		}
		if current := parseList(sibling.Current.CPUs); current.Size() == q.cpusToHold(sibling, exclusive) {
			cpus = cpus.Union(current)
		}
	}
	return cpus
}

// currentMems returns the memory nodes that a container which stays on its CPUs
// is to stay on too, or nil if its memory is placed as usual.
func (pl *placement) currentMems(container resourceplugin.ContainerRequests, need demand) []int {
	all := intersect(pl.nodes, pl.memoryNodes)
	mems := intersect(parseList(container.Current.Mems).List(), all)
	if pl.reachesCPULess(pl.query, container) {
		// It has those whether it is charged there or not.
		mems, all = intersect(mems, pl.cpuNodes), intersect(all, pl.cpuNodes)
	}
	if len(mems) == 0 || contains(mems, all) || !pl.room.fits(need, mems) {
		return nil
	}
	// Nodes that we chose ourselves may shrink with the request.
	memory, _ := pl.state.Grant(resourceMemory, pl.id(container))
	if len(memory.Amounts) > 0 && memory.Notes[noteMems] == "" && pl.Resize && slices.Equal(mems, pl.boundNodes(memory.Container, pl.state)) {
		return nil
	}
	return mems
}

// strays is the CPUs that the kubelet calls exclusive although this process has
// never seen them granted. After a loss of state they are kept out of the shared
// pool until their owners have been asked about.
type strays struct {
	cpus, known cpuset.CPUSet
}

func (s *strays) hear(request resourceplugin.Request) { s.cpus = parseList(request.TakenCPUs) }

// with returns the granted CPUs together with the strays.
func (s *strays) with(granted cpuset.CPUSet) cpuset.CPUSet {
	s.known = s.known.Union(granted)
	return granted.Union(s.cpus.Difference(s.known))
}

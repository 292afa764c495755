package pinning

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// A pod with whole pod-level CPUs has one exclusive pool. A container that is
// Guaranteed by itself has a slice of that, and the others share the rest.

// poolSize returns the size of the pod's pool, or 0 if it has none.
func poolSize(request resourceplugin.Request) int {
	cpus := request.PodRequests[resourceCPU]
	if limit := request.PodLimits[resourceCPU]; limit > cpus || !isWhole(cpus) && !isDedicated(request) {
		return 0
	}
	return roundUp(cpus)
}

func longRunning(request resourceplugin.Request) []resourceplugin.ContainerRequests {
	return slices.DeleteFunc(slices.Clone(request.Pod), func(c resourceplugin.ContainerRequests) bool { return c.Type == resourceplugin.Init })
}

// poolMemory returns the regular memory that the pool's owner holds for the pod.
func poolMemory(request resourceplugin.Request) float64 {
	total := 0.0
	for _, container := range longRunning(request) {
		total += container.Requests[resourceMemory]
	}
	return max(total, request.PodRequests[resourceMemory])
}

// sliceSizes returns the size of each slice, by container. There are none if
// they would leave no CPU for the other containers.
func sliceSizes(request resourceplugin.Request) map[string]int {
	sizes, rest, sharers := map[string]int{}, poolSize(request), 0
	for _, container := range longRunning(request) {
		if cpus := container.Requests[resourceCPU]; isWhole(cpus) && guaranteedByItself(container) {
			sizes[container.Name] = roundUp(cpus)
			rest -= roundUp(cpus)
		} else {
			sharers++
		}
	}
	if rest < min(1, sharers) {
		return nil
	}
	return sizes
}

func slicesOf(owner resourceplugin.Allocation) map[string]cpuset.CPUSet {
	parts := map[string]cpuset.CPUSet{}
	for note, list := range owner.Notes {
		if name, found := strings.CutPrefix(note, noteSlice); found {
			parts[name] = parseList(list)
		}
	}
	return parts
}

func slicedAsRequested(request resourceplugin.Request, owner resourceplugin.Allocation) bool {
	return maps.EqualFunc(sliceSizes(request), slicesOf(owner), func(n int, cpus cpuset.CPUSet) bool { return cpus.Size() == n })
}

// slice notes each container's slice in the owner's allocation. A container keeps
// what it can of the CPUs that it runs on, or else of its slice in before.
func (p *pinner) slice(request resourceplugin.Request, owner resourceplugin.Allocation, before map[string]cpuset.CPUSet) {
	maps.DeleteFunc(owner.Notes, func(note, _ string) bool { return strings.HasPrefix(note, noteSlice) })
	sizes, rest, kept := sliceSizes(request), parseList(owner.Cgroup.CPUs), map[string]cpuset.CPUSet{}
	for _, container := range request.Pod {
		had := before[container.Name]
		if current := parseList(container.Current.CPUs); current.Size() == sizes[container.Name] {
			had = current
		}
		kept[container.Name] = p.pool.Part(had.Intersection(rest), sizes[container.Name])
		rest = rest.Difference(kept[container.Name])
	}
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		more := p.pool.Part(rest, sizes[name]-kept[name].Size())
		owner.Notes[noteSlice+name], rest = kept[name].Union(more).String(), rest.Difference(more)
	}
}

// partOfPool returns where a container runs, and what only its pod may use: that
// and the CPUs outside every slice, which may have no user.
func partOfPool(owner resourceplugin.Grant, container string) (cpus, private cpuset.CPUSet) {
	parts := slicesOf(owner.Allocation)
	rest := exclusiveCPUs(owner).Difference(cpuset.New().Union(slices.Collect(maps.Values(parts))...))
	switch own := parts[container]; {
	case !own.IsEmpty():
		return own, own.Union(rest)
	case rest.IsEmpty():
		// A resize is half done.
		return exclusiveCPUs(owner), exclusiveCPUs(owner)
	default:
		return rest, rest
	}
}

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
func (q query) poolSize() int {
	cpus := q.PodRequests[resourceCPU]
	if limit := q.PodLimits[resourceCPU]; limit > cpus || !isWhole(cpus) && !q.isDedicated() {
		return 0
	}
	return roundUp(cpus)
}

// sliceSizes returns the size of each slice, by container. There are none if
// they would leave no CPU for the other containers.
func (q query) sliceSizes() map[string]int {
	sizes, rest, sharers := map[string]int{}, q.poolSize(), 0
	for _, container := range q.longRunning() {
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

func (q query) slicedAsRequested(owner resourceplugin.Allocation) bool {
	return maps.EqualFunc(q.sliceSizes(), slicesOf(owner), func(n int, cpus cpuset.CPUSet) bool { return cpus.Size() == n })
}

// slice notes each container's slice in the owner's allocation. A container keeps
// what it can of the CPUs that it runs on, or else of its slice in before.
func (q query) slice(owner resourceplugin.Allocation, before map[string]cpuset.CPUSet) {
	maps.DeleteFunc(owner.Notes, func(note, _ string) bool { return strings.HasPrefix(note, noteSlice) })
	sizes, rest, kept := q.sliceSizes(), parseList(owner.Cgroup.CPUs), map[string]cpuset.CPUSet{}
	for _, container := range q.Pod {
		had := before[container.Name]
		if current := parseList(container.Current.CPUs); current.Size() == sizes[container.Name] {
			had = current
		}
		kept[container.Name] = q.cpus.Part(had.Intersection(rest), sizes[container.Name])
		rest = rest.Difference(kept[container.Name])
	}
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		more := q.cpus.Part(rest, sizes[name]-kept[name].Size())
		owner.Notes[noteSlice+name], rest = kept[name].Union(more).String(), rest.Difference(more)
	}
}

// partOfPool returns which of an owner's CPUs a container runs on, and the slices that are not for it.
func partOfPool(owner, user resourceplugin.Grant) (cpus, others cpuset.CPUSet) {
	parts := slicesOf(owner.Allocation)
	own := parts[user.Container.Name]
	delete(parts, user.Container.Name)
	if grantedMode(user) == beforeMain {
		// The others may be sidecars that already run.
		delete(parts, owner.Container.Name)
	}
	others = cpuset.New().Union(slices.Collect(maps.Values(parts))...)
	switch rest := ownCPUs(owner).Difference(others); {
	case !own.IsEmpty():
		return own, others
	case rest.IsEmpty():
		// A resize is half done.
		return ownCPUs(owner), cpuset.New()
	default:
		return rest, others
	}
}

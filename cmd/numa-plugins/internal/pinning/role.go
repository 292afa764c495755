package pinning

import (
	"math"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// mode is how a container runs. Its CPU grant tells it; see grantedMode.
type mode string

const (
	// shared runs in the shared pool, with memory anywhere.
	shared mode = ""
	// onReserved runs on the reserved CPUs, with memory anywhere.
	onReserved mode = "onReserved"
	// memoryBound runs in the shared pool, with its memory bound.
	memoryBound mode = "memoryBound"
	// nodeBound runs on the shared CPUs and the memory of its pod's one NUMA node.
	nodeBound mode = "nodeBound"
	// exclusive has CPUs of its own.
	exclusive mode = "exclusive"
	// mixed has CPUs of its own, and the shared ones of their NUMA nodes.
	mixed mode = "mixed"
	// beforeMain is an init container that borrows the main container's CPUs, if that has any.
	beforeMain mode = "beforeMain"
	// besideMain runs on the CPUs of its pod's main container.
	besideMain mode = "besideMain"
	// poolOwner is the main container of a pod with a pool, and holds all of that.
	poolOwner mode = "poolOwner"
	// poolMember is any other long-running container of such a pod.
	poolMember mode = "poolMember"
)

func (m mode) holdsCPUs() bool   { return m == exclusive || m == mixed || m == poolOwner }
func (m mode) followsMain() bool { return m == besideMain || m == poolMember }
func (m mode) inPool() bool      { return m == poolOwner || m == poolMember }

// borrowsCPUs reports whether the container runs on its main one's CPUs, if that has any.
func (m mode) borrowsCPUs() bool { return m.followsMain() || m == beforeMain }

// isPlaced reports whether NUMA nodes are chosen for the container.
func (m mode) isPlaced() bool { return m != shared && m != onReserved && m != beforeMain }

func (q query) modeOf(container resourceplugin.ContainerRequests) mode {
	pinned := q.pinnedMode(container)
	switch {
	case q.onReserved:
		return onReserved
	case pinned != shared:
		return pinned
	case q.wishes.NUMABind && !slices.ContainsFunc(q.Pod, func(c resourceplugin.ContainerRequests) bool { return q.pinnedMode(c) != shared }):
		return nodeBound
	case container.Type == resourceplugin.Init && q.mayPin():
		return beforeMain
	case q.bindFractional && q.isGuaranteed() && container.Requests[resourceCPU] > 0 &&
		(!q.hasPodLevel() || guaranteedByItself(container)):
		return memoryBound
	default:
		return shared
	}
}

// pinnedMode returns how a container has exclusive CPUs, or shared if it has none.
func (q query) pinnedMode(container resourceplugin.ContainerRequests) mode {
	cpus, dedicated := container.Requests[resourceCPU], q.isDedicated()
	main, described := q.main()
	switch {
	case container.Type == resourceplugin.Init || !q.mayPin():
		return shared
	case q.poolSize() > 0 && container.Type == resourceplugin.Main:
		return poolOwner
	case q.poolSize() > 0:
		return poolMember
	case q.hasPodLevel() && !guaranteedByItself(container):
		// It may use what the pod has to spare, which a cpuset would keep from it.
		return shared
	case q.wishes.SharedCPUs && cpus >= 1:
		return mixed
	case isWhole(cpus) || dedicated && container.Type == resourceplugin.Main && cpus > 0:
		return exclusive
	case dedicated && container.Type == resourceplugin.Sidecar && !q.hasPodLevel() && (!described || main.Requests[resourceCPU] > 0):
		return besideMain
	default:
		return shared
	}
}

// cpusToHold returns how many exclusive CPUs a container's own grant runs on.
func (q query) cpusToHold(container resourceplugin.ContainerRequests, m mode) int {
	switch m {
	case exclusive:
		return roundUp(container.Requests[resourceCPU])
	case mixed:
		return roundUp(math.Floor(container.Requests[resourceCPU]))
	case poolOwner:
		return q.poolSize()
	default:
		return 0
	}
}

func (q query) mayPin() bool { return q.isDedicated() || q.isGuaranteed() }

func (q query) isDedicated() bool {
	return q.Annotations[api.AnnotationQoSLevel] == api.QoSLevelDedicated
}

// isGuaranteed reports whether the pod's class pins it, with no level to say otherwise.
func (q query) isGuaranteed() bool {
	switch q.Annotations[api.AnnotationQoSLevel] {
	case api.QoSLevelShared, api.QoSLevelReclaimed, api.QoSLevelSystem:
		return false
	default:
		return q.QoSClass == guaranteed
	}
}

func (q query) hasPodLevel() bool { return len(q.PodRequests)+len(q.PodLimits) > 0 }

func guaranteedByItself(container resourceplugin.ContainerRequests) bool {
	fixed := func(resource string) bool {
		return container.Limits[resource] > 0 && container.Limits[resource] == container.Requests[resource]
	}
	return fixed(resourceCPU) && fixed(resourceMemory)
}

func isWhole(cpus float64) bool { return cpus >= 1 && cpus == math.Trunc(cpus) }

func roundUp(cpus float64) int { return int(min(math.Ceil(cpus), math.MaxInt32)) }

package pinning

import (
	"maps"
	"math"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// mode is how a container runs. It is stored as a note of its CPU grant.
type mode string

const (
	// shared runs in the shared pool, with memory anywhere.
	shared mode = ""
	// exclusive has CPUs of its own.
	exclusive mode = "exclusive"
	// besideMain runs on the CPUs of its pod's main container.
	besideMain mode = "besideMain"
	// poolOwner is the main container of a pod with a pool, and holds all of that.
	poolOwner mode = "poolOwner"
	// poolMember is any other long-running container of such a pod.
	poolMember mode = "poolMember"
)

func (m mode) holdsCPUs() bool   { return m == exclusive || m == poolOwner }
func (m mode) followsMain() bool { return m == besideMain || m == poolMember }
func (m mode) inPool() bool      { return m == poolOwner || m == poolMember }

func modeOf(request resourceplugin.Request, container resourceplugin.ContainerRequests) mode {
	cpus, dedicated := container.Requests[resourceCPU], isDedicated(request)
	switch {
	case container.Type == resourceplugin.Init || !dedicated && !isGuaranteed(request):
		return shared
	case poolSize(request) > 0 && container.Type == resourceplugin.Main:
		return poolOwner
	case poolSize(request) > 0:
		return poolMember
	case hasPodLevel(request) && !guaranteedByItself(container):
		// It may use what the pod has to spare, which a cpuset would keep from it.
		return shared
	case isWhole(cpus) || dedicated && container.Type == resourceplugin.Main && cpus > 0:
		return exclusive
	case dedicated && container.Type == resourceplugin.Sidecar && !hasPodLevel(request) && !mainIsShared(request):
		return besideMain
	default:
		return shared
	}
}

// cpusToHold returns how many exclusive CPUs a container's own grant has.
func cpusToHold(request resourceplugin.Request, container resourceplugin.ContainerRequests, m mode) int {
	switch m {
	case exclusive:
		return roundUp(container.Requests[resourceCPU])
	case poolOwner:
		return poolSize(request)
	default:
		return 0
	}
}

func isDedicated(request resourceplugin.Request) bool {
	return request.Annotations[api.AnnotationQoSLevel] == api.QoSLevelDedicated
}

// isGuaranteed reports whether the pod's class pins it, with no level to say otherwise.
func isGuaranteed(request resourceplugin.Request) bool {
	switch request.Annotations[api.AnnotationQoSLevel] {
	case api.QoSLevelShared, api.QoSLevelReclaimed, api.QoSLevelSystem:
		return false
	default:
		return request.QoSClass == guaranteed
	}
}

func hasPodLevel(request resourceplugin.Request) bool {
	return len(request.PodRequests)+len(request.PodLimits) > 0
}

func guaranteedByItself(container resourceplugin.ContainerRequests) bool {
	fixed := func(resource string) bool {
		return container.Limits[resource] > 0 && container.Limits[resource] == container.Requests[resource]
	}
	return fixed(resourceCPU) && fixed(resourceMemory)
}

func isWhole(cpus float64) bool { return cpus >= 1 && cpus == math.Trunc(cpus) }

func roundUp(cpus float64) int { return int(min(math.Ceil(cpus), math.MaxInt32)) }

func mainIsShared(request resourceplugin.Request) bool {
	for _, container := range request.Pod {
		if container.Type == resourceplugin.Main {
			return container.Requests[resourceCPU] == 0
		}
	}
	return false
}

// containersOf returns the containers that a request is for: one, or a whole pod's.
func containersOf(request resourceplugin.Request) []resourceplugin.ContainerRequests {
	if request.WholePod {
		return request.Pod
	}
	own := resourceplugin.ContainerRequests{Name: request.Container.Name, Type: request.Container.Type, Requests: map[string]float64{}}
	for _, container := range request.Pod {
		if container.Name == own.Name {
			maps.Copy(own.Requests, container.Requests)
			own.Limits, own.Current = container.Limits, container.Current
		}
	}
	own.Requests[request.Resource] = request.Quantity
	return []resourceplugin.ContainerRequests{own}
}

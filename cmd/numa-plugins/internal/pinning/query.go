package pinning

import (
	"errors"
	"maps"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/wishes"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// query is a request, read under the node's settings and the pod's annotations.
type query struct {
	resourceplugin.Request
	wishes wishes.Wishes
	// cpus is the pool with the pod's overrides, or nil when the cpu plugin is off.
	cpus *cpupool.Pool
	// onReserved and bindFractional are what the settings say of the pod.
	onReserved, bindFractional bool
}

// read is the first step of every call about a container.
func (p *Pinner) read(request resourceplugin.Request) (query, error) {
	p.follow()
	q := query{
		Request:    request,
		onReserved: matchesAny(p.cpu.ReservedNamespaces, request.Container.PodNamespace), bindFractional: bool(p.memory.BindFractional),
	}
	var err error
	if q.wishes, err = p.allowed.Read(request.Annotations); err == nil && q.wishes.SharedCPUs && q.mayPin() && q.poolSize() > 0 {
		err = errors.New("annotation shared-cpus: a pod with a pool of pod-level CPUs cannot have shared ones too")
	}
	crowded := q.wishes.CPUs.Domain != "" && q.holders() > 1
	if crowded {
		q.wishes.CPUs.Domain = ""
		err = errors.New("annotation exclusive-domain: only one of the pod's containers can have CPUs of its own; pod-level resources give several a pool")
	}
	if p.pool != nil {
		q.cpus = p.pool.With(q.wishes.CPUs)
	}
	// Annotations and settings can be edited, which must not cost a running pod its grants.
	ran := slices.ContainsFunc(request.Pod, func(c resourceplugin.ContainerRequests) bool { return c.Current.CPUs != "" })
	if request.Resize && !crowded || !request.Resize && ran {
		return q, nil
	}
	return q, err
}

// holders counts the pod's containers whose grants hold CPUs.
func (q query) holders() (n int) {
	for _, container := range q.Pod {
		if q.modeOf(container).holdsCPUs() {
			n++
		}
	}
	return n
}

// containers returns those that the request is for: one, or a whole pod's.
func (q query) containers() []resourceplugin.ContainerRequests {
	if q.WholePod {
		return q.Pod
	}
	return []resourceplugin.ContainerRequests{q.own()}
}

// own returns a copy of the container that the request names.
func (q query) own() resourceplugin.ContainerRequests {
	own := resourceplugin.ContainerRequests{Name: q.Container.Name, Type: q.Container.Type, Requests: map[string]float64{}}
	for _, container := range q.Pod {
		if container.Name == own.Name {
			maps.Copy(own.Requests, container.Requests)
			own.Limits, own.Current = container.Limits, container.Current
		}
	}
	if !q.WholePod {
		own.Requests[q.Resource] = q.Quantity
	}
	return own
}

// id identifies one of the pod's containers.
func (q query) id(container resourceplugin.ContainerRequests) resourceplugin.Container {
	id := q.Container
	id.Name, id.Type = container.Name, container.Type
	return id
}

func (q query) inPod(grant resourceplugin.Grant) bool {
	return grant.Container.PodUID == q.Container.PodUID
}

func (q query) longRunning() []resourceplugin.ContainerRequests {
	return slices.DeleteFunc(slices.Clone(q.Pod), func(c resourceplugin.ContainerRequests) bool { return c.Type == resourceplugin.Init })
}

// podTotal returns what the pod's long-running containers request together, or the pod itself if that is more.
func (q query) podTotal(resource string) float64 {
	total := 0.0
	for _, container := range q.longRunning() {
		total += container.Requests[resource]
	}
	return max(total, q.PodRequests[resource])
}

// main returns the pod's main container, if the kubelet has described it.
func (q query) main() (resourceplugin.ContainerRequests, bool) {
	i := slices.IndexFunc(q.Pod, func(c resourceplugin.ContainerRequests) bool { return c.Type == resourceplugin.Main })
	if i < 0 {
		return resourceplugin.ContainerRequests{}, false
	}
	return q.Pod[i], true
}

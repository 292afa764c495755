package resourceplugin

import "slices"

// ContainerType is a container's part in its pod.
type ContainerType string

// The types of container. Main is allocated before any Sidecar.
const (
	// Init runs to completion before Main starts, but its grant lasts as long as the pod.
	Init ContainerType = "Init"
	// Main is the container that the pod names as such, or else its first.
	Main ContainerType = "Main"
	// Sidecar is any other app container, or a restartable init container.
	Sidecar ContainerType = "Sidecar"
)

// Container identifies a container.
type Container struct {
	PodUID       string        `json:"podUID"`
	PodNamespace string        `json:"podNamespace"`
	PodName      string        `json:"podName"`
	Name         string        `json:"name"`
	Type         ContainerType `json:"type"`
}

// Request is one container's need for one resource.
type Request struct {
	Container Container
	// Resource is the name that the container used. It is the plugin's own, unless
	// the kubelet's names map routes another to it.
	Resource string
	// Quantity is in the resource's unit: cores for CPU, bytes for memory.
	Quantity float64
	// Nodes is, in Allocate, the NUMA nodes that the kubelet chose, or empty for no
	// preference. Under the best-effort policy it need not be one of the plugin's hints.
	Nodes []int
	// WholePod is set, in Hints only, when Quantity is the total of the pod.
	WholePod bool
	// Resize is set when a running container's request has changed, or changes back.
	Resize bool

	// QoSClass is Guaranteed, Burstable or BestEffort.
	QoSClass string
	// Labels and Annotations are the pod's.
	Labels      map[string]string
	Annotations map[string]string
	// Pod lists what each of the pod's containers, this one included, requests of
	// every resource. From a kubelet that does not say, it holds just this request.
	Pod []ContainerRequests
	// PodRequests and PodLimits hold the pod-level resources, if the pod has any.
	PodRequests, PodLimits map[string]float64
	// TakenCPUs lists the CPUs that the kubelet knows to be exclusive to other pods.
	// After a loss of state it has some that no grant accounts for yet.
	TakenCPUs string
	// Capabilities lists what the kubelet can do, for a plugin that can do without.
	Capabilities []Capability
}

// ContainerRequests is all that one container requests.
type ContainerRequests struct {
	Name string
	Type ContainerType
	// Requests holds quantities by resource name.
	Requests map[string]float64
	// Limits holds its own limits. An older kubelet sends none.
	Limits map[string]float64
	// Current is where it runs now or last ran, whoever decided that. After a loss of
	// state or a move from the static managers, grant the same if that is valid.
	Current Cpusets
}

// Current returns the Current of the container that the request is for.
func (r Request) Current() Cpusets {
	for _, container := range r.Pod {
		if container.Name == r.Container.Name {
			return container.Current
		}
	}
	return Cpusets{}
}

// Allows reports whether a NUMA node is among those that the kubelet chose.
func (r Request) Allows(node int) bool {
	return len(r.Nodes) == 0 || node == AnyNode || slices.Contains(r.Nodes, node)
}

// Replaces reports whether a grant belongs to a container that the request is
// for, so that what it holds is the request's to use again.
func (r Request) Replaces(grant Grant) bool {
	return grant.Container.PodUID == r.Container.PodUID && (r.WholePod || grant.Container.Name == r.Container.Name)
}

// Package request works out what a pod needs from each plugin, and how to ask for it.
package request

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	v1qos "k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"

	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Container is a container's identity as plugins see it.
type Container struct {
	Name  string
	Type  pluginapi.ContainerType
	Index int
	// BeforeMain marks a sidecar that the topology manager visits before the main container.
	BeforeMain bool

	requests, limits v1.ResourceList
}

// Need is what one container needs from one plugin.
type Need struct {
	Container Container
	// Resource is the plugin's name, and Name the one that the container used.
	Resource, Name string
	Size
	// Requested is false if the plugin sees the container only for its devices, or by asking for all containers.
	Requested bool
	// Devices counts the container's associated devices, by resource.
	Devices map[string]int
	// DevicesOnly means that the plugin is asked about nothing else.
	DevicesOnly bool
	// Vacates means that the container has left the pod, and is to have nothing.
	Vacates bool
}

// Size is the part of a need that a resize can change.
type Size struct {
	Quantity float64
	// PodTotal is set for a main container whose plugin is told the pod's total.
	// Katalyst books it there, so that container is asked again when a sidecar is resized.
	PodTotal float64
	// Limit and PodLimit are set in a pod with pod-level resources, for a plugin that is told them.
	Limit, PodLimit float64
}

// Matches reports whether a grant of this size is for another. Grants from before
// the total and the limits were sent have none.
func (s Size) Matches(other Size) bool {
	same := func(granted, needed float64) bool { return granted == 0 || granted == needed }
	return s.Quantity == other.Quantity && same(s.PodTotal, other.PodTotal) && same(s.Limit, other.Limit) && same(s.PodLimit, other.PodLimit)
}

// Exceeds reports whether a size asks for more than another.
func (s Size) Exceeds(other Size) bool {
	return s.Quantity > other.Quantity || s.PodLimit > other.PodLimit
}

// toldPodTotal is false under a mapped name, for which Katalyst refuses a request that has the total.
func (n Need) toldPodTotal() bool {
	return n.Requested && n.Name == n.Resource && isCPUOrMemory(n.Name)
}

// Rules say which requests go to which plugins.
type Rules struct {
	// NamesMap sends requests for a key to the plugin that its value names.
	NamesMap map[string]string
	// Owned holds the plugin of every owned resource.
	Owned map[string]Plugin
	// Claimed, if set, returns what a container's DRA claims add to its requests.
	Claimed func(pod *v1.Pod, container string) v1.ResourceList
}

// Plugin is what a plugin asks to see, beyond the requests for its resource.
type Plugin struct {
	AllContainers bool
	// SeesLimits means that it is told the limits, and SeesDaemonSets that it asks for Guaranteed DaemonSet pods.
	SeesLimits, SeesDaemonSets bool
	// Associated lists the device resources whose devices it chooses.
	Associated []string
}

// HasClaims reports whether a pod has DRA claims.
func HasClaims(pod *v1.Pod) bool {
	return len(pod.Spec.ResourceClaims) > 0 || pod.Status.ExtendedResourceClaimStatus != nil
}

// WithClaims returns a pod as plugins see it: with the CPU and memory of its claims
// in its requests, as the kubelet puts them in its cgroup values.
func (r Rules) WithClaims(pod *v1.Pod) *v1.Pod {
	if r.Claimed == nil || !HasClaims(pod) {
		return pod
	}
	pod = pod.DeepCopy()
	// Claims do not change the class.
	pod.Status.QOSClass = v1qos.GetPodQOS(pod)
	for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i, c := range containers {
			requests := v1.ResourceList{}
			maps.Copy(requests, c.Resources.Requests)
			for name, quantity := range r.Claimed(pod, c.Name) {
				quantity.Add(requests[name])
				requests[name] = quantity
			}
			containers[i].Resources.Requests = requests
		}
	}
	return pod
}

// MainContainer returns the name of a pod's main container.
func MainContainer(pod *v1.Pod) string {
	name := pod.Annotations[pluginapi.AnnotationMainContainer]
	if len(pod.Spec.Containers) == 0 || slices.ContainsFunc(pod.Spec.Containers, func(c v1.Container) bool { return c.Name == name }) {
		return name
	}
	return pod.Spec.Containers[0].Name
}

// Containers lists a pod's containers in the order in which they are allocated:
// the topology manager's, except that no sidecar precedes the main container.
func Containers(pod *v1.Pod) []Container {
	var ordered, heldBack []Container
	for i, c := range pod.Spec.InitContainers {
		container := Container{Name: c.Name, Type: pluginapi.ContainerType_INIT, Index: i, requests: c.Resources.Requests, limits: c.Resources.Limits}
		if podutil.IsRestartableInitContainer(&c) {
			container.Type, container.BeforeMain = pluginapi.ContainerType_SIDECAR, true
			heldBack = append(heldBack, container)
		} else {
			ordered = append(ordered, container)
		}
	}
	main, mainSeen := MainContainer(pod), false
	for i, c := range pod.Spec.Containers {
		container := Container{Name: c.Name, Type: pluginapi.ContainerType_SIDECAR, Index: i, requests: c.Resources.Requests, limits: c.Resources.Limits}
		switch {
		case c.Name == main:
			container.Type, mainSeen = pluginapi.ContainerType_MAIN, true
			container.requests = withPodLevelRequests(pod, container.requests)
			ordered = append(append(ordered, container), heldBack...)
		case mainSeen:
			ordered = append(ordered, container)
		default:
			container.BeforeMain = true
			heldBack = append(heldBack, container)
		}
	}
	return ordered
}

// withPodLevelRequests adds to the main container's requests those that only the pod makes.
func withPodLevelRequests(pod *v1.Pod, main v1.ResourceList) v1.ResourceList {
	if pod.Spec.Resources == nil {
		return main
	}
	requests := v1.ResourceList{}
	maps.Copy(requests, pod.Spec.Resources.Requests)
	for name := range resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{}) {
		delete(requests, name)
	}
	maps.Copy(requests, main)
	return requests
}

// Needs lists what a pod needs, in the order of Containers. If a container
// requests one resource under two names, it returns an error as well as a
// usable list, since a pod that already runs cannot be refused.
func (r Rules) Needs(pod *v1.Pod) ([]Need, error) {
	var (
		needs    []Need
		conflict error
	)
	pod, resources := r.WithClaims(pod), slices.Sorted(maps.Keys(r.Owned))
	for _, container := range Containers(pod) {
		for _, owned := range resources {
			pl := r.Owned[owned]
			names, devices := r.namesFor(owned, container.requests), pl.devicesFor(pod, container)
			switch {
			case len(names) > 0 && !leftAlone(pod, owned, pl.SeesDaemonSets):
				if len(names) > 1 {
					conflict = fmt.Errorf("container %q requests both %s and %s, which are the same resource on this node", container.Name, names[0], names[1])
				}
				need := Need{Container: container, Resource: owned, Name: string(names[0]), Size: Size{Quantity: amount(names[0], container.requests[names[0]])}, Requested: true, Devices: devices}
				if container.Type == pluginapi.ContainerType_MAIN && need.toldPodTotal() {
					need.PodTotal = amount(names[0], podTotals(pod)[names[0]])
				}
				needs = append(needs, pl.withLimits(pod, need))
			case pl.AllContainers || len(devices) > 0:
				needs = append(needs, pl.withLimits(pod, Need{Container: container, Resource: owned, Name: owned, Devices: devices, DevicesOnly: !pl.AllContainers}))
			}
		}
	}
	return needs, conflict
}

// withLimits has a plugin asked again when the limits change that pod-level resources make it depend on.
func (pl Plugin) withLimits(pod *v1.Pod, need Need) Need {
	if name := v1.ResourceName(need.Name); pod.Spec.Resources != nil && pl.SeesLimits && !leftAlone(pod, need.Name, pl.SeesDaemonSets) {
		need.Limit, need.PodLimit = amount(name, need.Container.limits[name]), amount(name, pod.Spec.Resources.Limits[name])
	}
	return need
}

func (r Rules) namesFor(owned string, requests v1.ResourceList) []v1.ResourceName {
	var names []v1.ResourceName
	for name := range requests {
		if mapped, found := r.NamesMap[string(name)]; mapped == owned || !found && string(name) == owned {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (pl Plugin) devicesFor(pod *v1.Pod, container Container) (devices map[string]int) {
	for _, resource := range pl.Associated {
		if count := container.requests[v1.ResourceName(resource)]; !count.IsZero() && !servedByDRA(pod, container.Name, resource) {
			if devices == nil {
				devices = map[string]int{}
			}
			devices[resource] = int(count.Value())
		}
	}
	return devices
}

// servedByDRA reports whether the scheduler has turned a container's request for an extended resource into a claim.
func servedByDRA(pod *v1.Pod, container, resource string) bool {
	claim := pod.Status.ExtendedResourceClaimStatus
	return claim != nil && slices.ContainsFunc(claim.RequestMappings, func(m v1.ContainerExtendedResourceRequest) bool {
		return m.ContainerName == container && m.ResourceName == resource
	})
}

// Of returns a new list of the needs that are for one resource.
func Of(needs []Need, resource string) []Need {
	var of []Need
	for _, need := range needs {
		if need.Resource == resource {
			of = append(of, need)
		}
	}
	return of
}

// Total returns one need that stands for all of a pod's needs of one resource:
// the main container's, with the pod's whole request.
func Total(pod *v1.Pod, needs []Need) Need {
	containers := Containers(pod)
	total := needs[max(0, slices.IndexFunc(needs, func(n Need) bool { return n.Requested }))]
	total.Container = containers[slices.IndexFunc(containers, func(c Container) bool { return c.Type == pluginapi.ContainerType_MAIN })]
	totals := podTotals(pod)
	if name := v1.ResourceName(total.Name); total.Requested {
		total.Quantity = amount(name, totals[name])
	}
	total.Devices = map[string]int{}
	for _, need := range needs {
		for resource := range need.Devices {
			count := totals[v1.ResourceName(resource)]
			total.Devices[resource] = int(count.Value())
		}
	}
	return total
}

// podTotals returns what the scheduler counts for a pod, less the overhead, which runs outside its containers.
func podTotals(pod *v1.Pod) v1.ResourceList {
	return resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{ExcludeOverhead: true})
}

func isCPUOrMemory(resource string) bool {
	return resource == string(v1.ResourceCPU) || resource == string(v1.ResourceMemory)
}

func amount(name v1.ResourceName, quantity resource.Quantity) float64 {
	if name == v1.ResourceCPU {
		return float64(quantity.MilliValue()) / 1000
	}
	return float64(quantity.Value())
}

// leftAlone reports whether a pod's request for a resource is not a plugin's business.
func leftAlone(pod *v1.Pod, resource string, seesDaemonSets bool) bool {
	if !isCPUOrMemory(resource) || !IsDaemonSetPod(pod) || pod.Annotations[pluginapi.AnnotationQoSLevel] == pluginapi.QoSLevelSystem {
		return false
	}
	return !seesDaemonSets || v1qos.GetPodQOS(pod) != v1.PodQOSGuaranteed
}

// IsDaemonSetPod reports whether a DaemonSet owns a pod.
func IsDaemonSetPod(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "DaemonSet" })
}

package resourceplugin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// DeviceChooser picks which of device plugins' devices a container gets. The device
// plugins still advertise and prepare them. Its methods run, and their errors count,
// like the functions of a [Plugin].
type DeviceChooser interface {
	// DeviceResources names the device plugins' resources. It must never change.
	DeviceResources() []string

	// ChooseDevices returns IDs by resource: for each of request.Counts, that many
	// devices that are [DeviceReusable] or [DeviceFree], the reusable ones first. It
	// comes before Allocate, and is not called for a container that has its devices.
	ChooseDevices(ctx context.Context, request DeviceRequest, state *State) (map[string][]string, error)
}

// DeviceHinter is a [DeviceChooser] that has a say in the container's NUMA nodes.
// Otherwise the kubelet goes by where enough devices are free.
type DeviceHinter interface {
	// DeviceHints is like [Plugin.Hints], for all of the request's devices together.
	DeviceHints(ctx context.Context, request DeviceRequest, state *State) ([]Hint, error)
}

// DeviceRequest is one container's need for the devices of a [DeviceChooser].
type DeviceRequest struct {
	// Request has a Quantity of 0, unless the container requests the plugin's own resource too.
	Request
	// Counts says how many devices it needs, by resource.
	Counts map[string]int
	// Devices lists, by ID, the devices of every one of the chooser's resources. Where the
	// container needs none, the kubelet does not say which are in use. The SDK then goes by
	// the choices that it has stored, and takes any other healthy device for free.
	Devices map[string][]AssociatedDevice
}

// AssociatedDevice is one of a device plugin's devices.
type AssociatedDevice struct {
	ID string
	// Nodes holds its NUMA nodes, if the device plugin gives any.
	Nodes  []int
	Status DeviceStatus
}

// DeviceStatus says what a device is to one request.
type DeviceStatus string

// The statuses of a device.
const (
	// DeviceFree can be chosen.
	DeviceFree DeviceStatus = "Free"
	// DeviceReusable is the pod's already, as from an init container, and goes before a free one.
	DeviceReusable DeviceStatus = "Reusable"
	// DeviceInPod was chosen for another of the pod's containers, and is not on offer.
	DeviceInPod DeviceStatus = "InPod"
	// DeviceUnavailable is unhealthy, or another pod's.
	DeviceUnavailable DeviceStatus = "Unavailable"
)

// IDs returns those of a resource's devices that have a status.
func (r DeviceRequest) IDs(resource string, status DeviceStatus) (ids []string) {
	for _, device := range r.Devices[resource] {
		if device.Status == status {
			ids = append(ids, device.ID)
		}
	}
	return ids
}

func (r DeviceRequest) find(resource, id string) *AssociatedDevice {
	i, found := slices.BinarySearchFunc(r.Devices[resource], id, func(d AssociatedDevice, id string) int { return strings.Compare(d.ID, id) })
	if !found {
		return nil
	}
	return &r.Devices[resource][i]
}

// clone keeps a chooser that sorts or filters the lists from changing what its choice is checked against.
func (r DeviceRequest) clone() DeviceRequest {
	r.Counts, r.Devices = maps.Clone(r.Counts), maps.Clone(r.Devices)
	for resource, devices := range r.Devices {
		r.Devices[resource] = slices.Clone(devices)
	}
	return r
}

// settled returns the only choice, if the pod has the very devices that are needed.
func (r DeviceRequest) settled() (chosen map[string][]string, ok bool) {
	chosen = map[string][]string{}
	for resource, count := range r.Counts {
		if chosen[resource] = r.IDs(resource, DeviceReusable); len(chosen[resource]) != count {
			return nil, false
		}
	}
	return chosen, true
}

// check complains of a choice that the kubelet would not take.
func (r DeviceRequest) check(chosen map[string][]string) error {
	for resource, ids := range chosen {
		if r.Counts[resource] == 0 && len(ids) > 0 {
			return fmt.Errorf("the plugin chose devices of %s, which the container does not request", resource)
		}
	}
	for _, resource := range slices.Sorted(maps.Keys(r.Counts)) {
		ids, count := slices.Compact(slices.Sorted(slices.Values(chosen[resource]))), r.Counts[resource]
		if len(ids) != count || len(chosen[resource]) != count {
			return fmt.Errorf("the plugin chose %d of %s, %d of them different, and %d are requested", len(chosen[resource]), resource, len(ids), count)
		}
		reusable, free, reused := r.IDs(resource, DeviceReusable), r.IDs(resource, DeviceFree), 0
		for _, id := range ids {
			if slices.Contains(reusable, id) {
				reused++
			} else if !slices.Contains(free, id) {
				return fmt.Errorf("the plugin chose %s %.128q, which is not on offer", resource, id)
			}
		}
		if reused < min(count, len(reusable)) {
			return fmt.Errorf("the plugin chose a free %s before the pod's reusable ones", resource)
		}
	}
	return nil
}

// Devices returns the IDs that a plugin's [DeviceChooser] picked for a container, by
// device resource. The plugin's Allocate can use it to grant something on those devices.
func (s *State) Devices(resource string, container Container) map[string][]string {
	grant, _ := s.Grant(choicesOf(resource), container)
	return chosenIn(grant)
}

// completeChoosers returns a copy of the list, with what a plugin that only chooses devices may leave out.
func completeChoosers(plugins []Plugin) []Plugin {
	plugins = slices.Clone(plugins)
	for i, plugin := range plugins {
		if plugin.Devices != nil && plugin.Zones == nil && plugin.Allocate == nil {
			plugins[i].Zones = func() []Zone { return nil }
			plugins[i].Allocate = func(context.Context, Request, *State) (Allocation, error) { return Allocation{}, nil }
		}
	}
	return plugins
}

// validateChoosers finds the lists that the kubelet would only warn of, in an event.
func validateChoosers(plugins []Plugin) error {
	owners := map[string]string{}
	for _, plugin := range plugins {
		owners[plugin.Resource] = plugin.Resource
	}
	for _, plugin := range plugins {
		if plugin.Devices != nil && len(plugin.deviceResources()) == 0 {
			return fmt.Errorf("the plugin for %s has Devices, which names no resource", plugin.Resource)
		}
		for _, resource := range plugin.deviceResources() {
			if !resourceName.MatchString(resource) || !isExtended(resource) {
				return fmt.Errorf("the plugin for %s chooses devices of %q, which is not a device plugin's resource, such as example.com/gpu", plugin.Resource, resource)
			}
			if owner, taken := owners[resource]; taken {
				return fmt.Errorf("the plugin for %s chooses devices of %s, which the plugin for %s has already", plugin.Resource, resource, owner)
			}
			owners[resource] = plugin.Resource
		}
	}
	return nil
}

func (p Plugin) deviceResources() []string {
	if p.Devices == nil {
		return nil
	}
	return p.Devices.DeviceResources()
}

func (p Plugin) givesHints() bool {
	_, forDevices := p.Devices.(DeviceHinter)
	return p.Hints != nil || forDevices
}

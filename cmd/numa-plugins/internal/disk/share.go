package disk

import (
	"context"
	"fmt"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

const (
	resourcePrefix = "resource-plugins.kubeletresourceplugins.github.io/disk-"
	zoneType       = "Disk"
)

// share gives out one rate of one disk.
type share struct {
	resource string
	disk     Disk
	rate     rate
	capacity float64
	nodes    []int
	device   func() (device, error)
}

func (s share) plugin() resourceplugin.Plugin {
	plugin := resourceplugin.Plugin{
		Resource: s.resource, Needs: []resourceplugin.Capability{resourceplugin.CgroupFiles},
		Zones: s.zones, Allocate: s.allocate, Keep: s.keep, Adjust: s.limit,
	}
	if s.disk.Align {
		plugin.Hints = s.hints
	}
	return plugin
}

func (s share) location(d device) resourceplugin.Location {
	return resourceplugin.Location{Node: d.node, Type: zoneType, Name: s.disk.Name}
}

func (s share) zones() []resourceplugin.Zone {
	d, err := s.device()
	if err != nil {
		return nil
	}
	return []resourceplugin.Zone{{Location: s.location(d), Capacity: s.capacity}}
}

// fit returns the disk if it has room for a request.
func (s share) fit(request resourceplugin.Request, state *resourceplugin.State) (device, error) {
	d, err := s.device()
	if err != nil {
		return d, err
	}
	if request.Quantity > 0 && request.Quantity < leastLimit {
		return d, fmt.Errorf("the kernel cannot limit a container to less than %d %s", leastLimit, s.rate.unit)
	}
	// Not State.Free, which would forget what was granted before align was changed.
	free := s.capacity
	for _, grant := range slices.DeleteFunc(state.Grants(s.resource), request.Replaces) {
		// An init container is over before its pod's other containers start.
		if request.Container.Type == resourceplugin.Init && grant.Container.PodUID == request.Container.PodUID {
			continue
		}
		for _, amount := range grant.Amounts {
			free -= amount.Quantity
		}
	}
	if free = max(0, free); request.Quantity > free {
		return d, fmt.Errorf("disk %q has too few %s: %s requested, but %s of %s is free",
			s.disk.Name, s.rate.unit, s.rate.text(request.Quantity), s.rate.text(free), s.rate.text(s.capacity))
	}
	return d, nil
}

func (s share) hints(_ context.Context, request resourceplugin.Request, state *resourceplugin.State) ([]resourceplugin.Hint, error) {
	d, err := s.fit(request, state)
	if err != nil || d.node == resourceplugin.AnyNode || request.Quantity == 0 {
		return nil, err
	}
	near := func(nodes []int) bool { return slices.Contains(nodes, d.node) }
	return resourceplugin.NodeHints(s.nodes, near, near), nil
}

func (s share) allocate(_ context.Context, request resourceplugin.Request, state *resourceplugin.State) (resourceplugin.Allocation, error) {
	d, err := s.fit(request, state)
	// An init container's grant lasts as long as the pod, but its I/O does not.
	if err != nil || request.Quantity == 0 || request.Container.Type == resourceplugin.Init {
		return resourceplugin.Allocation{}, err
	}
	return resourceplugin.Allocation{Amounts: []resourceplugin.Amount{{Location: s.location(d), Quantity: request.Quantity}}}, nil
}

// keep holds a container back after a reboot until its disk is there.
func (s share) keep(_ resourceplugin.Request, grant resourceplugin.Grant, _ *resourceplugin.State) bool {
	d, err := s.device()
	return err == nil && (len(grant.Amounts) == 0 || grant.Amounts[0].Location == s.location(d))
}

// limit sets io.max from the disk's present number, which is never stored: a reboot may give it to another.
func (s share) limit(state *resourceplugin.State) {
	d, err := s.device()
	if err != nil {
		return
	}
	for _, grant := range state.Grants(s.resource) {
		if grant.Requested > 0 {
			grant.Unified = map[string]string{"io.max": fmt.Sprintf("%s %s=%.0f", d.number, s.rate.key, grant.Requested)}
			state.Revise(grant)
		}
	}
}

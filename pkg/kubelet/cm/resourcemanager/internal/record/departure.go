package record

import (
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// A container can be removed from a running pod, or fail to be added to one. Its grants
// then stay until it has stopped, and become needs for nothing, which an attempt meets.

// Departed lists the containers that have a grant and are not in the spec.
func (p *Pod) Departed() []string {
	var departed []string
	for s := range p.grants {
		if p.spec != nil && !p.inSpec(s.Container) {
			departed = append(departed, s.Container)
		}
	}
	slices.Sort(departed)
	return slices.Compact(departed)
}

// Expect gives a container that is being added an Unconfirmed grant, in case it never joins. It reports whether it did.
func (p *Pod) Expect(need request.Need) bool {
	expected := !p.inSpec(need.Container.Name) && p.grants[SlotOf(need)] == nil
	if expected {
		p.grants[SlotOf(need)] = &Grant{Size: need.Size, phase: Unconfirmed}
	}
	return expected
}

// Vacate notes that a departed container has stopped.
func (p *Pod) Vacate(container string) {
	for s := range p.grants {
		if s.Container == container && !slices.ContainsFunc(p.needs, func(need request.Need) bool { return SlotOf(need) == s }) {
			// Any other type would make a plugin take it for the main container, or for one that holds nothing.
			p.needs = append(p.needs, request.Need{Container: request.Container{Name: container, Type: pluginapi.ContainerType_SIDECAR}, Resource: s.Resource, Name: s.Resource, Vacates: true})
		}
	}
}

// Vacated forgets a departed container's grant, once its plugin has been told.
func (p *Pod) Vacated(s Slot) {
	if p.spec != nil && !p.inSpec(s.Container) {
		delete(p.grants, s)
		p.needs = slices.DeleteFunc(slices.Clone(p.needs), func(need request.Need) bool { return SlotOf(need) == s })
	}
}

package record

import (
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// Wishes is what a pod adds to the node's topology policy. It is worked out at
// each admission, and is not stored.
type Wishes struct {
	// Policy is the one that the pod asks for, or empty.
	Policy string
	// Devices holds those of its DRA claims.
	Devices []ClaimedDevice
	// Locating is set while the pod is to wait for Devices.
	Locating bool

	preference preference
}

// ClaimedDevice is a device of a DRA claim.
type ClaimedDevice struct {
	// Name is "driver/pool/device".
	Name       string
	Containers []string
	// Node is zero for a device with no known locality.
	Node numa.Mask
}

// preference is what has come of preferring the devices' NUMA nodes.
type preference int

const (
	unused preference = iota
	swayed
	yielded
)

// DeviceNodes returns the NUMA nodes of a container's devices, or with no name those of the whole pod's.
func (w *Wishes) DeviceNodes(container string) (nodes numa.Mask) {
	for _, device := range w.Devices {
		if container == "" || slices.Contains(device.Containers, container) {
			nodes |= device.Node
		}
	}
	return nodes
}

// Sway notes that a container was put elsewhere than it would have been without its devices.
func (w *Wishes) Sway() { w.preference = swayed }

// Yield gives the preference up, and reports whether that may make room: a
// container that went to its devices can have taken what a later one needs.
func (w *Wishes) Yield() bool {
	if w.preference != swayed {
		return false
	}
	w.preference = yielded
	return true
}

// Yielded reports whether the preference was given up.
func (w *Wishes) Yielded() bool { return w.preference == yielded }

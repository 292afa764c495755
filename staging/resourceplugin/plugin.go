// Package resourceplugin is the SDK for kubelet resource plugins.
//
// A plugin is a few functions that decide. The SDK remembers their decisions on
// disk, hands them back as a [State], and derives the rest of the protocol from
// them. A plugin that keeps nothing of its own is therefore right after a restart
// or a power cut, and while two instances overlap in a rolling update.
package resourceplugin

import (
	"context"
	"errors"
)

// Plugin manages one resource. Resource is required, and so are Zones and Allocate,
// unless it only chooses Devices.
//
// The functions of all plugins that share a state folder run one at a time, even
// across processes, so they need no locks and should be quick. An error from
// Hints or Allocate refuses the pod, and its text is shown in the pod's status,
// unless it wraps [ErrUnavailable] or a context's error.
type Plugin struct {
	// Resource is the name that containers request. A name with a domain, such as
	// example.com/queues, also becomes part of the Node's capacity.
	Resource string

	// AllContainers asks about every container, with a quantity of 0 where it has
	// no request.
	AllContainers bool

	// GuaranteedDaemonSets asks about the cpu and memory of Guaranteed DaemonSet
	// pods, which otherwise seem to request neither. They then wait for the plugin.
	GuaranteedDaemonSets bool

	// Needs lists what the plugin cannot work without. A kubelet that lacks any of it
	// does not register the plugin, and both are told why; see [RegistrationError].
	Needs []Capability

	// Zones says how much there is, and where. It is called by [Start] and after
	// each [Server.Refresh].
	Zones func() []Zone

	// Hints lists the sets of NUMA nodes that could serve a request; see
	// [NodeHints]. A nil list, like a nil function, means no preference, and an
	// empty one means that the request fits nowhere.
	Hints func(ctx context.Context, request Request, state *State) ([]Hint, error)

	// Allocate grants a request. The result is on disk before the kubelet sees it.
	// After an error nothing has changed: a container that was being resized keeps
	// what it had. It is not always preceded by Hints, so it must check for room.
	Allocate func(ctx context.Context, request Request, state *State) (Allocation, error)

	// Release undoes what Allocate did outside the state, such as creating a file.
	// The quantities are freed without it. It is repeated until it succeeds, and
	// may be repeated after that.
	//
	// Once a pod has stopped, it gets each grant that the pod's containers have had,
	// a container's last one last. The others have [Grant.Replaced] set, and are left
	// out if a mount or device that they gave up is now another pod's. A plugin that
	// reuses something else, such as an ID, should undo it in Allocate and skip them.
	Release func(ctx context.Context, grant Grant) error

	// Keep reports whether a grant still serves a request for the same quantity,
	// which the kubelet repeats after a reboot. If it does, or Keep is nil, the SDK
	// answers without calling Hints or Allocate.
	Keep func(request Request, grant Grant, state *State) bool

	// Adjust derives values that depend on other grants, such as a shared pool, and
	// sets them with [State.Revise]. It is called after every change, always on the
	// grants as they were made. Its revisions are pushed to the kubelet, not stored.
	Adjust func(state *State)

	// Passive reports that a grant, of any resource, has no bearing on what Adjust
	// and Defaults give other pods. If a pod with only such grants changes, those two
	// are then not shown the other pods like it, so that a full node is no slower.
	Passive func(grant Grant) bool

	// Defaults returns the cpusets for containers that have no grant, such as a
	// critical pod that starts while the plugin is down. It is called after Adjust.
	// A plugin that returns CPUs must also set [Allocation.ExclusiveCPUs].
	Defaults func(state *State) Cpusets

	// PreStart runs between each creation of a container and its start.
	PreStart func(ctx context.Context, grant Grant) error

	// Devices chooses the devices of containers that request some device plugins'
	// resources, whether or not they request Resource.
	Devices DeviceChooser
}

// ErrUnavailable marks an error as passing, so that the kubelet tries again
// instead of failing the pod.
var ErrUnavailable = errors.New("temporarily unavailable")

// AnyNode is the NUMA node of something that is equally near all of them. The
// kubelet is told its quantity, but no location.
const AnyNode = -1

// Location is a NUMA node, or a device on one.
type Location struct {
	Node int `json:"node"`
	// Type and Name identify a device, such as "NIC" and "eth0".
	Type string `json:"type,omitempty"`
	Name string `json:"name,omitempty"`
}

// Zone is all that a plugin has at one location.
type Zone struct {
	Location
	Capacity float64
	// Reserved is the part of Capacity that pods cannot have.
	Reserved float64
	// Attributes describe a device to the readers of pod-resources.
	Attributes map[string]string
}

// Amount is a quantity at one location.
type Amount struct {
	Location
	Quantity float64 `json:"quantity"`
}

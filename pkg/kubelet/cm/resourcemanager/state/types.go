// Package state defines what the resource manager remembers across restarts,
// and the checkpoint file that holds it.
//
// The JSON names below are a stored format. A change that an older kubelet
// would misread needs a new Version and a migration.
package state

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// Checkpoint is the whole stored state.
type Checkpoint struct {
	// BootID identifies the boot in which the checkpoint was written.
	BootID string `json:"bootID"`
	// Resources lists the resources that plugins own.
	Resources map[string]Resource `json:"resources,omitempty"`
	Pods      map[types.UID]Pod   `json:"pods,omitempty"`
}

// Resource is what was last known of a resource's plugin.
type Resource struct {
	Options Options `json:"options"`
	// Supplies is keyed by the names that the plugin reported.
	Supplies map[string]Supply `json:"supplies,omitempty"`
	// Defaults are for containers to which no plugin has given a cpuset.
	Defaults Cpusets `json:"defaults,omitzero"`
	// AssociatedDevices lists the device plugins' resources whose devices the plugin chooses.
	AssociatedDevices []string `json:"associatedDevices,omitempty"`
	// DirectSocket is set for a plugin that called Register itself. The plugin
	// watcher will not find that one again after a restart.
	DirectSocket string `json:"directSocket,omitempty"`
	// Imported marks a name from another manager's checkpoint that no plugin has registered yet.
	Imported bool `json:"imported,omitempty"`
}

// Cpusets holds lists of CPUs and of memory nodes. An empty one says nothing.
type Cpusets struct {
	CPUs string `json:"cpus,omitempty"`
	Mems string `json:"mems,omitempty"`
}

// Options is how a plugin asks to be treated.
type Options struct {
	PreStart      bool `json:"preStart,omitempty"`
	Hints         bool `json:"hints,omitempty"`
	Reconcile     bool `json:"reconcile,omitempty"`
	AllContainers bool `json:"allContainers,omitempty"`
	Pushes        bool `json:"pushes,omitempty"`
	PodRequests   bool `json:"podRequests,omitempty"`
	DaemonSets    bool `json:"daemonSets,omitempty"`
}

// Reports is true of a plugin that lists its grants, by polls or pushes.
func (o Options) Reports() bool { return o.Reconcile || o.Pushes }

// Pod is one pod's standing with the plugins.
type Pod struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	// Level is the pod's QoS level, if it has one.
	Level string `json:"level,omitempty"`
	// Holders lists the resources whose plugins may hold something for the pod.
	// A name is stored before the first Allocate, so a crash cannot leak a grant.
	Holders []string `json:"holders,omitempty"`
	// Releasing lists the resources whose plugins have yet to confirm RemovePod.
	Releasing  []string             `json:"releasing,omitempty"`
	Containers map[string]Container `json:"containers,omitempty"`
}

// Container is what one container was given.
type Container struct {
	// Affinity is what later allocations for the container must align with.
	Affinity numa.Hint `json:"affinity,omitzero"`
	// Grants is keyed by the plugin's resource name.
	Grants map[string]Grant `json:"grants,omitempty"`
}

// Grant is one plugin's answer for one container. Its maps are replaced, never changed.
type Grant struct {
	// Request is the quantity that the plugin was last asked for.
	Request float64 `json:"request"`
	// PodTotal is the pod's whole request, if the plugin was told it for this, the main container.
	PodTotal float64 `json:"podTotal,omitempty"`
	// Limit and PodLimit are set if the plugin was told them, for a pod with pod-level resources.
	Limit    float64 `json:"limit,omitempty"`
	PodLimit float64 `json:"podLimit,omitempty"`
	// Hint is what the plugin was told in Allocate.
	Hint numa.Hint `json:"hint,omitzero"`
	// Confined means that the cpusets must stay within the hint's nodes.
	Confined bool `json:"confined,omitempty"`
	// Devices holds the IDs that the plugin chose, by associated device resource.
	Devices map[string][]string `json:"devices,omitempty"`
	// Unconfirmed means that the plugin may no longer hold this, after a reboot,
	// a loss of its state or an interrupted resize. No container starts on it.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// Unsettled, beside Unconfirmed, means that only the size is in doubt, so the container may restart.
	Unsettled bool `json:"unsettled,omitempty"`
	// Entries and Placements are keyed by the names in the plugin's replies.
	Entries    map[string]Entry     `json:"entries,omitempty"`
	Placements map[string]Placement `json:"placements,omitempty"`
}

// Entry is what a container gets of one resource.
type Entry struct {
	// Property is an OCI property name. Value is empty if it has never had one.
	Property string `json:"property,omitempty"`
	Value    string `json:"value,omitempty"`
	// Exclusive lists the CPUs that came with the value as the container's alone.
	Exclusive   string            `json:"exclusive,omitempty"`
	Quantity    float64           `json:"quantity,omitempty"`
	Envs        map[string]string `json:"envs,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Mounts      []Mount           `json:"mounts,omitempty"`
	Devices     []Device          `json:"devices,omitempty"`
}

// Mount is a host path bound into a container.
type Mount struct {
	ContainerPath string `json:"containerPath"`
	HostPath      string `json:"hostPath"`
	ReadOnly      bool   `json:"readOnly,omitempty"`
}

// Device is a host device node given to a container.
type Device struct {
	ContainerPath string `json:"containerPath"`
	HostPath      string `json:"hostPath"`
	Permissions   string `json:"permissions"`
}

// Placement says where on the machine a container's allocation is.
type Placement struct {
	NodeResource bool   `json:"nodeResource,omitempty"`
	Scalar       bool   `json:"scalar,omitempty"`
	Current      Amount `json:"current,omitzero"`
	Original     Amount `json:"original,omitzero"`
}

// Supply is all that a plugin has of one resource, used or not.
type Supply struct {
	NodeResource bool   `json:"nodeResource,omitempty"`
	Scalar       bool   `json:"scalar,omitempty"`
	Allocatable  Amount `json:"allocatable,omitzero"`
	Capacity     Amount `json:"capacity,omitzero"`
}

// Amount is a quantity and its split over the machine.
type Amount struct {
	Total float64 `json:"total"`
	Zones []Zone  `json:"zones,omitempty"`
}

// Zone is a quantity on one NUMA node or socket, or on a named device below it.
type Zone struct {
	Value float64 `json:"value"`
	Node  uint64  `json:"node"`
	// Socket means that Node numbers a socket instead of a NUMA node.
	Socket      bool              `json:"socket,omitempty"`
	Name        string            `json:"name,omitempty"`
	Type        string            `json:"type,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

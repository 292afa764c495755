package resourceplugin

import (
	"fmt"
	"maps"
	"math"
	"slices"
)

// Allocation is what a container gets. All of it is optional. Changes to Amounts,
// Cgroup and Unified reach a running container; the rest apply when it is next created.
type Allocation struct {
	// Amounts is what it takes from the plugin's zones.
	Amounts     []Amount          `json:"amounts,omitempty"`
	Cgroup      Cgroup            `json:"cgroup,omitzero"`
	Envs        map[string]string `json:"envs,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Mounts      []Mount           `json:"mounts,omitempty"`
	Devices     []Device          `json:"devices,omitempty"`
	// ExclusiveCPUs lists CPUs, usually those of Cgroup.CPUs, that the kubelet keeps
	// other containers off. Containers of one pod share those that each of them lists.
	ExclusiveCPUs string `json:"exclusiveCPUs,omitempty"`
	// Unified holds the values of cgroup v2 files by name, such as "pids.max". A file that
	// is taken out keeps its last value: to lift a limit, set it to "max". See [CgroupFiles].
	Unified map[string]string `json:"unified,omitempty"`
	// Notes are stored for the plugin's own use, and never sent.
	Notes map[string]string `json:"notes,omitempty"`
}

// Cgroup holds values that override the kubelet's. A zero field sets nothing, and
// does not undo an earlier value.
type Cgroup struct {
	// CPUs and Mems are cpusets, such as "0-3,8".
	CPUs string `json:"cpus,omitempty"`
	Mems string `json:"mems,omitempty"`
	// CPUQuota and CPUPeriod are in microseconds. A quota of -1 is no limit.
	CPUQuota  int64 `json:"cpuQuota,omitempty"`
	CPUPeriod int64 `json:"cpuPeriod,omitempty"`
	CPUShares int64 `json:"cpuShares,omitempty"`
	// MemoryLimit and MemorySwapLimit are in bytes.
	MemoryLimit     int64 `json:"memoryLimit,omitempty"`
	MemorySwapLimit int64 `json:"memorySwapLimit,omitempty"`
	// OOMScoreAdj takes effect only when the container is created.
	OOMScoreAdj *int64 `json:"oomScoreAdj,omitempty"`
}

// Cpusets holds lists of CPUs and of memory nodes, such as "0-3,8". An empty one says nothing.
type Cpusets struct {
	CPUs, Mems string
}

// Mount is a host path to bind into the container.
type Mount struct {
	HostPath      string `json:"hostPath"`
	ContainerPath string `json:"containerPath"`
	ReadOnly      bool   `json:"readOnly,omitempty"`
}

// Device is a device node to create in the container.
type Device struct {
	HostPath      string `json:"hostPath"`
	ContainerPath string `json:"containerPath"`
	// Permissions holds any of the letters r, w and m.
	Permissions string `json:"permissions"`
}

// Grant is an allocation that a container holds.
type Grant struct {
	// Resource is the name of the plugin that made it.
	Resource  string    `json:"resource"`
	Container Container `json:"container"`
	// Requested is the quantity that it answers.
	Requested float64 `json:"requested"`
	Allocation
	// Replaced is set, in Release only, on a grant that was not the container's last.
	Replaced bool `json:"-"`
}

// Nodes returns the sorted NUMA nodes of the amounts, without AnyNode.
func (a Allocation) Nodes() []int {
	var nodes []int
	for _, amount := range a.Amounts {
		if amount.Node != AnyNode {
			nodes = append(nodes, amount.Node)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

func (a Allocation) validate() error {
	for _, amount := range a.Amounts {
		if !isQuantity(amount.Quantity) || amount.Node < AnyNode {
			return fmt.Errorf("the plugin allocated an impossible %v on NUMA node %d", amount.Quantity, amount.Node)
		}
	}
	return nil
}

func isQuantity(q float64) bool { return q >= 0 && !math.IsInf(q, 0) }

func (g Grant) key() string { return grantKey(g.Resource, g.Container.PodUID, g.Container.Name) }

func grantKey(resource, podUID, container string) string {
	return podUID + " " + container + " " + resource
}

// equal runs for every grant on every change, which rules out reflection.
func (g Grant) equal(other Grant) bool {
	if a, b := g.Cgroup.OOMScoreAdj, other.Cgroup.OOMScoreAdj; a != nil && b != nil && *a == *b {
		other.Cgroup.OOMScoreAdj = a
	}
	return g.Resource == other.Resource && g.Container == other.Container && g.Requested == other.Requested && g.Cgroup == other.Cgroup && g.ExclusiveCPUs == other.ExclusiveCPUs &&
		slices.Equal(g.Amounts, other.Amounts) && slices.Equal(g.Mounts, other.Mounts) && slices.Equal(g.Devices, other.Devices) &&
		maps.Equal(g.Unified, other.Unified) && maps.Equal(g.Envs, other.Envs) && maps.Equal(g.Annotations, other.Annotations) && maps.Equal(g.Notes, other.Notes) && g.Replaced == other.Replaced
}

// clone keeps a plugin that edits a grant from editing the SDK's record of it.
func (g Grant) clone() Grant {
	g.Amounts, g.Mounts, g.Devices = slices.Clone(g.Amounts), slices.Clone(g.Mounts), slices.Clone(g.Devices)
	g.Envs, g.Annotations, g.Notes = maps.Clone(g.Envs), maps.Clone(g.Annotations), maps.Clone(g.Notes)
	g.Unified = maps.Clone(g.Unified)
	if g.Cgroup.OOMScoreAdj != nil {
		g.Cgroup.OOMScoreAdj = new(*g.Cgroup.OOMScoreAdj)
	}
	return g
}

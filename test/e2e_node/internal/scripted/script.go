// Package scripted is a resource plugin that does what a spec tells it, faults
// included. It speaks the wire API directly, since the SDK would not let it
// misbehave.
//
// It is driven through files on the node. It reads its script on every call,
// and keeps what it holds and the calls that it got where a spec can read them,
// even after it has been killed.
package scripted

import (
	"path"
	"strings"
	"time"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// The calls that a Fault can name and a Call records.
const (
	GetOptions     = "GetResourcePluginOptions"
	GetHints       = "GetTopologyHints"
	Allocate       = "Allocate"
	AllocateDevice = "AllocateAssociatedDevice"
	PreStart       = "PreStartContainer"
	RemovePod      = "RemovePod"
	GetAllocations = "GetResourcesAllocation"
	GetPlacement   = "GetTopologyAwareResources"
	GetAllocatable = "GetTopologyAwareAllocatableResources"
)

const (
	// GrantedEnv lists, in a container, what it got from Script.Pool.
	GrantedEnv = "GRANTED"
	// Exhausted is the refusal when the pool can't cover a request.
	Exhausted = "the pool is exhausted"
	// DefaultCapacity is reported when a script has none.
	DefaultCapacity = 1000
)

// Script says how the plugin behaves. Like Katalyst's plugins, it gives an init
// container nothing.
type Script struct {
	Resource string

	// The options that it registers with. Hints are asked for unless NoHints.
	NoHints, Poll, Push, PreStart bool

	// Pool holds IDs. A container gets its request, rounded up, for itself.
	Pool []int
	// Pin makes those IDs the container's CPUs.
	Pin bool
	// Entries are in every container's allocation, as they are at the time of
	// each reply. One under Resource replaces the plugin's own.
	Entries map[string]*api.ResourceAllocationInfo
	// Capacity is reported as it is, whatever the size of Pool.
	Capacity float64

	// Hints are offered for every request. Nil is no preference, and an empty
	// list fits nowhere.
	Hints []*api.TopologyHint
	// PodHints replace Hints for the pods that they name.
	PodHints map[string][]*api.TopologyHint
	// BindMemory confines a container's memory to the nodes of its hint.
	BindMemory bool
	// NeedsNodes refuses an Allocate whose hint names no NUMA node.
	NeedsNodes bool

	// AssociatedDevices are the resources whose devices it chooses: the last of those offered.
	AssociatedDevices []string

	Faults []Fault
}

// Fault disturbs the calls that it matches.
type Fault struct {
	Method string
	// Pod and Container narrow it to calls that name them.
	Pod, Container string

	// Hang holds a call until the fault leaves the script. The call then takes
	// effect even if its deadline has passed.
	Hang bool
	// Delay holds back the reply of a call that has taken effect.
	Delay time.Duration
	// Refuse fails the call with this message.
	Refuse string
}

// Holding is what the plugin has granted to one container.
type Holding struct {
	PodUID, Pod, Container string
	Request                float64
	IDs                    []int
	Nodes                  []uint64
}

// Call is the record of a call, made when it arrives.
type Call struct {
	Time             time.Time
	Instance, Method string
	PodUID           string `json:",omitempty"`
	Pod              string `json:",omitempty"`
	Container        string `json:",omitempty"`
	// Request is set for GetHints and Allocate.
	Request *api.ResourceRequest `json:",omitempty"`
}

// Files is the folder on the node that all instances of one resource's plugin share.
type Files string

// FilesOf is the folder for a resource.
func FilesOf(resource string) Files {
	return Files(path.Join("/var/lib/scripted", strings.ReplaceAll(resource, "/", "-")))
}

// Script is the path of the Script, in JSON. SIGHUP makes the plugin push what it changes.
func (f Files) Script() string { return path.Join(string(f), "script") }

// Holdings is the path of a JSON list of Holding, oldest first. It may be absent.
func (f Files) Holdings() string { return path.Join(string(f), "holdings") }

// Calls is the path of the Call records, one JSON value a line.
func (f Files) Calls() string { return path.Join(string(f), "calls") }

// Socket is where an instance serves.
func (f Files) Socket(instance string) string {
	return "/var/lib/kubelet/plugins_registry/" + path.Base(string(f)) + "-" + instance + ".sock"
}

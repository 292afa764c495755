package resourcemanager

import (
	"context"
	"io/fs"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	resourceclient "k8s.io/client-go/kubernetes/typed/resource/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/device"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/enforcer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/sweep"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// Config is what the manager needs from the moment it is created.
type Config struct {
	Settings Settings
	// Dir holds the checkpoint, and the sockets of plugins that call Register.
	Dir string

	Node      *v1.ObjectReference
	Recorder  record.EventRecorder
	BootID    string
	CPUs      cpuset.CPUSet
	NUMANodes numa.Mask
	// CPUNodes holds the NUMA node of each CPU.
	CPUNodes map[int]int
	// System is /sys/devices/system, which shows the CPUs and nodes that come later. It may be nil.
	System fs.FS
	// AllowCPUs lets pods' cgroups use these CPUs, which include new ones. It must be set with System.
	AllowCPUs func(cpuset.CPUSet) error
	// Claimed, if set, returns what a container's DRA claims add to its requests.
	Claimed func(pod *v1.Pod, container string) v1.ResourceList
	// DRA reads claims and slices. It is nil without an API server.
	DRA resourceclient.ResourceV1Interface
	// Sys is /sys, which has the NUMA nodes of claimed devices. It must be set with DRA.
	Sys fs.FS
	// Devices is nil if there is no device manager.
	Devices device.Manager
	// CgroupMounts holds the mount point of each cgroup controller.
	CgroupMounts map[string]string
	// ReservedProperties names the kubelet component that writes an OCI property, by property.
	ReservedProperties map[string]string

	// TopologyPolicy and TopologyScope are the topology manager's.
	TopologyPolicy, TopologyScope string
	// Merge merges hints, by resource, under that policy.
	Merge func(hints map[string][]numa.Hint) (affinity numa.Hint, admit bool)
	// MergeUnder returns the Merge of a policy that a pod asks for, or why the node cannot give it. It may be nil.
	MergeUnder func(policy string) (func(hints map[string][]numa.Hint) (affinity numa.Hint, admit bool), error)
	// ScoreHints means that it reads their scores.
	ScoreHints bool
}

// Runtime is the part of the kubelet's CRI client that the manager uses.
type Runtime interface {
	enforcer.Runtime
	sweep.Runtime
}

// Kubelet is what the manager needs once it runs. It holds no lock when it calls these.
type Kubelet struct {
	Runtime      Runtime
	ActivePods   func() []*v1.Pod
	SourcesReady func() bool
	// SyncPods has the pods' workers run again soon. It may block.
	SyncPods func(context.Context, []types.UID)
	// RetryResizes has deferred resizes admitted again. It may block.
	RetryResizes func(context.Context)
	// SyncPodQuota lifts or restores the CFS quota of a pod's cgroup, as LiftsQuota says.
	SyncPodQuota func(*v1.Pod) error
	// PodCgroupDir returns the folder of a pod's cpuset cgroup, or "" if it has none.
	PodCgroupDir func(*v1.Pod) string
	// Unplace takes back what the static managers gave a pod that is being admitted. It may be nil.
	Unplace func(*v1.Pod)
	// DeviceResources returns the resources that device plugins offer.
	DeviceResources func() sets.Set[string]
}

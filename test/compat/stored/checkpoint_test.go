package stored

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/testing/protocmp"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2/ktesting"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

func TestTheCheckpointOpens(t *testing.T) {
	onNode := func(value float64) state.Amount {
		return state.Amount{Total: value, Zones: []state.Zone{{Value: value}}}
	}
	onNIC := func(value float64) state.Amount {
		return state.Amount{Total: value, Zones: []state.Zone{{Value: value, Type: "NIC", Name: "lo"}}}
	}
	pod := func(name string, holders []string, grants map[string]state.Grant) state.Pod {
		return state.Pod{Namespace: "default", Name: name, Holders: holders, Containers: map[string]state.Container{"main": {Grants: grants}}}
	}
	forAll := state.Options{Hints: true, Reconcile: true, AllContainers: true, Pushes: true, PodRequests: true}
	firstNode, anywhere := numa.Hint{Mask: 1, Preferred: true}, numa.Hint{Preferred: true}
	want := &state.Checkpoint{
		BootID: bootID,
		Resources: map[string]state.Resource{
			"cpu":    {Options: forAll, Supplies: map[string]state.Supply{"cpu": {Scalar: true, Allocatable: onNode(1), Capacity: onNode(2)}}},
			"memory": {Options: forAll, Supplies: map[string]state.Supply{"memory": {Scalar: true, Allocatable: onNode(nodeMemory), Capacity: onNode(nodeMemory)}}},
			nic: {
				Options:  state.Options{Hints: true, Reconcile: true, Pushes: true, PodRequests: true},
				Supplies: map[string]state.Supply{nic: {NodeResource: true, Scalar: true, Allocatable: onNIC(900), Capacity: onNIC(1000)}},
			},
		},
		Pods: map[types.UID]state.Pod{
			pinnedUID: pod("pinned", []string{"cpu", "memory", nic}, map[string]state.Grant{
				"cpu": {
					Request: 1, Hint: firstNode,
					Entries: map[string]state.Entry{
						"cpu":       {Property: "CpusetCpus", Value: "1", Quantity: 1},
						"cpu-quota": {Property: "CpuQuota", Value: "-1"},
					},
					Placements: map[string]state.Placement{"cpu": {Scalar: true, Current: onNode(1), Original: onNode(1)}},
				},
				"memory": {
					Request: 128 * mi, Hint: firstNode,
					Entries:    map[string]state.Entry{"memory": {Property: "CpusetMems", Value: "0", Quantity: 128 * mi}},
					Placements: map[string]state.Placement{"memory": {Scalar: true, Current: onNode(128 * mi), Original: onNode(128 * mi)}},
				},
				nic: {
					Request: 300, Hint: firstNode,
					Entries:    map[string]state.Entry{nic: {Quantity: 300, Envs: nicEnvs, Annotations: nicAnnotations}},
					Placements: map[string]state.Placement{nic: {NodeResource: true, Scalar: true, Current: onNIC(300), Original: onNIC(300)}},
				},
			}),
			sharedUID: pod("shared", []string{"cpu", "memory"}, map[string]state.Grant{
				"cpu":    {Request: 0.1, Hint: anywhere, Entries: map[string]state.Entry{"cpu": {Property: "CpusetCpus", Value: "0", Quantity: 0.1}}},
				"memory": {Hint: anywhere, Entries: map[string]state.Entry{"memory": {Property: "CpusetMems", Value: "0"}}},
			}),
			resizedUID: pod("resized", []string{"cpu", "memory"}, map[string]state.Grant{
				"cpu": {Request: 0.5, Hint: anywhere, Entries: map[string]state.Entry{
					"cpu":        {Property: "CpusetCpus", Value: "0", Quantity: 0.5},
					"cpu-period": {Property: "CpuPeriod", Value: "100000"},
					"cpu-quota":  {Property: "CpuQuota", Value: "50000"},
				}},
				"memory": {Request: 96 * mi, Hint: anywhere, Entries: map[string]state.Entry{"memory": {Property: "CpusetMems", Value: "0", Quantity: 96 * mi}}},
			}),
			releasingUID: {Namespace: "default", Name: "releasing", Releasing: []string{"cpu", "memory", nic}},
		},
	}

	_, got, recovery := state.Open(copyOf(t, "resource-plugins"))
	require.Nil(t, recovery)
	require.Empty(t, cmp.Diff(want, got))
}

func restoredManager(t *testing.T) *resourcemanager.Manager {
	logger, _ := ktesting.NewTestContext(t)
	manager, err := resourcemanager.New(logger, resourcemanager.Config{
		Dir: copyOf(t, "resource-plugins"), Recorder: &record.FakeRecorder{}, BootID: bootID,
		CPUs: cpuset.New(0, 1), NUMANodes: 1, TopologyPolicy: "restricted", TopologyScope: "container",
	})
	require.NoError(t, err)
	return manager
}

func TestTheManagerRestoresResourcesAndPods(t *testing.T) {
	owned := func(name string, allContainers bool) *api.ResourceStatus {
		return &api.ResourceStatus{Name: name, FailurePolicy: "Wait", Options: &api.PluginOptions{
			WithTopologyAlignment: true, NeedReconcile: true, PushesUpdates: true, AllContainers: allContainers,
		}}
	}
	pod := func(uid, name string, allocations ...*api.AllocationStatus) *api.PodStatus {
		return &api.PodStatus{Uid: uid, Namespace: "default", Name: name, Containers: []*api.ContainerStatus{{Name: "main", Allocations: allocations}}}
	}
	type cgroup = map[string]string
	firstNode := []uint32{0}
	want := &api.GetStatusResponse{
		TopologyPolicy: "restricted", TopologyScope: "container",
		Resources: []*api.ResourceStatus{owned("cpu", true), owned("memory", true), owned(nic, false)},
		Pods: []*api.PodStatus{
			pod(pinnedUID, "pinned",
				&api.AllocationStatus{Resource: "cpu", Request: 1, NumaNodes: firstNode, Cgroup: cgroup{"CpusetCpus": "1", "CpuQuota": "-1"}},
				&api.AllocationStatus{Resource: "memory", Request: 128 * mi, NumaNodes: firstNode, Cgroup: cgroup{"CpusetMems": "0"}},
				&api.AllocationStatus{Resource: nic, Request: 300, NumaNodes: firstNode}),
			{Uid: releasingUID, Namespace: "default", Name: "releasing", Releasing: []string{"cpu", "memory", nic}},
			pod(resizedUID, "resized",
				&api.AllocationStatus{Resource: "cpu", Request: 0.5, Cgroup: cgroup{"CpusetCpus": "0", "CpuPeriod": "100000", "CpuQuota": "50000"}},
				&api.AllocationStatus{Resource: "memory", Request: 96 * mi, Cgroup: cgroup{"CpusetMems": "0"}}),
			pod(sharedUID, "shared",
				&api.AllocationStatus{Resource: "cpu", Request: 0.1, Cgroup: cgroup{"CpusetCpus": "0"}},
				&api.AllocationStatus{Resource: "memory", Cgroup: cgroup{"CpusetMems": "0"}}),
		},
	}
	// The file does not say so, but the look of the grant does.
	want.Pods[0].Containers[0].ExclusiveCpus = "1"
	require.Empty(t, cmp.Diff(want, restoredManager(t).Status(), protocmp.Transform()))
}

func TestTheManagerRestoresPodResources(t *testing.T) {
	quantities := func(name string, value float64) []*api.TopologyAwareQuantity {
		if name == nic {
			return []*api.TopologyAwareQuantity{{ResourceValue: value, Type: "NIC", Name: "lo"}}
		}
		return []*api.TopologyAwareQuantity{{ResourceValue: value}}
	}
	held := func(name string, value float64) *api.TopologyAwareResource {
		return &api.TopologyAwareResource{
			ResourceName: name, IsNodeResource: name == nic, IsScalarResource: true,
			AggregatedQuantity: value, TopologyAwareQuantityList: quantities(name, value),
			OriginalAggregatedQuantity: value, OriginalTopologyAwareQuantityList: quantities(name, value),
		}
	}
	total := func(name string, allocatable, capacity float64) *api.AllocatableTopologyAwareResource {
		return &api.AllocatableTopologyAwareResource{
			ResourceName: name, IsNodeResource: name == nic, IsScalarResource: true,
			AggregatedAllocatableQuantity: allocatable, TopologyAwareAllocatableQuantityList: quantities(name, allocatable),
			AggregatedCapacityQuantity: capacity, TopologyAwareCapacityQuantityList: quantities(name, capacity),
		}
	}

	view := restoredManager(t).View()
	require.Empty(t, cmp.Diff(map[types.UID]*api.PodAllocations{pinnedUID: {
		Uid: pinnedUID, Namespace: "default", Name: "pinned",
		Containers: []*api.ContainerAllocations{{Name: "main", Resources: []*api.TopologyAwareResource{held("cpu", 1), held("memory", 128*mi), held(nic, 300)}}},
	}}, view.Pods, protocmp.Transform()))
	require.Empty(t, cmp.Diff([]*api.AllocatableTopologyAwareResource{total("cpu", 1, 2), total("memory", nodeMemory, nodeMemory), total(nic, 900, 1000)},
		view.Allocatable.GetResources(), protocmp.Transform()))
}

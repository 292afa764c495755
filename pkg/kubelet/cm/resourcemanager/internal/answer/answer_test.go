package answer

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

var checker = &Checker{Machine: machine.Follow(machine.Machine{CPUs: cpuset.New(0, 1, 2, 3, 6, 7), Nodes: 0b11}, nil, nil)}

type info = pluginapi.ResourceAllocationInfo

func allocationOf(i *info) *pluginapi.ResourceAllocation {
	return &pluginapi.ResourceAllocation{ResourceAllocation: map[string]*info{"example.com/x": i}}
}

func property(name, value string) *info { return &info{OciPropertyName: name, AllocationResult: value} }

func numbered(count int) map[string]string {
	values := map[string]string{}
	for i := range count {
		values[fmt.Sprint("k", i)] = ""
	}
	return values
}

var invalidEntries = map[string]*info{
	"quantity NaN":                 {AllocatedQuantity: math.NaN()},
	"quantity +Inf":                {AllocatedQuantity: math.Inf(1)},
	"quantity -1":                  {AllocatedQuantity: -1},
	`unknown property "Pids"`:      property("Pids", "1"),
	"4-5 does not exist or is off": property("CpusetCpus", "3-6"),
	"2000000000 does not exist":    property("CpusetCpus", "0-2000000000"),
	`CpusetCpus "3-1"`:             property("CpusetCpus", "3-1"),
	"70 does not exist":            property("CpusetMems", "70"),
	"is not a whole number":        property("CpuShares", "1.5"),
	"CpuQuota -2 is not between":   property("CpuQuota", "-2"),
	"OomScoreAdj 1001":             property("OomScoreAdj", "1001"),
	"NUMA node 70":                 {ResourceHints: &pluginapi.ListOfTopologyHints{Hints: []*pluginapi.TopologyHint{{Nodes: []uint64{70}}}}},
	`env name "A=B"`:               {Envs: map[string]string{"A=B": ""}},
	"holds a NUL byte":             {Envs: map[string]string{"A": "\x00"}},
	"257 envs exceed":              {Envs: numbered(257)},
	`annotation name "a b"`:        {Annotations: map[string]string{"a b": ""}},
	"257 annotations exceed":       {Annotations: numbered(257)},
	"exceed the limit of 131072":   {Envs: map[string]string{"A": strings.Repeat("x", 128<<10)}},
	`mount: path "/a/../b"`:        {Mounts: []*pluginapi.Mount{{ContainerPath: "/a/../b", HostPath: "/"}}},
	`device: path "null"`:          {Devices: []*pluginapi.DeviceSpec{{ContainerPath: "/dev/null", HostPath: "null", Permissions: "r"}}},
	`permissions "rx"`:             {Devices: []*pluginapi.DeviceSpec{{ContainerPath: "/a", HostPath: "/a", Permissions: "rx"}}},
}

func TestInvalidEntriesNameTheCause(t *testing.T) {
	for want, i := range invalidEntries {
		_, err := checker.Entries(allocationOf(i))
		assert.ErrorContains(t, err, want)
	}
}

func TestValuesBecomeCanonical(t *testing.T) {
	for _, tc := range [][3]string{
		{"CpusetCpus", "3,1,2", "1-3"}, {"CpusetCpus", "", ""}, {"CpusetMems", "1,0", "0-1"},
		{"CpuQuota", "-1", "-1"}, {"CpuQuota", "0", ""}, {"CpuShares", "+02", "2"}, {"OomScoreAdj", "0", "0"}, {"", "eth0", ""},
	} {
		entries, err := checker.Entries(allocationOf(property(tc[0], tc[1])))
		require.NoError(t, err)
		assert.Equal(t, tc[2], entries["example.com/x"].Value, tc)
	}
}

func TestHintsKeepNoPreferenceApartFromNowhere(t *testing.T) {
	hints := func(list *pluginapi.ListOfTopologyHints) ([]numa.Hint, error) {
		wire, err := proto.Marshal(&pluginapi.ResourceHintsResponse{ResourceHints: []*pluginapi.ResourceHintsEntry{{Key: "cpu", Value: list}}})
		require.NoError(t, err)
		reply := &pluginapi.ResourceHintsResponse{}
		require.NoError(t, proto.Unmarshal(wire, reply))
		return checker.Hints(reply, "cpu", "example.com/alias")
	}
	anywhere, err := hints(nil)
	require.NoError(t, err)
	assert.Nil(t, anywhere)
	nowhere, err := hints(&pluginapi.ListOfTopologyHints{})
	require.NoError(t, err)
	assert.Equal(t, []numa.Hint{}, nowhere)
	_, err = hints(&pluginapi.ListOfTopologyHints{Hints: make([]*pluginapi.TopologyHint, 1025)})
	assert.ErrorContains(t, err, "1025 hints exceed the limit of 1024")
}

func TestInvalidSupplies(t *testing.T) {
	type supply = pluginapi.AllocatableTopologyAwareResource
	for want, s := range map[string]*supply{
		"only an extended resource": {IsNodeResource: true, IsScalarResource: true},
		"quantity NaN":              {AggregatedCapacityQuantity: math.NaN()},
		"NUMA node 70":              {TopologyAwareCapacityQuantityList: []*pluginapi.TopologyAwareQuantity{{Node: 70}}},
		"unknown topology level 9":  {TopologyAwareAllocatableQuantityList: []*pluginapi.TopologyAwareQuantity{{TopologyLevel: 9}}},
	} {
		_, err := checker.Supplies(&pluginapi.GetTopologyAwareAllocatableResourcesResponse{AllocatableResources: map[string]*supply{"cpu": s}})
		assert.ErrorContains(t, err, want)
	}
}

// The validator cannot import this rule.
func TestNodeCapacityIsForWhatKubernetesCallsAnExtendedResource(t *testing.T) {
	for _, name := range []string{
		"cpu", "hugepages-2Mi", "example.com/x", "kubernetes.io/x", "a.kubernetes.io/x", "k8s.io/x", "requests.example.com/x",
		strings.Repeat("a.", 121) + "io/x", strings.Repeat("a.", 122) + "io/x",
	} {
		_, err := checker.Supplies(&pluginapi.GetTopologyAwareAllocatableResourcesResponse{
			AllocatableResources: map[string]*pluginapi.AllocatableTopologyAwareResource{name: {IsNodeResource: true, IsScalarResource: true}},
		})
		assert.Equal(t, v1helper.IsExtendedResourceName(v1.ResourceName(name)), err == nil, name)
	}
}

func TestTextIsShortAndPrintable(t *testing.T) {
	assert.Equal(t, "a [2J b", Text("a\x1b[2J\nb"))
	assert.Equal(t, strings.Repeat("é", 1024)+"...", Text(strings.Repeat("é", 5000)))
}

// FuzzAnswers reads the same bytes as each kind of reply. Whatever is accepted must be fit to store and apply.
func FuzzAnswers(f *testing.F) {
	seeds := []proto.Message{
		allocationOf(property("CpusetCpus", "0-3,7")),
		&pluginapi.ResourceHintsResponse{ResourceHints: []*pluginapi.ResourceHintsEntry{{Key: "cpu", Value: &pluginapi.ListOfTopologyHints{Hints: []*pluginapi.TopologyHint{{Nodes: []uint64{1}}}}}}},
		&pluginapi.ContainerTopologyAwareResources{AllocatedResources: map[string]*pluginapi.TopologyAwareResource{"cpu": {TopologyAwareQuantityList: []*pluginapi.TopologyAwareQuantity{{ResourceValue: 1}}}}},
		&pluginapi.GetTopologyAwareAllocatableResourcesResponse{AllocatableResources: map[string]*pluginapi.AllocatableTopologyAwareResource{"cpu": {AggregatedCapacityQuantity: 1}}},
	}
	for _, i := range invalidEntries {
		seeds = append(seeds, allocationOf(i))
	}
	for _, seed := range seeds {
		if wire, err := proto.Marshal(seed); err == nil && len(wire) < 1<<10 {
			f.Add(wire)
		}
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		storable := func(value any, err error) {
			if err == nil {
				_, err = json.Marshal(value)
				require.NoError(t, err)
			}
		}
		if allocation := (&pluginapi.ResourceAllocation{}); proto.Unmarshal(wire, allocation) == nil {
			entries, err := checker.Entries(allocation)
			storable(entries, err)
			for _, entry := range entries {
				resources := &runtimeapi.LinuxContainerResources{}
				cgroup.Values{entry.Property: entry.Value}.ApplyTo(resources)
				cpus, err := cpuset.Parse(resources.CpusetCpus)
				require.NoError(t, err)
				require.True(t, cpus.IsSubsetOf(checker.Machine.Current().CPUs))
				require.True(t, entry.Value == "" || cgroup.FromCRI(resources)[entry.Property] == entry.Value)
			}
		}
		if reply := (&pluginapi.ResourceHintsResponse{}); proto.Unmarshal(wire, reply) == nil {
			hints, _ := checker.Hints(reply, "cpu")
			for _, hint := range hints {
				require.True(t, checker.Machine.Current().Nodes.Contains(hint.Mask))
			}
		}
		if reply := (&pluginapi.ContainerTopologyAwareResources{}); proto.Unmarshal(wire, reply) == nil {
			storable(checker.Placements(reply.AllocatedResources))
		}
		if reply := (&pluginapi.GetTopologyAwareAllocatableResourcesResponse{}); proto.Unmarshal(wire, reply) == nil {
			storable(checker.Supplies(reply))
		}
	})
}

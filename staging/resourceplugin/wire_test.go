package resourceplugin

import (
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var fullGrant = Grant{
	Resource:  slots,
	Container: Container{PodUID: "uid", PodNamespace: "ns", PodName: "pod", Name: "main", Type: Main},
	Requested: 2.5,
	Allocation: Allocation{
		Amounts: []Amount{{Location{Node: 1, Type: "NIC", Name: "eth0"}, 2}, {Location{Node: AnyNode}, 1}},
		Cgroup: Cgroup{
			CPUs: "2-3", Mems: "1", CPUQuota: -1, CPUPeriod: 1000, CPUShares: 2,
			MemoryLimit: 3, MemorySwapLimit: 4, OOMScoreAdj: new(int64(0)),
		},
		Envs:          map[string]string{"A": "line\nbreak"},
		Annotations:   map[string]string{"b": "2"},
		Mounts:        []Mount{{HostPath: "/host", ContainerPath: "/in", ReadOnly: true}},
		Devices:       []Device{{HostPath: "/dev/null", ContainerPath: "/dev/x", Permissions: "rw"}},
		ExclusiveCPUs: "2",
		Unified:       map[string]string{"pids.max": "5"},
		Notes:         map[string]string{"secret": "private"},
	},
}

func TestEveryPropertyHasAnEntryOfItsOwn(t *testing.T) {
	entries := encodeAllocation(fullGrant).ResourceAllocation
	values := map[string]string{}
	for name, entry := range entries {
		values[strings.TrimPrefix(name, slots)] = entry.OciPropertyName + "=" + entry.AllocationResult
		require.NotContains(t, entry.String(), "private")
	}
	require.Equal(t, map[string]string{
		"": "CpusetCpus=2-3", "-mems": "CpusetMems=1", "-quota": "CpuQuota=-1", "-period": "CpuPeriod=1000", "-shares": "CpuShares=2",
		"-limit": "MemoryLimitInBytes=3", "-swap-limit": "MemorySwapLimitInBytes=4", "-oom-score": "OomScoreAdj=0",
		"-pids.max": "Unified/pids.max=5",
	}, values)
	own := entries[slots]
	require.EqualValues(t, 3, own.AllocatedQuantity)
	require.Equal(t, map[uint64]uint64{1: 2}, own.TopologyAssignments)
	require.Equal(t, "/in", own.Mounts[0].ContainerPath)
	require.Equal(t, "rw", own.Devices[0].Permissions)
	require.Equal(t, "2", own.Annotations["resource-plugins.kubeletresourceplugins.github.io/exclusive-cpus"])

	long := fullGrant
	long.Resource = "example.com/" + strings.Repeat("x", maxNameLength)
	require.Len(t, encodeAllocation(long).ResourceAllocation, len(entries))
	for name := range encodeAllocation(long).ResourceAllocation {
		require.Regexp(t, resourceName, name)
	}
}

func TestTopologyKeepsTheOriginalQuantities(t *testing.T) {
	zones := []Zone{{Location: fullGrant.Amounts[0].Location, Attributes: map[string]string{"speed": "10"}}}
	topology := encodeTopology(&entry{grant: fullGrant, original: []Amount{{Quantity: 9}}}, zones)[slots]
	require.EqualValues(t, 3, topology.AggregatedQuantity)
	require.EqualValues(t, 9, topology.OriginalAggregatedQuantity)
	require.Len(t, topology.TopologyAwareQuantityList, 1)
	require.Equal(t, "10", topology.TopologyAwareQuantityList[0].Annotations["speed"])
}

func TestEqualSeesEveryField(t *testing.T) {
	fullGrant := fullGrant
	fullGrant.Replaced = true
	require.True(t, fullGrant.equal(fullGrant.clone()))
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Grant]()) {
		other := fullGrant
		reflect.ValueOf(&other).Elem().FieldByIndex(field.Index).SetZero()
		require.False(t, fullGrant.equal(other), field.Name)
	}
}

// Every later version must open this file, so it is never written again.
func TestTheFirstStateFormatOpens(t *testing.T) {
	const fixture = "testdata/state-v1"
	dir := t.TempDir()
	l, err := newLedger(dir, []Plugin{slotPlugin()}, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	defer l.journal.Close()
	data, err := os.ReadFile(fixture)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "state"), data, 0o600))
	require.NoError(t, l.locked(t.Context(), func(state *State) error {
		require.Len(t, state.Grants(slots), 1)
		grant, _ := state.Grant(slots, fullGrant.Container)
		stored := fullGrant
		stored.ExclusiveCPUs, stored.Unified = "", nil
		require.Equal(t, stored, grant)
		return nil
	}))
}

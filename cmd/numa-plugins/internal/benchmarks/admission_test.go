package benchmarks

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	"k8s.io/kubernetes/pkg/kubelet/cm/containermap"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/memorymanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager/bitmask"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

const gpu = "nvidia.com/gpu"

// BenchmarkAdmissionWithADevice admits a pod with CPUs, memory and one device under the restricted
// policy, checkpoints included. The static managers sit out the second machine, on which the memory
// manager would go through 2^34 sets of nodes.
func BenchmarkAdmissionWithADevice(b *testing.B) {
	eight := machinetest.Shape{Nodes: 8, CachesPerNode: 2, CoresPerCache: 8, Threads: 2}.Topology()
	b.Run("nodes=8/with=static", func(b *testing.B) { benchStaticManagers(b, eight) })
	b.Run("nodes=8/with=plugins", func(b *testing.B) { benchPlugins(b, eight) })

	sparse := machinetest.Shape{Nodes: 2, CachesPerNode: 1, CoresPerCache: 72, Threads: 1}.Topology()
	for id := 2; id < 34; id++ {
		// Each GPU has eight nodes for its partitions, and its memory is on the first.
		node := machine.Node{ID: id}
		if id%8 == 2 {
			node.Memory = 184 << 30
		}
		sparse.Nodes = append(sparse.Nodes, node)
	}
	b.Run("nodes=34/with=plugins", func(b *testing.B) { benchPlugins(b, sparse) })
}

func benchPlugins(b *testing.B, topology *machine.Topology) {
	k := startKubelet(b, topology)
	shared := k.admitShared(110)
	k.registerPlugins()
	k.awaitGrants(shared[len(shared)-1])
	// What went before must not count against the budgets for admissions in a row.
	time.Sleep(time.Second)
	timeAdmissions(b, func(pod *v1.Pod) {
		k.admit(pod)
		k.awaitGrants(pod)
	}, func(pod *v1.Pod) {
		require.Equal(b, 4, k.manager.View().Pinned[pod.UID]["main"].CPUs.Size())
		k.pods.Delete(pod.UID)
		k.manager.Release(pod.UID)
		time.Sleep(250 * time.Millisecond)
	})
}

func benchStaticManagers(b *testing.B, topology *machine.Topology) {
	logger, info, dir := logr.Discard(), machineInfo(topology), b.TempDir()
	ctx := logr.NewContext(b.Context(), logger)
	aligner := newAligner(b, topology)
	reserved := v1.ResourceList{v1.ResourceCPU: resource.MustParse("1"), v1.ResourceMemory: resource.MustParse("100Mi")}
	cpus, err := cpumanager.NewManager(logger, string(cpumanager.PolicyStatic), nil, time.Hour, info, cpuset.New(0), reserved, dir, aligner)
	require.NoError(b, err)
	onNode0 := []kubeletconfig.MemoryReservation{{Limits: v1.ResourceList{v1.ResourceMemory: reserved[v1.ResourceMemory]}}}
	memory, err := memorymanager.NewManager(logger, string(memorymanager.PolicyTypeStatic), info, reserved, onNode0, dir, aligner)
	require.NoError(b, err)
	// With no active pod, each admission first frees what the last one got. Shared pods would cost these managers nothing.
	none := func() []*v1.Pod { return nil }
	require.NoError(b, cpus.Start(ctx, none, allReady{}, nil, nil, containermap.NewContainerMap()))
	require.NoError(b, memory.Start(ctx, none, allReady{}, nil, nil, containermap.NewContainerMap()))
	aligner.AddHintProvider(logger, cpus)
	aligner.AddHintProvider(logger, memory)
	timeAdmissions(b, func(pod *v1.Pod) {
		result := aligner.Admit(ctx, &lifecycle.PodAdmitAttributes{Pod: pod, Operation: lifecycle.AddOperation})
		require.True(b, result.Admit, result.Message)
	}, func(pod *v1.Pod) {
		pinned, _ := cpus.State().GetCPUSet(string(pod.UID), "main")
		require.Equal(b, 4, pinned.Size())
	})
}

func timeAdmissions(b *testing.B, admit, finish func(*v1.Pod)) {
	var used time.Duration
	for i := 0; b.Loop(); i++ {
		pod := newPod(fmt.Sprint("pinned-", i), map[v1.ResourceName]string{"cpu": "4", "memory": "1Gi", gpu: "1"})
		before := cpuTime(b)
		admit(pod)
		used += cpuTime(b) - before
		b.StopTimer()
		finish(pod)
		b.StartTimer()
	}
	b.ReportMetric(float64(used)/float64(b.N), "cpu-ns/op")
}

// deviceHints stands for the device manager, which needs the host's own kubelet folder.
// It gives that one's hints for a free device on each of some nodes.
type deviceHints struct {
	topologymanager.HintProvider
	nodes []int
}

func devicesOnCPUNodes(topology *machine.Topology) (d deviceHints) {
	for _, node := range topology.Nodes {
		if len(node.Cores) > 0 {
			d.nodes = append(d.nodes, node.ID)
		}
	}
	return d
}

func (d deviceHints) GetTopologyHints(_ logr.Logger, _ *v1.Pod, container *v1.Container, _ lifecycle.Operation) map[string][]topologymanager.TopologyHint {
	if _, requested := container.Resources.Requests[gpu]; !requested {
		return nil
	}
	var hints []topologymanager.TopologyHint
	bitmask.IterateBitMasks(d.nodes, func(mask bitmask.BitMask) {
		hints = append(hints, topologymanager.TopologyHint{NUMANodeAffinity: mask, Preferred: mask.Count() == 1})
	})
	return map[string][]topologymanager.TopologyHint{gpu: hints}
}

func (deviceHints) Allocate(context.Context, *v1.Pod, *v1.Container, lifecycle.Operation) error {
	return nil
}

package main

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	cadvisor "github.com/google/cadvisor/lib/model"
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

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

const benchGPU = "nvidia.com/gpu"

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
			node.Memory = 184 * gi
		}
		sparse.Nodes = append(sparse.Nodes, node)
	}
	b.Run("nodes=34/with=plugins", func(b *testing.B) { benchPlugins(b, sparse) })
}

func podWithADevice(uid string) *pod {
	return guaranteed(uid, requests{"cpu": 4, "memory": gi, benchGPU: 1})
}

func benchPlugins(b *testing.B, topology *machine.Topology) {
	n := newNode(b, topology, cpupool.Config{})
	n.restricted = true
	k := n.booted()
	k.topology.AddHintProvider(logr.Discard(), devicesOnCPUNodes(topology))
	for i := range 110 {
		n.run(guaranteed(fmt.Sprint(i), requests{"cpu": 0.1, "memory": gi}).as("Burstable", ""))
	}
	timeAdmissions(b, func(p *pod, spec *v1.Pod) {
		n.pods.Store(p.uid, spec)
		require.Nil(b, k.admit(spec))
		// A pod that admission had left to the queue would look quick.
		for k.manager.PreSandbox(spec) != nil {
			require.Nil(b, k.manager.Rejected(spec.UID))
			time.Sleep(100 * time.Microsecond)
		}
	}, func(p *pod) {
		require.Equal(b, 4, n.poll()[p.uid+"/main"].set("CpusetCpus").Size())
		n.remove(p)
		// The kubelet's budget for admissions in a row is not what is measured.
		time.Sleep(200 * time.Millisecond)
	})
}

func benchStaticManagers(b *testing.B, topology *machine.Topology) {
	logger, info, dir := logr.Discard(), machineInfo(topology), b.TempDir()
	ctx := logr.NewContext(b.Context(), logger)
	aligner, err := topologymanager.NewManager(logger, info.Topology, topologymanager.PolicyRestricted, topologymanager.ContainerTopologyScope, nil)
	require.NoError(b, err)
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
	for _, provider := range []topologymanager.HintProvider{devicesOnCPUNodes(topology), cpus, memory} {
		aligner.AddHintProvider(logger, provider)
	}
	timeAdmissions(b, func(_ *pod, spec *v1.Pod) {
		result := aligner.Admit(ctx, &lifecycle.PodAdmitAttributes{Pod: spec, Operation: lifecycle.AddOperation})
		require.True(b, result.Admit, result.Message)
	}, func(p *pod) {
		_, pinned := cpus.State().GetCPUSet(p.uid, "main")
		require.True(b, pinned)
	})
}

// cpuTime is the process's, which says more than the clock on a busy machine.
func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func timeAdmissions(b *testing.B, admit func(*pod, *v1.Pod), finish func(*pod)) {
	var used time.Duration
	for i := 0; b.Loop(); i++ {
		p := podWithADevice(fmt.Sprint("pinned-", i))
		spec := p.spec()
		spec.Spec.Containers[0].Resources.Limits = spec.Spec.Containers[0].Resources.Requests
		before := cpuTime(b)
		admit(p, spec)
		used += cpuTime(b) - before
		b.StopTimer()
		finish(p)
		b.StartTimer()
	}
	b.ReportMetric(float64(used)/float64(b.N), "cpu-ns/op")
}

func machineInfo(topology *machine.Topology) *cadvisor.MachineInfo {
	info := &cadvisor.MachineInfo{NumCores: topology.CPUs().Size(), NumSockets: len(topology.Nodes) / 2}
	for _, node := range topology.Nodes {
		described := cadvisor.Node{Id: node.ID, Memory: node.Memory}
		for _, core := range node.Cores {
			described.Cores = append(described.Cores, cadvisor.Core{Id: core.CPUs.List()[0], Threads: core.CPUs.List(), SocketID: core.Socket})
		}
		info.Topology = append(info.Topology, described)
	}
	return info
}

type allReady struct{}

func (allReady) AddSource(string) {}
func (allReady) AllReady() bool   { return true }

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
	if _, requested := container.Resources.Requests[benchGPU]; !requested {
		return nil
	}
	var hints []topologymanager.TopologyHint
	bitmask.IterateBitMasks(d.nodes, func(mask bitmask.BitMask) {
		hints = append(hints, topologymanager.TopologyHint{NUMANodeAffinity: mask, Preferred: mask.Count() == 1})
	})
	return map[string][]topologymanager.TopologyHint{benchGPU: hints}
}

func (deviceHints) Allocate(context.Context, *v1.Pod, *v1.Container, lifecycle.Operation) error {
	return nil
}

package main

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/nic"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/conformance"
)

// Node 0 has CPUs 0-3 and node 1 has 4-7.
var twoNodes = machinetest.Shape{Nodes: 2, CachesPerNode: 1, CoresPerCache: 4, Threads: 1}

// everyWay runs a test under each policy and scope.
func everyWay(t *testing.T, test func(*testing.T, *node)) {
	for _, policy := range []string{"none", "container scope", "pod scope"} {
		t.Run(policy, func(t *testing.T) {
			n := newNode(t, twoNodes.Topology(), cpupool.Config{})
			n.restricted, n.podScope = policy != "none", policy == "pod scope"
			test(t, n)
		})
	}
}

func TestWhichContainersArePinned(t *testing.T) {
	const shared = "0-7 on 0-1"
	everyWay(t, func(t *testing.T, n *node) {
		for _, c := range []struct {
			class, level string
			main         requests
			want         string
		}{
			{"Guaranteed", "", requests{"cpu": 2, "memory": gi}, "1-2 on 0 quota -1"},
			{"Guaranteed", "", requests{"cpu": 1.5, "memory": gi}, shared},
			{"Guaranteed", api.QoSLevelShared, requests{"cpu": 2, "memory": gi}, shared},
			{"Burstable", "", requests{"cpu": 2}, shared},
			{"Burstable", api.QoSLevelDedicated, requests{"cpu": 1.5}, "1-2 on 0 quota -1"},
			{"BestEffort", "", nil, shared},
			// How a DaemonSet's pod arrives.
			{"Guaranteed", api.QoSLevelDedicated, nil, shared},
		} {
			p := n.run(guaranteed("a", c.main).as(c.class, c.level))
			require.Equal(t, c.want, n.where("a/main"), "%+v", c)
			n.remove(p)
		}
	})
}

func TestTheSharedPoolShrinksAndGrows(t *testing.T) {
	everyWay(t, func(t *testing.T, n *node) {
		n.run(guaranteed("web", nil).as("BestEffort", ""))
		first := n.run(guaranteed("a", requests{"cpu": 4, "memory": gi}))
		require.Equal(t, "0-3 on 0-1", n.where("web/main"))
		n.run(guaranteed("b", requests{"cpu": 3, "memory": gi}))
		require.Equal(t, "0 on 0-1", n.where("web/main"))
		_, err := n.admit(guaranteed("c", requests{"cpu": 1, "memory": gi}))
		require.ErrorContains(t, err, "not enough exclusive CPUs: 1 requested, but 0 of 7 CPUs are free (0 on NUMA node 0, 0 on NUMA node 1)")
		n.remove(first)
		require.Equal(t, "0,4-7 on 0-1", n.where("web/main"))
	})
}

func TestCPUsGoWhereTheMemoryFits(t *testing.T) {
	for resource, most := range map[string]float64{"memory": 7 * gi, hugePages: gi} {
		everyWay(t, func(t *testing.T, n *node) {
			r := requests{"cpu": 1, "memory": gi}
			r[resource] = most
			n.run(guaranteed("a", r))
			n.run(guaranteed("b", r))
			require.Equal(t, "1 on 0 quota -1", n.where("a/main"))
			require.Equal(t, "4 on 1 quota -1", n.where("b/main"))
			_, err := n.admit(guaranteed("c", r))
			require.Error(t, err)
			if !n.restricted {
				require.ErrorContains(t, err, fmt.Sprintf("not enough %s to pin: %.0fMi requested, but", resource, most/(1<<20)))
			}
		})
	}
}

func TestMemoryThatNeedsTwoNodesIsAlignedWithOneCPU(t *testing.T) {
	everyWay(t, func(t *testing.T, n *node) {
		n.run(guaranteed("a", requests{"cpu": 1, "memory": 10 * gi}))
		require.Equal(t, "1 on 0-1 quota -1", n.where("a/main"))
	})
}

func TestInitContainersAndSidecars(t *testing.T) {
	everyWay(t, func(t *testing.T, n *node) {
		newPod := func() *pod {
			return guaranteed("a", requests{"cpu": 2, "memory": gi}).
				with("init", api.ContainerType_INIT, requests{"cpu": 4, "memory": gi}).
				with("whole", api.ContainerType_SIDECAR, requests{"cpu": 1, "memory": gi}).
				with("small", api.ContainerType_SIDECAR, requests{"cpu": 0.5, "memory": gi})
		}
		p := n.run(newPod())
		require.Equal(t, "1-2 on 0 quota -1", n.where("a/main"))
		require.Equal(t, "3 on 0 quota -1", n.where("a/whole"))
		require.Equal(t, "0-2,4-7 on 0", n.where("a/init"), "it requests more than the main container has")
		require.Equal(t, "0,4-7 on 0-1", n.where("a/small"))
		n.remove(p)

		p = n.run(newPod().as("Guaranteed", api.QoSLevelDedicated))
		require.Equal(t, "1-2 on 0 quota -1", n.where("a/small"))
		require.NotContains(t, n.poll()["a/small"].amounts, "cpu", "the main container's CPUs count once")
		require.NoError(t, n.resize(p, requests{"cpu": 1}))
		require.Equal(t, "1 on 0 quota -1", n.where("a/small"))
		require.Equal(t, "1", n.exclusive("a/small"))
	})
}

func TestPodScopeFindsRoomForAllContainers(t *testing.T) {
	n := newNode(t, twoNodes.Topology(), cpupool.Config{})
	n.restricted, n.podScope = true, true
	n.run(guaranteed("a", requests{"cpu": 2, "memory": gi}).with("side", api.ContainerType_SIDECAR, requests{"cpu": 2, "memory": gi}))
	require.Equal(t, "4-5 on 1 quota -1", n.where("a/main"))
	require.Equal(t, "6-7 on 1 quota -1", n.where("a/side"))
}

type resizeStep struct {
	changes requests
	want    string
	refused bool
}

func checkResizes(t *testing.T, n *node, steps []resizeStep) {
	p := n.run(guaranteed("a", requests{"cpu": 2, "memory": gi}))
	for _, step := range steps {
		err := n.resize(p, step.changes)
		require.Equal(t, step.refused, err != nil, "%v: %v", step.changes, err)
		require.Equal(t, step.want, n.where("a/main"), step.changes)
	}
}

func TestResizeWithNoTopologyPolicy(t *testing.T) {
	n := newNode(t, twoNodes.Topology(), cpupool.Config{})
	checkResizes(t, n, []resizeStep{
		{requests{"cpu": 3}, "1-3 on 0 quota -1", false},
		{requests{"cpu": 8}, "1-3 on 0 quota -1", true},
		{requests{"cpu": 2, "memory": 99 * gi}, "1-3 on 0 quota -1", true},
		{requests{"cpu": 6}, "1-6 on 0-1 quota -1", false},
		{requests{"cpu": 1}, "1 on 0 quota -1", false},
		{requests{"memory": 12 * gi}, "1 on 0-1 quota -1", false},
		{requests{"memory": 2 * gi}, "1 on 0 quota -1", false},
		{requests{"cpu": 1.5}, "0-7 on 0-1 quota 150000", false},
		{requests{"cpu": 0.5}, "0-7 on 0-1 quota 50000", false},
		{requests{"cpu": 4}, "4-7 on 1 quota -1", false},
	})
	require.Equal(t, map[uint64]uint64{1: 2 * gi}, n.poll()["a/main"].amounts["memory"])
}

func TestAnAlignedPodIsNotResizedAcrossNUMANodes(t *testing.T) {
	for _, podScope := range []bool{false, true} {
		n := newNode(t, twoNodes.Topology(), cpupool.Config{})
		n.restricted, n.podScope = true, podScope
		checkResizes(t, n, []resizeStep{
			{requests{"cpu": 3}, "1-3 on 0 quota -1", false},
			{requests{"cpu": 2, "memory": 99 * gi}, "1-3 on 0 quota -1", true},
			// The plugins have room for each of these, but not on node 0 alone.
			{requests{"cpu": 6}, "1-3 on 0 quota -1", true},
			{requests{"cpu": 4}, "1-3 on 0 quota -1", true},
			{requests{"memory": 12 * gi}, "1-3 on 0 quota -1", true},
			{requests{"cpu": 1, "memory": 2 * gi}, "1 on 0 quota -1", false},
			{requests{"cpu": 1.5}, "0-7 on 0-1 quota 150000", false},
			{requests{"cpu": 2}, "1-2 on 0 quota -1", false},
		})
	}
}

// The manager calls a slow plugin last, so any order can happen.
func TestTheOrderOfCallsDoesNotMatter(t *testing.T) {
	for _, order := range [][]string{
		{"cpu", "memory", hugePages}, {"cpu", hugePages, "memory"}, {"memory", "cpu", hugePages},
		{"memory", hugePages, "cpu"}, {hugePages, "cpu", "memory"}, {hugePages, "memory", "cpu"},
	} {
		for _, r := range []requests{{"cpu": 1, "memory": 7 * gi, hugePages: 2 << 20}, {"cpu": 1, "memory": gi, hugePages: gi}} {
			n := newNode(t, twoNodes.Topology(), cpupool.Config{})
			for _, uid := range []string{"a", "b"} {
				for _, resource := range order {
					require.NoError(t, n.allocate(guaranteed(uid, r), resource))
				}
			}
			require.Equal(t, "1 on 0 quota -1", n.where("a/main"), order)
			require.Equal(t, "4 on 1 quota -1", n.where("b/main"), order)
		}
	}
}

func TestHintsArePreferredOnlyAtTheLeastWidth(t *testing.T) {
	n := newNode(t, twoNodes.Topology(), cpupool.Config{})
	preferred := func(cpus float64) [][]uint64 {
		return n.preferred(guaranteed("new", requests{"cpu": cpus, "memory": gi}), "cpu")
	}
	require.Equal(t, [][]uint64{{0}, {1}}, preferred(3))
	require.Equal(t, [][]uint64{{1}}, preferred(4))
	require.Equal(t, [][]uint64{{0, 1}}, preferred(5))
	require.Nil(t, preferred(0.5))
	n.run(guaranteed("a", requests{"cpu": 2}))
	n.run(guaranteed("b", requests{"cpu": 2}))
	require.Equal(t, [][]uint64{}, preferred(3), "it would fit one node of an idle machine")

	n = newNode(t, machinetest.Shape{Nodes: 4, CachesPerNode: 1, CoresPerCache: 2, Threads: 1}.Topology(), cpupool.Config{AlignBySocket: true})
	require.Equal(t, [][]uint64{{1}, {2}, {3}, {0, 1}, {2, 3}}, preferred(2))
}

func TestLostStateReturnsToTheSavedAffinity(t *testing.T) {
	for _, order := range [][]string{{"cpu", "memory"}, {"memory", "cpu"}} {
		n := newNode(t, twoNodes.Topology(), cpupool.Config{})
		for _, resource := range order {
			require.NoError(t, n.allocate(guaranteed("a", requests{"cpu": 2, "memory": gi}), resource, 1))
		}
		require.Equal(t, "4-5 on 1 quota -1", n.where("a/main"))
	}
}

func TestAGrantThatARebootSpoiledIsMadeAgain(t *testing.T) {
	n := newNode(t, twoNodes.Topology(), cpupool.Config{})
	p := n.run(guaranteed("a", requests{"cpu": 2, "memory": gi}))
	n.restart(twoNodes.Topology(), cpupool.Config{ReservedCPUs: cpupool.List{CPUSet: cpuset.New(0, 1)}})
	n.resume(p)
	require.Equal(t, "2-3 on 0 quota -1", n.where("a/main"))
}

func TestAGrantFollowsItsCPUsToAnotherNode(t *testing.T) {
	n := newNode(t, twoNodes.Topology(), cpupool.Config{})
	p := n.run(guaranteed("a", requests{"cpu": 4, "memory": gi}))
	require.Equal(t, "4-7 on 1 quota -1", n.where("a/main"))
	n.restart(machinetest.Shape{Nodes: 1, CachesPerNode: 1, CoresPerCache: 8, Threads: 1}.Topology(), cpupool.Config{})
	n.restricted = true
	require.Equal(t, [][]uint64{{0}}, n.preferred(p, "cpu"))
	n.resume(p)
	require.Equal(t, "4-7 on 0 quota -1", n.where("a/main"))
}

func TestASidecarWithMemoryAwayFromItsBorrowedCPUsStartsAfterAReboot(t *testing.T) {
	topology, config := twoNodes.Topology(), cpupool.Config{AlignBySocket: true}
	n := newNode(t, topology, config)
	n.restricted = true
	p := guaranteed("a", requests{"cpu": 1, "memory": float64(topology.Nodes[0].RegularMemory())})
	p.level = api.QoSLevelDedicated
	p.with("side", api.ContainerType_SIDECAR, requests{"cpu": 0.5, "memory": gi})
	n.run(p)
	require.Equal(t, "1 on 0-1 quota -1", n.where("a/side"))
	n.restart(topology, config)
	n.resume(p)
	require.Equal(t, "1 on 0-1 quota -1", n.where("a/side"))
}

func TestAShortfallOfMemorySpoilsOnlyTheGrantsThatDoNotFit(t *testing.T) {
	topology := machinetest.Shape{Nodes: 1, CachesPerNode: 1, CoresPerCache: 8, Threads: 1}.Topology()
	third := float64(topology.Nodes[0].RegularMemory() / 3 / gi * gi)
	n := newNode(t, topology, cpupool.Config{})
	var pods []*pod
	for _, uid := range []string{"a", "b", "c"} {
		pods = append(pods, n.run(guaranteed(uid, requests{"cpu": 1, "memory": third})))
	}
	topology.Nodes[0].Memory -= topology.Nodes[0].RegularMemory() - 3*uint64(third) + 1<<20
	n.restart(topology, cpupool.Config{})
	require.ErrorContains(t, n.allocate(pods[2], "memory"), "not enough")
	n.resume(pods[1], pods[0])
}

func TestWholeCoresRefuseHalfACore(t *testing.T) {
	n := newNode(t, machinetest.Shape{Nodes: 1, CachesPerNode: 1, CoresPerCache: 4, Threads: 2}.Topology(), cpupool.Config{WholeCores: true})
	_, err := n.admit(guaranteed("a", requests{"cpu": 3}))
	require.ErrorContains(t, err, "request a multiple of 2 CPUs, not 3")
}

func TestTheBundledPluginsConform(t *testing.T) {
	topology := twoNodes.Topology()
	bandwidth := twoNICs(t)
	n := newNode(t, topology, cpupool.Config{}, bandwidth)
	require.Equal(t, []string{"cpu", "memory", hugePages, nic.Resource}, n.resources)
	for _, resource := range n.resources {
		report := conformance.Test(t, n.server.Socket(resource), conformance.Options{Restart: func(context.Context) (string, error) {
			n.restart(topology, cpupool.Config{}, bandwidth)
			return n.server.Socket(resource), nil
		}})
		for _, result := range report.Results {
			require.Equal(t, conformance.Passed, result.Outcome, "%s: %s", resource, result.Check)
		}
	}
}

// BenchmarkPinnedPod admits and removes a pinned pod beside 110 shared ones. Each
// round has 4 writes and changes the shared pool twice.
func BenchmarkPinnedPod(b *testing.B) {
	for _, nodes := range []int{2, 8} {
		b.Run(fmt.Sprint(nodes, " nodes"), func(b *testing.B) {
			n := newNode(b, machinetest.Shape{Nodes: nodes, CachesPerNode: 2, CoresPerCache: 8, Threads: 2}.Topology(), cpupool.Config{})
			n.restricted = true
			for i := range 110 {
				n.run(guaranteed(fmt.Sprint(i), requests{"cpu": 0.1, "memory": gi}))
			}
			for b.Loop() {
				n.remove(n.run(guaranteed("pinned", requests{"cpu": 4, "memory": gi})))
			}
		})
	}
}

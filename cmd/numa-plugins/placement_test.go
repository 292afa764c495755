package main

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// plain has one cache to a node and one thread to a core.
func plain(nodes, cores int) *machine.Topology {
	return machinetest.Shape{Nodes: nodes, CachesPerNode: 1, CoresPerCache: cores, Threads: 1}.Topology()
}

func cpus(n float64) requests { return requests{"cpu": n, "memory": gi} }

func reserving(ids ...int) cpupool.List { return cpupool.List{CPUSet: cpuset.New(ids...)} }

func (n *node) cpusByNode(container string) map[uint64]uint64 {
	return n.poll()[container].amounts["cpu"]
}

func TestAlignBySocketKeepsAWidePodOnOneSocket(t *testing.T) {
	for _, restricted := range []bool{true, false} {
		for want, socketOf := range map[string]func(int) int{"2-3": func(n int) int { return n / 2 }, "1,3": func(n int) int { return n % 2 }} {
			topology := plain(4, 4)
			for _, node := range topology.Nodes {
				for i := range node.Cores {
					node.Cores[i].Socket = socketOf(node.ID)
				}
			}
			n := newNode(t, topology, cpupool.Config{AlignBySocket: true})
			n.restricted = restricted
			n.run(guaranteed("a", cpus(5)))
			n.run(guaranteed("b", cpus(5)))
			require.Equal(t, want, n.poll()["b/main"].cgroup[api.PropertyCpusetMems])
		}
	}
}

func TestWholeCoresComeBeforeFillingANode(t *testing.T) {
	n := newNode(t, machinetest.Shape{Nodes: 2, CachesPerNode: 1, CoresPerCache: 2, Threads: 2}.Topology(), cpupool.Config{ReservedCPUs: reserving(0, 2)})
	n.run(guaranteed("a", cpus(4)))
	require.Equal(t, "1,3,5,7 on 0-1 quota -1", n.where("a/main"))
}

func TestSpreadingCoversTheNodesOfTheDevices(t *testing.T) {
	n := newNode(t, plain(4, 4), cpupool.Config{SpreadAcrossNodes: true})
	require.NoError(t, n.allocate(guaranteed("a", cpus(12)), "cpu", 0, 1, 2, 3))
	require.Equal(t, map[uint64]uint64{0: 3, 1: 3, 2: 3, 3: 3}, n.cpusByNode("a/main"))
}

func TestSpreadingPicksNodesThatAllowAnEvenSplit(t *testing.T) {
	for _, restricted := range []bool{false, true} {
		n := newNode(t, plain(3, 4), cpupool.Config{SpreadAcrossNodes: true, ReservedCPUs: reserving(0, 1)})
		n.restricted = restricted
		n.run(guaranteed("a", cpus(6)))
		require.Equal(t, map[uint64]uint64{1: 3, 2: 3}, n.cpusByNode("a/main"))
	}
}

func TestIdleNodesAreFoundAmongMany(t *testing.T) {
	for _, c := range []struct{ nodes, busy, wanted int }{{16, 1, 7}, {32, 3, 4}, {64, 20, 31}} {
		for _, restricted := range []bool{true, false} {
			n := newNode(t, plain(c.nodes, 4), cpupool.Config{})
			n.restricted = restricted
			for i := range c.busy {
				n.run(guaranteed(fmt.Sprint(i), cpus(3)))
			}
			n.run(guaranteed("wide", cpus(float64(4*c.wanted))))
			require.Len(t, n.cpusByNode("wide/main"), c.wanted, "%+v", c)
		}
	}
}

func TestHugePagesAreChargedToTheLocalNodeFirst(t *testing.T) {
	const page = 2 << 20
	for _, order := range [][]string{{"cpu", hugePages}, {hugePages, "cpu"}} {
		topology := plain(2, 4)
		for _, node := range topology.Nodes {
			node.HugePages[0].Count = 10
		}
		n := newNode(t, topology, cpupool.Config{})
		for _, p := range []*pod{guaranteed("a", requests{"cpu": 1, hugePages: 12 * page}), guaranteed("b", requests{"cpu": 1, hugePages: 4 * page})} {
			for _, resource := range order {
				require.NoError(t, n.allocate(p, resource))
			}
		}
		require.Equal(t, map[string]map[uint64]uint64{"cpu": {0: 1}, hugePages: {0: 10 * page, 1: 2 * page}}, n.poll()["a/main"].amounts)
		require.Equal(t, map[string]map[uint64]uint64{"cpu": {1: 1}, hugePages: {1: 4 * page}}, n.poll()["b/main"].amounts)
	}
}

func TestOnlyWhatCannotFitIsRefusedAndNoNodesAreBetter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const cores = 4
		topology := plain(rapid.IntRange(1, 5).Draw(t, "nodes"), cores)
		n := newNode(t, topology, cpupool.Config{})
		n.restricted = rapid.Bool().Draw(t, "restricted")
		idle := map[string][]float64{}
		for range topology.Nodes {
			idle["cpu"], idle["memory"] = append(idle["cpu"], cores), append(idle["memory"], 8*gi)
		}
		idle["cpu"][0]--
		free := map[string][]float64{"cpu": slices.Clone(idle["cpu"]), "memory": slices.Clone(idle["memory"])}
		rank := func(nodes []int) []int {
			sockets := map[int]bool{}
			for _, node := range nodes {
				sockets[node/2] = true
			}
			return []int{len(nodes), len(sockets)}
		}
		// best tries every set of nodes.
		best := func(room map[string][]float64, r requests) (least []int) {
			for mask := 1; mask < 1<<len(topology.Nodes); mask++ {
				var nodes []int
				have := requests{}
				for node := range topology.Nodes {
					if mask>>node&1 == 1 {
						nodes, have["cpu"], have["memory"] = append(nodes, node), have["cpu"]+room["cpu"][node], have["memory"]+room["memory"][node]
					}
				}
				if have["cpu"] >= r["cpu"] && have["memory"] >= r["memory"] && (least == nil || slices.Compare(rank(nodes), least) < 0) {
					least = rank(nodes)
				}
			}
			return least
		}
		for i := range 6 {
			r := requests{"cpu": float64(rapid.IntRange(1, 9).Draw(t, "cpu")), "memory": float64(rapid.IntRange(1, 12).Draw(t, "memory")) * gi}
			want := best(free, r)
			_, err := n.admit(guaranteed(fmt.Sprint(i), r))
			require.Equal(t, want != nil && (!n.restricted || want[0] == best(idle, r)[0]), err == nil, "%v: %v", r, err)
			if err != nil {
				continue
			}
			o := n.poll()[fmt.Sprint(i, "/main")]
			// Under restricted the kubelet chooses among the narrowest.
			if got := rank(o.set(api.PropertyCpusetMems).List()); n.restricted {
				require.Equal(t, want[0], got[0])
			} else {
				require.Equal(t, want, got)
			}
			for resource, amounts := range o.amounts {
				for node, quantity := range amounts {
					free[resource][node] -= float64(quantity)
				}
			}
		}
	})
}

// BenchmarkAdmissionOnALargeMachine admits a pod beside 110 shared ones, on 512 CPUs and 32 NUMA nodes.
func BenchmarkAdmissionOnALargeMachine(b *testing.B) {
	for _, size := range []float64{4, 24, 100, 400} {
		b.Run(fmt.Sprint(size, " CPUs"), func(b *testing.B) {
			n := newNode(b, machinetest.Shape{Nodes: 32, CachesPerNode: 2, CoresPerCache: 4, Threads: 2}.Topology(), cpupool.Config{})
			n.restricted = true
			for i := range 110 {
				n.run(guaranteed(fmt.Sprint(i), cpus(0.1)))
			}
			for b.Loop() {
				p := n.run(guaranteed("pinned", cpus(size)))
				b.StopTimer()
				n.remove(p)
				b.StartTimer()
			}
		})
	}
}
